"""An alert quotes an outside system, which may say anything."""

from agent_reach.observe.alerts import Alert, Alerts


async def test_a_nul_in_one_alert_stops_none_and_is_not_stored(database):
    """PostgreSQL refuses it, so it would also keep a SQLite home from moving there."""
    alerts = Alerts(database, has_webhook=False)
    alerts.note(Alert("unhealthy", "shop", "crm", "It said: n\0o\0"))
    alerts.note(Alert("breaker_open", "shop", "erp", "Open."))
    found = await alerts.find(limit=9, acknowledged=False, tenant="shop")
    assert {alert["message"] for alert in found} == {"It said: n\ufffdo\ufffd", "Open."}

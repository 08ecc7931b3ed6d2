"""An alert quotes an outside system, which may say anything."""

import pytest

from agent_reach.observe.alerts import Alert, Alerts, alert_view
from agent_reach.store import tables
from agent_reach.store.database import StoreUnavailable


async def stored(alerts, database):
    await alerts.flush()
    return [alert_view(database.cipher, row) for row in await database.newest(tables.alert, 9)]


async def test_a_nul_in_one_alert_stops_none_and_is_not_stored(database):
    """PostgreSQL refuses it, so it would also keep a SQLite home from moving there."""
    alerts = Alerts(database, has_webhook=False)
    alerts.note(Alert("unhealthy", "shop", "crm", "It said: n\0o\0"))
    alerts.note(Alert("breaker_open", "shop", "erp", "Open."))
    found = await stored(alerts, database)
    assert {alert["message"] for alert in found} == {"It said: n\ufffdo\ufffd", "Open."}


async def test_an_alert_that_cannot_be_stored_holds_up_no_other(database):
    alerts = Alerts(database, has_webhook=False)
    alerts.note(Alert("unhealthy", "shop", "crm", "Down.", {"no JSON": object()}))
    alerts.note(Alert("breaker_open", "shop", "erp", "Open."))
    for _ in range(2):
        found = await stored(alerts, database)
        assert [(alert["message"], alert["count"]) for alert in found] == [("Open.", 1)]


async def test_alerts_wait_for_a_database_that_is_away_and_keep_their_count(database, monkeypatch):
    alerts, alert = Alerts(database, has_webhook=False), Alert("breaker_open", "shop", "erp", "Open.")

    async def away(_):
        alerts.note(alert)
        raise StoreUnavailable

    alerts.note(alert)
    with monkeypatch.context() as patch:
        patch.setattr(database, "transact", away)
        with pytest.raises(StoreUnavailable):
            await alerts.flush()
    assert [each["count"] for each in await stored(alerts, database)] == [2]

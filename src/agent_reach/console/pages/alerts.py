"""Alerts."""

from agent_reach.api.admin.operations.alerts import acknowledge_alert, list_alerts
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest
from agent_reach.console.words import ALERT_KINDS

_CLOSED = {"not_found": InputError("This alert is no longer open.")}


@page("/alerts", "alerts.html", Link("Alerts", "operate", 80, "M6 17v-6a6 6 0 0112 0v6l2 1H4zM10 21h4"))
async def alerts(request: PageRequest) -> Context:
    found = await list_alerts(
        request.actor,
        tenant=request.tenant,
        kind=request.query.text("kind"),
        acknowledged=request.query.ticked("acknowledged"),
        paging=request.paging(),
    )
    return {"alerts": found, "kinds": ALERT_KINDS}


@alerts.does("ack", runs=acknowledge_alert, explains=_CLOSED)
async def acknowledge(request: PageRequest) -> Done:
    closed = await acknowledge_alert(request.actor, request.form["id"])
    # It keeps its row for this once, so that no other alert's button moves under the pointer.
    return Done("The alert on {subject} is acknowledged.", once={"closed": closed}, subject=closed["subject"])

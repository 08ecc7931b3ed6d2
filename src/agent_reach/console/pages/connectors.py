"""Connectors: how they are doing, their contracts, and their releases."""

from typing import Any

from agent_reach.console.page import Context, Done, page
from agent_reach.console.pages.calling import actions_of
from agent_reach.console.pages.overview import breaker_is_open, period_of
from agent_reach.console.paging import slice_of
from agent_reach.console.visit import Visit

_NOTICES = {
    "approve": Done("Your approval is recorded."),
    "reject": Done("The version is rejected."),
    "promote": Done("The canary is promoted."),
    "rollback": Done("Rolled back."),
    "disable": Done("Saved."),
    "enable": Done("Saved."),
}


@page("/connectors", "connectors.html")
async def connectors(visit: Visit) -> Context:
    found = await visit.admin.get("connectors", tenant=visit.tenant)
    stats = await visit.admin.get("stats/connectors", tenant=visit.tenant, period=period_of(visit))
    return {
        "connectors": slice_of(visit, sorted(found, key=lambda each: not breaker_is_open(each))),
        "period": stats["period"],
        "figures": {(each["tenant"], each["connector"]): each for each in stats["connectors"]},
    }


@page("/connectors/{name}", "connector.html")
async def connector(visit: Visit) -> Context:
    admin = visit.admin
    found = await admin.get(("connectors", visit.path["name"]), tenant=visit.tenant)
    this = {"tenant": found["tenant"], "connector": found["name"]}
    stats = await admin.get("stats/connectors", period=period_of(visit), **this)
    figures: dict[str, Any] = next(iter(stats["connectors"]), {})
    return {
        "connector": found,
        "actions": slice_of(visit, actions_of(found), size=25),
        "period": stats["period"],
        "figures": figures,
        "by_version": {each["version"]: each for each in figures.get("versions", ())},
        "errors": await admin.get("traces", status=["system_error", "unknown", "partial"], limit=5, **this),
    }


@page("/connectors/{name}/diff", "diff.html")
async def diff(visit: Visit) -> Context:
    name, versions = visit.path["name"], {each: visit.query[each] for each in ("old", "new")}
    compared = await visit.admin.get(("connectors", name, "diff"), tenant=visit.tenant, **versions)
    found = await visit.admin.get(("connectors", name), tenant=visit.tenant)
    return {"connector": found, "report": compared["connectors"][0]}


@diff.does("approve", "reject")
@connector.does(*_NOTICES)
async def move(visit: Visit) -> Done:
    """The form names the version that it showed, so a stale page cannot act on another."""
    verb = visit.form["do"]
    await _post(visit, None, version=visit.form["id"])
    return _NOTICES[verb]


@connector.does("share", "unshare")
async def share(visit: Visit) -> Done:
    consent = {"allow_new_origin": True} if "allow_new_origin" in visit.form else {}
    await _post(visit, {"tenant": visit.form["receiver"].strip(), **consent})
    return Done("Saved.")


@connector.does("doctor")
async def examine(visit: Visit) -> Context:
    return {"examined": await _post(visit, None)}


async def _post(visit: Visit, body: Any, **query: str) -> Any:
    path = "connectors", visit.path["name"], visit.form["do"]
    return await visit.admin.post(path, body, tenant=visit.tenant, **query)

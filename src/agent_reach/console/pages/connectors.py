"""Connectors: how they are doing, their contracts, and their releases."""

from typing import Any

from agent_reach.console.page import Context, Done, Link, page, slice_of
from agent_reach.console.pages.calling import actions_of
from agent_reach.console.pages.overview import breaker_is_open, period_of
from agent_reach.console.request import PageRequest

_NOTICES = {
    "approve": Done("Your approval is recorded."),
    "reject": Done("The version is rejected."),
    "promote": Done("The canary is promoted."),
    "rollback": Done("Rolled back."),
    "disable": Done("Saved."),
    "enable": Done("Saved."),
}


@page(
    "/connectors",
    "connectors.html",
    Link("Connectors", "configure", 90, "M9 3v5M15 3v5M6 8h12v4a6 6 0 01-12 0zM12 18v3"),
)
async def connectors(request: PageRequest) -> Context:
    found = await request.admin.get("connectors", tenant=request.tenant)
    stats = await request.admin.get("stats/connectors", tenant=request.tenant, period=period_of(request))
    return {
        "connectors": slice_of(request, sorted(found, key=lambda each: not breaker_is_open(each))),
        "period": stats["period"],
        "figures": {(each["tenant"], each["connector"]): each for each in stats["connectors"]},
    }


@page("/connectors/{name}", "connector.html")
async def connector(request: PageRequest) -> Context:
    admin = request.admin
    found = await admin.get(("connectors", request.path["name"]), tenant=request.tenant)
    this = {"tenant": found["tenant"], "connector": found["name"]}
    stats = await admin.get("stats/connectors", period=period_of(request), **this)
    figures: dict[str, Any] = next(iter(stats["connectors"]), {})
    return {
        "connector": found,
        "actions": slice_of(request, actions_of(found), size=25),
        "period": stats["period"],
        "figures": figures,
        "by_version": {each["version"]: each for each in figures.get("versions", ())},
        "errors": await admin.get("traces", status=["system_error", "unknown", "partial"], limit=5, **this),
    }


@page("/connectors/{name}/diff", "diff.html")
async def diff(request: PageRequest) -> Context:
    name, versions = request.path["name"], {each: request.query[each] for each in ("old", "new")}
    compared = await request.admin.get(("connectors", name, "diff"), tenant=request.tenant, **versions)
    found = await request.admin.get(("connectors", name), tenant=request.tenant)
    return {"connector": found, "report": compared["connectors"][0]}


@diff.does("approve", "reject")
@connector.does(*_NOTICES)
async def move(request: PageRequest) -> Done:
    """The form names the version that it showed, so a stale page cannot act on another."""
    verb = request.form["do"]
    await _post(request, None, version=request.form["id"])
    return _NOTICES[verb]


@connector.does("share", "unshare")
async def share(request: PageRequest) -> Done:
    consent = {"allow_new_origin": True} if "allow_new_origin" in request.form else {}
    await _post(request, {"tenant": request.form["receiver"].strip(), **consent})
    return Done("Saved.")


@connector.does("doctor")
async def examine(request: PageRequest) -> Context:
    return {"examined": await _post(request, None)}


async def _post(request: PageRequest, body: Any, **query: str) -> Any:
    path = "connectors", request.path["name"], request.form["do"]
    return await request.admin.post(path, body, tenant=request.tenant, **query)

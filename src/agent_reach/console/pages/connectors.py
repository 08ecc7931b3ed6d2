"""Connectors: how they are doing, their contracts, and who gets which version."""

from collections.abc import Mapping
from typing import Any

from agent_reach.api.admin.operations import deleting, releases
from agent_reach.api.admin.operations.apps import list_apps
from agent_reach.api.admin.operations.connectors import examine_connector, list_connectors, show_connector
from agent_reach.api.admin.operations.drafts import list_drafts
from agent_reach.api.admin.operations.stats import connector_stats
from agent_reach.api.admin.operations.traces import list_traces
from agent_reach.api.admin.paging import Paging, page_of_list
from agent_reach.catalog.changes import EVERY_ACTION
from agent_reach.console.figures import number
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.pages.overview import breaker_is_open, period_of
from agent_reach.console.pages.registering import NEW_ORIGIN, NO_SUCH_APP
from agent_reach.console.request import PageRequest, url

_ICON = "M9 3v5M15 3v5M6 8h12v4a6 6 0 01-12 0zM12 18v3"
_LISTED = ("calls", "success_rate", "p95_sync")
_NAMED_GUARDS = 10


@page("/connectors", "connectors.html", Link("Connectors", "configure", 90, _ICON))
async def connectors(request: PageRequest) -> Context:
    actor, tenant = request.actor, request.tenant
    state: Any = request.query.text("state")
    found = await list_connectors(actor, tenant=tenant, state=state)
    stats = await connector_stats(actor, tenant=tenant, period=period_of(request))
    figures: dict[tuple[str, str], Mapping[str, Any]] = {
        (each["tenant"], each["connector"]): each for each in stats["connectors"]
    }

    def row(connector: Any) -> dict[str, Any]:
        own = figures.get((connector["tenant"], connector["name"]), {"calls": 0})
        return {**connector, **{name: own.get(name) for name in _LISTED}}

    def order(each: Any) -> tuple[int, str, str]:
        return int(not breaker_is_open(each)), each["tenant"], each["name"]

    return {
        "connectors": page_of_list(map(row, found.items), request.paging(), order),
        "drafts": (await list_drafts(actor, tenant=tenant)).items,
        "period": stats["period"],
    }


async def connector_of(request: PageRequest) -> Any:
    return await show_connector(request.actor, request.path["name"], request.tenant)


async def audience_of(request: PageRequest, owner: str, rollout: Mapping[str, Any] | None) -> Context | None:
    """With the owner's apps by name. Another tenant's keep their ids, as a name may not be unique."""
    if rollout is None:
        return None
    apps = (await list_apps(request.actor, tenant=owner)).items if rollout["app_ids"] else []
    names = {each["app_id"]: each["name"] for each in apps}
    return {**rollout, "apps": sorted(names.get(each, each) for each in rollout["app_ids"])}


@page("/connectors/{name}", "connector.html")
async def connector(request: PageRequest) -> Context:
    actor, found = request.actor, await connector_of(request)
    this = {"tenant": found["tenant"], "connector": found["name"]}
    stats = await connector_stats(actor, period=period_of(request), **this)
    figures: Mapping[str, Any] = stats["connectors"][0] if stats["connectors"] else {}
    errors = await list_traces(actor, status=["system_error", "unknown", "partial"], paging=Paging(5), **this)
    actions = (each | {"place": place} for place, each in enumerate(_actions_of(found)))
    versions = (
        each | {"name": each["version"], "place": -place} for place, each in enumerate(found["versions"])
    )
    # Only an admin may share or replace what runs on the gateway's machine.
    held = request.services.catalog.owned[found["owner"], found["name"]].versions.values()
    may_release = actor.operator.admin or not any(each.manifest.touches_host for each in held)
    drafts = (await list_drafts(actor, tenant=found["tenant"])).items
    return {
        "connector": found,
        "drafts": [each for each in drafts if each["name"] == found["name"]],
        "audience": await audience_of(request, found["owner"], (found["canary"] or {}).get("rollout")),
        "actions": page_of_list(actions, request.paging("actions.", 25), lambda each: (each["place"],)),
        "versions": page_of_list(versions, request.paging("versions.", 20), lambda each: (each["place"],)),
        "period": stats["period"],
        "figures": figures,
        "by_version": {each["version"]: each for each in figures.get("versions", ())},
        "errors": errors.items,
        "canary_changes": await _canary_changes(request, found),
        "may_release": may_release,
        "receivers": _receivers(request, found) if may_release else [],
    }


async def _canary_changes(request: PageRequest, connector: Mapping[str, Any]) -> Context:
    """The actions in which the canary acts differently, and by action the guards that it weakens."""
    differing: set[str] = set()
    lost: dict[str, dict[str, None]] = {}
    # A canary that cannot be loaded has no health.
    if connector["stable"] and "health" in (canary := connector["canary"] or {}):
        versions = connector["stable"], canary["version"]
        found = await releases.compare_versions(
            request.actor, connector["name"], connector["tenant"], *versions
        )
        for change in found["connectors"][0]["changes"]:
            if change["breaking"] or change["behaviour"]:
                differing.add(change["action"])
            if guard := change["lost_guard"]:
                name = connector["name"] if change["action"] == EVERY_ACTION else change["action"]
                lost.setdefault(name, {})[guard] = None
    named = [f"{name} ({', '.join(guards)})" for name, guards in lost.items()]
    summary = ", ".join(named[:_NAMED_GUARDS]) + ("…" if named[_NAMED_GUARDS:] else "")
    return {"differing": differing, "throughout": EVERY_ACTION in differing, "lost": lost, "summary": summary}


def _receivers(request: PageRequest, connector: Mapping[str, Any]) -> list[str]:
    """The tenants that this operator could share it with."""
    taken, operator = (connector["owner"], *connector.get("shared_with", ())), request.actor.operator
    return [
        each["name"]
        for each in request.tenants
        if each["name"] not in taken
        and request.may_change(each["name"])
        and (operator.admin or not each["reviews"])
    ]


def version_in(request: PageRequest) -> tuple[str, str | None, str]:
    """The connector, its tenant, and the version that the form showed, so that it can act on no other."""
    return request.path["name"], request.tenant, request.form["id"]


@connector.does("promote", runs=releases.promote_canary)
async def promote(request: PageRequest) -> Done:
    now = await releases.promote_canary(request.actor, *version_in(request))
    return Done("{name} {version} is now the stable version.", name=now["name"], version=now["stable"])


@connector.does("rollback", runs=releases.roll_back)
async def roll_back(request: PageRequest) -> Done:
    now = await releases.roll_back(request.actor, *version_in(request))
    values: Context = {"name": now["name"], "version": now.get("withdrawn"), "stable": now["stable"]}
    if now["stable"] is None:
        return Done("Rolled back: {name} {version} is withdrawn, and no version is served.", **values)
    return Done("Rolled back: {name} {version} is withdrawn, and {stable} is the stable version.", **values)


@connector.does("canary", runs=releases.set_canary, explains={"apps": NO_SUCH_APP})
async def set_canary(request: PageRequest) -> Done:
    form, (name, tenant, version) = request.form, version_in(request)
    if (percent := form.number("percent")) is None:
        raise InputError("Fill this in.", field="percent")
    tenants = [key.removeprefix("for.") for key in form if key.startswith("for.") and form.ticked(key)]
    audience = releases.Audience(percent=percent, apps=form.words("apps"), tenants=tenants)
    now: Any = await releases.set_canary(request.actor, name, audience, tenant, version)
    rollout = now["canary"]["rollout"]
    return Done(
        "The canary {name} {version} now goes to {percent}% of sessions. "
        "Named apps: {apps}. Whole tenants: {tenants}.",
        name=now["name"],
        version=now["canary"]["version"],
        percent=number(rollout["percent"]),
        apps=len(rollout["app_ids"]),
        tenants=len(rollout["tenants"]),
    )


@connector.does("disable", runs=releases.disable_connector)
async def disable(request: PageRequest) -> Done:
    now = await releases.disable_connector(request.actor, request.path["name"], request.tenant)
    return Done("The connector {name} is disabled, and refuses every call.", name=now["name"])


@connector.does("delete", runs=deleting.delete_connector)
async def delete(request: PageRequest) -> Done:
    gone = await deleting.delete_connector(request.actor, request.path["name"], request.tenant)
    to = url("connectors", tenant=request.tenant)
    return Done("The connector {name} is deleted.", to=to, name=gone["name"])


@connector.does("enable", runs=releases.enable_connector)
async def enable(request: PageRequest) -> Done:
    now = await releases.enable_connector(request.actor, request.path["name"], request.tenant)
    return Done("The connector {name} is enabled.", name=now["name"])


@connector.does("share", runs=releases.share_connector, explains={"allow_new_origin": NEW_ORIGIN})
async def share(request: PageRequest) -> Done:
    form = request.form
    if (receiver := form.text("receiver")) is None:
        raise InputError("Choose a tenant.", field="receiver")
    sharing = releases.Sharing(tenant=receiver, allow_new_origin=form.ticked("allow_new_origin"))
    now = await releases.share_connector(request.actor, request.path["name"], sharing, request.tenant)
    return Done("{name} is now shared with {tenant}.", name=now["name"], tenant=receiver)


@connector.does("unshare", runs=releases.unshare_connector)
async def unshare(request: PageRequest) -> Done:
    receiver = releases.Receiver(tenant=request.form["id"])
    now = await releases.unshare_connector(request.actor, request.path["name"], receiver, request.tenant)
    return Done("{name} is no longer shared with {tenant}.", name=now["name"], tenant=receiver.tenant)


@connector.does("doctor", runs=examine_connector)
async def examine(request: PageRequest) -> Context:
    return {"examined": await examine_connector(request.actor, request.path["name"], request.tenant)}


def _actions_of(connector: dict[str, Any]) -> list[dict[str, Any]]:
    """Each as the manifest has it, with the effect and scopes that the gateway gave it."""
    written = {each["name"]: each for each in connector["manifest"].get("actions", ())}
    return [written.get(each["name"], {"input_schema": {}}) | each for each in connector["actions"]]

"""Limits."""

from agent_reach.api.admin.operations.limits import (
    delete_limit,
    list_limit_usage,
    list_limits,
    set_limit,
    show_limits,
)
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest, url
from agent_reach.limits.document import Limit
from agent_reach.protocol.jsonio import given

_KINDS = ("rate", "daily", "budget", "concurrency")
_PATTERN = InputError("Use one name or pattern, with no spaces.")
_EXPLAINED = {
    **dict.fromkeys(_KINDS, InputError("Enter a whole number.", field="calls")),
    **dict.fromkeys(("app", "connector", "action"), _PATTERN),
    "per": InputError("Use only the words that are listed here."),
    "forbidden": InputError("Only an admin may change a locked limit."),
}


@page("/limits", "limits.html", Link("Limits", "configure", 130, "M4 18a9 9 0 1116 0M12 14l4-5"))
async def limits(request: PageRequest) -> Context:
    found = await list_limits(request.actor, tenant=request.tenant, paging=request.paging())
    usage = await list_limit_usage(request.actor, tenant=request.tenant, paging=request.paging())
    by_name = {(each["tenant"], each["name"]): each for each in usage.items}
    return {"limits": found, "usage": by_name, "kinds": _KINDS}


@limits.does("create", runs=set_limit, explains=_EXPLAINED)
async def create(request: PageRequest) -> Done:
    tenant, name = request.form["tenant"], request.form["name"].strip()
    if name in (await show_limits(request.actor, tenant))["limits"]:
        raise InputError("A limit of this name exists. Open it to edit it.", field="name", status=409)
    await set_limit(request.actor, tenant, name, _limit_in(request))
    return Done("The limit {name} now applies in {tenant}.", name=name, tenant=tenant)


@page("/limits/{limit}", "limit.html")
async def limit(request: PageRequest) -> Context:
    tenant, name = request.query["tenant"], request.path["limit"]
    if not tenant or (found := (await show_limits(request.actor, tenant))["limits"].get(name)) is None:
        raise InputError("There is no such limit.", status=404)
    use = next(iter((await list_limit_usage(request.actor, tenant, name)).items), None)
    return {"limit": {"tenant": tenant, "name": name, **found}, "use": use, "kinds": _KINDS}


@limit.does("edit", runs=set_limit, explains=_EXPLAINED)
async def edit(request: PageRequest) -> Done:
    tenant, name = request.query["tenant"], request.path["limit"]
    await set_limit(request.actor, tenant, name, _limit_in(request))
    return Done("The limit {name} is changed in {tenant}.", name=name, tenant=tenant)


@limit.does("delete", runs=delete_limit, explains=_EXPLAINED)
async def delete(request: PageRequest) -> Done:
    tenant, name = request.query["tenant"], request.path["limit"]
    await delete_limit(request.actor, tenant, name)
    to = url("limits", tenant=tenant)
    return Done("The limit {name} is deleted from {tenant}.", to=to, name=name, tenant=tenant)


def _limit_in(request: PageRequest) -> Limit:
    form = request.form
    kind, window, per = form["kind"], form.number("window"), form.words("per")
    patterns = given(**{name: form.text(name) for name in ("app", "connector", "action")})
    if (calls := form.number("calls")) is None:
        raise InputError("Fill this in.", field="calls")
    if window and kind not in ("rate", "budget"):
        raise InputError("Only a rate or a session budget has a window. Leave it empty.", field="window")
    if kind == "concurrency" and (patterns.keys() | per) - {"connector"}:
        raise InputError("Concurrency is capped for a tenant or by connector. Choose a rate.", field="kind")
    return Limit.model_validate(
        patterns | given(window=window, per=per, locked=form.ticked("locked")) | {kind: calls}
    )

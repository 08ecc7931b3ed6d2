"""Idps: a tenant's, and with no tenant on screen the operators'."""

from typing import Any

from agent_reach.api.admin.operations import idps as operations
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest, url
from agent_reach.identity.idps import IdpConfig
from agent_reach.protocol.jsonio import given

_ADDRESS = InputError("Write an https address, with no query.")
_EXPLAINED = {
    "issuer": _ADDRESS,
    "console_url": InputError("For operators, write the console's https address, which ends in /console."),
    "roles": InputError("Write a role, its tenant and a group on each line. An admin takes no tenant."),
    "not_found": InputError("One of these tenants does not exist.", field="roles"),
    "client_secret": InputError("The stored secret goes to no other issuer or client. Enter theirs."),
    "allow_new_issuer": InputError(
        "With another issuer, everybody becomes a new user: without their connections, and not disabled."
    ),
    "unchecked": InputError("The provider cannot be used: {cause}", field="issuer"),
}
_IN_USE = InputError("These apps still use it: {apps}")
_ICON = "M3 6h18v13H3zM9 10a1.5 1.5 0 100 3 1.5 1.5 0 000-3zM6 16h6M15 11h3M15 14h3"


@page("/idps", "idps.html", Link("Identity providers", "configure", 104, _ICON))
async def idps(request: PageRequest) -> Context:
    return {"idps": await operations.list_idps(request.actor, request.tenant, request.paging())}


@idps.does("create", runs=operations.set_idp, explains=_EXPLAINED)
async def create(request: PageRequest) -> Done:
    name, tenant = request.form["name"].strip(), request.form.text("tenant")
    every = (await operations.list_idps(request.actor, tenant)).items
    if any((each["tenant"], each["name"]) == (tenant, name) for each in every):
        raise InputError("A provider of this name exists. Open it to change it.", field="name")
    return await _store(request, tenant, name)


@page("/idps/{idp}", "idp.html")
async def idp(request: PageRequest) -> Context:
    found = await operations.show_idp(request.actor, request.path["idp"], request.tenant)
    lines = (" ".join(filter(None, (each["role"], each["tenant"], each["group"]))) for each in found["roles"])
    keys = ("issuer", "client_id", "audience", "groups_claim", "scope", "console_url")
    return {"idp": found, "values": {key: found.get(key) for key in keys} | {"roles": "\n".join(lines)}}


@idp.does("set", runs=operations.set_idp, explains=_EXPLAINED)
async def change(request: PageRequest) -> Done:
    return await _store(request, request.tenant, request.path["idp"])


@idp.does("doctor", runs=operations.examine_idp)
async def doctor(request: PageRequest) -> Context:
    report = await operations.examine_idp(request.actor, request.path["idp"], request.tenant)
    return {"steps": report["steps"]}


@idp.does("delete", runs=operations.delete_idp, explains={"apps": _IN_USE})
async def delete(request: PageRequest) -> Done:
    gone = await operations.delete_idp(request.actor, request.path["idp"], request.tenant)
    return Done("The provider {name} is deleted.", to=url("idps", tenant=request.tenant), name=gone["name"])


async def _store(request: PageRequest, tenant: str | None, name: str) -> Done:
    form = request.form
    optional = ("client_secret", "audience", "groups_claim", "scope", "console_url")
    # The form has no field for it, so it stays.
    stored = request.services.idp_store.named(tenant, name)
    config = IdpConfig.model_validate(
        {"issuer": form["issuer"], "client_id": form["client_id"], "roles": _roles(form["roles"])}
        | {"egress": stored and stored.config.egress}
        | ({"client_secret": None} if form.ticked("no_secret") else {})
        | given(**{key: form.text(key) for key in optional})
    )
    now = await operations.set_idp(request.actor, name, config, tenant, form.ticked("allow_new_issuer"))
    to = url("idps", name, tenant=tenant)
    if any(step.status == "failed" for step in now["steps"]):
        return Done("{name} is saved, but refused this client id or secret.", to=to, tone="warn", name=name)
    return Done("The provider {name} is saved.", to=to, name=name)


def _roles(text: str) -> list[dict[str, Any]]:
    """The group comes last, as its name may have spaces."""
    rules = []
    for line in filter(str.strip, text.splitlines()):
        keys = ("role", "group") if line.split()[0] == "admin" else ("role", "tenant", "group")
        if len(words := line.split(maxsplit=len(keys) - 1)) < len(keys):
            raise _EXPLAINED["roles"].beside("roles")
        rules.append(dict(zip(keys, words, strict=True)))
    return rules

"""Credentials. A secret is never put in a page, not even in a form that was refused."""

from typing import Any

from pydantic import ValidationError

from agent_reach.api.admin.operations.credentials import (
    CredentialEdit,
    NewCredential,
    delete_credential,
    edit_credential,
    list_credentials,
    set_credential,
    show_credential,
)
from agent_reach.console.figures import as_json
from agent_reach.console.forms import Form
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest, url
from agent_reach.credentials.editing import ORIGINS
from agent_reach.credentials.store import CredentialInFull, CredentialView
from agent_reach.protocol.jsonio import given

# The types that have a form of their own, with its fields. Any other is given as JSON.
_FIELDS = {
    "static": ("value",),
    "oauth2_client_credentials": ("token_url", "client_id", "client_secret", "scope"),
    "oauth2_user": ("authorize_url", "token_url", "revoke_url", "client_id", "client_secret", "scope"),
    "user_secret": ("label",),
    "env": ("variable",),
    "file": ("path",),
}
# Each is a text, or else a list or an object.
_TEXT_OR_JSON = ("key", "path", "policies", "other_addresses")
_WORDS = InputError("Use at most 255 characters in each, and few with more than one *.")
_ADDRESS = InputError("Enter an http or https address that the gateway may call, with no password in it.")
_EXPLAINED = {
    **dict.fromkeys(("connectors", "scopes"), _WORDS),
    **dict.fromkeys(("token_url", "authorize_url", "revoke_url", "address", "endpoint_url"), _ADDRESS),
    **dict.fromkeys(("cache", "ttl", "timeout"), InputError("This number is out of range.")),
    "variable": InputError("Use letters, digits and underscores."),
    "path": InputError("Enter a full path, with no empty part."),
    "allow_new_origin": InputError(
        "This may send the secret to another address. Tick the box if it may go there."
    ),
}


@page(
    "/credentials",
    "credentials.html",
    Link("Credentials", "configure", 120, "M8 11a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM11.5 12.5L20 4M16 8l3 3"),
)
async def credentials(request: PageRequest) -> Context:
    return {"credentials": await list_credentials(request.actor, request.tenant, request.paging())}


@credentials.does("create", runs=set_credential, explains=_EXPLAINED)
async def create(request: PageRequest) -> Done:
    form = request.form
    tenant, name = form["tenant"], form["name"].strip()
    if any(each["name"] == name for each in (await list_credentials(request.actor, tenant)).items):
        raise InputError("A credential of this name exists. Open it to change it.", field="name", status=409)
    made = await _set(request, tenant, name, form.words("connectors"), form.words("scopes"))
    return Done("The credential {name} is stored in {tenant}.", name=made["name"], tenant=made["tenant"])


@page("/credentials/{credential}", "credential.html")
async def credential(request: PageRequest) -> Context:
    found = await _found(request)
    return {"credential": found, "settings": _as_typed(found), "origins": ORIGINS}


@credential.does("edit", runs=edit_credential, explains=_EXPLAINED)
async def edit(request: PageRequest) -> Done:
    form, found = request.form, await _found(request)
    shown = _as_typed(found)
    body = CredentialEdit(
        connectors=form.words("connectors"),
        scopes=form.words("scopes"),
        settings={
            name: _setting(form, name, found) for name in found["editable"] if form[name] != shown[name]
        },
        allow_new_origin=form.ticked("allow_new_origin"),
    )
    now = await edit_credential(request.actor, found["name"], found["tenant"], body)
    return Done("The credential {name} is changed, and keeps its secret.", name=now["name"])


@credential.does("replace", runs=set_credential, explains=_EXPLAINED)
async def replace(request: PageRequest) -> Done:
    found = await _found(request)
    now = await _set(request, found["tenant"], found["name"], found["connectors"], found["scopes"])
    return Done("The credential {name} is replaced in {tenant}.", name=now["name"], tenant=now["tenant"])


@credential.does("delete", runs=delete_credential)
async def delete(request: PageRequest) -> Done:
    gone = await delete_credential(request.actor, request.path["credential"], request.query["tenant"])
    to = url("credentials", tenant=gone["tenant"])
    return Done(
        "The credential {name} is deleted from {tenant}.", to=to, name=gone["name"], tenant=gone["tenant"]
    )


async def _found(request: PageRequest) -> CredentialInFull:
    if request.tenant is None:
        raise InputError("It is not there, or not any more.", status=404)
    return await show_credential(request.actor, request.path["credential"], request.tenant)


async def _set(
    request: PageRequest, tenant: str, name: str, connectors: list[str], scopes: list[str]
) -> CredentialView:
    form = request.form
    fields = _FIELDS.get(kind := form["id"])
    provider = given(type=kind, **{n: form.text(n) for n in fields}) if fields else form.json("provider")
    terms = {"connectors": connectors, "scopes": scopes, "allow_new_origin": form.ticked("allow_new_origin")}
    try:
        body = NewCredential.model_validate({"tenant": tenant, "name": name, "provider": provider} | terms)
    except ValidationError as error:
        # A place is `provider`, its type, and then its key.
        places = [fault["loc"] for fault in error.errors() if fault["loc"][0] == "provider"]
        if fields or not places:
            raise
        keys = ", ".join(dict.fromkeys(str(place[2]) if place[2:] else "type" for place in places))
        raise InputError("These keys are missing or wrong: {keys}", field="provider", keys=keys) from None
    if body.provider.touches_host and not request.actor.operator.admin:
        raise InputError(
            "Only an admin may use the gateway's machine or identity.", field="provider", status=403
        )
    return await set_credential(request.actor, body)


def _as_typed(credential: CredentialInFull) -> Form:
    return Form.showing(
        {
            n: as_json(each) if isinstance(each, list | dict) else each
            for n, each in credential["settings"].items()
        }
    )


def _setting(form: Form, name: str, credential: CredentialInFull) -> Any:
    if isinstance(credential["settings"][name], int | float):
        return form.number(name)
    return (
        form.json(name)
        if name in _TEXT_OR_JSON and form[name].lstrip()[:1] in ("[", "{")
        else form.text(name)
    )

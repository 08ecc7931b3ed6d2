"""Apps."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from agent_reach.api.admin.operations import apps as operations
from agent_reach.api.admin.operations import deleting
from agent_reach.api.admin.operations.apps import AppRules, Grants, NewApp, Revocation, Rotation
from agent_reach.api.admin.operations.idps import list_idps
from agent_reach.api.admin.paging import Page, page_of_list
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest, url
from agent_reach.console.snippets import snippets_for
from agent_reach.identity.app_store import AppWithSecrets
from agent_reach.identity.apps import AppView
from agent_reach.protocol import globs
from agent_reach.protocol.jsonio import given

_GRANTS = ("scopes", "callback_origins")
_EXPLAINED = {
    "scopes": InputError("Use at most 255 characters in each, and few with more than one *."),
    "callback_origins": InputError("Write each as https://agent.example.com, with no path."),
    "allow_from": InputError("Write each as an address or a network, such as 10.0.0.0/8."),
    "expires_at": InputError("Choose a time in the future. To stop the app now, disable it."),
    "groups": InputError("Write one group on each line, with at most 255 characters."),
    "public_key": InputError("Paste the public half of an Ed25519 key, in PEM or base64."),
}
_TAKEN = InputError("An app of this name exists. Open it to rotate its keys.", field="name")
_OVERLAPPING = InputError("Too many old keys still work. End them first.", field="overlap")


@page("/apps", "apps.html", Link("Apps", "configure", 100, "M5 8h14v11H5zM12 4v4M9 13v1M15 13v1"))
async def apps(request: PageRequest) -> Context:
    return {"apps": await operations.list_apps(request.actor, request.tenant, request.paging())}


@apps.does("create", runs=operations.create_app, explains=_EXPLAINED | {"conflict": _TAKEN})
async def create(request: PageRequest) -> Done:
    form = request.form
    body = NewApp(
        tenant=form["tenant"],
        name=form["name"].strip(),
        scopes=form.words("scopes"),
        callback_origins=form.words("callback_origins"),
        require_signature=form.ticked("require_signature"),
        public_key=form.text("public_key"),
    )
    made = await operations.create_app(request.actor, body)
    return Done("The app {name} is created in {tenant}.", once=_issued(request, made), **_names(made))


@page("/apps/{app}", "app.html")
async def app(request: PageRequest) -> Context:
    found = await operations.show_app(request.actor, request.path["app"], request.tenant)
    lists = {
        "scopes": _paged(request, "scopes", found["scopes"]),
        "callback_origins": _paged(request, "callback_origins", found["callback_origins"]),
        "actions": _paged(request, "actions", found["actions"]),
    }
    idps = [each["name"] for each in (await list_idps(request.actor, found["tenant"])).items]
    return {"app": found, "lists": lists, "expiry": _expiry(request, found), "idps": idps}


@app.does("grant", runs=operations.grant, explains=_EXPLAINED)
async def grant(request: PageRequest) -> Done:
    body = Grants(**{name: request.form.words(name) for name in _GRANTS})
    now = await operations.grant(request.actor, request.path["app"], body, request.tenant)
    return Done(
        "{name} now holds {what}.", name=now["name"], what=" ".join(body.scopes + body.callback_origins)
    )


@app.does("revoke", runs=operations.revoke)
async def revoke(request: PageRequest) -> Done:
    # Not by `words`, as one that is stored may hold a comma.
    body = Revocation.model_validate({name: request.form[name].split() for name in _GRANTS})
    now = await operations.revoke(request.actor, request.path["app"], body, request.tenant)
    said: dict[str, Any] = {"name": now["name"], "what": " ".join(body.scopes + body.callback_origins)}
    if any(map(globs.any_of(now["scopes"]).match, body.scopes)):
        return Done("{what} is revoked, but a scope with * still gives it to {name}.", tone="warn", **said)
    return Done("{what} is revoked from {name}.", **said)


@app.does("end-old-keys", runs=operations.revoke)
async def end_old_keys(request: PageRequest) -> Done:
    body = Revocation(old_keys=True)
    now = await operations.revoke(request.actor, request.path["app"], body, request.tenant)
    return Done("The old keys of {name} no longer work.", name=now["name"])


@app.does("set", runs=operations.set_app, explains=_EXPLAINED)
async def set_rules(request: PageRequest) -> Done:
    form, found = request.form, await operations.show_app(request.actor, request.path["app"], request.tenant)
    rules: dict[str, Any] = {
        "require_signature": form.ticked("require_signature"),
        "allow_from": form.words("allow_from"),
    }
    # One that was left alone is not sent: it may have passed, or be finer than its field shows.
    if (expiry := request.moment(form["expires_at"], "expires_at")) != request.moment(
        _expiry(request, found)
    ):
        rules["expires_at"] = expiry
    now = await operations.set_app(request.actor, found["app_id"], AppRules(**rules))
    return Done("The rules of {name} are changed.", name=now["name"])


@app.does("set-users", runs=operations.set_app, explains=_EXPLAINED)
async def set_user_rules(request: PageRequest) -> Done:
    form, found = request.form, await operations.show_app(request.actor, request.path["app"], request.tenant)
    rules: dict[str, Any] = {
        "idp": form.text("idp"),
        "groups": [line.strip() for line in form["groups"].splitlines() if line.strip()],
        "require_user": form.ticked("require_user"),
    }
    # Only an admin may send it as true.
    if form.ticked("vouch_for_users") != found["vouch_for_users"]:
        rules["vouch_for_users"] = form.ticked("vouch_for_users")
    now = await operations.set_app(request.actor, found["app_id"], AppRules(**rules))
    return Done("The rules of {name} are changed.", name=now["name"])


@app.does("disable", runs=operations.disable)
async def disable(request: PageRequest) -> Done:
    now = await operations.disable(request.actor, request.path["app"], request.tenant)
    return Done("The app {name} is disabled in {tenant}.", **_names(now))


@app.does("delete", runs=deleting.delete_app)
async def delete(request: PageRequest) -> Done:
    gone = await deleting.delete_app(request.actor, request.path["app"], request.tenant)
    return Done("The app {name} is deleted.", to=url("apps", tenant=request.tenant), name=gone["name"])


@app.does("enable", runs=operations.enable)
async def enable(request: PageRequest) -> Done:
    now = await operations.enable(request.actor, request.path["app"], request.tenant)
    if now["expired"]:
        return Done(
            "{name} is enabled, but has expired, so its calls are refused.", tone="warn", name=now["name"]
        )
    return Done("The app {name} is enabled in {tenant}.", **_names(now))


@app.does("rotate", runs=operations.rotate, explains=_EXPLAINED | {"conflict": _OVERLAPPING})
async def rotate(request: PageRequest) -> Done:
    form = request.form
    body = Rotation(public_key=form.text("public_key"), **given(overlap=form.number("overlap")))
    before = await operations.show_app(request.actor, request.path["app"], request.tenant)
    now = await operations.rotate(request.actor, before["app_id"], body)
    if now["public_key"] and now["public_key"] == before["public_key"]:
        return Done(
            "{name} has new secrets, but its private key still works.",
            tone="warn",
            once=_issued(request, now),
            name=now["name"],
        )
    return Done("{name} has new keys.", once=_issued(request, now), name=now["name"])


def _paged(request: PageRequest, prefix: str, names: list[str]) -> Page[dict[str, str]]:
    paging = replace(request.paging(f"{prefix}_"), q=request.query.text("q"))
    return page_of_list(({"name": each} for each in set(names)), paging, lambda each: (each["name"],))


def _expiry(request: PageRequest, app: AppView) -> str:
    """As a browser sends it, which leaves out seconds of zero."""
    if app["expires_at"] is None:
        return ""
    return f"{datetime.fromtimestamp(app['expires_at'], request.zone):%Y-%m-%dT%H:%M:%S}".removesuffix(":00")


def _names(app: AppView) -> dict[str, Any]:
    return {"name": app["name"], "tenant": app["tenant"]}


def _issued(request: PageRequest, app: AppWithSecrets) -> Context:
    return {"issued": app, "snippets": snippets_for(app, request.gateway_url)}

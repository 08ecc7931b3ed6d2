"""Apps, and what each may call."""

from typing import Any

from agent_reach.console.forms import given
from agent_reach.console.page import Context, Done, page
from agent_reach.console.paging import slice_of
from agent_reach.console.snippets import snippets_for
from agent_reach.console.visit import Visit


@page("/apps", "apps.html")
async def apps(visit: Visit) -> Context:
    return {"apps": slice_of(visit, await visit.admin.get("apps", tenant=visit.tenant))}


@apps.does("create")
async def create(visit: Visit) -> Context:
    form = visit.form
    body = {
        "tenant": form["tenant"],
        "name": form["name"].strip(),
        "scopes": form.words("scopes"),
        "callback_origins": form.words("callback_origins"),
        "require_signature": "require_signature" in form,
    }
    return _issued(visit, await visit.admin.post("apps", body))


@page("/apps/{app}", "app.html")
async def app(visit: Visit) -> Context:
    return {"app": await visit.admin.get(("apps", visit.path["app"]), tenant=visit.tenant)}


@app.does("grant", "revoke")
async def change_grants(visit: Visit) -> Done:
    body = {name: visit.form.words(name) for name in ("scopes", "callback_origins")}
    await _change(visit, body | ({"old_keys": True} if "old_keys" in visit.form else {}))
    return Done("Saved.")


@app.does("set")
async def set_rules(visit: Visit) -> Done:
    form = visit.form
    rules: dict[str, Any] = {
        "require_signature": "require_signature" in form,
        "allow_from": form.words("allow_from"),
    }
    # An expiry that has passed would be refused, so one that was left alone is not sent.
    if form["expires_at"] != form["expired_at"]:
        rules["expires_at"] = visit.moment(form["expires_at"])
    await _change(visit, rules)
    return Done("Saved.")


@app.does("disable", "enable")
async def switch(visit: Visit) -> Done:
    await _change(visit, None)
    return Done("Saved.")


@app.does("rotate")
async def rotate(visit: Visit) -> Context:
    body = given(overlap=visit.form.number("overlap"), public_key=visit.form.text("public_key"))
    return _issued(visit, await _change(visit, body))


@page("/permissions", "permissions.html")
async def permissions(visit: Visit) -> Context:
    if (tenant := visit.one_tenant) is None:
        return {}
    admin, wanted = visit.admin, visit.query["q"].strip().lower()
    actions = [
        action
        for connector in await admin.get("connectors", tenant=tenant)
        for action in connector["actions"]
        if wanted in action["name"].lower()
    ]
    columns = slice_of(visit, await admin.get("apps", tenant=tenant), "apps", 10)
    shown = [await admin.get(("apps", each["app_id"])) for each in columns.items]
    return {"tenant": tenant, "actions": slice_of(visit, actions), "columns": columns, "apps": shown}


@permissions.does("grant", "revoke")
async def change_permission(visit: Visit) -> Done:
    form = visit.form
    await visit.admin.post(("apps", form["id"], form["do"]), {"scopes": form["scopes"].split()})
    return Done("Saved.")


async def _change(visit: Visit, body: Any) -> Any:
    return await visit.admin.post(("apps", visit.path["app"], visit.form["do"]), body, tenant=visit.tenant)


def _issued(visit: Visit, app: dict[str, Any]) -> Context:
    return {"issued": app, "snippets": snippets_for(app, visit.gateway_url)}

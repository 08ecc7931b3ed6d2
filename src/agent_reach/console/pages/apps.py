"""Apps, and what each may call."""

import json
import shlex
from typing import Any

from agent_reach.console.forms import given
from agent_reach.console.page import Context, Done, Link, page, slice_of
from agent_reach.console.request import PageRequest


@page("/apps", "apps.html", Link("Apps", "configure", 100, "M5 8h14v11H5zM12 4v4M9 13v1M15 13v1"))
async def apps(request: PageRequest) -> Context:
    return {"apps": slice_of(request, await request.admin.get("apps", tenant=request.tenant))}


@apps.does("create")
async def create(request: PageRequest) -> Context:
    form = request.form
    body = {
        "tenant": form["tenant"],
        "name": form["name"].strip(),
        "scopes": form.words("scopes"),
        "callback_origins": form.words("callback_origins"),
        "require_signature": "require_signature" in form,
    }
    return _issued(request, await request.admin.post("apps", body))


@page("/apps/{app}", "app.html")
async def app(request: PageRequest) -> Context:
    return {"app": await request.admin.get(("apps", request.path["app"]), tenant=request.tenant)}


@app.does("grant", "revoke")
async def change_grants(request: PageRequest) -> Done:
    body = {name: request.form.words(name) for name in ("scopes", "callback_origins")}
    await _change(request, body | ({"old_keys": True} if "old_keys" in request.form else {}))
    return Done("Saved.")


@app.does("set")
async def set_rules(request: PageRequest) -> Done:
    form = request.form
    rules: dict[str, Any] = {
        "require_signature": "require_signature" in form,
        "allow_from": form.words("allow_from"),
    }
    # An expiry that has passed would be refused, so one that was left alone is not sent.
    if form["expires_at"] != form["expired_at"]:
        rules["expires_at"] = request.moment(form["expires_at"])
    await _change(request, rules)
    return Done("Saved.")


@app.does("disable", "enable")
async def switch(request: PageRequest) -> Done:
    await _change(request, None)
    return Done("Saved.")


@app.does("rotate")
async def rotate(request: PageRequest) -> Context:
    body = given(overlap=request.form.number("overlap"), public_key=request.form.text("public_key"))
    return _issued(request, await _change(request, body))


@page(
    "/permissions", "permissions.html", Link("Permissions", "configure", 110, "M4 4h16v16H4zM4 10h16M10 4v16")
)
async def permissions(request: PageRequest) -> Context:
    if (tenant := request.one_tenant) is None:
        return {}
    admin, wanted = request.admin, request.query["q"].strip().lower()
    actions = [
        action
        for connector in await admin.get("connectors", tenant=tenant)
        for action in connector["actions"]
        if wanted in action["name"].lower()
    ]
    columns = slice_of(request, await admin.get("apps", tenant=tenant), "apps", 10)
    shown = [await admin.get(("apps", each["app_id"])) for each in columns.items]
    return {"tenant": tenant, "actions": slice_of(request, actions), "columns": columns, "apps": shown}


@permissions.does("grant", "revoke")
async def change_permission(request: PageRequest) -> Done:
    form = request.form
    await request.admin.post(("apps", form["id"], form["do"]), {"scopes": form["scopes"].split()})
    return Done("Saved.")


async def _change(request: PageRequest, body: Any) -> Any:
    return await request.admin.post(
        ("apps", request.path["app"], request.form["do"]), body, tenant=request.tenant
    )


def _issued(request: PageRequest, app: dict[str, Any]) -> Context:
    return {"issued": app, "snippets": snippets_for(app, request.gateway_url)}


def snippets_for(app: dict[str, Any], gateway_url: str) -> dict[str, str]:
    """By title. Only those that the app's way of proving itself allows."""
    if app["public_key"]:
        return {}
    url, app_id, secret, tenant = (
        json.dumps(each, ensure_ascii=False)
        for each in (gateway_url, app["app_id"], app["app_secret"], app["tenant"])
    )
    signing = {"AGENT_REACH_APP_ID": app["app_id"], "AGENT_REACH_APP_SECRET": app["app_secret"]}
    bridge = {"command": "agent-reach", "args": ["mcp"], "env": {"AGENT_REACH_URL": gateway_url} | signing}
    snippets = {
        "Python": f"""from agent_reach import SyncClient

with SyncClient(
    gateway_url={url},
    app_id={app_id},
    app_secret={secret},
    default_tenant={tenant},
) as reach:
    print(reach.generate_tool_definitions())""",
        "Node.js": f"""import {{ Client }} from "agent-reach-sdk";

const reach = new Client({{
  gatewayUrl: {url},
  appId: {app_id},
  appSecret: {secret},
  defaultTenant: {tenant},
}});
console.log(await reach.generateToolDefinitions());""",
        "MCP (stdio)": _mcp(bridge),
    }
    if not app["require_signature"]:
        bearer = f"Bearer {app['api_key']}"
        server = {"type": "http", "url": f"{gateway_url}/mcp", "headers": {"Authorization": bearer}}
        snippets["MCP (HTTP)"] = _mcp(server)
        snippets["curl"] = shlex.join(["curl", f"{gateway_url}/v1/tools", "-H", f"Authorization: {bearer}"])
    return snippets


def _mcp(server: dict[str, Any]) -> str:
    return json.dumps({"mcpServers": {"agent-reach": server}}, indent=2)

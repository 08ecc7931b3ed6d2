"""Code to paste, with an app's new keys in it."""

import json
import shlex
from typing import Any

from agent_reach.identity.app_store import AppWithSecrets


def snippets_for(app: AppWithSecrets, gateway_url: str) -> dict[str, str]:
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

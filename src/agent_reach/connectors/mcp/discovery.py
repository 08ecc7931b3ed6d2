"""Asking a server what it offers, at registration: by which transport, and with or without a sign-in."""

import asyncio
import re
from collections.abc import Collection
from functools import partial
from typing import Any

from yarl import URL

from agent_reach.connectors.base import Discovered, Failure, Host, Invocation
from agent_reach.connectors.http.auth import listed
from agent_reach.connectors.mcp.feature_pins import Survey
from agent_reach.connectors.mcp.manifest import McpManifest
from agent_reach.connectors.mcp.pinning import pinned, pins_of
from agent_reach.connectors.mcp.rpc import McpError, Message, RpcError
from agent_reach.connectors.mcp.servers import server_for
from agent_reach.connectors.mcp.session import McpSession, ToolList, Work
from agent_reach.manifest.errors import InvalidConnector

_SECRET_NAME = re.compile(r"(?i)(api.?key|token|secret|password|signature|^key|^auth)$")
# Most programs want their variable set, and look at its value only when a tool is called.
_NO_SECRET = "not-signed-in"
_PIN_AS = "name a user whose account may list them, with `pin_as: {app: APP, user: ID}`"


async def discover(manifest: McpManifest, host: Host, invocation: Invocation) -> Discovered | Failure | None:
    if manifest.actions or manifest.features:
        return None
    if "elicitation" not in manifest.model_fields_set:
        manifest = manifest.model_copy(update={"elicitation": True})
    for name in filter(_SECRET_NAME.search, URL(manifest.base_url or "").query):
        raise InvalidConnector(
            f"`{name}` in base_url looks like a secret, which the manifest would show; take it out, "
            f"set a credential, and add `auth: {{type: api_key, query: {name}, credential: NAME}}`"
        )
    without = _without_accounts(manifest, invocation)
    found = await _ask(manifest, without, host, invocation)
    if _status(found) in (400, 404, 405) and "transport" not in manifest.model_fields_set:
        older = await _ask(manifest.model_copy(update={"transport": "sse"}), without, host, invocation)
        if not isinstance(older, Failure) or _status(older) == 401 or older.details == {"transport": "sse"}:
            found = older
    if isinstance(found, Failure):
        if without and (manifest.command or _status(found) in (401, 403)):
            said = found.message if manifest.command else "It lists its tools only to a user."
            found.message = f"{said} Nobody was signed in: {_PIN_AS}."
        return found
    # It names a person, and says nothing about the version.
    found.document.pop("pin_as", None)
    if without:
        found.warnings.append(f"The tools were listed with nobody signed in. If users see others, {_PIN_AS}.")
    return found


def _without_accounts(manifest: McpManifest, invocation: Invocation) -> dict[str, Any]:
    """The keys that change where a credential is each user's own, and there is no user."""
    lacking = {name for name, account in (invocation.accounts or {}).items() if not account}
    auth = [use for use in listed(manifest.auth) if use.credential not in lacking]
    if auth != listed(manifest.auth):
        return {"auth": auth or None}
    unset = {name: _NO_SECRET for name, secret in manifest.secret_env.items() if secret.credential in lacking}
    others = {name: secret for name, secret in manifest.secret_env.items() if name not in unset}
    return {"env": manifest.env | unset, "secret_env": others} if unset else {}


async def _ask(
    manifest: McpManifest, without: dict[str, Any], host: Host, invocation: Invocation
) -> Discovered | Failure:
    survey = Survey()
    asked = manifest.model_copy(update=without)
    asking: Collection[str] = ()
    try:
        listing = await _listing(asked, host, invocation, partial(survey.take, manifest, invocation))
        # A server that picks its tools once it knows the client says that its list changes.
        tools = survey.capabilities.get("tools")
        if manifest.elicitation and isinstance(tools, dict) and tools.get("listChanged"):
            asking = await _only_with_elicitation(listing, asked, host, invocation)
    except McpError as error:
        return error.failure
    return await asyncio.to_thread(pinned, manifest, listing, survey, asking)


async def _only_with_elicitation(
    listing: ToolList, manifest: McpManifest, host: Host, invocation: Invocation
) -> Collection[str]:
    try:
        other = await _listing(manifest.model_copy(update={"elicitation": False}), host, invocation, _nothing)
    except RpcError:
        # It takes no such client, which says nothing about a single tool.
        return ()
    return await asyncio.to_thread(lambda: pins_of(listing).keys() - pins_of(other).keys())


async def _nothing(session: McpSession) -> Message:
    return {}


async def _listing(manifest: McpManifest, host: Host, invocation: Invocation, work: Work) -> ToolList:
    """From a session of its own. Raises `McpError`."""
    listings: list[ToolList] = []

    async def keep(listing: ToolList) -> dict[str, str]:
        listings.append(listing)
        return {}

    server = server_for(manifest, host, keep)
    try:
        await server.use(invocation, 0, work)
    finally:
        await server.close(invocation)
    return listings[-1]


def _status(found: Discovered | Failure) -> int | None:
    return (found.details or {}).get("status") if isinstance(found, Failure) else None

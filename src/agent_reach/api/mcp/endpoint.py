"""`/mcp` and `/mcp/search`: everything that is checked before the MCP SDK sees a request."""

import asyncio
import codecs
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from agent_reach.api.callers import authenticate
from agent_reach.api.invoke import refused
from agent_reach.api.mcp import shortcut
from agent_reach.api.mcp.calls import Sender
from agent_reach.api.mcp.origins import check_origin
from agent_reach.api.mcp.results import error_for
from agent_reach.api.mcp.toolsets import Toolset
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse, headers_of, parse_json, read_body, send_json
from agent_reach.protocol.ids import trace_id_of
from agent_reach.protocol.replies import Reply, http_status
from agent_reach.protocol.requests import MAX_BODY_BYTES

if TYPE_CHECKING:
    from agent_reach.api.mcp.sdk import SdkServer


class McpEndpoint:
    def __init__(self, services: Services, toolset: Toolset) -> None:
        self._services = services
        self._toolset = toolset
        self._server: SdkServer | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services, headers, app = self._services, headers_of(scope), None
        try:
            body = await read_body(scope, receive, headers, MAX_BODY_BYTES)
            check_origin(headers.get("origin"))
            principal = await authenticate(services, scope, headers, body)
            app = principal.app
            # The SDK's parser would let through NaN, and nesting deeper than validators can take.
            document: Any = parse_json(body) if scope["method"] == "POST" else None
            plain = len(headers) == len(scope["headers"]) and shortcut.is_plain_call(headers, document)
            if self._server is None and not plain:
                self._server = await asyncio.to_thread(_load, self._toolset)
        except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
            body, document = b"", None
            reply = await refused(services, scope, app, error, trace_id_of(headers.get("traceparent")))
            await _as_response(reply)(scope, receive, send)
            return
        sender = Sender(principal, headers, len(body))
        if plain:
            await shortcut.answer(self._toolset, sender, document, partial(send_json, scope, send))
            return
        assert self._server is not None
        receive = _replaying(body.removeprefix(codecs.BOM_UTF8), receive)
        if not isinstance(document, dict) or document.get("method") != "tools/list":
            await self._server.answer(sender, document, scope, receive, send)
            return
        async with services.turns.of(principal.app.tenant) as end_turn:

            async def send_after_turn(message: Message) -> None:
                await end_turn()
                await send(message)

            await self._server.answer(sender, document, scope, receive, send_after_turn)


def _load(toolset: Toolset) -> "SdkServer":
    from agent_reach.api.mcp.sdk import SdkServer

    return SdkServer(toolset)


def _as_response(reply: Reply) -> Response:
    """As a JSON-RPC error, because that is the body whose message MCP clients show."""
    status = http_status(reply)
    document: dict[str, Any] = {"jsonrpc": "2.0", "id": None, "error": error_for(reply)}
    return JsonResponse(document, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay

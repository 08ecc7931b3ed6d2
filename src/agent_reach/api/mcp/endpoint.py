"""`/mcp` and `/mcp/search`: everything that is checked before the MCP SDK sees a request."""

import asyncio
import codecs
from typing import TYPE_CHECKING, Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from agent_reach.api.callers import authenticate
from agent_reach.api.invoke import refused
from agent_reach.api.large_requests import LargeRequest
from agent_reach.api.mcp import asking, shortcut
from agent_reach.api.mcp.abilities import at
from agent_reach.api.mcp.calls import Sender, message_of, with_user
from agent_reach.api.mcp.listening import is_listening, listen
from agent_reach.api.mcp.origins import check_origin
from agent_reach.api.mcp.response_stream import ResponseStream
from agent_reach.api.mcp.results import CRASH, error_for
from agent_reach.api.mcp.toolsets import Toolset
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse, address_of, headers_of, parse_json, read_body
from agent_reach.identity.apps import App
from agent_reach.net.crowd import give_way
from agent_reach.observe.logs import log
from agent_reach.protocol import jsonio
from agent_reach.protocol.ids import trace_id_of
from agent_reach.protocol.jsonio import MEDIUM_BYTES
from agent_reach.protocol.replies import Refusal, Reply, http_status
from agent_reach.protocol.requests import MAX_BODY_BYTES

if TYPE_CHECKING:
    from agent_reach.api.mcp.sdk import SdkServer


class McpEndpoint:
    def __init__(self, services: Services, toolset: Toolset) -> None:
        self._services = services
        self._toolset = toolset
        self._server: SdkServer | None = None

    async def __call__(
        self, scope: Scope, receive: Receive, send: Send, oauth: tuple[App, str] | None = None
    ) -> None:
        """`oauth` is the app and the resource, at an address that takes access tokens and nothing else."""
        services, headers, app, large = self._services, headers_of(scope), None, None
        try:
            body = await read_body(scope, receive, headers, MAX_BODY_BYTES)
            if in_crowd := services.pipeline.runner.is_crowded():
                await services.pipeline.runner.arrivals.join()
            check_origin(headers.get("origin"))
            if oauth:
                bearer = headers.get("authorization", "")
                principal = await services.access_tokens.authenticate(*oauth, bearer, address_of(scope))
            else:
                principal = await authenticate(services, scope, headers, body, True)
            app = principal.app
            # The SDK's parser would let through NaN, and nesting deeper than validators can take.
            document: Any = None
            if scope["method"] == "POST":
                large = LargeRequest(app.tenant) if len(body) > MEDIUM_BYTES else None
                document = await large.parse(body) if large else parse_json(body)
            # An access token has its own user, whom nothing else in the request may replace.
            if not oauth:
                principal = await with_user(services.authenticator, principal, headers, document)
            plain = len(headers) == len(scope["headers"]) and shortcut.is_plain_call(headers, document)
            if responds := not plain and asking.is_response(document):
                await asking.take_response(services, principal, document)
            listening = not plain and is_listening(scope["method"], headers, document)
            if self._server is None and not (plain or responds or listening):
                self._server = await asyncio.to_thread(_load, self._toolset)
        except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
            body, document = b"", None
            if large:
                large.end()
            reply = await refused(services, scope, app, error, trace_id_of(headers.get("traceparent")))
            await _as_response(reply, _challenge(services, oauth, headers))(scope, receive, send)
            return
        stream = ResponseStream(scope, send)
        message = message_of(headers, document) if services.traces.export else None
        sender = Sender(principal, headers, len(body), stream, message)
        try:
            if plain:
                if in_crowd:
                    await give_way()
                await shortcut.answer(self._toolset, sender, document, stream.answer)
            elif responds:
                await Response(status_code=202)(scope, receive, stream.send)
            elif listening:
                await self._listen(sender, document, scope, receive)
            else:
                await self._through_sdk(sender, body, document, scope, receive, stream.send)
        except Exception:  # noqa: BLE001 - the boundary between the gateway and an MCP client
            log.exception("an MCP request failed inside the gateway")
            if not stream.answered:
                await stream.answer({"jsonrpc": "2.0", "id": at(document, "id"), "error": CRASH})
        finally:
            stream.close()
            if large:
                large.end()

    async def _listen(self, sender: Sender, document: Any, scope: Scope, receive: Receive) -> None:
        try:
            await listen(self._toolset, sender, document, receive, sender.stream.send)
        except Refusal as refusal:
            refused = {"jsonrpc": "2.0", "id": at(document, "id"), "error": error_for(refusal.reply)}
            await JsonResponse(refused, http_status(refusal.reply))(scope, receive, sender.stream.send)

    async def _through_sdk(
        self, sender: Sender, body: bytes, document: Any, scope: Scope, receive: Receive, send: Send
    ) -> None:
        assert self._server is not None
        if len(body) > MEDIUM_BYTES and _has_arguments(document):
            # The SDK would parse and copy them on the event loop, and they are taken from `document` anyway.
            body = jsonio.dumps(document | {"params": document["params"] | {"arguments": {}}})
        receive = _replaying(body.removeprefix(codecs.BOM_UTF8), receive)
        if not isinstance(document, dict) or document.get("method") != "tools/list":
            await self._server.answer(sender, document, scope, receive, send)
            return
        async with self._services.turns.of(sender.principal.app.tenant) as end_turn:

            async def send_after_turn(message: Message) -> None:
                await end_turn()
                await send(message)

            await self._server.answer(sender, document, scope, receive, send_after_turn)


def _has_arguments(document: Any) -> bool:
    params = document.get("params") if isinstance(document, dict) else None
    return isinstance(params, dict) and isinstance(params.get("arguments"), dict)


def _load(toolset: Toolset) -> "SdkServer":
    from agent_reach.api.mcp.sdk import SdkServer

    return SdkServer(toolset)


def _challenge(services: Services, oauth: tuple[App, str] | None, headers: dict[str, str]) -> str:
    if oauth is None:
        return "Bearer"
    # Below the public address, so that it is found through a proxy that passes on only that.
    metadata = f"{services.public_url}/.well-known/oauth-protected-resource/apps/{oauth[0].id}{oauth[1]}"
    error = 'error="invalid_token", ' if "authorization" in headers else ""
    return f'Bearer {error}resource_metadata="{metadata}"'


def _as_response(reply: Reply, challenge: str) -> Response:
    """As a JSON-RPC error, because that is the body whose message MCP clients show."""
    status = http_status(reply)
    document: dict[str, Any] = {"jsonrpc": "2.0", "id": None, "error": error_for(reply)}
    return JsonResponse(document, status, {"WWW-Authenticate": challenge} if status == 401 else None)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay

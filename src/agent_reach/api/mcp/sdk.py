"""A toolset behind the official SDK, which speaks both eras of the protocol."""

from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from agent_reach.api.mcp.calls import Sender, session_of
from agent_reach.api.mcp.results import SERVER_INFO, ProtocolError
from agent_reach.api.mcp.toolsets import Toolset
from agent_reach.protocol.replies import Refusal

_SENDER = "agent_reach.sender"
# A change reaches every process within this time, and a list differs from app to app.
_CACHING = {"ttlMs": 2000, "cacheScope": "private"}


class SdkServer:
    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset
        self._server: Server[Any] = Server(
            SERVER_INFO["name"],
            title=SERVER_INFO["title"],
            version=SERVER_INFO["version"],
            instructions=toolset.instructions,
            on_list_tools=self._list,
            on_call_tool=self._call,
            # No tool takes params in headers. Without this, the SDK lists all tools before each call.
            get_tool_input_schema=lambda _name: None,
        )

    async def answer(self, sender: Sender, scope: Scope, receive: Receive, send: Send) -> None:
        # A stateless manager holds only a task group. With one each, a request owns all that it starts.
        manager = StreamableHTTPSessionManager(self._server, stateless=True, json_response=True)
        async with manager.run():
            await manager.handle_request({**scope, _SENDER: sender}, receive, send)

    async def _list(
        self, context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        try:
            sender = _sender(context)
            session = session_of(sender, (context.params or {}).get("_meta") or {})
            page = await self._toolset.list(sender.principal.app, session, params.cursor if params else None)
        except Refusal as refusal:
            raise MCPError(**ProtocolError(refusal.reply).error) from None
        except ProtocolError as refused:
            raise MCPError(**refused.error) from None
        return types.ListToolsResult.model_validate(page | _CACHING)

    async def _call(
        self, context: ServerRequestContext[Any], _params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        assert context.params is not None
        try:
            result = await self._toolset.call(_sender(context), context.params)
        except ProtocolError as refused:
            raise MCPError(**refused.error) from None
        return types.CallToolResult.model_validate(result)


def _sender(context: ServerRequestContext[Any]) -> Sender:
    assert context.request is not None
    sender: Sender = context.request.scope[_SENDER]
    return sender

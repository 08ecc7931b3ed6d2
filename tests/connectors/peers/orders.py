"""One order desk on each Python MCP library, run by that library's own interpreter.

python orders.py LIBRARY LISTENING_FD LOG. It is mounted at /mcp/, so Starlette redirects /mcp there.
"""

import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import uvicorn
from pydantic import AfterValidator, BaseModel
from starlette.applications import Starlette
from starlette.routing import Mount

LIBRARY, FD, LOG = sys.argv[1:]
SCHEMA = {"type": "object", "properties": {"tag": {}, "then": {}, "count": {"type": "integer", "minimum": 1}}}


class ShipArguments(BaseModel):
    """Its errors read much like those of a tool's own arguments."""

    weight: int


def note(tag):
    with Path(LOG).open("a") as log:
        log.write(f"{tag}\n")


def positive(count):
    """A rule that the tool's schema does not show."""
    if count < 1:
        raise ValueError("must be positive")
    return count


def order(tag: str, then: str = "", count: Annotated[int, AfterValidator(positive)] = 1) -> str:
    """Places an order."""
    if then == "refuse":
        raise Refusal(f"Out of stock: {tag}")
    note(tag)
    if then == "raise":
        raise RuntimeError("The disk is full")
    if then == "validate":
        ShipArguments(weight="heavy")
    return "placed"


def stock(tag: str) -> str:
    """Counts the stock."""
    note(tag)
    return str(Path(LOG).read_text().count(tag))


def offer(server):
    server.tool()(order)
    server.tool(annotations={"readOnlyHint": True})(stock)
    return server


def low_level(server):
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    manager = StreamableHTTPSessionManager(server)
    return manager.handle_request, lambda _: manager.run()


def listed():
    from mcp.types import Tool

    reading = {"annotations": {"readOnlyHint": True}}
    return [Tool(name="order", inputSchema=SCHEMA), Tool(name="stock", inputSchema=SCHEMA, **reading)]


def called(name, arguments):
    from mcp.types import TextContent

    return [TextContent(type="text", text={"order": order, "stock": stock}[name](**arguments))]


if LIBRARY == "python-1":
    from mcp.server.fastmcp import FastMCP
    from mcp.server.fastmcp.exceptions import ToolError as Refusal

    app = offer(FastMCP("orders", streamable_http_path="/")).streamable_http_app()
    lifespan = app.router.lifespan_context
elif LIBRARY == "python-2":
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError as Refusal

    app = offer(MCPServer("orders")).streamable_http_app(streamable_http_path="/")
    lifespan = app.router.lifespan_context
elif LIBRARY == "fastmcp":
    from fastmcp import FastMCP
    from fastmcp.exceptions import ToolError as Refusal

    app = offer(FastMCP("orders")).http_app(path="/")
    lifespan = app.router.lifespan_context
elif LIBRARY == "python-1-low":
    from mcp.server.lowlevel import Server

    Refusal, server = ValueError, Server("orders")

    @server.list_tools()
    async def list_tools():
        return listed()

    @server.call_tool()
    async def call_tool(name, arguments):
        return called(name, arguments)

    app, lifespan = low_level(server)
else:
    from mcp.server.lowlevel import Server
    from mcp.shared.exceptions import MCPError
    from mcp.types import CallToolResult, ListToolsResult

    def Refusal(text):
        return MCPError(-32602, text)

    async def list_tools(context, params):
        return ListToolsResult(tools=listed())

    async def call_tool(context, params):
        return CallToolResult(content=called(params.name, params.arguments))

    app, lifespan = low_level(Server("orders", on_list_tools=list_tools, on_call_tool=call_tool))


@asynccontextmanager
async def running(_):
    async with lifespan(app):
        yield


mounted = Starlette(routes=[Mount("/mcp", app)], lifespan=running)
config = uvicorn.Config(mounted, log_level="critical", ws="none")
uvicorn.Server(config).run([socket.socket(fileno=int(FD))])

"""The `mcp` kind against the public reference servers, and a server made with the official SDK."""

import asyncio
import re
import socket
import sys
from pathlib import Path
from typing import Annotated

import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, Field
from starlette.responses import Response

from tests.connectors.mcp_support import NEW, OLD, effects, register, stop_checking
from tests.connectors.relay import relay_to
from tests.connectors.stored_files import download
from tests.support.services import missing, program
from tests.support.upstream import eventually

ROOT = Path(__file__).parents[2]
MODULES = ROOT / "tests/mcp/node_modules"


class Gift(BaseModel):
    wrapped: bool


def package(name):
    folder = MODULES / "@modelcontextprotocol" / name
    if not folder.exists():
        missing(f"@modelcontextprotocol/{name}")
    return folder


def npm_server(name, *args):
    script = package(f"server-{name}") / "dist/index.js"
    return {"command": [program("node"), str(script), *map(str, args)]}


async def test_the_manifest_of_the_docs_with_the_time_server(shop):
    manifest = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/reference/kinds/mcp.md").read_text(), re.S)[1]
    path = program("mcp-server-time", Path(sys.executable).parent)
    registered = await shop.register_file("clock.yaml", manifest.replace("mcp-server-time", path))
    assert effects(registered) == {"clock.convert_time": "read", "clock.get_current_time": "read"}

    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Shanghai"}
    converted = await shop.invoke("clock.convert_time", noon, wait=60)
    assert converted.ok, converted
    assert "T20:00:00+08:00" in converted.data["target"]["datetime"]
    assert (await shop.invoke("clock.get_current_time", {"timezone": "Mars"})).status == "business_error"
    assert (await shop.invoke("clock.get_current_time")).error.code == "invalid_params"
    await stop_checking(shop, "clock")


async def test_the_everything_server(shop):
    registered = await register(shop, npm_server("everything", "stdio"))
    assert (effects(registered)["up.echo"], effects(registered)["up.toggle-simulated-logging"]) == (
        "read",
        "write",
    )
    assert all(re.search("Hint|also get", warning) for warning in registered["warnings"][:-1])

    assert (await shop.invoke("up.echo", {"message": "你好"})).data == "Echo: 你好"
    weather = await shop.invoke("up.get-structured-content", {"location": "Chicago"})
    assert weather.data.keys() == {"temperature", "conditions", "humidity"}
    [picture] = [part for part in (await shop.invoke("up.get-tiny-image")).data if isinstance(part, dict)]
    assert picture.keys() == {"type", "file", "name", "content_type", "size"}
    assert (await download(shop, picture["file"])).startswith(b"\x89PNG")
    # It runs only as a task.
    assert "Research Report: tea" in (await shop.invoke("up.simulate-research-query", {"topic": "tea"})).data


async def test_the_filesystem_server(shop, tmp_path):
    registered = await register(shop, npm_server("filesystem", tmp_path))
    assert (effects(registered)["up.read_text_file"], effects(registered)["up.write_file"]) == (
        "read",
        "write",
    )
    note, picture = tmp_path / "订单.txt", tmp_path / "a.png"
    picture.write_bytes(b"\x89PNG" * 1000)

    assert (await shop.invoke("up.write_file", {"path": str(note), "content": "三箱茶"})).ok
    assert note.read_text() == "三箱茶"
    assert (await shop.invoke("up.read_text_file", {"path": str(note)})).data == {"content": "三箱茶"}
    assert (await shop.invoke("up.read_text_file", {"path": f"{note}x"})).status == "business_error"
    media = await shop.invoke("up.read_media_file", {"path": str(picture)})
    assert await download(shop, media.data["content"][0]["data"]) == picture.read_bytes()


@pytest.fixture(params=[OLD, NEW])
def era(request):
    return request.param


@pytest.fixture
async def official(era):
    """Its port, the orders that it took, and the headers of each request."""
    server, orders = MCPServer("orders", log_level="ERROR"), []

    @server.tool()
    async def order(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> int:
        """Places an order."""
        if region == "closed":
            raise ToolError("No orders today")
        orders.append(region)
        if region == "crash":
            raise RuntimeError
        if region == "needy":
            raise MCPError(-32021, "The client cannot sample")
        return "many" if region == "misfit" else len(orders)

    @server.tool()
    async def order_and_ask(ctx: Context) -> str:
        """Places an order, and then has a question."""
        orders.append("asked")
        return (await ctx.elicit("Wrap it as a gift?", Gift)).action

    app, headers = server.streamable_http_app(), []

    async def watched(scope, receive, send):
        headers.append({name.decode(): value.decode() for name, value in scope.get("headers", [])})
        # It speaks both eras, so the older one is reached by hiding the newer.
        hidden = era == OLD and headers[-1].get("mcp-protocol-version") == NEW
        await (Response(status_code=400) if hidden else app)(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(watched, log_config=None, ws="none", interface="asgi3")
        web = uvicorn.Server(config)
        serving = asyncio.create_task(web.serve([listener]))
        await eventually(lambda: web.started)
        yield listener.getsockname()[1], orders, headers
        web.should_exit = True
        await serving


async def test_the_official_server_over_http_with_a_lost_reply(shop, official, era):
    port, orders, headers = official
    async with relay_to(port) as relay:
        await register(shop, {"base_url": f"http://127.0.0.1:{relay.port}/mcp"})
        assert "x-mcp-header" not in str(await shop.request("GET", "/v1/tools"))

        assert (await shop.invoke("up.order", {"region": "华东"})).data == {"result": 1}
        assert headers[-1]["mcp-protocol-version"] == era
        assert headers[-1].get("mcp-param-region") == ("=?base64?5Y2O5Lic?=" if era == NEW else None)

        relay.lose_reply_after(b"north")
        assert (await shop.invoke("up.order", {"region": "north"})).status == "unknown"
        await eventually(lambda: len(orders) > 1)
        assert (await shop.invoke("up.order", {"region": "south"})).ok
        assert orders == ["华东", "north", "south"]


async def test_the_official_servers_tool_ends_in_many_ways_after_it_has_acted(shop, official):
    port, orders, _ = official
    await register(shop, {"base_url": f"http://127.0.0.1:{port}/mcp"}, refusals=["*: No orders today"])
    regions = ("closed", "crash", "misfit", "needy")
    replies = [await shop.invoke("up.order", {"region": each}) for each in regions]
    replies.append(await shop.invoke("up.order_and_ask"))
    assert orders == ["crash", "misfit", "needy", "asked"]
    assert [reply.status for reply in replies] == ["business_error", *["unknown"] * 4]

"""The examples of docs/reference/mcp.md run as written."""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from tests.support.docs import BLOCK, Reader
from tests.support.gateway import action

PAGE = Path(__file__).parents[3] / "docs/reference/mcp.md"


async def test_the_python_example_and_the_desktop_entry(shop, tmp_path):
    shop.upstream.on("/customer.query", {"name": "Acme", "level": "gold"})
    await shop.register(action("customer.query", "GET"))
    page = PAGE.read_text().replace("http://127.0.0.1:8080", shop.gateway.url)
    page = page.replace('"…"', json.dumps(shop.app["api_key"]))
    blocks = {block[1]: block for block in BLOCK.finditer(page)}

    reader = Reader(tmp_path)
    reader.env["KEY"] = shop.app["api_key"]
    assert await asyncio.to_thread(reader.follow, page[: blocks["text"].end()]) == 1

    entry = json.loads(blocks["json"][2])["mcpServers"]["agent-reach"]
    entry["env"]["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    async with Client(StdioServerParameters(**entry)) as client:
        assert not (await client.call_tool("customer__query", {})).is_error

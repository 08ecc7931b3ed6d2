"""The SDK and the stdio bridge list the version that the same session or user calls."""

import asyncio
import json

from agent_reach import Client, SyncClient
from tests.api.mcp.clients import OLD, message
from tests.support.canary import split_callers


async def test_the_python_clients(shop):
    settings = shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name
    callers = await split_callers(shop)
    async with Client(*settings) as client:
        with SyncClient(*settings) as twin:
            for version, name in callers.items():
                for who in ({"session_id": name, "user_id": "someone"}, {"user_id": name}):
                    lists = [
                        await client.generate_tool_definitions("reach", **who),
                        await client.search_tools("stock", format="reach", **who),
                        twin.generate_tool_definitions("reach", **who),
                        twin.search_tools("stock", format="reach", **who),
                    ]
                    assert [tool["version"] for [tool] in lists] == [version] * 4


async def test_the_stdio_bridge(shop):
    async def check(version, name):
        asked = message(OLD, "tools/list", {}, 1), message(OLD, "tools/call", {"name": "stock"}, 2)
        env = {"AGENT_REACH_URL": shop.gateway.url, "AGENT_REACH_API_KEY": shop.app["api_key"]}
        lines = "".join(f"{json.dumps(each)}\n" for each in asked)
        done = await asyncio.to_thread(shop.gateway.cli, "mcp", "--session", name, input=lines, env=env)
        results = {each["id"]: each["result"] for each in map(json.loads, done.stdout.splitlines())}
        assert version in results[1]["tools"][0]["description"]
        assert results[2]["structuredContent"]["version"] == version

    first, second = (await split_callers(shop)).items()
    await asyncio.gather(check(*first), check(*second))

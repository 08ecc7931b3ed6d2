"""A stock Node.js server, which answers with the port that each request came from."""

import asyncio
from pathlib import Path

from tests.support.gateway import action
from tests.support.node import node_server

SERVERS = """
const serve = (options) => new Promise((resolve) => {
  const server = require("node:http").createServer(options, (request, response) => {
    response.end(String(request.socket.remotePort));
  }).listen(0, "127.0.0.1", () => resolve(`http://127.0.0.1:${server.address().port}`));
});
// The first says `Keep-Alive: timeout=5`, and the second nothing.
Promise.all([serve({}), serve({ keepAliveTimeout: 0 })]).then((urls) => console.log("ready", ...urls));
"""
PYTHON = """
import asyncio

from agent_reach import ActionResult, BaseConnector


class Ports(BaseConnector):
    name = "ports"
    version = "1.0.0"
    description = "Posts after each pause."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        ports = []
        for pause in params["pauses"]:
            await asyncio.sleep(pause)
            async with ctx.http.post(params["url"]) as answer:
                ports.append(await answer.text())
        return ActionResult.success(data=ports)
"""


async def test_a_write_gets_no_connection_that_may_be_about_to_close(shop):
    async def reuses(name, url, method, idle, **keys):
        await shop.register(action(name, method), name=name, base_url=url, **keys)
        first = await shop.invoke(name, {"n": 1})
        await asyncio.sleep(idle)
        second = await shop.invoke(name, {"n": 2})
        assert first.ok and second.ok
        return first.data == second.data

    with node_server(Path(__file__).parent, "-e", SERVERS) as (stock, silent):
        assert await asyncio.gather(
            reuses("soon", stock, "POST", 1.1),
            reuses("late", stock, "POST", 4.1),
            reuses("untold", silent, "POST", 1.1),
            reuses("read", silent, "GET", 1.1),
            reuses("known", silent, "POST", 1.1, egress={"idle_timeout": 30}),
        ) == [True, False, False, True, True]


async def test_nor_does_a_python_connector(shop):
    await shop.register_file("ports.py", PYTHON)
    with node_server(Path(__file__).parent, "-e", SERVERS) as (_, silent):
        first, at_once, late = (await shop.invoke("ports", {"url": silent, "pauses": [0, 0, 0.6]})).data
    assert first == at_once != late

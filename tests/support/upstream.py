"""A scripted outside system that counts what it receives."""

import asyncio
import inspect
import json
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from tests.support.services import free_port


@dataclass
class Received:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    request: web.BaseRequest

    @property
    def json(self):
        return json.loads(self.body)


def answer(data=None, status=200, headers=None):
    return lambda _: web.json_response(data, status=status, headers=headers)


def hang_up(received):
    received.request.transport.abort()
    return web.Response()


def cut_off(received):
    """A 200 whose body stops half way."""
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n"
    received.request.transport.write(head + b'{"id":')
    received.request.transport.close()
    return web.Response()


async def silence(_):
    await asyncio.Event().wait()


class Gate:
    """A step that holds every request until it is opened."""

    def __init__(self, then=None):
        self._then = then or answer({"ok": True})
        self._opened = asyncio.Event()
        self.open = self._opened.set

    async def __call__(self, received):
        await self._opened.wait()
        return self._then(received)


class Upstream:
    """A step is JSON to answer with, or a function from `Received` to a response or to JSON."""

    url = ""

    def __init__(self):
        self.received = []
        self._scripts = {}

    def on(self, path, *steps):
        """Answer with each step in turn, and with the last one from then on."""
        self._scripts[path] = list(steps)

    def at(self, path):
        return [each for each in self.received if each.path == path]

    async def arrival(self, count=1, path=None):
        await eventually(lambda: len(self.at(path) if path else self.received) >= count)

    async def handle(self, request):
        body = await request.read()
        received = Received(request.method, request.path, dict(request.query), request.headers, body, request)
        self.received.append(received)
        steps = self._scripts.get(request.path, [{"ok": True}])
        step = steps.pop(0) if len(steps) > 1 else steps[0]
        result = step(received) if callable(step) else step
        result = await result if inspect.isawaitable(result) else result
        return result if isinstance(result, web.StreamResponse) else web.json_response(result)


@asynccontextmanager
async def upstream_server():
    upstream = Upstream()
    runner = web.ServerRunner(web.Server(upstream.handle, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", free_port()))
    await web.SockSite(runner, listener, backlog=1024).start()
    upstream.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield upstream
    finally:
        # asyncio leaks a connection that it has accepted but not yet set up when its server closes.
        asyncio.get_running_loop().remove_reader(listener)
        for _ in range(4):
            await asyncio.sleep(0)
        await runner.cleanup()


async def eventually(check, within=30):
    """The first true value of `check`, which may be async."""
    async with asyncio.timeout(within):
        while True:
            value = check()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)

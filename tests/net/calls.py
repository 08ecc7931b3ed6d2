"""An `Exchange` with a scripted resolver, a proxy, and a middlebox that forgets idle connections."""

import asyncio
import socket
import time
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from yarl import URL

from agent_reach.connectors.http.exchange import Exchange, Request
from agent_reach.net.addresses import OffLimits
from tests.connectors.http_calls import invocation_of, manifest_of


class Resolver:
    """A name that it does not know fails. The machine's own resolver is never asked."""

    def __init__(self, **names):
        self.names = {f"{name}.test": addresses for name, addresses in names.items()}
        self.asked = 0
        self.answering = asyncio.Event()
        self.answering.set()

    async def __call__(self, host):
        self.asked += 1
        await self.answering.wait()
        if host not in self.names:
            raise socket.gaierror(socket.EAI_AGAIN, "no answer")
        return self.names[host]


@asynccontextmanager
async def exchanging(url, resolver=None, **keys):
    """Gives a function that sends one request, and returns its answer or failure and its facts."""
    manifest = manifest_of({"method": "GET", "path": "/"}, url=url, **keys)
    exchange = Exchange(manifest, OffLimits.none(), resolver or Resolver())

    async def send(method="GET", body=None, *, effect=None, timeout=20, **options):
        effect = effect or ("read" if method == "GET" else "write")
        action = manifest.actions[0].model_copy(update={"effect": effect})
        invocation = invocation_of(action, timeout=timeout, **options)
        async with asyncio.timeout(timeout):
            sent = await exchange.send(invocation, Request(method, "/a", "", exchange.headers(), body))
        return sent, invocation.facts

    try:
        yield send
    finally:
        await exchange.close()


@asynccontextmanager
async def _listening(serve):
    tasks = []

    async def accept(reader, writer):
        tasks.append(asyncio.current_task())
        with suppress(OSError, EOFError, asyncio.CancelledError):
            await serve(reader, writer)
        writer.transport.abort()

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)
        await asyncio.sleep(0)


async def _join(reader, writer, port, first=b"", passes=lambda: True):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)

    async def pump(source, sink):
        with suppress(OSError):
            while (data := await source.read(65536)) and (verdict := passes()) is not None:
                sink.write(data if verdict else b"")
        sink.close()

    try:
        far_writer.write(first)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
    finally:
        far_writer.transport.abort()


@asynccontextmanager
async def proxying(port):
    """A proxy that takes every request, tunnelled or plain, to that loopback port."""
    asked = []

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        asked.append(head.decode().partition(" HTTP/")[0])
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            head = b""
        await _join(reader, writer, port, head)

    async with _listening(serve) as url:
        yield SimpleNamespace(url=url, asked=asked)


@asynccontextmanager
async def forgetting(url, after, *, hangs_up):
    """Says nothing when a connection has idled too long. Later bytes vanish, or make it hang up."""

    async def serve(reader, writer):
        last = None

        def passes():
            nonlocal last
            if last is not None and time.monotonic() - last > after:
                return None if hangs_up else False
            last = time.monotonic()
            return True

        await _join(reader, writer, URL(url).port, passes=passes)

    async with _listening(serve) as front:
        yield front

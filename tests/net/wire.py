"""A raw HTTP server that records what it received and answers with exactly the bytes it is told to."""

import asyncio
import socket
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from multidict import CIMultiDict


@dataclass
class Received:
    method: str
    target: str
    headers: CIMultiDict
    body: bytes


def answer(body=b"{}", status=200, content_type="application/json", **headers):
    body = body.encode() if isinstance(body, str) else body
    headers = {"Content_Type": content_type, "Content_Length": len(body), **headers}
    lines = "".join(
        f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items() if value != ""
    )
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


class Wire:
    def __init__(self):
        self.received = []
        self.connections = 0
        self.reply = answer()  # Bytes, or an async function of the request that gives them.
        self.hang_up = False
        self.arrived = asyncio.Event()
        self.tasks = []
        self.writers = []

    @property
    def open(self):
        return sum(not task.done() for task in self.tasks)

    async def serve(self, reader, writer):
        self.connections += 1
        self.tasks.append(asyncio.current_task())
        self.writers.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
                headers = CIMultiDict(line.split(": ", 1) for line in lines)
                body = await reader.readexactly(int(headers.get("Content-Length", 0)))
                request = Received(*first.split(" ")[:2], headers, body)
                self.received.append(request)
                self.arrived.set()
                writer.write(await self.reply(request) if callable(self.reply) else self.reply)
                await writer.drain()
                if self.hang_up:
                    break
        writer.transport.abort()


@asynccontextmanager
async def serving(sock=None, tls=None):
    wire = Wire()
    sock = sock or socket.create_server(("127.0.0.1", 0))
    server = await asyncio.start_server(wire.serve, sock=sock, ssl=tls, backlog=512)
    wire.port = server.sockets[0].getsockname()[1]
    wire.url = f"http{'s' if tls else ''}://127.0.0.1:{wire.port}"
    try:
        yield wire
    finally:
        server.close()
        for task in wire.tasks:
            task.cancel()
        await asyncio.gather(*wire.tasks)
        await asyncio.sleep(0)


@contextmanager
def refusing():
    """The URL of a port that is ours and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def unopened(host="127.0.0.1", port=0):
    """A socket that is ours, and refuses connections until it is given to `serving`."""
    held = socket.socket()
    held.bind((host, port))
    return held


@contextmanager
def hanging():
    """The port of a listener whose queue is full, so that connecting hangs as it does to a dead host."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        yield full.getsockname()[1]

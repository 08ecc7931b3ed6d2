"""Clients that do not read, on real sockets."""

import asyncio
import fcntl
import socket
import sys
import termios
from contextlib import asynccontextmanager, suppress

import pytest
import uvicorn
from uvicorn.server import ServerState

from agent_reach.server import slow_clients
from agent_reach.server.http import Protocol
from tests.support.upstream import eventually

SIZE = 8_000_000
SHARED = bytes(range(250)) * (SIZE // 250)


async def large(scope, receive, send):
    body = SHARED if scope["path"] == "/shared" else bytes(bytearray(SHARED))
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % SIZE)]})
    await send({"type": "http.response.body", "body": body})


@asynccontextmanager
async def serving():
    """Gives the server's state, and a function that asks for a path and reads only the head."""
    app = slow_clients.SlicedBodies(large)
    config, state = uvicorn.Config(app, interface="asgi3", ws="none", log_config=None), ServerState()
    listener, writers = socket.create_server(("127.0.0.1", 0)), []
    slow_clients.bound_in_kernel(listener)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Protocol(config, state, {}), sock=listener)

    async def ask(path):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writers.append(writer)
        writer.write(b"GET %b HTTP/1.1\r\nConnection: close\r\n\r\n" % path)
        await reader.readuntil(b"\r\n\r\n")
        return reader

    try:
        yield state, ask
    finally:
        for writer in writers:
            writer.transport.abort()
        server.close()
        await eventually(lambda: not state.connections and not state.tasks)


async def is_whole(reader):
    with suppress(ConnectionError):
        return await reader.read() == SHARED
    return False


async def test_past_the_bound_those_who_have_waited_longest_are_dropped(monkeypatch):
    monkeypatch.setattr(slow_clients, "MAX_HELD_BYTES", SIZE * 2.5)
    async with serving() as (_, ask):
        readers = [await ask(b"/own") for _ in range(4)]
        assert [await is_whole(reader) for reader in readers] == [False, False, True, True]


async def test_one_body_for_many_clients_counts_once(monkeypatch):
    monkeypatch.setattr(slow_clients, "MAX_HELD_BYTES", SIZE * 2.5)
    async with serving() as (_, ask):
        readers = [await ask(b"/shared") for _ in range(4)]
        assert [await is_whole(reader) for reader in readers] == [True] * 4


@pytest.mark.skipif(sys.platform != "linux", reason="TCP_USER_TIMEOUT")
async def test_a_client_that_reads_nothing_is_dropped(monkeypatch):
    monkeypatch.setattr(slow_clients, "PATIENCE", 1)
    async with serving() as (state, ask):
        reader = await ask(b"/own")
        await eventually(lambda: not state.connections)
        assert not await is_whole(reader)


@pytest.mark.skipif(sys.platform != "linux", reason="TIOCOUTQ")
async def test_the_kernel_takes_little_for_a_client_that_does_not_read():
    async with serving() as (state, ask):
        await ask(b"/own")
        [connection] = state.connections
        await eventually(lambda: connection.flow.write_paused)
        waiting = fcntl.ioctl(connection.transport.get_extra_info("socket"), termios.TIOCOUTQ, bytes(4))
        assert int.from_bytes(waiting, sys.byteorder) < 1_000_000

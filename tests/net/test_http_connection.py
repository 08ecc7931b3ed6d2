"""When a request's last bytes leave. The server is a thread, so it goes on while the loop is blocked."""

import asyncio
import gzip
import socket
import ssl
import struct
import threading
import time
from contextlib import asynccontextmanager, suppress

import pytest
import trustme
import uvloop

from agent_reach.connectors.http.exchange import Exchange, Request
from agent_reach.net.addresses import OffLimits
from tests.connectors.http_calls import invocation_of, manifest_of
from tests.net.calls import exchanging
from tests.net.wire import answer

CA = trustme.CA()
# More than the kernel's buffers hold, and what they do hold although the server's own does not.
HUGE, LARGE = 12 << 20, 200_000


class SlowReader(threading.Thread):
    """Answers one request at once, so that the connection is pooled. It reads the next only when told."""

    def __init__(self, tls):
        super().__init__(daemon=True)
        self.listener = socket.socket()
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
        self.listener.bind(("127.0.0.1", 0))
        self.listener.listen()
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.listener.getsockname()[1]}"
        self.tls, self.reading = tls, threading.Event()
        self.body, self.whole_at = None, None

    def run(self):
        with self.listener:
            self.peer = self.listener.accept()[0]
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            CA.issue_cert("127.0.0.1").configure_cert(context)
            self.peer = context.wrap_socket(self.peer, server_side=True)
        with self.peer, self.peer.makefile("rb") as stream, suppress(OSError):
            self.read(stream)
            self.peer.sendall(answer())
            self.reading.wait()
            if (body := self.read(stream)) is not None:
                self.body, self.whole_at = body, time.monotonic()
                self.peer.sendall(answer())

    def read(self, stream):
        length = 0
        while (line := stream.readline()) != b"\r\n":
            if not line:
                return None
            if line.startswith(b"Content-Length"):
                length = int(line.split()[1])
        return body if len(body := stream.read(length)) == length else None

    async def read_to_the_end(self):
        self.reading.set()
        await asyncio.to_thread(self.join, 30)
        assert not self.is_alive()


@pytest.fixture(params=["asyncio", "uvloop", "asyncio+tls", "uvloop+tls"])
def scene(request):
    """Runs a test's coroutine with the server, a write's invocation, and a function that sends a body."""
    server = SlowReader("tls" in request.param)
    egress = {"ca": CA.cert_pem.bytes().decode()} if server.tls else {}
    auth = {"type": "bearer", "credential": "key"}
    manifest = manifest_of({"method": "POST", "path": "/"}, url=server.url, egress=egress, auth=auth)

    async def play(test):
        exchange, write = Exchange(manifest, OffLimits.none()), invocation_of(manifest.actions[0])

        def send(body, invocation=write):
            return exchange.send(invocation, Request("POST", "/", "", exchange.headers(), body))

        try:
            await send(b"", invocation_of(manifest.actions[0]))
            async with asyncio.timeout(20):
                await test(server, write, send)
        finally:
            await exchange.close()
            await server.read_to_the_end()

    server.start()
    run = uvloop.run if "uvloop" in request.param else asyncio.run
    return lambda test: run(play(test))


def freeze_past(invocation):
    invocation.deadline = time.monotonic() + 0.2
    time.sleep(0.25)


@asynccontextmanager
async def under_way(sending):
    task = asyncio.ensure_future(sending)
    await asyncio.sleep(0.05)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


def test_a_freeze_before_the_first_byte_sends_nothing(scene):
    async def test(server, write, send):
        async def credential(name, scope):
            freeze_past(write)
            return "key"

        write.get_credential = credential
        with pytest.raises(TimeoutError):
            await send(b"pay")
        await server.read_to_the_end()
        assert (server.body, write.may_have_left) == (None, False)

    scene(test)


def test_a_small_request_has_left_before_the_loop_can_freeze_again(scene):
    async def test(server, write, send):
        seen_during_the_freeze = []

        def freeze():
            server.reading.set()
            server.join(10)
            seen_during_the_freeze.append(server.body)

        asyncio.get_running_loop().call_soon(freeze)
        assert (await send(b"pay")).status == 200
        assert seen_during_the_freeze == [b"pay"]

    scene(test)


def test_a_freeze_in_the_middle_of_a_body_keeps_its_end_back(scene):
    """No timer cancels the call here, as after a thaw the socket is served before the timers."""

    async def test(server, write, send):
        async with under_way(send(bytes(HUGE))) as sending:
            server.reading.set()
            freeze_past(write)
            with pytest.raises(TimeoutError):
                await sending
        await server.read_to_the_end()
        assert (server.whole_at, write.may_have_left) == (None, True)

    scene(test)


@pytest.mark.parametrize("size", [LARGE, HUGE])
def test_a_request_that_was_given_up_does_not_go_on_leaving(scene, size):
    async def test(server, write, send):
        async with under_way(send(bytes(size))):
            pass
        await asyncio.sleep(0.02)
        await server.read_to_the_end()
        assert (server.whole_at, write.may_have_left) == (None, True)

    scene(test)


@pytest.mark.parametrize("size", [9_000, HUGE])
def test_a_large_body_arrives_whole_at_a_slow_reader(scene, size):
    async def test(server, write, send):
        body = b"0123456789" * (size // 10)
        async with under_way(send(body)) as sending:
            server.reading.set()
            assert (await sending).status == 200
        assert server.body == body

    scene(test)


def test_an_answer_that_comes_before_the_body_is_read_counts_and_ends_the_sending(scene):
    async def test(server, write, send):
        async with under_way(send(bytes(HUGE))) as sending:
            server.peer.sendall(answer(status=413))
            assert (await sending).status == 413
        await server.read_to_the_end()
        assert server.whole_at is None

    scene(test)


def test_a_server_that_hangs_up_in_the_middle_of_a_body_may_have_acted(scene):
    async def test(server, write, send):
        async with under_way(send(bytes(HUGE))) as sending:
            server.peer.shutdown(socket.SHUT_RDWR)
            if server.tls:
                # uvloop reports no half-closed TLS connection while it sends. This one then resets it.
                server.peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                server.reading.set()
            assert (await sending).certainty == "maybe_done"

    scene(test)


async def test_a_header_with_a_line_break_is_never_sent(wire):
    manifest = manifest_of({"method": "GET", "path": "/"}, url=wire.url)
    exchange, read = Exchange(manifest, OffLimits.none()), invocation_of(manifest.actions[0])
    headers = exchange.headers()
    headers["X-Note"] = "a\r\nX-Admin: yes"
    with pytest.raises(ValueError, match="control character"):
        await exchange.send(read, Request("GET", "/", "", headers))
    await exchange.close()
    assert (wire.received, read.may_have_left) == ([], False)


@pytest.mark.parametrize("form", ["plain", "gzip", "chunked"])
async def test_answers_that_make_the_reading_pause_arrive_whole(wire, form):
    body = b"0123456789" * 400_000
    pieces = b"".join(b"3e8\r\n%b\r\n" % body[:1000] for _ in range(4000)) + b"0\r\n\r\n"
    wire.reply = {
        "plain": answer(body),
        "gzip": answer(gzip.compress(body, 1), Content_Encoding="gzip"),
        "chunked": answer(pieces, Content_Length="", Transfer_Encoding="chunked"),
    }[form]
    async with exchanging(wire.url) as send:
        assert [(await send())[0].body == body for _ in range(2)] == [True, True]
    assert wire.connections == 1

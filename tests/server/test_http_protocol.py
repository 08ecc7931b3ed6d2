"""The server's HTTP protocol, byte for byte, around a scripted app."""

import asyncio
from contextlib import asynccontextmanager

import pytest
import uvicorn
from uvicorn.server import ServerState

from agent_reach.api.wire import headers_of, read_body, send_json
from agent_reach.server.http import Protocol

OK = b"HTTP/1.1 200 OK\r\n"
CLOSED = object()
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


def post(body, more=b""):
    return b"POST / HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (more, len(body), body)


def reply(body, more=b""):
    return OK + b"content-length: %d\r\n%b\r\n%b" % (len(body), more, body)


async def echo(scope, receive, send):
    body = await read_body(scope, receive, headers_of(scope), 1 << 20)
    length = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": length})
    await send({"type": "http.response.body", "body": body})


async def as_json(scope, receive, send):
    seconds = await read_body(scope, receive, headers_of(scope), 100)
    await asyncio.sleep(float(seconds))
    await send_json(scope, send, float(seconds))


def json_reply(body, more=b""):
    fields = b"date: today\r\ncontent-length: %d\r\ncontent-type: application/json\r\n" % len(body)
    return b"%b%b%b\r\n%b" % (OK, fields, more, body)


@asynccontextmanager
async def connected(app=echo, **options):
    """Gives a function that sends some bytes, and checks the next that come back."""
    config = uvicorn.Config(app, ws="none", log_config=None, access_log=False, **options)
    state = ServerState()
    state.default_headers = [(b"date", b"today")] if app is as_json else []
    server = await asyncio.get_running_loop().create_server(lambda: Protocol(config, state, {}), "127.0.0.1")
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())

    async def exchange(sent, expected):
        writer.write(sent)
        async with asyncio.timeout(10):
            if expected is CLOSED:
                assert await reader.read() == b""
            else:
                assert await reader.readexactly(len(expected)) == expected

    try:
        yield exchange
    finally:
        writer.close()
        server.close()
        while state.connections:
            await asyncio.sleep(0)


async def test_replies_without_a_body_are_not_held_back():
    async with connected() as exchange:
        await exchange(post(b""), reply(b""))
        await exchange(post(b"abc").replace(b"POST", b"HEAD"), reply(b"abc")[:-3])
        closing = post(b"abc", b"Connection: close\r\n").replace(b"POST", b"HEAD")
        await exchange(closing, reply(b"abc", b"connection: close\r\n")[:-3])


async def test_pipelined_replies_keep_their_order_even_if_a_body_looks_like_a_head():
    bodies = [b"one", reply(b""), b"", b"x" * 200_000, b"five"]
    async with connected() as exchange:
        await exchange(b"".join(map(post, bodies)), b"".join(map(reply, bodies)))


async def test_a_client_that_expects_100_continue_gets_it():
    async with connected() as exchange:
        await exchange(post(b"abc", b"Expect: 100-continue\r\n")[:-3], b"HTTP/1.1 100 Continue\r\n\r\n")
        await exchange(b"abc", reply(b"abc"))


async def test_a_streams_head_and_chunks_leave_at_once():
    turns = asyncio.Queue()

    async def stream(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        while chunk := await turns.get():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    async with connected(stream) as exchange:
        await exchange(post(b""), OK + b"transfer-encoding: chunked\r\n\r\n")
        for chunk in (b"a", b""):
            turns.put_nowait(chunk)
            await exchange(b"", b"%x\r\n%b\r\n" % (len(chunk), chunk))


@pytest.mark.parametrize("late", [0, 2, 3])
async def test_an_offer_to_upgrade_is_passed_over_and_the_body_is_read(late):
    """Java's HttpClient and `curl --http2` make one on plain HTTP."""
    sent = post(b"one") + post(b"two", H2C)
    async with connected() as exchange:
        await exchange(sent[: len(sent) - late], reply(b"one"))
        await exchange(sent[len(sent) - late :], reply(b"two"))
        chunked = b"POST /?a=b HTTP/1.1\r\n%bTransfer-Encoding: chunked\r\n\r\n1\r\nc\r\n0\r\n\r\n" % H2C
        await exchange(chunked + post(b"", H2C) + post(b"end"), reply(b"c") + reply(b"") + reply(b"end"))


async def test_what_is_not_http_is_refused():
    async with connected() as exchange:
        await exchange(b"hello\r\n\r\n", b"HTTP/1.1 400 ")


async def test_a_connect_is_left_to_the_app():
    async with connected() as exchange:
        await exchange(b"CONNECT / HTTP/1.1\r\n\r\n", reply(b""))


async def test_a_json_reply_is_the_same_alone_pipelined_and_last():
    async with connected(as_json) as exchange:
        await exchange(post(b"0.0"), json_reply(b"0.0"))
        await exchange(post(b"0.01") + post(b"0.0"), json_reply(b"0.01") + json_reply(b"0.0"))
        await exchange(post(b"0.0").replace(b"POST", b"HEAD"), json_reply(b"0.0")[:-3])
        await exchange(post(b"0.0", b"Connection: close\r\n"), json_reply(b"0.0", b"connection: close\r\n"))
        await exchange(b"", CLOSED)


async def test_an_idle_connection_is_closed_but_not_one_whose_call_is_slow():
    async with connected(as_json, timeout_keep_alive=0.5) as exchange:
        await exchange(post(b"0.0") + post(b"0.7"), json_reply(b"0.0") + json_reply(b"0.7"))
        await exchange(post(b"0.7"), json_reply(b"0.7"))
        await exchange(b"", CLOSED)


@pytest.mark.parametrize("sent", [b"", b"POST / HTTP/1.1\r\nX-Half: "])
async def test_a_connection_that_never_finishes_a_request_is_closed(sent):
    async with connected(timeout_keep_alive=0.2) as exchange:
        await exchange(sent, CLOSED)


async def test_endless_headers_are_refused():
    async with connected() as exchange:
        await exchange(post(b"abc", b"X-Long: %b\r\n" % (b"x" * 60_000)), reply(b"abc"))
        for part in (b"POST / HTTP/1.1\r\nX-Long: ", b"x" * 40_000):
            await exchange(part, b"")
            await asyncio.sleep(0.05)
        await exchange(b"x" * 40_000, b"HTTP/1.1 400 ")


async def test_requests_cannot_pile_up_behind_a_slow_one():
    async with connected(as_json) as exchange:
        await exchange(post(b"0.2") * 300, CLOSED)

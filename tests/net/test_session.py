import asyncio
import gzip
import tracemalloc

import pytest

from agent_reach.net.addresses import OffLimits
from agent_reach.net.bodies import BodyTooLarge, read_body
from agent_reach.net.session import ConnectionLost, new_session
from tests.net.wire import answer, serving


@pytest.fixture
async def session(wire):
    async with new_session(OffLimits.none()) as session:
        yield session


@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS", "PUT", "DELETE", "POST", "PATCH"])
@pytest.mark.parametrize("options", [{}, {"middlewares": ()}])
async def test_nothing_is_resent_when_a_reused_connection_dies(wire, session, method, options):
    async with session.get(wire.url) as response:
        await response.read()
    wire.reply, wire.hang_up = b"", True
    with pytest.raises(ConnectionLost):
        await session.request(method, wire.url, **options)
    assert (len(wire.received), wire.connections) == (2, 1)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_returned_and_not_followed(wire, session, status):
    wire.reply = answer(status=status, Location="/elsewhere")
    async with session.post(wire.url, data=b"pay") as response:
        assert response.status == status
    assert len(wire.received) == 1


async def test_cookies_are_not_kept_for_a_host_name(wire, session):
    wire.reply = answer(Set_Cookie="user=" + "a" * 20_000)
    for _ in range(2):
        async with session.get(f"http://localhost:{wire.port}/") as response:
            await response.read()
    assert "Cookie" not in wire.received[1].headers


async def test_no_proxy_comes_from_the_environment_and_no_timeout_from_the_library(wire, monkeypatch):
    async with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with new_session(OffLimits.none()) as session, session.get(wire.url):
            assert (session.timeout.total, session.timeout.sock_connect) == (None, None)
    assert (len(wire.received), proxy.connections) == (1, 0)


async def test_more_than_a_hundred_requests_run_at_once(wire, session):
    everyone = asyncio.Barrier(150)

    async def reply(_):
        await everyone.wait()
        return answer()

    wire.reply = reply
    async with asyncio.timeout(20):
        responses = await asyncio.gather(*(session.get(wire.url) for _ in range(150)))
    assert {await read_body(response, 10) for response in responses} == {b"{}"}


async def test_a_body_may_reach_the_limit_but_not_pass_it(wire, session):
    wire.reply = answer(b"x" * 1000)
    assert len(await read_body(await session.get(wire.url), 1000)) == 1000
    with pytest.raises(BodyTooLarge):
        await read_body(await session.get(wire.url), 999)


async def test_a_stated_length_over_the_limit_is_refused_without_waiting_for_it(wire, session):
    wire.reply = answer(b"", Content_Length=10**10)
    with pytest.raises(BodyTooLarge):
        await read_body(await session.get(wire.url), 1000)
    assert await read_body(await session.head(wire.url), 1000) == b""


async def test_a_compressed_bomb_is_never_inflated(wire, session):
    wire.reply = answer(gzip.compress(bytes(64 << 20)), Content_Encoding="gzip")
    tracemalloc.start()
    try:
        with pytest.raises(BodyTooLarge):
            await read_body(await session.get(wire.url), 1 << 20)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20


async def test_a_large_compressed_body_is_read_whole(wire, session):
    wire.reply = answer(gzip.compress(b"ab" * (2 << 20)), Content_Encoding="gzip")
    assert await read_body(await session.get(wire.url), 4 << 20) == b"ab" * (2 << 20)

"""Idle, old and dead connections, in HTTP's pool and in the one for other protocols."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from agent_reach.connectors.base import Host
from agent_reach.connectors.http import KIND
from agent_reach.net.addresses import OffLimits
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.net.pool import Pool
from agent_reach.net.route import Route
from tests.connectors.http_calls import invocation_of, manifest_of, run
from tests.net.calls import exchanging, forgetting
from tests.net.wire import answer
from tests.support.gateway import action
from tests.support.upstream import Gate, eventually

FORGETS_AFTER = 0.6


async def fill_then_idle(shop, upstream):
    """Leaves four pooled connections, which the middlebox has forgotten."""
    gate, before = Gate(), len(upstream.at("/fill"))
    upstream.on("/fill", gate)
    calls = asyncio.gather(*(shop.invoke("fill") for _ in range(4)))
    await upstream.arrival(before + 4, "/fill")
    gate.open()
    await calls
    await asyncio.sleep(FORGETS_AFTER + 0.05)


ACTIONS = action("fill", "GET"), action("look", "GET", timeout=2.4), action("pay", "PUT", timeout=1)


@pytest.mark.parametrize("hangs_up", [True, False])
async def test_silently_dropped_connections_cost_a_read_one_retry_and_never_double_a_write(
    shop, upstream, hangs_up
):
    async with forgetting(upstream.url, FORGETS_AFTER, hangs_up=hangs_up) as url:
        await shop.register(*ACTIONS, base_url=url)
        await fill_then_idle(shop, upstream)
        read = await shop.invoke("look")
        await asyncio.sleep(FORGETS_AFTER + 0.05)
        write = await shop.invoke("pay")
    (call,) = await eventually(lambda: shop.trace(read.trace_id))
    assert [(each["outcome"], each["reused"]) for each in call["attempts"]] == [
        ("maybe_done", True),
        ("success", False),
    ]
    for each in call["attempts"]:
        assert each["address"] == url.removeprefix("http://")
        assert min(each["dns_ms"], each["connect_ms"], each["response_ms"]) >= 0
    # A resend would have taken a new connection, and arrived.
    assert (read.status, write.status, upstream.at("/pay")) == ("success", "unknown", [])


async def test_with_idle_timeout_under_the_servers_nothing_fails(shop, upstream):
    async with forgetting(upstream.url, FORGETS_AFTER, hangs_up=False) as url:
        await shop.register(*ACTIONS, base_url=url, egress={"idle_timeout": 0.2}, retry={"max": 0})
        await fill_then_idle(shop, upstream)
        replies = [await shop.invoke(name) for name in ("pay", "look")]
    assert ([reply.status for reply in replies], len(upstream.at("/pay"))) == (["success"] * 2, 1)


async def test_an_idle_connection_is_closed_without_waiting_for_a_call(wire):
    async with exchanging(wire.url, egress={"idle_timeout": 0.05}) as send:
        await send()
        await eventually(lambda: wire.open == 0)


async def test_an_old_connection_is_not_used_again(wire):
    async with exchanging(wire.url, egress={"max_age": 0.05}) as send:
        await send()
        await asyncio.sleep(0.06)
        assert not (await send())[1]["reused"]


@pytest.mark.parametrize("last_words", [b"", answer(status=408)])
async def test_a_connection_that_the_server_gave_up_is_dropped_before_use(wire, last_words):
    async with exchanging(wire.url) as send:
        await send()
        wire.writers[0].write(last_words) if last_words else wire.writers[0].close()
        await asyncio.sleep(0.05)
        sent, facts = await send("POST")
    assert (sent.status, facts["reused"]) == (200, False)


async def test_a_request_cancelled_in_the_tls_handshake_has_not_left(wire):
    manifest = manifest_of({"method": "POST", "path": "/"}, url=f"https://127.0.0.1:{wire.port}")
    invocation = invocation_of(manifest.actions[0], timeout=0.3)
    with pytest.raises(TimeoutError):
        await run(manifest, invocation)
    assert not invocation.may_have_left
    await eventually(lambda: wire.open == 0)


@asynccontextmanager
async def pooling(wire, size=4, **egress):
    route = Route(Endpoint("x", "127.0.0.1", wire.port), Egress(**egress), OffLimits.none())
    pool = Pool(route, size, lambda made: made.fileno() >= 0, lambda made: made.close())
    try:
        yield pool, lambda identity=None: pool.lend(lambda: route.connect({}), invocation_of(None), identity)
    finally:
        await pool.close()


async def test_a_pool_reuses_only_a_live_connection_of_the_same_login(wire):
    async with pooling(wire) as (_, lend):
        used = []
        for identity in ("ann", "ann", "bo"):
            async with lend(identity) as made:
                used.append(made)
        used[2].close()
        async with lend("bo") as made:
            assert used[0] is used[1] is not used[2] is not made


async def test_a_pool_retires_idle_connections(wire):
    async with pooling(wire, idle_timeout=0.05) as (_, lend):
        async with lend() as made:
            pass
        await eventually(lambda: made.fileno() < 0)


async def test_when_a_pooled_connection_fails_its_idle_neighbours_go_too(wire):
    async with pooling(wire) as (_, lend):
        async with lend() as one, lend() as two:
            pass
        with pytest.raises(ConnectionResetError):
            async with lend():
                raise ConnectionResetError
        async with lend() as three:
            assert (one.fileno(), two.fileno(), three.fileno() >= 0) == (-1, -1, True)


async def test_a_connection_returned_to_a_closed_pool_is_closed(wire):
    async with pooling(wire) as (pool, lend):
        async with lend() as made:
            await pool.close()
        assert made.fileno() < 0


async def test_a_write_that_gets_its_connection_after_the_deadline_is_not_sent(wire):
    """As when the process thaws, and this call runs before the timer that would cancel it."""
    manifest = manifest_of({"method": "POST", "path": "/"}, url=wire.url)
    connector, late = (
        KIND.open(manifest, Host("shop", off_limits=OffLimits.none())),
        invocation_of(manifest.actions[0], timeout=-1),
    )
    try:
        await connector.call(invocation_of(manifest.actions[0]))
        with pytest.raises(TimeoutError):
            await connector.call(late)
    finally:
        await connector.close()
    assert (len(wire.received), late.may_have_left) == (1, False)

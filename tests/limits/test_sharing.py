"""Limits and nonces hold across workers, and across nodes through Redis."""

import asyncio
import copy
import secrets
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.limits.limits import HOUR, outcome, set_limits, signed
from tests.support.gateway import Gateway, action, new_tenant
from tests.support.redis import redis_server
from tests.support.upstream import Gate, eventually, silence

LOOKS = [action("rated", "GET"), action("quota", "GET"), action("spaced", "GET", min_interval=HOUR)]
COUNTS = {"rate": {"rate": 7, "window": 24 * HOUR, "action": "rated"}, "day": {"daily": 5, "action": "quota"}}


async def admitted(shops, name, each):
    replies = await asyncio.gather(*(shop.invoke(name, wait=60) for shop in shops for _ in range(each)))
    assert all(reply.ok or reply.error.code == "rate_limited" for reply in replies)
    return sum(reply.ok for reply in replies)


async def test_workers_share_counts_and_slots_with_no_redis(own_gateway, upstream):
    gateway = own_gateway("--workers", "2", env={"AGENT_REACH_DRAIN_TIMEOUT": "0"})
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(*LOOKS)
        await shop.register(action("hold", "GET"), name="slow")
        await set_limits(shop, **COUNTS, cap={"concurrency": 3, "connector": "slow"})
        upstream.on("/hold", silence)
        workers = [
            each
            for each in psutil.Process(gateway.process.pid).children()
            if "spawn_main" in str(each.cmdline())
        ]

        async def only_through(worker, work):
            [other] = set(workers) - {worker}
            # Stopped inside a transaction, it would hold the database's lock.
            while other.suspend() or not await database_is_free(gateway):
                other.resume()
                await asyncio.sleep(0.05)
            try:
                return await work()
            finally:
                other.resume()

        async def some_calls():
            counts = [await admitted([shop], each["name"], 4) for each in LOOKS]
            return counts, [outcome(await shop.invoke("hold", wait=0)) for _ in range(2)]

        assert await only_through(workers[0], some_calls) == ([4, 4, 1], ["accepted", "accepted"])
        assert await only_through(workers[1], some_calls) == ([3, 1, 0], ["accepted", "cap"])

        workers[0].kill()
        await eventually(lambda: "a worker died" in gateway.log)
        assert [await admitted([shop], each["name"], 1) for each in LOOKS] == [0, 0, 0]
        assert outcome(await shop.invoke("hold", wait=0)) == "accepted"


async def database_is_free(gateway):
    await asyncio.sleep(0.02)
    with closing(sqlite3.connect(gateway.home / "gateway.db", timeout=0.2)) as database:
        try:
            database.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
    return True


@pytest.fixture(scope="module")
def redis():
    with redis_server() as server:
        yield server


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, postgres, redis):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("from agent_reach.limits import cluster\ncluster.SLOT_LEASE = 4\n")
    env = redis.env | {
        "AGENT_REACH_DATABASE_URL": postgres.new_database(),
        "AGENT_REACH_MASTER_KEY": secrets.token_hex(32),
        "AGENT_REACH_ADMIN_TOKEN": secrets.token_hex(16),
        "AGENT_REACH_DRAIN_TIMEOUT": "0",
        "PYTHONPATH": str(site),
    }
    started = [Gateway(tmp_path_factory.mktemp("node"), env=env).start() for _ in range(2)]
    yield started
    for node in started:
        node.stop()


@pytest.fixture
async def shops(nodes, upstream):
    """One tenant, through each node."""
    async with new_tenant(nodes[0], upstream) as first:
        second = copy.copy(first)
        second.gateway = nodes[1]
        await first.register(*LOOKS, action("once"))
        await first.register(action("hold", "GET"), action("quick", "GET"), name="slow")
        await set_limits(second, **COUNTS, cap={"concurrency": 2, "connector": "slow"})
        await first.admin("GET", "limits")
        await eventually(lambda: nonces_are_shared([first, second]))
        yield first, second


async def nonces_are_shared(shops):
    return await signed(shops) == [200, 401]


async def test_nodes_share_counts_and_nonces(shops):
    assert [await admitted(shops, each["name"], 10) for each in LOOKS] == [7, 5, 1]
    waits = [(await shop.invoke("spaced")).error.retry_after for shop in shops]
    assert all(HOUR - 180 < wait <= HOUR for wait in waits)
    assert await signed(shops, "POST", "/v1/invoke", b'{"action": "quick"}') == [200, 401]
    assert (await signed(shops, "POST", "/mcp", b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'))[1] == 401


async def test_a_refusal_on_one_node_uses_up_nothing_on_another(shops):
    first, second = shops
    await set_limits(first, two={"budget": 2}, cap={"concurrency": 1})
    await second.admin("GET", "limits")
    assert (await first.invoke("once")).ok
    assert (await second.invoke("once")).error.code == "duplicate_write"
    assert [outcome(await shop.invoke("quick")) for shop in (first, second)] == ["success", "two"]


async def test_each_node_keeps_limits_by_itself_while_redis_is_away(shops, redis, upstream):
    first, second = shops
    assert await admitted([first], "quota", 4) == 4
    with redis.frozen():
        assert [await admitted([shop], "quota", 9) for shop in shops] == [1, 5]
    redis.stop()
    upstream.on("/hold", gate := Gate())
    try:
        assert await signed([first, first, second]) == [200, 401, 401]
        assert await signed(shops, "POST", "/v1/invoke", b'{"action": "once"}') == [200, 401]
        assert len(upstream.at("/once")) == 1
        assert [outcome(await first.invoke("hold", wait=0)) for _ in range(3)] == [
            "accepted",
            "accepted",
            "cap",
        ]
    finally:
        redis.start()

    async def slots_are_shared():
        return outcome(await second.invoke("quick")) == "cap"

    await eventually(slots_are_shared)
    gate.open()
    assert "redis_down" in [alert["kind"] for alert in await first.admin("GET", "alerts")]


async def test_a_dead_nodes_slots_come_back(shops, upstream):
    first, second = shops
    upstream.on("/hold", silence)
    assert [outcome(await second.invoke("hold", wait=0)) for _ in range(2)] == ["accepted"] * 2
    assert outcome(await first.invoke("quick")) == "cap"
    second.gateway.kill()
    queued = await first.invoke("quick", mode="async")
    assert (await first.task(queued.task_id, 60))["state"] == "SUCCEEDED"

"""What processes learn from each other with no database query: a write, a nonce, and that they are behind."""

import asyncio
import secrets
from contextlib import AsyncExitStack, closing
from types import SimpleNamespace

import pytest

from agent_reach.server import peers
from agent_reach.server.workers import Slot
from agent_reach.store.board import Board
from tests.connectors.relay import relay_to
from tests.limits.limits import signed
from tests.server.nodes import caught_up, through
from tests.support.gateway import Gateway, action, new_tenant, readiness
from tests.support.redis import redis_server
from tests.support.upstream import Gate, eventually

ACTIONS = [
    action("look", "GET", cache_ttl=600),
    action("plain", "GET"),
    action("change"),
    action("export", deferred={"param": "notify"}),
]


@pytest.fixture
async def pair(request, postgres, upstream, tmp_path):
    """Two gateways on one database, that share "redis", a "home" or "nothing". Each has relays to cut."""
    url, shares = postgres.new_database(), request.param
    env = {"AGENT_REACH_MASTER_KEY": secrets.token_hex(32), "AGENT_REACH_ADMIN_TOKEN": secrets.token_hex(16)}
    nodes, to_database, to_redis = [], [], []
    async with AsyncExitStack() as stack:
        redis = stack.enter_context(redis_server()) if shares == "redis" else None
        for number in range(2):
            to_database.append(relay := await stack.enter_async_context(relay_to(postgres.port)))
            own = {"AGENT_REACH_DATABASE_URL": url.replace(str(postgres.port), str(relay.port), 1)}
            if redis:
                to_redis.append(relay := await stack.enter_async_context(relay_to(redis.port)))
                own["AGENT_REACH_REDIS_URL"] = f"redis://127.0.0.1:{relay.port}/0"
            (folder := tmp_path / str(0 if shares == "home" else number)).mkdir(exist_ok=True)
            nodes.append(await asyncio.to_thread(Gateway(folder, env=env | own).start))
            stack.push_async_callback(asyncio.to_thread, nodes[-1].stop)
        shop = await stack.enter_async_context(new_tenant(nodes[0], upstream))
        await shop.register(*ACTIONS)
        await caught_up(shop, nodes)
        yield SimpleNamespace(
            shops=[through(shop, node) for node in nodes], to_database=to_database, to_redis=to_redis
        )


class Record:
    """What `look` reads."""

    def __init__(self, upstream):
        self.value = 0
        upstream.on("/look", lambda _: {"value": self.value})

    async def cached_at(self, shop):
        async def saved():
            reply = await shop.invoke("look")
            return reply.warnings and reply.data == {"value": self.value}

        await eventually(saved)

    async def write_through(self, shop, **how):
        self.value += 1
        return await shop.invoke("change", {"value": self.value}, **how)

    async def is_read_at(self, shop):
        return (await shop.invoke("look")).data == {"value": self.value}


async def every_write_is_read(writer, reader, upstream):
    record = Record(upstream)
    await record.cached_at(reader)
    assert (await record.write_through(writer)).ok
    assert await record.is_read_at(reader)

    await record.cached_at(reader)
    queued = await record.write_through(writer, mode="async")
    assert (await writer.task(queued.task_id, wait=30))["state"] == "SUCCEEDED"
    assert await record.is_read_at(reader)

    job = await writer.invoke("export", wait=0)
    await eventually(lambda: is_in(writer, job.task_id, "WAITING"))
    await record.cached_at(reader)
    record.value += 1
    path = upstream.at("/export")[0].json["notify"].removeprefix(writer.gateway.url)
    await writer.request("POST", path, json={"data": {}})
    assert await is_in(writer, job.task_id, "SUCCEEDED") and await record.is_read_at(reader)

    old, asked = {"value": record.value}, len(upstream.at("/look"))
    upstream.on("/look", gate := Gate(lambda _: old), lambda _: {"value": record.value})
    in_flight = asyncio.create_task(reader.invoke("look", {"slow": 1}))
    await upstream.arrival(asked + 1, "/look")
    await record.write_through(writer)
    gate.open()
    assert (await in_flight).data == old
    assert (await reader.invoke("look", {"slow": 1})).data == {"value": record.value}


async def is_in(shop, task_id, state):
    return (await shop.task(task_id))["state"] == state


@pytest.mark.parametrize("pair", ["redis", "home"], indirect=True)
async def test_a_process_hears_of_the_others_writes_and_stops_once_it_is_behind(pair, upstream):
    first, second = pair.shops
    await every_write_is_read(first, second, upstream)

    await pair.to_database[1].stop()
    await readiness(second, "degraded")
    assert (await second.invoke("plain")).ok

    await first.admin("POST", f"apps/{first.app['app_id']}/disable")
    await readiness(second, "behind", 503)
    assert (await second.invoke("plain")).error.code == "unavailable"
    assert (await second.request("GET", "/v1/tools"))[0] == 503

    await pair.to_database[1].start()
    await readiness(second, "ready")
    assert (await second.invoke("plain")).error.code == "unauthenticated"
    assert len(upstream.at("/plain")) == 1


@pytest.mark.parametrize("pair", ["redis"], indirect=True)
async def test_a_node_that_loses_redis_alone_caches_nothing_and_tells_the_others(pair, upstream):
    (first, second), record = pair.shops, Record(upstream)
    for shop in pair.shops:
        await record.cached_at(shop)
    await pair.to_redis[0].stop()

    assert not any([(await first.invoke("look")).warnings for _ in range(2)])
    await record.write_through(first)
    await eventually(lambda: record.is_read_at(second))


@pytest.mark.parametrize("pair", ["nothing"], indirect=True)
async def test_nodes_with_no_redis_cache_nothing_until_one_is_alone_and_still_share_nonces(pair, upstream):
    (first, second), record = pair.shops, Record(upstream)
    for writer, reader in (pair.shops[::-1], pair.shops):
        await reader.invoke("look")
        await record.write_through(writer)
        assert await record.is_read_at(reader)
    assert not (await first.invoke("look")).warnings
    assert await signed([first, second]) == [200, 401]

    await asyncio.to_thread(second.gateway.stop)
    await record.cached_at(first)


async def test_a_write_on_one_worker_is_read_on_every_other(own_gateway, upstream):
    async with new_tenant(own_gateway("--workers", "2"), upstream) as shop:
        await shop.register(*ACTIONS)
        record = Record(upstream)
        for _ in range(2):
            asked = len(upstream.at("/look"))

            async def both_hold_it(asked=asked):
                assert all(await asyncio.gather(*[record.is_read_at(shop) for _ in range(8)]))
                return len(upstream.at("/look")) >= asked + 2

            await eventually(both_hold_it)
            await record.write_through(shop)
        assert all(await asyncio.gather(*[record.is_read_at(shop) for _ in range(16)]))


@pytest.fixture
def watch(tmp_path):
    revision = SimpleNamespace(loaded=5, loading=False, confirmed_at=0.0, behind=False)
    with closing(Board(tmp_path / "board")) as board:
        state = SimpleNamespace(
            revision=revision, board=board, node=SimpleNamespace(was_alone=True), served=[5]
        )
        state.slot = Slot(state.served, 0)
        state.slot.serving(True)
        watching = peers.PeerWatch(revision, state.slot, board, None, state.node, lambda: state.now)

        async def behind_at(*moments):
            found = []
            for state.now in moments:
                await watching.turn()
                found.append(revision.behind)
            return found

        state.behind_at = behind_at
        yield state


async def test_where_nothing_can_tell_only_a_lone_node_serves_on(watch):
    assert await watch.behind_at(1, 86400) == [False, False]
    watch.node.was_alone, watch.revision.confirmed_at = False, 86400
    assert await watch.behind_at(86400 + 299, 86400 + 300) == [False, True]


@pytest.mark.parametrize(("loading", "grace"), [(False, 2), (True, 30)])
async def test_a_process_that_lags_stops_in_time_and_holds_up_no_admin(watch, loading, grace):
    watch.revision.loading = loading
    watch.board.newest_revision(6)
    assert await watch.behind_at(1, 0.9 + grace, 1 + grace) == [False, False, True]
    watch.revision.loading = True
    assert await watch.behind_at(2 + grace) == [True] and watch.served == [6]


async def test_a_revision_that_the_database_does_not_have_stops_nobody(watch):
    watch.board.newest_revision(6)
    await watch.behind_at(1)
    watch.revision.confirmed_at = 1.2
    assert await watch.behind_at(2, 1000) == [False, False]

"""A running gateway whose disk fills up, or whose SQLite database someone else locks."""

import asyncio
import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.connectors.relay import relay_to
from tests.support.gateway import action, new_tenant, readiness
from tests.support.upstream import Gate, answer, eventually


@contextmanager
def full_disk(gateway):
    """The kernel refuses the process every write to a file, its log included."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("only Linux can limit a running process")
    process = gateway.process
    before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        if process.poll() is None:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)


@contextmanager
def locked_database(gateway):
    with closing(sqlite3.connect(gateway.home / "gateway.db", timeout=30, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


async def test_a_full_disk_is_degraded_until_there_is_room(own_gateway, upstream):
    async with new_tenant(own_gateway(), upstream) as shop:
        await readiness(shop, "ready")
        with full_disk(shop.gateway):
            await readiness(shop, "degraded")
        await readiness(shop, "ready")


def sent(upstream):
    return sorted(each.json["ref"] for each in upstream.at("/pay"))


@pytest.mark.parametrize("failure", [full_disk, locked_database])
async def test_nothing_unrecorded_is_sent_and_nothing_is_lost(own_gateway, upstream, failure):
    gateway = own_gateway(env={"AGENT_REACH_TASK_CONCURRENCY": "1"})
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay", timeout=120), action("look", "GET"))

        def pay(ref, **more):
            url = f"{upstream.url}/cb"
            return shop.invoke("pay", {"ref": ref}, idempotency_key=ref, callback_url=url, **more)

        earlier = await pay("earlier")
        upstream.on("/pay", gate := Gate())
        under_way = asyncio.create_task(pay("under way", wait=60))
        running, queued = await pay("running", mode="async"), await pay("queued", mode="async")
        await upstream.arrival(3, "/pay")

        with failure(gateway):
            gate.open()
            *refused, answered = await asyncio.gather(pay("new"), pay("new async", mode="async"), under_way)
            read, replayed = await shop.invoke("look"), await pay("earlier")
            repeated = await pay("under way", wait=0)

            for reply in refused:
                assert (reply.status, reply.error.code) == ("rejected", "unavailable")
                assert "locked, full or away" in reply.error.message
                assert reply.error.retry_after
            assert answered.status == "success"
            assert "could not record" in answered.warnings[0]
            assert (repeated.status, repeated.task_id) == ("accepted", answered.task_id)
            assert (read.status, replayed.status, replayed.replayed) == ("success", "success", True)
            assert (await shop.task(queued.task_id))["state"] == "PENDING"
            assert sent(upstream) == ["earlier", "running", "under way"]

        again = await pay("new")
        tasks = {reply.task_id for reply in (earlier, answered, running, queued, again)}
        await eventually(
            lambda: (
                {each.json["task_id"] for each in upstream.at("/cb") if each.json["state"] == "SUCCEEDED"}
                == tasks
            )
        )

        stored = await shop.admin("GET", "tasks")
        assert {each["task_id"]: each["state"] for each in stored} == dict.fromkeys(tasks, "SUCCEEDED")
        assert sent(upstream) == ["earlier", "new", "queued", "running", "under way"]
        assert [entry["status"] for entry in await shop.trace(read.trace_id)] == ["success"]


async def test_an_outcome_that_dies_unrecorded_is_unknown_and_is_not_sent_again(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay"))
        upstream.on("/pay", gate := Gate())
        paying = asyncio.create_task(shop.invoke("pay", idempotency_key="k"))
        await upstream.arrival()

        with full_disk(gateway):
            gate.open()
            first = await paying
            gateway.kill()
        gateway.start()
        again = await shop.invoke("pay", idempotency_key="k")

        assert (first.status, again.status, again.task_id) == ("success", "unknown", first.task_id)
        assert len(upstream.received) == 1


async def test_an_unrecorded_failure_of_a_task_that_may_run_again_is_not_told(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay", idempotency_header="Key"))
        upstream.on("/pay", gate := Gate(answer(None, 403)), {"paid": True})
        paying = asyncio.create_task(shop.invoke("pay", idempotency_key="k", wait=3))
        await upstream.arrival()

        with full_disk(gateway):
            gate.open()
            first = await paying
            gateway.kill()
        gateway.start()

        assert first.status == "accepted"
        assert (await shop.task(first.task_id, wait=30))["state"] == "SUCCEEDED"


async def test_an_async_write_whose_commit_is_in_doubt_is_not_called_unrun(own_gateway, postgres, upstream):
    async with relay_to(postgres.port) as relay:
        url = postgres.new_database().replace(str(postgres.port), str(relay.port), 1)
        env = {"AGENT_REACH_DATABASE_URL": url, "AGENT_REACH_MASTER_KEY": "k" * 32}
        gateway = await asyncio.to_thread(own_gateway, env=env)
        async with new_tenant(gateway, upstream) as shop:
            await shop.register(action("pay"))
            # A commit of background work may spring the trap instead.
            for number in range(20):
                relay.lose_reply_after(b"COMMIT")
                reply = await shop.invoke("pay", {"n": number}, mode="async")
                if reply.status == "unknown":
                    break

            assert reply.status == "unknown"
            assert (await shop.task(reply.task_id, wait=30))["state"] in ("SUCCEEDED", "UNKNOWN")
        await asyncio.to_thread(gateway.stop)

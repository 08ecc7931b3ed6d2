"""What is finished is pruned in small batches. What is unresolved stays."""

import asyncio
import time
from contextlib import aclosing
from itertools import pairwise

import pytest
from sqlalchemy import func, insert, select

from agent_reach.ledger import pruning
from agent_reach.ledger.retention import Retention
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.observe.trace_rows import TraceEntry, insert_entries
from agent_reach.server.home import Home
from agent_reach.store import tables
from agent_reach.store.database import Database
from agent_reach.store.migrations import migrate
from tests.support.gateway import Gateway, action, new_tenant
from tests.support.sealing import open_keys
from tests.support.upstream import answer, eventually, hang_up, silence

DAY = 86400


class Store(Database):
    async def aclose(self):
        await self.close()

    async def column(self, column):
        return {row[column.name] for row in await self.rows(select(column))}

    async def count(self, table):
        return await self.read(lambda connection: connection.scalar(select(func.count()).select_from(table)))

    async def add_tasks(self, count, state, *, days_old, ended_days_ago=None):
        """Each with a trace entry. Gives their ids."""
        born = time.time() - days_old * DAY
        ids = [f"{int(born * 1000):012x}{number:020x}" for number in range(count)]

        row = dict.fromkeys(["tenant", "app_id", "action", "version_id", "trace_id", "lane"], "t")
        row |= dict.fromkeys(["uncertain", "reached", "cancel_requested"], False)
        row |= dict.fromkeys(["attempt", "duplicate_window", "rank", "budget"], 1)
        row |= {"effect": "write", "state": state, "admitted": "{}", "created_at": born}
        row["updated_at"] = time.time() - (ended_days_ago or days_old) * DAY
        entry = TraceEntry("", "t", "call", *[None] * 7, "success", None, born, 1, "{}")

        def add(tx):
            tx.connection.execute(insert(tables.task), [row | {"id": each} for each in ids])
            insert_entries(tx, [entry._replace(id=each, task_id=each) for each in ids])

        await self.transact(add)
        return set(ids)


@pytest.fixture
async def store(database_env, tmp_path):
    """The database of a gateway that would start in `tmp_path`."""
    (home := Home(tmp_path / "home")).create()
    place = database_env.get("AGENT_REACH_DATABASE_URL", tmp_path / "home" / "gateway.db")
    async with aclosing(Store(place)) as opened:
        await opened.transact(migrate)
        await open_keys(opened, database_env.get("AGENT_REACH_MASTER_KEY") or home.secret(home.master_key))
        yield opened


async def test_only_what_is_resolved_is_pruned(own_gateway, database_env, upstream):
    settings = {"AGENT_REACH_CALLBACK_DELAYS": "3600", "AGENT_REACH_TASK_CONCURRENCY": "1"}
    gateway = own_gateway(env=database_env | settings)
    place = database_env.get("AGENT_REACH_DATABASE_URL", gateway.home / "gateway.db")
    async with new_tenant(gateway, upstream) as shop, aclosing(Store(place)) as store:
        probe = {"action": "find", "applied": "data.found", "settle_after": 0}
        await shop.register(
            *[action(name) for name in ("pay", "refused", "lost", "slow")],
            action("deferred", deferred={"param": "notify"}),
            action("confirmed", reconcile=probe | {"params": "{found: 'yes'}"}),
            action("disputed", reconcile=probe),
            action("unchecked", reconcile=probe | {"settle_after": 3600}),
            action("find", "GET"),
        )
        upstream.on("/find", lambda received: {"found": "found" in received.query})
        steps = {"refused": answer({}, 422), "lost": hang_up, "slow": silence}
        for name, step in (steps | {"gone": answer({}, 410), "down": answer({}, 503)}).items():
            upstream.on(f"/{name}", step)

        async def task(name, callback=None, **more):
            url = callback and f"{upstream.url}/{callback}"
            return (await shop.invoke(name, callback_url=url, allow_duplicate=True, **more)).task_id

        dead, unknown, disputed = await task("pay", "gone"), await task("lost"), await task("disputed")
        kept = {dead, unknown, disputed, await task("pay", "down"), await task("unchecked")}
        kept |= {
            await task("deferred", wait=0),
            await task("slow", mode="async"),
            await task("slow", mode="async"),
        }
        finished = {await task("pay", "heard"), await task("refused"), await task("confirmed")}
        read = await shop.invoke("find")

        async def quiet():
            states = sorted(each["state"] for each in await shop.admin("GET", "callbacks"))
            checked = await store.column(tables.evidence.c.task_id)
            return states == ["dead", "delivered", "pending"] and len(checked) == 2

        async def prune_to(remaining):
            # A retention of nothing, which no gateway accepts, stands for the passing of a week.
            async def pruned():
                await Retention(store, tasks=0, traces=0).turn()
                traced = await store.column(tables.trace.c.task_id)
                return traced <= remaining and await store.column(tables.task.c.id) <= remaining

            await eventually(pruned)
            assert await store.column(tables.task.c.id) == remaining
            assert await store.column(tables.trace.c.task_id) == remaining

        await eventually(quiet)
        await shop.trace(read.trace_id)
        assert await store.column(tables.task.c.id) == kept | finished
        alerts = await shop.admin("GET", "alerts")

        await prune_to(kept)
        assert await store.column(tables.callback.c.state) == {"dead", "pending"}
        assert await store.column(tables.evidence.c.task_id) == {disputed}
        assert await shop.admin("GET", "alerts") == alerts

        await shop.admin("POST", f"tasks/{unknown}/resolve", {"applied": True})
        await shop.admin("POST", "callbacks/drop")
        for alert in await shop.admin("GET", "alerts"):
            await shop.admin("POST", f"alerts/{alert['id']}/ack")
        await prune_to(kept - {dead, unknown, disputed})
        await asyncio.sleep(0.01)
        await Retention(store, tasks=0, traces=0).turn()
        assert await store.count(tables.alert) == 0
        gateway.kill()


async def test_a_batch_is_small_and_unresolved_tasks_do_not_stand_in_the_way(store):
    unknown = await store.add_tasks(pruning.BATCH + 10, "UNKNOWN", days_old=30)
    await store.add_tasks(2 * pruning.BATCH, "SUCCEEDED", days_old=20)
    cursor, counts = "", [await store.count(tables.task)]

    while cursor := await pruning.prune(store, tables.task, time.time() - 7 * DAY, cursor):
        counts.append(await store.count(tables.task))

    assert max(before - after for before, after in pairwise(counts)) == pruning.BATCH
    assert await store.column(tables.task.c.id) == unknown


async def test_a_write_that_could_not_be_undone_stays_until_its_alert_is_acknowledged(store):
    [task_id] = await store.add_tasks(1, "FAILED", days_old=30)
    alerts = Alerts(store, has_webhook=False)
    alerts.note(Alert("compensation_failed", "t", task_id, "It was not undone."))
    await alerts.flush()
    [alert] = await store.newest(tables.alert, 1)

    await Retention(store, tasks=DAY, traces=DAY).turn()
    assert await store.count(tables.task) == 1
    await alerts.acknowledge(alert["id"], None)
    await Retention(store, tasks=DAY, traces=DAY).turn()
    assert await store.count(tables.task) == 0


async def test_a_gateway_prunes_by_itself_counting_from_a_tasks_end(store, database_env, tmp_path, request):
    await store.add_tasks(pruning.BATCH + 10, "SUCCEEDED", days_old=8)
    kept = await store.add_tasks(1, "SUCCEEDED", days_old=6)
    kept |= await store.add_tasks(1, "FAILED", days_old=30, ended_days_ago=6)

    request.addfinalizer(Gateway(tmp_path, env=database_env).start().stop)

    async def pruned():
        return await store.column(tables.trace.c.task_id) == kept

    await eventually(pruned)
    assert await store.column(tables.task.c.id) == kept

"""A streaming standby takes over from a primary that is killed."""

import asyncio
import itertools
from collections import Counter

import psycopg
import pytest
from sqlalchemy import text

from agent_reach.ledger.restoring import doubt_unfinished_writes
from agent_reach.store import copying
from agent_reach.store.database import CommitInDoubt, Database, StoreUnavailable
from tests.support.gateway import action, new_tenant, readiness
from tests.support.pgbouncer import pgbouncer
from tests.support.services import postgres_server
from tests.support.upstream import Gate, eventually

URL = "AGENT_REACH_DATABASE_URL"


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone() if cursor.description else None


def configure(server, name, value):
    sql(server.url(), f"ALTER SYSTEM SET {name} = '{value}'")
    sql(server.url(), "SELECT pg_reload_conf()")


def either(*servers, url):
    hosts = ",".join(f"127.0.0.1:{each.port}" for each in servers)
    return f"postgresql://postgres@{hosts}/{url.rpartition('/')[2]}"


async def alerts(shop):
    return [each["message"] for each in await shop.admin("GET", "alerts")]


@pytest.fixture
def pair():
    with postgres_server() as primary:
        url = primary.new_database(migrated=True)
        with postgres_server(standby_of=primary) as standby:
            yield primary, standby, url


async def test_a_synchronous_standby_doubles_and_loses_nothing(pair, upstream, own_gateway):
    primary, standby, url = pair
    configure(primary, "synchronous_standby_names", "*")
    gateway = own_gateway(env={URL: either(standby, primary, url=url)})
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay"))
        numbers, stop, paid = itertools.count(), asyncio.Event(), []

        async def pay(n, mode="sync"):
            return (await shop.invoke("pay", {"n": n}, mode=mode, idempotency_key=str(n), wait=1)).ok

        async def agent(mode):
            while not stop.is_set() and (n := next(numbers)) < 2000:
                await eventually(lambda n=n: pay(n, mode), within=60)
                paid.append(n)

        agents = [asyncio.create_task(agent(mode)) for mode in ["sync"] * 6 + ["async"] * 2]
        await upstream.arrival(30)
        await asyncio.to_thread(primary.stop)
        await readiness(shop, "degraded")
        await asyncio.to_thread(standby.promote)
        await upstream.arrival(len(upstream.received) + 30)
        stop.set()
        # It comes back knowing nothing, and takes writes.
        await asyncio.to_thread(primary.start)
        await asyncio.gather(*agents)

        assert all(await asyncio.gather(*map(pay, paid)))
        assert Counter(each.json["n"] for each in upstream.received) == Counter(paid)
        await readiness(shop, "ready")
        assert not [each for each in await alerts(shop) if "UNKNOWN" in each]

    database = Database(either(primary, standby, url=url))
    assert (await database.rows(text("SELECT inet_server_port() AS port")))[0]["port"] == standby.port
    await database.close()
    with pytest.raises(StoreUnavailable, match="a former primary"):
        await (database := Database(url)).now()
    await database.close()

    # The new primary has no standby, so this commit waits. Cancelled, it reports success.
    gateway.kill()
    configure(standby, "synchronous_standby_names", "*")
    database = Database(standby.url())
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    names = itertools.count()

    async def is_in_doubt():
        create = f"CREATE TABLE t{next(names)} ()"
        commit = asyncio.create_task(database.transact(lambda tx: tx.run(create).rowcount))
        await eventually(lambda: (sql(standby.url(), cancel), commit.done())[1])
        return isinstance(commit.exception(), CommitInDoubt)

    # The setting takes a moment to hold.
    await eventually(is_in_doubt)
    await database.close()


async def test_an_asynchronous_standby_puts_the_queue_in_doubt(pair, upstream, own_gateway):
    """Through one address that moves."""
    primary, standby, url = pair
    with pytest.raises(StoreUnavailable, match="is a standby"):
        await (database := Database(copy := either(standby, url=url))).now()
    await database.close()
    with copying.snapshot(copy) as (label, _):
        assert label.schema

    with pgbouncer(primary, "transaction") as pooler:
        gateway = own_gateway(env={URL: pooler.url(url), "AGENT_REACH_TASK_CONCURRENCY": "1"})
        assert "replicates asynchronously" in gateway.log
        async with new_tenant(gateway, upstream) as shop:
            await shop.register(action("pay"))
            upstream.on("/pay", gate := Gate())
            tasks = [(await shop.invoke("pay", {"n": n}, mode="async")).task_id for n in range(2)]
            await upstream.arrival()
            await eventually(lambda: sql(copy, "SELECT count(*) FROM task") == (2,))
            configure(standby, "primary_conninfo", "")
            await eventually(lambda: sql(copy, "SELECT count(*) FROM pg_stat_wal_receiver") == (0,))
            gate.open()
            await upstream.arrival(2)
            forgotten = await shop.new_app("*")

            pooler.move_to(standby)
            await readiness(shop, "degraded")
            assert (await shop.invoke("pay", {"n": 2})).error.code == "unavailable"
            standby.promote()

            async def is_in_doubt():
                return (await shop.task(tasks[1])).get("state") == "UNKNOWN"

            await eventually(is_in_doubt)
            assert any(
                "may lack the last commits. 2 unfinished writes" in each for each in await alerts(shop)
            )
            # What is held in memory goes back too, and then on.
            await readiness(shop, "ready")
            assert (await shop.invoke("pay", app=forgotten)).error.code == "unauthenticated"
            assert (await shop.invoke("pay", {"n": 3}, app=await shop.new_app("*"))).ok
            assert [each.json["n"] for each in upstream.received] == [0, 1, 3]
        gateway.kill()


async def test_doubting_reads_no_whole_ledger(postgres):
    """Every write waits for it, and on a large ledger it would never end within the limit on statements."""

    def scans(tx):
        tx.run("SET LOCAL enable_seqscan = off")
        doubt_unfinished_writes(tx, tx.now)
        return tx.run("SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'task'").fetchone()

    database = Database(postgres.new_database(migrated=True))
    try:
        assert await database.transact(scans) == (0,)
    finally:
        await database.close()

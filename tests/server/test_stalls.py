"""A process or a server that stops half way harms the others little, and not for long."""

import asyncio
import subprocess
import sys
from contextlib import closing

import psutil
import psycopg
import pytest
from sqlalchemy import text

from agent_reach.store import dialects
from agent_reach.store.database import Database, StoreUnavailable
from tests.support.services import frozen
from tests.support.upstream import eventually


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
async def database(url):
    opened = Database(url)
    await opened.transact(
        lambda tx: tx.change(text("CREATE TABLE counts AS SELECT generate_series(0, 9) AS id, 0 AS n"))
    )
    yield opened
    await opened.close()


def count(tx, ids):
    return [tx.change(text("UPDATE counts SET n = n + 1 WHERE id = :id"), {"id": each}) for each in ids]


async def counts(database):
    return [row["n"] for row in await database.rows(text("SELECT n FROM counts ORDER BY id"))]


async def test_a_locked_row_holds_up_only_the_write_that_needs_it(database, url):
    with psycopg.connect(url) as other:
        other.execute("UPDATE counts SET n = n WHERE id = 0")
        blocked, *free = [asyncio.create_task(database.write(count, each)) for each in range(9)]
        await asyncio.gather(*free)
        await database.write(count, 9)
        with pytest.raises(StoreUnavailable, match="lock timeout"):
            await blocked
    await database.write(count, 0)

    assert await counts(database) == [1] * 10


async def test_a_node_frozen_within_a_batch_of_statements_loses_its_locks(database, url, monkeypatch):
    """The server takes it for active, so none of its own limits applies."""
    monkeypatch.setattr(dialects, "STALL_LIMIT", 0.2)
    engine = dialects.engine_for(url, 1)
    with engine.connect() as node, closing(psycopg.connect(url)) as backup:
        backup.execute("SELECT * FROM counts")
        node.exec_driver_sql("BEGIN")
        wire = node.connection.driver_connection.pgconn
        wire.enter_pipeline_mode()
        wire.send_query_params(b"UPDATE counts SET n = 100", None)
        wire.send_flush_request()
        wire.flush()
        unlocked = text("SELECT id FROM counts FOR UPDATE SKIP LOCKED")

        async def is_locked():
            return not await database.rows(unlocked)

        async def is_freed():
            await database.end_stalled()
            return not await is_locked()

        await eventually(is_locked)
        await eventually(is_freed)

        assert backup.execute("SELECT sum(n) FROM counts").fetchone() == (0,)
        node.invalidate()
    engine.dispose()


async def test_a_write_whose_transaction_was_ended_in_a_freeze_is_made_once(database, url):
    tries = []

    def work(tx):
        tries.append(tx.rows(text("SELECT pg_backend_pid() AS pid"))[0]["pid"])
        count(tx, [0])
        if len(tries) == 1:
            tx.change(text("SET idle_in_transaction_session_timeout = 1"))
            with psycopg.connect(url) as other:
                other.execute("SELECT * FROM counts FOR UPDATE")
        count(tx, [1])

    await database.transact(work)

    assert len(set(tries)) == 2
    assert (await counts(database))[:2] == [1, 1]


async def test_once_the_server_is_silent_nothing_waits_for_it(database, postgres, monkeypatch):
    async def recovered():
        return not isinstance((await asyncio.gather(counts(database), return_exceptions=True))[0], Exception)

    with postgres.frozen():
        with monkeypatch.context() as patch:
            patch.setattr("agent_reach.store.postgres.Connection.patience", 0.2)
            with pytest.raises(StoreUnavailable):
                await database.write(count, 0)
        # If each waited for a connection, these would take a quarter of an hour.
        async with asyncio.timeout(60):
            asked = [counts(database) for _ in range(500)] + [database.write(count, 0)]
            answers = await asyncio.gather(*asked, return_exceptions=True)
    await eventually(recovered)

    assert {type(answer) for answer in answers} == {StoreUnavailable}
    assert await counts(database) == [0] * 10


_SUPERVISOR = """
import asyncio, os
from agent_reach.observe import logs
from agent_reach.server import workers

async def serve(slot):
    slot.announce(1)
    slot.serving(True)
    os.write(1, b"%d\\n" % os.getpid())
    await asyncio.sleep(120)

def work(slot):
    asyncio.run(serve(slot))

if __name__ == "__main__":
    logs.configure("error")
    workers.SILENCE_LIMIT = 2
    workers.supervise(1, work, lambda: os.write(1, b"ready\\n"), lambda: None, 1)
"""


def test_a_frozen_worker_is_replaced(tmp_path):
    (script := tmp_path / "supervisor.py").write_text(_SUPERVISOR)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as supervisor:
        try:
            first = int(min(supervisor.stdout.readline(), supervisor.stdout.readline()))
            with frozen(first):
                second = int(supervisor.stdout.readline())
                assert not psutil.pid_exists(first)
            assert psutil.pid_exists(second)
        finally:
            supervisor.terminate()

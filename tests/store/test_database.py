"""Concurrent writes share a commit, but never each other's faults."""

import asyncio
from contextlib import suppress
from unittest.mock import patch

import pytest
from sqlalchemy import insert, select
from sqlalchemy.exc import IntegrityError

from agent_reach.store.database import Database, StoreUnavailable
from agent_reach.store.dialects import engine_for
from agent_reach.store.tables import tenant


def add(tx, names):
    for name in names:
        tx.change(insert(tenant).values(name=name, rules={}, created_at=tx.now))
    return [(name, tx) for name in names]


async def stored(database):
    return {row["name"] for row in await database.rows(select(tenant))}


async def test_concurrent_writes_share_one_commit_and_each_gets_its_own_result(database):
    names = [f"t{n}" for n in range(100)]

    results = await asyncio.gather(*[database.write(add, name) for name in names])

    assert [name for name, _ in results] == names
    assert len({id(tx) for _, tx in results}) == 1
    assert await stored(database) == set(names)


async def test_a_faulty_write_changes_nothing_and_fails_alone(database):
    def half_done(tx):
        add(tx, ["half"])
        raise ValueError("a bug")

    writes = [database.write(add, "a"), database.transact(half_done), database.write(add, "a")]
    results = await asyncio.gather(*writes, database.write(add, "b"), return_exceptions=True)

    assert [type(result) for result in results] == [tuple, ValueError, IntegrityError, tuple]
    assert await stored(database) == {"a", "b"}


async def test_a_caller_that_gives_up_does_not_disturb_its_batch(database):
    writes = [asyncio.create_task(database.write(add, name)) for name in "abc"]
    await asyncio.sleep(0)

    writes[1].cancel()
    await asyncio.gather(writes[0], writes[2])

    assert await stored(database) >= {"a", "c"}


async def test_a_locked_database_refuses_writes_serves_reads_and_recovers(database, place):
    engine = engine_for(place, 1)
    with engine.connect() as other:
        sqlite = engine.dialect.name == "sqlite"
        other.exec_driver_sql("BEGIN IMMEDIATE" if sqlite else "BEGIN; LOCK tenant IN EXCLUSIVE MODE")
        with pytest.raises(StoreUnavailable):
            await database.write(add, "refused")
        assert await stored(database) == set()
        other.exec_driver_sql("ROLLBACK")
    engine.dispose()

    await database.write(add, "later")

    assert await stored(database) == {"later"}


async def test_a_write_does_not_wait_for_ever_for_a_silent_postgres(postgres, monkeypatch):
    monkeypatch.setattr("agent_reach.store.postgres.Connection.patience", 2)
    silent, writers, relays = False, [], []

    async def pipe(reader, writer):
        writers.append(writer)
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if not silent:
                    writer.write(data)

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", postgres.port)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    database = Database(f"postgresql://postgres@127.0.0.1:{server.sockets[0].getsockname()[1]}/postgres")
    await database.transact(lambda tx: None)

    silent = True
    write = asyncio.create_task(database.transact(lambda tx: None))
    ended, _ = await asyncio.wait([write], timeout=30)
    server.close()
    for writer in writers:
        writer.close()
    [outcome, *_] = await asyncio.gather(write, *relays, return_exceptions=True)
    await database.close()

    assert ended
    assert isinstance(outcome, StoreUnavailable)


async def test_a_crowd_that_comes_back_bit_by_bit_shares_its_next_commit_on_sqlite(tmp_path):
    def commit_of(tx, items):
        return [tx] * len(items)

    async def twice(turns_between):
        await database.write(commit_of, None)
        for _ in range(turns_between):
            await asyncio.sleep(0)
        return await database.write(commit_of, None)

    database = Database(tmp_path / "gateway.db")
    with patch("agent_reach.store.batching._GATHER_TIME", 60):
        # The last never comes back in time, and is not waited for.
        *crowd, late = await asyncio.gather(*map(twice, [0, 1, 2, 3] * 4 + [100]))
    await database.close()

    assert len({id(tx) for tx in crowd}) == 1
    assert late is not crowd[0]


async def test_a_prepared_list_finds_each_row_once(database):
    await database.transact(lambda tx: add(tx, ["a", "b", "c"]))
    queries = {
        "SELECT name FROM tenant WHERE name IN (?...)": ["a", "b"],
        "SELECT name FROM tenant WHERE name IN (?...) AND name <> 'a'": ["b"],
        "SELECT name FROM tenant WHERE name IN (?...) OR name = 'c'": ["a", "b", "c"],
    }

    def found(tx):
        return {sql: sorted(name for (name,) in tx.run(sql, ["b", "a", "b", "x"])) for sql in queries}

    assert await database.transact(found) == queries

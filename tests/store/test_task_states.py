"""The database itself keeps one task to a key, and an old run from overwriting a new one."""

import asyncio
from dataclasses import replace

import pytest

from agent_reach.ledger.store import Duplicate, KeyTaken, Ledger, Move, Opening, TaskRecord
from agent_reach.observe.trace_rows import TraceEntry
from agent_reach.protocol.ids import new_id
from agent_reach.store.database import Database

RUNNING = ["EXECUTING"]


def task(key=None, fingerprint=None):
    names = dict.fromkeys(("tenant", "app_id", "action", "version_id", "trace_id", "lane"), "x")
    run = {"effect": "write", "state": "EXECUTING", "attempt": 1, "uncertain": False, "duplicate_window": 60}
    return TaskRecord(
        id=new_id(), key=key, fingerprint=fingerprint, request={}, rank=0, budget=30, **names, **run
    )


def opening(record):
    return Opening(record, blocked_by_unfinished=True, blocked_by_recent=True)


def ending(record, state, from_states=("EXECUTING", "UNKNOWN")):
    facts = {"id": new_id(), "trace_id": "x", "kind": "call", "status": state, "detail": "{}"}
    entry = dict.fromkeys(TraceEntry._fields) | facts | {"started_at": 0, "duration_ms": 0}
    return Move(record, from_states, state, {}, TraceEntry(**entry))


@pytest.mark.parametrize(("shared", "obstacle"), [("key", KeyTaken), ("fingerprint", Duplicate)])
async def test_one_of_many_racing_writers_opens_a_task(database, place, shared, obstacle):
    second = Database(place)
    ledgers = [Ledger(database), Ledger(second)]

    for name in map(str, range(20)):
        racers = [ledger.open(opening(task(**{shared: name}))) for ledger in ledgers * 3]
        results = await asyncio.gather(*racers, return_exceptions=True)

        assert [type(result) for result in results if result is not None] == [obstacle] * 5
    await second.close()


async def test_a_late_answer_settles_an_unknown_task_for_good(database):
    ledger, record = Ledger(database), task()
    await ledger.open(opening(record))
    assert await ledger.lapsed(10) == []
    await ledger.expire_leases()
    [lapsed] = await ledger.lapsed(10)

    assert await ledger.move(ending(lapsed, "UNKNOWN", RUNNING))
    assert await ledger.move(ending(record, "SUCCEEDED"))
    assert not await ledger.move(ending(lapsed, "UNKNOWN", RUNNING))
    assert ((await ledger.by_id(record.id)).state, await ledger.lapsed(10)) == ("SUCCEEDED", [])


async def test_an_old_run_cannot_end_a_new_one(database):
    ledger, first = Ledger(database), task("k")
    await ledger.open(opening(first))
    await ledger.move(ending(first, "UNKNOWN"))
    await ledger.open(opening(replace(first, attempt=2, uncertain=True)))

    assert not await ledger.move(ending(first, "FAILED"))
    assert (await ledger.by_key("k")).state == "EXECUTING"


async def test_a_task_that_was_settled_meanwhile_does_not_run_again(database):
    ledger, first = Ledger(database), task("k")
    await ledger.open(opening(first))
    await ledger.move(ending(first, "SUCCEEDED"))

    with pytest.raises(KeyTaken):
        await ledger.open(opening(replace(first, attempt=2, uncertain=True)))


async def test_a_renewed_lease_has_not_lapsed(database):
    ledger, records = Ledger(database), [task(), task()]
    for record in records:
        await ledger.open(opening(record))
    await ledger.expire_leases()

    await ledger.renew([records[0].id])

    assert [each.id for each in await ledger.lapsed(10)] == [records[1].id]

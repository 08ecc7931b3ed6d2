"""The database itself keeps one task to a key, and an old run from overwriting a new one."""

import asyncio

import pytest
from msgspec.structs import replace
from sqlalchemy import update

from agent_reach.ledger.events import Admitted, Answered, Cancelled, LeaseLapsed, Resolved, Terms
from agent_reach.ledger.store import Change, Duplicate, KeyTaken, NewTask
from agent_reach.ledger.task import TaskRecord
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply
from agent_reach.store import tables
from agent_reach.store.database import Database
from agent_reach.store.sealed import keyed
from tests.support.ledger import ledger_of, task_record

LOST = Failure("maybe_done", "timeout", "Silence.", True)
REFUSED = Failure("not_done", "upstream_error", "Busy.", True)


def new(record, sender="a:1", former=None):
    return NewTask(
        Admitted(record, sender), Terms(), former, blocked_by_unfinished=True, blocked_by_recent=True
    )


async def apply(ledger, task, event):
    return await ledger.apply(Change(task, event, Terms(), lambda *_: None))


async def answer(ledger, task, reply):
    return await apply(ledger, task, Answered(task.senders[-1], task.attempt, reply, reached=True))


async def lapse(database):
    await database.transact(lambda tx: tx.change(update(tables.task).values(lease_until=1.0)))


@pytest.mark.parametrize(("shared", "obstacle"), [("key", KeyTaken), ("fingerprint", Duplicate)])
async def test_one_of_many_racing_writers_opens_a_task(database, place, shared, obstacle):
    second = Database(place)
    second.cipher = database.cipher
    ledgers = [ledger_of(database), ledger_of(second)]

    for name in map(str, range(20)):
        racers = [ledger.open(new(task_record(**{shared: name}))) for ledger in ledgers * 3]
        results = await asyncio.gather(*racers, return_exceptions=True)

        assert [type(each) for each in results if not isinstance(each, TaskRecord)] == [obstacle] * 5
    await second.close()


async def test_a_task_is_read_as_it_was_stored(database):
    ledger = ledger_of(database)
    running = await ledger.open(new(task_record(key="k", fingerprint="f", question="q")))
    assert await ledger.by_key("k") == replace(running, key=keyed("k", "salt"))

    ended = (await answer(ledger, running, Reply("success", {"id": 7}))).task

    assert await ledger.by_id(running.id) == replace(ended, key=keyed("k", "salt"))


async def test_a_late_answer_settles_an_unknown_task_for_good(database):
    ledger = ledger_of(database)
    running = await ledger.open(new(task_record()))
    await lapse(database)

    assert (await apply(ledger, running, LeaseLapsed())).task.state == "UNKNOWN"
    assert (await answer(ledger, running, Reply("success"))).task.state == "SUCCEEDED"
    assert (await apply(ledger, running, LeaseLapsed())).transition is None


async def test_an_old_run_cannot_end_a_new_one(database):
    ledger, record = ledger_of(database), task_record("idempotent", key="k")
    first = await ledger.open(new(record))
    unknown = (await answer(ledger, first, reply_for(LOST, "idempotent"))).task
    await ledger.open(new(record, "a:2", unknown))

    assert (await answer(ledger, first, reply_for(REFUSED, "idempotent"))).transition is None
    assert (await ledger.by_key("k")).state == "EXECUTING"


async def test_a_task_that_was_settled_meanwhile_does_not_run_again(database):
    ledger, record = ledger_of(database), task_record("idempotent", key="k")
    unknown = (await answer(ledger, await ledger.open(new(record)), reply_for(LOST, "idempotent"))).task
    await apply(ledger, unknown, Resolved(Reply("success")))

    with pytest.raises(KeyTaken):
        await ledger.open(new(record, "a:2", unknown))


async def test_a_senders_stale_copy_does_not_undo_a_request_to_cancel(database):
    ledger = ledger_of(database)
    running = await ledger.open(new(task_record()))
    await apply(ledger, running, Cancelled())

    await answer(ledger, running, reply_for(LOST, "write"))

    assert (await ledger.by_id(running.id)).cancel_requested


async def test_a_lease_renewed_during_a_sweep_keeps_its_task(database):
    ledger = ledger_of(database)
    running = await ledger.open(new(task_record()))
    await lapse(database)
    seen = await ledger.by_id(running.id)

    await ledger.renew([running.id])

    assert (await apply(ledger, seen, LeaseLapsed())).transition is None

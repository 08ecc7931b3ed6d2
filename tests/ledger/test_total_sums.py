"""A total's sum follows its writes, in their own transactions."""

import asyncio
import time
from decimal import Decimal

import pytest
from msgspec.structs import replace
from sqlalchemy import delete, select, update

from agent_reach.ledger import events as on
from agent_reach.ledger import totals
from agent_reach.ledger.restoring import doubt_unfinished_writes
from agent_reach.ledger.store import Change, Duplicate, KeyTaken, NewTask
from agent_reach.ledger.task import Charge, Origin, TaskRecord
from agent_reach.ledger.totals import OverTotal
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal, Reply, ReplyError
from agent_reach.store import tables
from agent_reach.store.database import Database
from agent_reach.store.sealed import TOTAL_SUM
from tests.support.ledger import ledger_of, task_record

DONE = Reply("success")
LOST = reply_for(Failure("maybe_done", "timeout", "Silence.", True), "idempotent")
BUSY = reply_for(Failure("not_done", "upstream_error", "Busy.", True), "write")
PART = Reply("partial", error=ReplyError("upstream_partial", "Half."))
WINDOW = 1000


def write(amount, sum_id="s", held=False, origin=None, **columns):
    task = task_record(needs_approval=held, **{"fingerprint": new_id(), "key": new_id()} | columns)
    charge = Charge("rule", sum_id, str(amount), "100", WINDOW)
    return replace(task, call=replace(task.call, totals=(charge,), origin=origin or task.call.origin))


def answered(reply, attempt=1):
    return on.Answered("a:1", attempt, reply, reached=True)


class Books:
    def __init__(self, database):
        self.database, self.ledger = database, ledger_of(database)

    async def open(self, task, sender="a:1", former=None):
        return await self.ledger.open(NewTask(on.Admitted(task, sender, 60), on.Terms(), former, True, True))

    async def apply(self, task, *events):
        for event in events:
            task = (await self.ledger.apply(Change(task, event, on.Terms(), lambda *_: None))).task
        return task

    async def sum(self, sum_id="s"):
        rows = await self.database.rows(select(tables.total_sum).where(tables.total_sum.c.id == sum_id))
        return Decimal(TOTAL_SUM.open(self.database.cipher, rows[0])) if rows else None

    async def let_the_window_pass(self):
        since = tables.total_entry.c.since
        await self.change(
            update(tables.total_entry).where(since < time.time() + 1).values(since=since - WINDOW)
        )

    async def change(self, statement):
        await self.database.transact(lambda tx: tx.change(statement))


@pytest.fixture
def books(database):
    return Books(database)


async def test_a_write_counts_unless_it_certainly_did_nothing(books):
    sent, queued, held = {}, {"sender": None}, {"held": True}
    not_applied = [answered(LOST), on.Resolved(None)]
    cases = [
        (sent, [], 60),
        (sent, [answered(DONE), answered(DONE)], 60),
        (sent, [answered(LOST)], 60),
        (sent, [answered(PART)], 60),
        (sent, [answered(BUSY)], 0),
        (sent, [answered(Reply("success", degraded=True))], 0),
        (sent, [answered(DONE), on.Undone()], 60),
        (sent, [answered(DONE), on.Erased("p", "p")], 60),
        (sent, [answered(LOST), on.Resolved(DONE)], 60),
        (sent, not_applied, 0),
        (sent, [*not_applied, on.Noticed(1, DONE)], 60),
        (queued, [], 60),
        (queued, [on.Cancelled()], 0),
        (held, [], 0),
        (held, [on.Rejected(None)], 0),
        (held, [on.Approved()], 60),
    ]
    for name, (how, events, counted) in enumerate(cases):
        task = await books.open(write(60, str(name), how is held), how.get("sender", "a:1"))
        await books.apply(task, *events)
        assert (await books.sum(str(name)) or 0) == counted, events


async def test_repeats_count_once_and_a_new_run_has_to_fit(books):
    record = write(60, effect="idempotent")
    failed = await books.apply(await books.open(record), answered(BUSY))
    other = await books.open(write(50))
    with pytest.raises(OverTotal):
        await books.open(record, former=failed)
    await books.apply(other, answered(BUSY))

    unknown = await books.apply(await books.open(record, former=failed), answered(LOST, 2))
    await books.open(write(40))
    await books.apply(await books.open(record, former=unknown), answered(DONE, 3))
    for repeat, obstacle in ((record, KeyTaken), (write(60, fingerprint=record.fingerprint), Duplicate)):
        with pytest.raises(obstacle):
            await books.open(repeat)
    assert await books.sum() == 100


async def test_a_window_begins_when_the_write_ends_and_outlasts_its_task(books):
    queued = await books.open(write(100), None)
    await books.let_the_window_pass()
    await books.apply(queued, on.Claimed("a:1"), answered(DONE))
    await books.change(delete(tables.task))
    with pytest.raises(OverTotal):
        await books.open(write("0.01"))

    await books.let_the_window_pass()
    await books.open(write(100))


async def test_a_held_write_counts_once_a_restore_has_put_it_in_doubt(books):
    held = await books.open(write(60, held=True))
    await books.database.transact(lambda tx: doubt_unfinished_writes(tx, tx.now))
    assert ((await books.apply(held, on.Restored())).state, await books.sum()) == ("UNKNOWN", 60)


async def test_a_fallback_takes_the_place_of_the_write_that_failed(books):
    first = await books.open(write(60))
    await books.open(write(60, origin=Origin("fallback", serves=(first.id,))))
    with pytest.raises(OverTotal):
        await books.open(write(1))
    await books.apply(first, answered(Reply("success", degraded=True)))
    assert await books.sum() == 60


async def test_old_entries_go_a_few_at_a_time_and_an_idle_sum_is_pruned(books, monkeypatch):
    monkeypatch.setattr(totals, "BATCH", 2)
    monkeypatch.setattr(totals, "MAX_BATCHES", 3)
    small = await asyncio.gather(*(books.open(write(10)) for _ in range(10)))
    await asyncio.gather(*(books.apply(each, answered(DONE)) for each in small))
    await books.let_the_window_pass()
    with pytest.raises(Refusal, match="Try again"):
        await books.open(write(100))
    assert await books.sum() == 40
    await books.apply(await books.open(write(100)), answered(DONE))

    await totals.prune(books.database, time.time() + 2 * WINDOW)
    assert await books.sum() == 100
    await books.let_the_window_pass()
    await totals.prune(books.database, time.time() + 2 * WINDOW)
    assert (await books.sum(), await books.database.rows(select(tables.total_entry))) == (None, [])


async def test_racing_writers_never_pass_the_max(books, place):
    second = Database(place)
    second.cipher = books.database.cipher
    for name in map(str, range(10)):
        racers = [each.open(write(40, name)) for each in (books, Books(second)) * 3]
        results = await asyncio.gather(*racers, return_exceptions=True)

        assert [type(each) for each in results if not isinstance(each, TaskRecord)] == [OverTotal] * 4
    await second.close()

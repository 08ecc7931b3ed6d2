"""A delete on one node against a first commit on another, with each in turn held open."""

import asyncio
import threading

import pytest
from sqlalchemy import select

from agent_reach.api.deleting import obstacles
from agent_reach.ledger.events import Admitted
from agent_reach.ledger.store import NO_TERMS, NewTask
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects, tables, tombstones
from agent_reach.store.database import Database
from tests.support.ledger import ledger_of, task_record

# The lock that each delete takes, and its tombstone.
DELETES = {
    "version": (tombstones.connector_lock("version"), "version"),
    "app": (tombstones.of_tenant("app"), "app"),
    "tenant": (tombstones.of_tenant("tenant"), tombstones.of_tenant("tenant")),
}


async def race(database, other, name, lock, buried, call_first):
    inside, leave = threading.Event(), threading.Event()

    def pause(*_):
        inside.set()
        leave.wait(10)

    def delete(tx):
        dialects.lock(tx.connection, [lock])
        obstacles.refuse(name, obstacles.in_ledger(tx, tables.task.c.id == task.id, name))
        tombstones.put(tx, name, {buried: None})
        pause()

    task = task_record(tenant=name, app_id=name, version_id=name, lane=f"{name}/{name}")
    new = NewTask(Admitted(task, None, 0.0), NO_TERMS, None, False, False, pause)
    steps = [lambda: ledger_of(database).open(new), lambda: other.transact(delete)][
        :: 1 if call_first else -1
    ]
    first = asyncio.ensure_future(steps[0]())
    await asyncio.to_thread(inside.wait, 10)
    second = asyncio.ensure_future(steps[1]())
    # Long enough for one that took no lock to do its check.
    await asyncio.wait([second], timeout=0.05)
    leave.set()
    await first
    with pytest.raises(Refusal):
        await second
    assert bool(await database.rows(select(tables.task.c.id).filter_by(id=task.id))) == call_first


async def test_of_a_call_and_a_delete_at_the_same_moment_only_the_first_is_stored(database, place):
    other = Database(place)
    try:
        for name, (lock, buried) in DELETES.items():
            for call_first in (True, False):
                await race(database, other, name, lock, buried, call_first)
    finally:
        await other.close()

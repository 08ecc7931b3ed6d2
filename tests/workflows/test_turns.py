"""A run's turn: what it reads, and that it is held for as long as it takes."""

import asyncio
from functools import partial
from unittest.mock import AsyncMock

from sqlalchemy import select

from agent_reach.ledger import queues, runs
from agent_reach.store.tables import workflow_run
from agent_reach.workflows import driver, steps
from tests.support.ledger import task_record


async def test_a_turn_that_outlasts_its_lease_is_not_taken_over(database, monkeypatch):
    for module in (queues, runs, driver):
        monkeypatch.setattr(module, "LEASE", 1.5)
    queue, rivals = queues.due_runs(database), []
    await database.transact(partial(runs.start, record=task_record()))

    class Slow(driver.WorkflowDriver):
        def __init__(self):
            self._database = database

        async def _take_turn(self, run):
            await asyncio.sleep(2)
            rivals.extend(await queue.claim({"x": 1}))
            await database.transact(partial(runs.finish, run=run))

    [job] = await queue.claim({"x": 1})
    await Slow().turn(job.item, 0)

    assert (rivals, await queue.lanes()) == ([], [])


async def test_a_renewal_holds_when_its_shared_commit_is_made_again(database):
    queue = queues.due_runs(database)
    await database.transact(partial(runs.start, record=task_record()))
    [job] = await queue.claim({"x": 1})
    run = runs.WorkflowRun(**job.item)

    def refused(tx):
        raise runs.TurnLost

    await asyncio.sleep(0.01)
    shared = map(database.transact, [lambda tx: None, partial(runs.renew, run=run), refused])
    await asyncio.gather(*shared, return_exceptions=True)

    [row] = await database.rows(select(workflow_run))
    assert row["lease_until"] > job.item["lease_until"]
    await database.transact(partial(runs.finish, run=run))


async def test_the_last_try_at_an_undo_is_known_by_its_number_and_not_by_the_clock(monkeypatch):
    monkeypatch.setattr(steps, "run_for", AsyncMock())
    monkeypatch.setattr(steps, "_fallback_writes", lambda *_: False)
    by_time = [("order", undo, task_record()) for undo in (0, 2, 1)]
    ledger = AsyncMock(**{"steps_of.return_value": by_time})

    found = await steps.Steps.of(ledger, None, None, task_record())

    assert found.undos["order"].undo == 2

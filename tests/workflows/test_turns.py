"""A run's turn is held for as long as it takes."""

import asyncio
from functools import partial

from sqlalchemy import select

from agent_reach.ledger import queues, runs
from agent_reach.store.tables import workflow_run
from agent_reach.workflows import driver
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

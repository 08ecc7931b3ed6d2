"""Prunes what is past its retention."""

import asyncio
import time
from typing import NamedTuple

from sqlalchemy import Table

from agent_reach.ledger import pruning, totals
from agent_reach.ledger.nodes import prune_nodes
from agent_reach.observe import stats
from agent_reach.store import tables
from agent_reach.store.database import Database

# An idempotency key is promised to hold this long.
MIN_TASK_RETENTION = 86400.0
_TURN = 1.0
_REST = 600.0
_PAUSE = 0.02


class Periods(NamedTuple):
    of_tasks: float
    of_traces: float

    @property
    def of_records(self) -> float:
        return max(self)


class Retention:
    """Every process prunes, which is harmless. A pass is spread over turns, so stopping never waits long."""

    def __init__(self, database: Database, tasks: float, traces: float) -> None:
        self._database = database
        # Tasks go first, since a task keeps its traces.
        self._periods = {
            tables.task: tasks,
            tables.trace: traces,
            tables.callback: tasks,
            tables.alert: tasks,
        }
        self._cursors: dict[Table, str] = {}
        self._next_pass = 0.0
        self._totals_due = False

    async def turn(self) -> None:
        start = time.monotonic()
        if not (self._cursors or self._totals_due) and start < self._next_pass:
            return
        now = await self._database.now()
        if not self._cursors and start >= self._next_pass:
            self._totals_due = True
            self._cursors, self._next_pass = dict.fromkeys(self._periods, ""), start + _REST
            await pruning.prune_notices(self._database, now - MIN_TASK_RETENTION)
            await prune_nodes(self._database, now)
            await stats.prune_sums(self._database, now)
        while self._cursors and time.monotonic() < start + _TURN:
            table, after = next(iter(self._cursors.items()))
            if cursor := await pruning.prune(self._database, table, now - self._periods[table], after):
                self._cursors[table] = cursor
                await asyncio.sleep(_PAUSE)
            else:
                del self._cursors[table]
        while self._totals_due and time.monotonic() < start + _TURN:
            self._totals_due = await totals.prune(self._database, now)

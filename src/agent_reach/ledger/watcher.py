"""Waiting for tasks to end, whichever process runs them."""

import asyncio
from contextlib import suppress

from agent_reach.ledger.capacity import Capacity
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import UNFINISHED, TaskRecord
from agent_reach.protocol.requests import MAX_WAIT
from agent_reach.store.database import StoreUnavailable

POLL_INTERVAL = 0.1
_POLLED_AT_ONCE = 1000


class Watcher:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # For each task, its waiters and the attempt that each has seen.
        self._waiting: dict[str, dict[asyncio.Future[TaskRecord], int]] = {}
        self._capacity = Capacity("callers waiting")
        self._released = False

    async def ended(self, task: TaskRecord, wait: float) -> TaskRecord:
        """The task once it has ended, or as it is when `wait` runs out. Raises `Refusal` if too many wait."""
        if task.state in UNFINISHED and wait > 0:
            self._capacity.require(task.lane)
        return await self.latest(task, wait)

    async def latest(self, task: TaskRecord, wait: float) -> TaskRecord:
        """Like `ended`, for a request that was acted on and so may not be refused: it just does not wait."""
        if task.state not in UNFINISHED or wait <= 0 or self._released or not self._capacity.fits(task.lane):
            return task
        waiter: asyncio.Future[TaskRecord] = asyncio.get_running_loop().create_future()
        waiters = self._waiting.setdefault(task.id, {})
        waiters[waiter] = task.attempt
        self._capacity.enter(task.lane)
        try:
            await asyncio.wait([waiter], timeout=min(wait, MAX_WAIT))
        finally:
            self._capacity.leave(task.lane)
            del waiters[waiter]
            if not waiters:
                del self._waiting[task.id]
        if waiter.done() and not waiter.cancelled():
            return waiter.result()
        with suppress(StoreUnavailable):
            return await self._ledger.by_id(task.id) or task
        return task

    def release(self) -> None:
        """Answer every waiter with things as they are, because this process is stopping."""
        self._released = True
        for waiters in self._waiting.values():
            for waiter in waiters:
                waiter.cancel()

    def notice(self, task: TaskRecord) -> None:
        for waiter, attempt in self._waiting.get(task.id, {}).items():
            # A poll that began before the task was run again brings the earlier run's outcome.
            if not waiter.done() and task.attempt >= attempt:
                waiter.set_result(task)

    async def poll(self) -> None:
        """One query serves a thousand tasks, and an idle gateway makes none."""
        ids = list(self._waiting)
        for start in range(0, len(ids), _POLLED_AT_ONCE):
            for task in await self._ledger.ended_among(ids[start : start + _POLLED_AT_ONCE]):
                self.notice(task)

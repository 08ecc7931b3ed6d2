"""Waiting for tasks to end, whichever process runs them."""

import asyncio
from contextlib import suppress

from agent_reach.store.ledger import UNFINISHED, Ledger, TaskRecord

POLL_INTERVAL = 0.05


class Watcher:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: dict[str, set[asyncio.Future[TaskRecord]]] = {}

    async def ended(self, task: TaskRecord, wait: float) -> TaskRecord:
        """The task once it has ended, or as it is when `wait` runs out."""
        if task.state not in UNFINISHED or wait <= 0:
            return task
        waiter: asyncio.Future[TaskRecord] = asyncio.get_running_loop().create_future()
        waiters = self._waiting.setdefault(task.id, set())
        waiters.add(waiter)
        try:
            with suppress(TimeoutError):
                return await asyncio.wait_for(waiter, wait)
        finally:
            waiters.discard(waiter)
            if not waiters:
                del self._waiting[task.id]
        return await self._ledger.by_id(task.id) or task

    def notice(self, task: TaskRecord) -> None:
        for waiter in self._waiting.get(task.id, ()):
            if not waiter.done():
                waiter.set_result(task)

    async def poll(self) -> None:
        """One query serves every waiter, and an idle gateway makes none."""
        if self._waiting:
            for task in await self._ledger.ended_among(list(self._waiting)):
                self.notice(task)

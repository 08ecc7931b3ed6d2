"""Waiting for tasks to end, whichever process runs them."""

import asyncio
from contextlib import suppress

from agent_reach.protocol.requests import MAX_WAIT
from agent_reach.store.database import StoreUnavailable
from agent_reach.store.ledger import UNFINISHED, Ledger, TaskRecord

POLL_INTERVAL = 0.1
# Under the limit on a statement's parameters. Later waiters move up as earlier ones leave.
_MAX_POLLED = 30_000


class Watcher:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: dict[str, set[asyncio.Future[TaskRecord]]] = {}
        self._released = False

    async def ended(self, task: TaskRecord, wait: float) -> TaskRecord:
        """The task once it has ended, or as it is when `wait` runs out."""
        if task.state not in UNFINISHED or wait <= 0 or self._released:
            return task
        waiter: asyncio.Future[TaskRecord] = asyncio.get_running_loop().create_future()
        waiters = self._waiting.setdefault(task.id, set())
        waiters.add(waiter)
        try:
            await asyncio.wait([waiter], timeout=min(wait, MAX_WAIT))
        finally:
            waiters.discard(waiter)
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
        for waiter in self._waiting.get(task.id, ()):
            if not waiter.done():
                waiter.set_result(task)

    async def poll(self) -> None:
        """One query serves every waiter, and an idle gateway makes none."""
        if self._waiting:
            for task in await self._ledger.ended_among(list(self._waiting)[:_MAX_POLLED]):
                self.notice(task)

"""Sharing one trip to the database between all the calls that wait for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

MAX_BATCH = 512
# How many make a crowd, and for how many turns of the event loop and seconds a batch may wait for it.
# A call takes about ten turns from one commit to the next: see `net/crowd.py`.
_CROWD = 8
_GATHER_TURNS, _GATHER_TIME = 12, 0.015


class Batcher(Generic[Item]):
    """Runs one batch at a time, of whatever arrived during the last one, so an idle call never waits.

    `run` gives one result for each item. A result that is an exception is raised to that item's caller.

    A crowd's callers come back at once, and the first few would have a batch to themselves. One that
    `gathers` lets the event loop bring the rest first. It never sleeps, so an idle loop is through at once.
    """

    def __init__(self, run: Callable[[list[Item]], Awaitable[list[Any]]], *, gathers: bool = False) -> None:
        self._run = run
        self._gathers = gathers
        # The last batch's callers, and those who came during it.
        self._expected = 0
        self.queue: list[tuple[Item, asyncio.Future[Any]]] = []
        self._worker: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self.queue.append((item, future))
        if self._worker is None:
            self._worker = loop.create_task(self._work(), context=Context())
        return future

    async def drained(self) -> None:
        if self._worker is not None:
            await self._worker

    async def _gather(self) -> None:
        give_up = time.monotonic() + _GATHER_TIME
        for _ in range(_GATHER_TURNS):
            if len(self.queue) >= min(self._expected, MAX_BATCH) or time.monotonic() > give_up:
                return
            await asyncio.sleep(0)

    async def _work(self) -> None:
        try:
            while self.queue:
                if self._gathers and self._expected >= _CROWD:
                    await self._gather()
                batch, self.queue = self.queue[:MAX_BATCH], self.queue[MAX_BATCH:]
                try:
                    results = await self._run([item for item, _ in batch])
                except Exception as error:  # noqa: BLE001 - handed to every caller
                    results = [error] * len(batch)
                self._expected = len(batch) + len(self.queue)
                for (_, future), result in zip(batch, results, strict=True):
                    if future.done():
                        continue
                    if isinstance(result, Exception):
                        future.set_exception(result)
                    else:
                        future.set_result(result)
        finally:
            self._worker = None

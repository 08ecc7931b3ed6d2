"""Sharing one trip to the database between all the calls that wait for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

MAX_BATCH = 512


class Batcher(Generic[Item]):
    """Runs one batch at a time, of whatever arrived during the last one, so an idle call never waits.

    `run` gives one result for each item. A result that is an exception is raised to that item's caller.
    """

    def __init__(self, run: Callable[[list[Item]], Awaitable[list[Any]]]) -> None:
        self._run = run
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

    async def _work(self) -> None:
        try:
            while self.queue:
                batch, self.queue = self.queue[:MAX_BATCH], self.queue[MAX_BATCH:]
                try:
                    results = await self._run([item for item, _ in batch])
                except Exception as error:  # noqa: BLE001 - handed to every caller
                    results = [error] * len(batch)
                for (_, future), result in zip(batch, results, strict=True):
                    if future.done():
                        continue
                    if isinstance(result, Exception):
                        future.set_exception(result)
                    else:
                        future.set_result(result)
        finally:
            self._worker = None

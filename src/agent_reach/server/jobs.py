"""A process's recurring background work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from agent_reach.ledger.consumer import QueueConsumer, Reserve, Source
from agent_reach.ledger.queues import Lanes
from agent_reach.observe.logs import log
from agent_reach.store.database import StoreUnavailable

T = TypeVar("T")

_CONSUMER_IDLE = 60.0
_CONSUMER_PATIENCE = 2.0


class Jobs:
    def __init__(self, stopping: asyncio.Event) -> None:
        self._stopping = stopping
        self._loops: list[asyncio.Task[None]] = []
        self._consumers: list[QueueConsumer[Any]] = []
        self.wakers: dict[Lanes, Callable[[], None]] = {}

    def every(
        self, interval: float, job: Callable[[], Awaitable[object]], wake: asyncio.Event | None = None
    ) -> None:
        """Run `job` now, and again `interval` after each end, or at `wake`. A failure is logged."""
        self._loops.append(asyncio.create_task(self._repeat(interval, job, wake or asyncio.Event())))

    def consume(
        self,
        queue: Source[T],
        handle: Callable[[T, float], Awaitable[None]],
        per_lane: int,
        wake: asyncio.Event | None = None,
        reserve: Reserve | None = None,
    ) -> None:
        """It turns at `wake`. Give `wakers` to a `QueuePoller`, for the rows that nothing here announces."""
        wake = wake or asyncio.Event()
        assert isinstance(queue, Lanes)
        self.wakers[queue] = wake.set
        self._consumers.append(QueueConsumer(queue, handle, per_lane, wake, reserve))
        self.every(_CONSUMER_IDLE, self._consumers[-1].turn, wake)

    async def ended(self) -> None:
        """Each job finishes its turn, so that none is cut off half way."""
        await asyncio.gather(*self._loops)

    async def stop(self) -> None:
        self._stopping.set()
        await self.ended()
        await asyncio.gather(*[consumer.drain(_CONSUMER_PATIENCE) for consumer in self._consumers])

    async def _repeat(
        self, interval: float, job: Callable[[], Awaitable[object]], wake: asyncio.Event
    ) -> None:
        loop = asyncio.get_running_loop()
        stopped = asyncio.ensure_future(self._stopping.wait())
        stopped.add_done_callback(lambda _: wake.set())
        failing = False
        while not self._stopping.is_set():
            wake.clear()
            try:
                await job()
                failing = False
            except Exception as error:  # noqa: BLE001 - the next turn may succeed
                if not failing:
                    bug = None if isinstance(error, StoreUnavailable) else error
                    log.error(
                        "background work is failing",
                        job=getattr(job, "func", job).__qualname__,
                        cause=str(error),
                        exc_info=bug,
                    )
                failing = True
            timer = loop.call_later(interval, wake.set)
            await wake.wait()
            timer.cancel()
        await stopped

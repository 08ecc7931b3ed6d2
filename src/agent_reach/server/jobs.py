"""A process's recurring background work."""

import asyncio
from collections.abc import Awaitable, Callable

from agent_reach.observe.logs import log
from agent_reach.store.database import StoreUnavailable


class Jobs:
    def __init__(self) -> None:
        self._loops: list[asyncio.Task[None]] = []
        self._stopping = asyncio.Event()

    def every(self, interval: float, job: Callable[[], Awaitable[object]]) -> None:
        """Run `job` now, and again `interval` after each end. A failure is logged, and it goes on."""
        self._loops.append(asyncio.create_task(self._repeat(interval, job)))

    async def stop(self) -> None:
        """Lets each job finish its turn, so that none is cut off half way."""
        self._stopping.set()
        await asyncio.gather(*self._loops)

    async def _repeat(self, interval: float, job: Callable[[], Awaitable[object]]) -> None:
        stopped = asyncio.ensure_future(self._stopping.wait())
        failing = False
        while not stopped.done():
            try:
                await job()
                failing = False
            except Exception as error:  # noqa: BLE001 - the next turn may succeed
                if not failing:
                    bug = None if isinstance(error, StoreUnavailable) else error
                    log.error(
                        "background work is failing", job=job.__qualname__, cause=str(error), exc_info=bug
                    )
                failing = True
            await asyncio.wait([stopped], timeout=interval)

"""Timers that cost little if they are cancelled soon, as nearly all of a call's are.

The loop's own timers took a tenth of a read's time. These become real only once they have lasted a moment.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

_MOMENT = 0.1


class Timer:
    __slots__ = ("_callback", "_real", "_when")
    _young: set["Timer"] = set()
    # The loop that is due to promote them.
    _promoter: asyncio.AbstractEventLoop | None = None

    def __init__(self, delay: float, callback: Callable[[], object]) -> None:
        self._when, self._callback = time.monotonic() + delay, callback
        self._real: asyncio.TimerHandle | None = None
        loop = asyncio.get_running_loop()
        if delay < 2 * _MOMENT:
            self._real = loop.call_later(delay, callback)
            return
        Timer._young.add(self)
        if Timer._promoter is not loop:
            Timer._promoter = loop
            loop.call_later(_MOMENT, Timer._promote, loop)

    def cancel(self) -> None:
        if self._real is None:
            Timer._young.discard(self)
        else:
            self._real.cancel()

    @staticmethod
    def _promote(loop: asyncio.AbstractEventLoop) -> None:
        now, Timer._promoter = time.monotonic(), None
        for timer in Timer._young:
            timer._real = loop.call_later(timer._when - now, timer._callback)
        Timer._young.clear()


class TimeLimit:
    """As `asyncio.timeout`."""

    __slots__ = ("_seconds", "_timeout", "_timer")

    def __init__(self, seconds: float) -> None:
        self._seconds, self._timeout = seconds, asyncio.Timeout(None)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._timer = Timer(self._seconds, self._expire)

    def __aexit__(self, *raised: Any) -> Any:
        self._timer.cancel()
        return self._timeout.__aexit__(*raised)

    def _expire(self) -> None:
        self._timeout.reschedule(0)


async def until_done(running: asyncio.Task[Any], patience: float) -> None:
    """As `asyncio.wait`: the task goes on, whatever becomes of the wait."""
    waiter = asyncio.get_running_loop().create_future()

    def wake(*_: object) -> None:
        if not waiter.done():
            waiter.set_result(None)

    running.add_done_callback(wake)
    timer = Timer(min(max(patience, 0), 1e9), wake)
    try:
        await waiter
    finally:
        timer.cancel()

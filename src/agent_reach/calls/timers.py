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
        while Timer._young:
            timer = Timer._young.pop()
            if timer._when <= now:
                # The process was frozen. A few more turns of the loop could send a write after its deadline.
                timer._callback()
            else:
                timer._real = loop.call_later(timer._when - now, timer._callback)


class TimeLimit:
    """As `asyncio.timeout`."""

    __slots__ = ("_cancelling", "_expired", "_seconds", "_task", "_timer")

    def __init__(self, seconds: float) -> None:
        self._seconds, self._expired = seconds, False

    async def __aenter__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._cancelling = task, task.cancelling()
        self._timer = Timer(self._seconds, self._expire)

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._timer.cancel()
        # It refers back to this, and the cycle would keep the task until the next collection.
        del self._timer
        if self._expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def _expire(self) -> None:
        self._expired = True
        self._task.cancel()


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

"""A run's one timer, and noticing when this process itself has stood still.

The loop's own timers took a tenth of a read's time. These become real only once they have lasted a moment.
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

TICK = 0.25
# A longer gap between two ticks is a stall.
STALL = 1.0
# After a stall, the time in which an answer that has been waiting in its socket can be read.
GRACE = 1.0
_MOMENT = 0.1


class Timers:
    def __init__(self) -> None:
        # Not a set, whose order would differ from one process to the next.
        self.young: dict[Timer, None] = {}
        self._promoting = False
        self._ticked_at, self._resumed_at = time.monotonic(), -math.inf

    async def tick(self) -> None:
        now = time.monotonic()
        if now - self._ticked_at > STALL:
            self._resumed_at = now
        self._ticked_at = now

    def stalled_since(self, moment: float) -> bool:
        return self._resumed_at > moment or time.monotonic() - self._ticked_at > STALL

    def add(self, timer: "Timer") -> None:
        self.young[timer] = None
        if not self._promoting:
            self._promoting = True
            asyncio.get_running_loop().call_later(_MOMENT, self._promote)

    def _promote(self) -> None:
        self._promoting = False
        while self.young:
            self.young.popitem()[0].make_real()


class Timer:
    """It says when the caller has waited enough, and cancels an attempt whose time is up."""

    __slots__ = ("_answer_at", "_limit", "_on_late", "_real", "_since", "_timers", "expired", "task")

    def __init__(self, timers: Timers, wait: float, on_late: Callable[[], None] | None) -> None:
        self._timers, self._on_late = timers, on_late
        self._since = time.monotonic()
        self._answer_at = self._since + wait if on_late else math.inf
        self._limit = math.inf
        self._real: asyncio.TimerHandle | None = None
        # Set while cancelling it would interrupt the run's attempts, and nothing else.
        self.task: asyncio.Task[Any] | None = None
        self.expired = False
        if on_late and wait < 2 * _MOMENT:
            self.make_real()
        else:
            timers.add(self)

    def limit(self, now: float, deadline: float) -> None:
        """Cancel `task` then, unless `lift` comes first."""
        self._since, self._limit, self.expired = now, deadline, False
        if deadline - now < 2 * _MOMENT or self not in self._timers.young:
            self.make_real()

    def lift(self) -> float:
        """Gives the deadline that it had."""
        lifted, self._limit = self._limit, math.inf
        return lifted

    def close(self) -> None:
        self._on_late = None
        self._timers.young.pop(self, None)
        if self._real is not None:
            self._real.cancel()

    def make_real(self) -> None:
        if self._real is not None:
            self._real.cancel()
        if (due := min(self._answer_at, self._limit)) < math.inf:
            self._real = asyncio.get_running_loop().call_later(max(due - time.monotonic(), 0.001), self._fire)

    def _fire(self) -> None:
        now = time.monotonic()
        if self._on_late and now >= self._answer_at:
            self._answer_at = math.inf
            self._on_late()
        if now >= self._limit:
            if self._timers.stalled_since(self._since):
                # Nothing more can be sent: every kind checks the deadline itself as it sends.
                self._since, self._limit = now + TICK, now + GRACE
            elif self.task is not None:
                self._limit, self.expired = math.inf, True
                self.task.cancel()
        self.make_real()

"""The CPU time for checking one value against its schema, all patterns and passes together."""

from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic, thread_time
from typing import Any, TypeVar

from agent_reach.protocol import jsonio

T = TypeVar("T")

_BASE_SECONDS = 0.05
_MOST_SECONDS = 20.0
_MIB = 1024 * 1024
# A larger value is worked on away from the event loop, and so is given more for each byte.
_SMALL = 128 * 1024
# The CPU's clock is a system call, so it is read only this often.
_INTERVAL = 0.002
# One long pause, such as a garbage collection or a first compilation, must not use up the budget.
_LONGEST_CHARGE = 0.02


class OverBudget(Exception):
    """Nothing is known about the value: it may be valid or not."""


class Budget:
    __slots__ = ("_cpu", "_left", "_unmeasured", "due")

    def __init__(self, value: Any) -> None:
        self._unmeasured = [value]
        self._left = _BASE_SECONDS
        self._cpu: float | None = None
        # When `charge` is next worth calling, by `monotonic`.
        self.due = monotonic() + _INTERVAL

    def charge(self) -> None:
        """Raises `OverBudget`."""
        cpu = thread_time()
        if self._cpu is not None:
            self._left -= min(cpu - self._cpu, _LONGEST_CHARGE)
        if self._unmeasured:
            size = len(jsonio.dumps(self._unmeasured.pop()))
            self._left = min(self._left + (size + 3 * max(size - _SMALL, 0)) / _MIB, _MOST_SECONDS)
        if self._left <= 0:
            raise OverBudget
        self._cpu, self.due = cpu, monotonic() + _INTERVAL


current: ContextVar[Budget | None] = ContextVar("budget", default=None)


def within_budget(value: Any, work: Callable[..., T], *arguments: Any) -> T:
    """`work(value, *arguments)`, under a budget that fits the value, unless one is already running."""
    if current.get() is not None:
        return work(value, *arguments)
    token = current.set(Budget(value))
    try:
        return work(value, *arguments)
    finally:
        current.reset(token)


def spend() -> None:
    """Call it between steps whose number a schema or a value decides. Raises `OverBudget`."""
    if (budget := current.get()) is not None and monotonic() > budget.due:
        budget.charge()

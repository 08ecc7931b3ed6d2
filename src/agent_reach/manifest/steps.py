"""What expressions may spend: steps, and the size of what they give. Both grow with their data."""

from contextvars import ContextVar
from decimal import Decimal
from typing import Any, TypeVar

from agent_reach.protocol import jsonio

T = TypeVar("T")

# A step takes about 0.25 µs, or 16 bytes of memory.
CHARACTERS_A_STEP = 16
_BASE_STEPS = 150_000
_STEPS_A_BYTE = 2
_MAX_STEPS = 30_000_000
_BASE_SIZE = 1024 * 1024
_SIZE_A_BYTE = 3
_MAX_DEPTH = 2 * jsonio.MAX_DEPTH


class OutOfSteps(Exception):
    pass


class Steps:
    """In a `with` block, one budget for all that is evaluated, as a manifest may list many expressions."""

    __slots__ = ("_left", "_room", "_token", "_unmeasured")

    def __init__(self, data: Any) -> None:
        # Measured only when the base runs out, which few calls see.
        self._unmeasured = [data]
        self._left = _BASE_STEPS
        self._room = _BASE_SIZE

    def __enter__(self) -> None:
        self._token = steps.set(self)

    def __exit__(self, *_: object) -> None:
        steps.reset(self._token)

    def take(self, count: int) -> None:
        """Before the work is done."""
        self._left -= count
        if self._left < 0 or self._room < 0:
            if self._unmeasured:
                size = len(jsonio.dumps(self._unmeasured.pop()))
                self._left += min(size * _STEPS_A_BYTE, _MAX_STEPS - _BASE_STEPS)
                self._room += size * _SIZE_A_BYTE
            if self._left < 0 or self._room < 0:
                raise OutOfSteps

    def read(self, value: T, each: int = 1) -> T:
        """Pays for a pass over the whole value, at `each` steps for every part of it."""
        self.take(self._size(value, each) // CHARACTERS_A_STEP)
        return value

    def give(self, value: T) -> T:
        size = self._size(value, 1)
        self._room -= size
        self.take(0)
        return value

    def _size(self, value: Any, each: int) -> int:
        """Roughly its length as JSON. A part that is held twice counts twice, and is paid for first."""
        size, level = 0, [value]
        for _ in range(_MAX_DEPTH):
            below: list[Any] = []
            for node in level:
                kind = type(node)
                if kind is str:
                    size += len(node) + 3
                elif kind is dict:
                    self.take(len(node) * each + 1)
                    size += sum(map(len, node)) + 4 * len(node)
                    below += node.values()
                elif kind is list:
                    self.take(len(node) * each + 1)
                    below += node
                elif kind is int:
                    size += node.bit_length() // 3 + 2
                else:
                    size += len(str(node)) if kind is Decimal else 4
            if not below:
                return size
            level = below
        raise OutOfSteps


steps: ContextVar[Steps] = ContextVar("steps")

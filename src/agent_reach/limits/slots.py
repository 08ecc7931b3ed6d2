"""Calls under way, counted across the workers of one machine.

A process that runs n calls under a cap locks n bytes of an empty file, in a range of its own. The others
ask the kernel how long that lock is. So nobody waits, and a dead worker's slots come back at once.
"""

import fcntl
import os
import struct
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from agent_reach.limits.charges import Charge, Meter

# An offset is 35 bits of the cap's key, then the process's seat, then the slot.
_SEATS = 1 << 10
_SEAT_SIZE = 1 << 17
_CAP_SIZE = _SEATS * _SEAT_SIZE
# C's `struct flock` has the kind first on Linux, and last on macOS and the BSDs.
_LINUX = sys.platform == "linux"
_FLOCK = struct.Struct("hhqqi4x" if _LINUX else "qqihh8x")


class Slots:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._seat = next(seat for seat in range(_SEATS) if self._sit(seat))
        self._held = Counter[bytes]()

    def take(self, caps: Sequence[Charge]) -> Meter | None:
        """Take a slot under each of them, or take none and name one that is full."""
        for done, (key, meter) in enumerate(caps):
            if self._held[key] >= meter.calls:
                self.release(caps[:done])
                return meter
            # Lock first and count second. Of two that race for the last slot, at least one sees the other.
            start = _start(key)
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._next(key))
            self._held[key] += 1
            if self._held[key] + self._held_by_others(start, start + _CAP_SIZE) > meter.calls:
                self.release(caps[: done + 1])
                return meter
        return None

    def release(self, caps: Sequence[Charge]) -> None:
        for key, _ in caps:
            self._held[key] -= 1
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, self._next(key))

    def used(self, cap: Charge) -> int:
        start = _start(cap.key)
        return self._held[cap.key] + self._held_by_others(start, start + _CAP_SIZE)

    def close(self) -> None:
        os.close(self._file)

    def _sit(self, seat: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, seat)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _next(self, key: bytes) -> int:
        return _start(key) + self._seat * _SEAT_SIZE + self._held[key]

    def _held_by_others(self, start: int, end: int) -> int:
        if start >= end:
            return 0
        what, where = (fcntl.F_WRLCK, os.SEEK_SET), (start, end - start, 0)
        asked = _FLOCK.pack(*(what + where if _LINUX else where + what))
        found = _FLOCK.unpack(fcntl.fcntl(self._file, fcntl.F_GETLK, asked))
        kind, first, length = (found[0], found[2], found[3]) if _LINUX else (found[3], found[0], found[1])
        if kind == fcntl.F_UNLCK:
            return 0
        before, after = self._held_by_others(start, first), self._held_by_others(first + _SEAT_SIZE, end)
        return before + int(length) + after


def _start(key: bytes) -> int:
    """Past the first range, which holds the seats."""
    return (1 + (int.from_bytes(key) >> 29)) * _CAP_SIZE

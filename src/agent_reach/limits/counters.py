"""Counts of calls, shared by the workers of one machine and kept across restarts.

They are a hash table in a sparse file that is never synced, so a check waits for no disk.
"""

import asyncio
import fcntl
import os
import struct
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from agent_reach.limits.charges import KEY_SIZE, Charge, Denial

# Users and sessions have buckets of their own, so that no number of them displaces a tenant's quota.
COMMON_BUCKETS = 16384
PERSONAL_BUCKETS = 65536
ENTRIES = 16
LOCK_TIMEOUT = 1.0
# An entry is a key, the calls used, when that was so, and when the count ends.
_ENTRY = struct.Struct(f"<{KEY_SIZE}sddd")
_BUCKET_SIZE = ENTRIES * _ENTRY.size
_ROUNDING = 1e-6


class Counters:
    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._clock = clock
        self._holder_frozen = False
        # Buckets that a full disk would not take. This process, at least, still counts in them.
        self._unsaved: dict[int, bytes] = {}

    async def take(self, charges: Sequence[Charge]) -> Denial | None:
        """Count the call against all of them, or against none and name the one with the longest wait."""
        if not self._lock():
            await self._wait_for_lock()
        try:
            now, denial, taken = self._clock(), None, []
            for charge in charges:
                if not (wait := self._add(charge, 1, now)):
                    taken.append(charge)
                elif denial is None or wait > denial.wait:
                    denial = Denial(wait, charge.meter)
            if denial:
                for charge in taken:
                    self._add(charge, -1, now)
            return denial
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    async def refund(self, charges: Sequence[Charge]) -> None:
        if not self._lock():
            await self._wait_for_lock()
        try:
            for charge in charges:
                self._add(charge, -1, self._clock())
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def used(self, charge: Charge) -> float:
        """For a count that is not personal. It takes no lock, and so holds up no call."""
        key, meter = charge
        offset = int.from_bytes(key) % COMMON_BUCKETS * _BUCKET_SIZE
        bucket = self._unsaved.get(offset) or os.pread(self._file, _BUCKET_SIZE, offset)
        if (place := bucket.find(key)) % _ENTRY.size:
            return 0.0
        _, used, at, ends = _ENTRY.unpack_from(bucket, place)
        return meter.still_used(used, at, ends, self._clock())

    def close(self) -> None:
        os.close(self._file)

    def _add(self, charge: Charge, calls: int, now: float) -> float:
        """0 if it was added, or else the seconds until it could be. `cluster.py` has the same in Lua."""
        key, meter = charge
        number = int.from_bytes(key)
        index = COMMON_BUCKETS + number % PERSONAL_BUCKETS if meter.personal else number % COMMON_BUCKETS
        offset = index * _BUCKET_SIZE
        bucket = self._unsaved.get(offset) or os.pread(self._file, _BUCKET_SIZE, offset).ljust(
            _BUCKET_SIZE, b"\0"
        )
        if (place := bucket.find(key)) % _ENTRY.size == 0:
            _, used, at, ends = _ENTRY.unpack_from(bucket, place)
        elif calls < 0:
            return 0.0
        else:
            # The count that ends first gives way. Nearly always, it has ended already.
            endings = [entry[3] for entry in _ENTRY.iter_unpack(bucket)]
            place, used, at, ends = endings.index(min(endings)) * _ENTRY.size, 0.0, now, 0.0
        if ends <= now:
            used = 0.0
        if meter.refill:
            used = max(min(used, meter.calls) - max(now - at, 0.0) * meter.refill, 0.0)
            ends = now + meter.seconds
        elif not used:
            ends = now + meter.seconds - (now % meter.seconds if meter.kind == "daily" else 0)
        if calls > 0 and (excess := used + calls - meter.calls) > _ROUNDING:
            return float(excess / meter.refill if meter.refill else ends - now)
        used += calls
        entry = _ENTRY.pack(key, used, now, ends if used > 0 else 0.0)
        bucket = bucket[:place] + entry + bucket[place + _ENTRY.size :]
        try:
            os.pwrite(self._file, bucket, offset)
            self._unsaved.pop(offset, None)
        except OSError:
            self._unsaved[offset] = bucket
        return 0.0

    def _lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self._holder_frozen = False
        return True

    async def _wait_for_lock(self) -> None:
        """Past a worker that froze while holding it, the rest go on unlocked, and may miss a few calls."""
        start = time.monotonic()
        while not self._holder_frozen and not self._lock():
            waited = time.monotonic() - start
            self._holder_frozen = waited > LOCK_TIMEOUT
            await asyncio.sleep(0 if waited < 0.001 else 0.002)

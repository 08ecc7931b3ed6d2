"""Where in a text any of many strings may start: a Bloom filter of their first bytes, tried at every byte."""

import random
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

WIDTH = 8
# With three probes, under one place in a thousand passes by chance.
_SLOTS_PER_HEAD = 32
# Odd and unknown outside, so that no text can be made to pass by chance more often.
_FACTORS = [random.SystemRandom().getrandbits(64) | 1 for _ in range(3)]
_FIRST, *_LATER = map(np.uint64, _FACTORS)
_ALL = (1 << 64) - 1
_PADDING = bytes(WIDTH - 1)


class HeadFilter:
    """Nothing is taken out of it. Once `room` is used up its owner makes another, with as much room again."""

    def __init__(self, strings: Collection[bytes]) -> None:
        """Each string counts for its first `WIDTH` bytes."""
        bits = max(16, (len(strings) * _SLOTS_PER_HEAD * 5 // 4).bit_length())
        self.room = (1 << bits) // _SLOTS_PER_HEAD - len(strings)
        self._shift = np.uint64(64 - bits)
        self._slots = np.zeros(1 << bits, np.bool_)
        heads = np.array(strings, f"S{WIDTH}").view("<u8")
        for factor in (_FIRST, *_LATER):
            self._slots[self._slot(heads, factor)] = True

    def add(self, string: bytes) -> None:
        self.room -= 1
        head = int.from_bytes(string[:WIDTH], "little")
        for factor in _FACTORS:
            self._slots[(head * factor & _ALL) >> int(self._shift)] = True

    def places(self, data: bytes, start: int, end: int, widths: Iterable[int]) -> dict[bytes, list[int]]:
        """The heads of these widths that may start in `data[start:end]`, and where."""
        block = data[start : end + WIDTH - 1] + _PADDING
        windows: NDArray[np.uint64] = np.ndarray((min(end, len(data)) - start,), "<u8", block, 0, (1,))
        found: dict[bytes, list[int]] = {}
        for width in widths:
            heads = windows if width == WIDTH else windows & np.uint64((1 << 8 * width) - 1)
            places = self._slots.take(self._slot(heads, _FIRST)).nonzero()[0]
            for factor in _LATER:
                if not len(places):
                    break
                places = places[self._slots.take(self._slot(heads[places], factor))]
            for at in places.tolist():
                found.setdefault(block[at : at + width], []).append(start + at)
        return found

    def _slot(self, heads: NDArray[np.uint64], factor: np.uint64) -> NDArray[np.int64]:
        mixed = heads * factor
        mixed >>= self._shift
        return mixed.view(np.int64)

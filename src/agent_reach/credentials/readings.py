"""The ways to read a text: as it is, with each layer of escapes undone, and with its lines joined.

A secret is looked for, byte for byte, in every reading. That takes the place of a pattern for each secret.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from html.entities import html5
from itertools import accumulate

# Escaped twice, inside JSON, by a secret that has an escape of its own.
_LAYERS = 4
# Work is done a block at a time, so that other threads get their turn.
BLOCK = 128 * 1024
_LONGEST_ESCAPE = 40
# It parts texts that are searched as one. No UTF-8 has it.
BETWEEN = b"\xf7"

_JSON = rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|[\"\\/bfnrt])"
_JSON_ESCAPE = re.compile(b"(%b)" % _JSON)
_ESCAPE = re.compile(
    b"(%b|%b)" % (_JSON, rb"\\(?:'|x[0-9a-fA-F]{2})|%[0-9a-fA-F]{2}|&(?:#[0-9]{1,10}|#[xX]\w{1,8}|\w{2,32});")
)
# NULs are what is left between the characters when UTF-16 or UTF-32 is read as UTF-8.
_BREAK = re.compile(rb"(\n[ \t]{0,32}|\r[ \t]{0,32}|\0\0{0,2})")
# What is left of an escape when a text stops in the middle of it.
HALF_ESCAPE = re.compile(
    rb"(?:\\u[dD][89abAB]\w\w(?:\\(?:u\w{0,3})?)?|\\(?:u\w{0,3}|x\w?)?|%[0-9a-fA-F]?|&#?\w{0,32})\Z"
)
_LETTERS = dict(zip(b"bfnrt", b"\b\f\n\r\t", strict=True))

_Meaning = Callable[[bytes], bytes]


class Reading:
    """`joined` says that line breaks were taken out, so that it has words which the text has not."""

    __slots__ = ("data", "joined")

    def __init__(self, data: bytes, joined: bool = False) -> None:
        self.data, self.joined = data, joined

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """The bytes of the text from which these were read."""
        return start, end


class _Decoded(Reading):
    __slots__ = ("_cuts", "_mapped", "_meaning", "_pattern", "_source", "_starts")

    def __init__(self, source: Reading, pattern: re.Pattern[bytes], meaning: _Meaning) -> None:
        self._source, self._pattern, self._meaning = source, pattern, meaning
        # Where each block starts, in the source and here.
        self._cuts, self._starts = [0], [0]
        self._mapped: dict[int, tuple[list[int], list[int]]] = {}
        blocks = []
        while self._cuts[-1] < len(source.data):
            pieces, end = self._pieces(self._cuts[-1])
            pieces[1::2] = map(meaning, pieces[1::2])
            blocks.append(b"".join(pieces))
            self._cuts.append(end)
            self._starts.append(self._starts[-1] + len(blocks[-1]))
        super().__init__(b"".join(blocks), pattern is _BREAK)

    def origin(self, start: int, end: int) -> tuple[int, int]:
        return self._source.origin(self._read_from(start)[0], self._read_from(end - 1)[1])

    def _pieces(self, start: int) -> tuple[list[bytes], int]:
        """Plain text and escapes in turn, and where they end. A cut escape goes to the next block."""
        data, end = self._source.data, start + BLOCK
        pieces: list[bytes] = self._pattern.split(data[start:end])
        if end >= len(data):
            return pieces, len(data)
        sure = end - _LONGEST_ESCAPE
        while end - len(pieces[-1]) > sure:
            end -= len(pieces.pop()) + len(pieces.pop())
        if end > sure:
            pieces[-1], end = pieces[-1][: sure - end], sure
        return pieces, end

    def _read_from(self, at: int) -> tuple[int, int]:
        block = bisect_right(self._starts, at) - 1
        if block not in self._mapped:
            pieces, _ = self._pieces(self._cuts[block])
            there = list(accumulate(map(len, pieces), initial=self._cuts[block]))
            pieces[1::2] = map(self._meaning, pieces[1::2])
            if len(self._mapped) > 2:
                del self._mapped[min(self._mapped)]
            self._mapped[block] = there, list(accumulate(map(len, pieces), initial=self._starts[block]))
        there, here = self._mapped[block]
        piece = bisect_right(here, at) - 1
        if piece % 2:
            return there[piece], there[piece + 1]
        return (start := there[piece] + at - here[piece]), start + 1


def is_plain(data: bytes) -> bool:
    """It has one reading. Looking for a byte by its number is several times faster than any pattern."""
    return not (92 in data or 37 in data or 38 in data or 10 in data or 13 in data or 0 in data)


def readings(data: bytes) -> Iterator[Reading]:
    yield (reading := Reading(data))
    for _ in range(_LAYERS):
        if not (92 in data or 37 in data or 38 in data):
            break
        decoded = _Decoded(reading, _ESCAPE, _meaning)
        if len(decoded.data) == len(data):
            break
        yield (reading := decoded)
        data = reading.data
    if 10 in data or 13 in data or 0 in data:
        yield _Decoded(reading, _BREAK, _nothing)


def all_readings(data: bytes) -> bytes:
    """Those of a short text, end to end. It is quicker than `readings`, but cannot say where a byte was."""
    found = [data]
    while len(found) <= _LAYERS and (92 in data or 37 in data or 38 in data):
        pieces = _ESCAPE.split(data)
        if len(pieces) == 1:
            break
        pieces[1::2] = map(_meaning, pieces[1::2])
        found.append(data := b"".join(pieces))
    if 10 in data or 13 in data or 0 in data:
        found.append(_BREAK.sub(b"", data))
    return BETWEEN.join(found)


def json_unescaped(data: bytes) -> bytes:
    """JSON with each string's own bytes in place of their escapes."""
    return _Decoded(Reading(data), _JSON_ESCAPE, _meaning).data if 92 in data else data


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@lru_cache(maxsize=256)
def _nothing(_: bytes) -> bytes:
    return b""


@lru_cache(maxsize=16384)
def _meaning(escape: bytes) -> bytes:
    try:
        if escape.startswith((b"%", b"\\x")):
            return bytes([int(escape[-2:], 16)])
        if escape.startswith(b"\\u"):
            return bytes.fromhex(escape.replace(b"\\u", b"").decode()).decode("utf-16-be").encode()
        if escape.startswith(b"\\"):
            return bytes([_LETTERS.get(escape[1], escape[1])])
        if escape.startswith(b"&#"):
            return chr(int(escape[3:-1], 16) if escape[2] in b"xX" else int(escape[2:-1])).encode()
        return html5[escape[1:].decode()].encode()
    except (ValueError, KeyError, OverflowError):
        return escape

"""Reads the usual answer, a plain success that came in one piece, at a fraction of aiohttp's cost.

Whatever is unusual is left to aiohttp, so nothing is refused here. A differential test holds the two equal.
"""

import re
from itertools import repeat

from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

_MAX_HEAD_BYTES = 4096
_MAX_FIELDS = 64
_HEAD = re.compile(rb"HTTP/1\.1 (20[0-3]) [ -~]*((?:\r\n[-0-9A-Za-z]+: [!-~][ -~]*(?<! ))+)\r\n\r\n").match
# These change how a body is framed or decoded, or what becomes of the connection.
_UNUSUAL = ("Transfer-Encoding", "Content-Encoding", "Upgrade", "Proxy-Connection", "Sec-WebSocket-Key1")
_STAYS_OPEN: tuple[list[str], ...] = ([], ["keep-alive"], ["Keep-Alive"])


class Head(Struct):
    code: int
    headers: CIMultiDictProxy[str]


class WholeBody(Struct):
    """What is used of aiohttp's `StreamReader`, for a body that is all here."""

    unread: bytes
    total_bytes: int

    def is_eof(self) -> bool:
        return True

    def at_eof(self) -> bool:
        return not self.unread

    def exception(self) -> None:
        return None

    def read_nowait(self) -> bytes:
        body, self.unread = self.unread, b""
        return body

    async def readany(self) -> bytes:
        return self.read_nowait()

    async def wait_eof(self) -> None:
        pass


def whole_answer(data: bytes) -> tuple[Head, WholeBody] | None:
    """None unless these bytes are exactly one answer, after which the connection stays open."""
    if (head := _HEAD(data, 0, _MAX_HEAD_BYTES)) is None:
        return None
    lines, body = head[2].decode().split("\r\n")[1:], data[head.end() :]
    headers: CIMultiDict[str] = CIMultiDict(list(map(str.split, lines, repeat(": "), repeat(1))))  # type: ignore[arg-type]
    if (
        headers.getall("Content-Length", None) != [str(len(body))]
        or headers.getall("Connection", []) not in _STAYS_OPEN
        or any(map(headers.__contains__, _UNUSUAL))
        or len(lines) > _MAX_FIELDS
    ):
        return None
    return Head(int(head[1]), CIMultiDictProxy(headers)), WholeBody(body, len(body))

"""Redacting a stream, in which a value may begin in one chunk and end in another.

The texts at one path of successive chunks are read as one text, and each also by itself. A chunk waits for
as long as it may hold the start of a value.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agent_reach.policy.redaction import REACH, Redactor, Scan, Span
from agent_reach.protocol.jsonio import map_leaves

_MAX_PATHS = 256
_MAX_HELD = 256
# A text that this many chunks have not continued has ended.
_MAX_IDLE_CHUNKS = 8


@dataclass(slots=True)
class _Piece:
    text: str
    chunk: int
    spans: list[Span]


@dataclass(slots=True)
class _Text:
    label: str
    passed: str = ""
    pieces: list[_Piece] = field(default_factory=list)

    @property
    def whole(self) -> str:
        return self.passed + "".join(piece.text for piece in self.pieces)

    def first_in_doubt(self, scan: Scan) -> int | None:
        tail = self.whole[-REACH:]
        left = len(tail) - scan.open_from(tail)
        for piece in reversed(self.pieces) if left else ():
            if (left := left - len(piece.text)) <= 0 or piece is self.pieces[0]:
                return piece.chunk
        return None

    def let_go(self, before: int, scan: Scan, broken: bool) -> None:
        whole, at = self.whole, len(self.passed)
        gone = at + sum(len(piece.text) for piece in self.pieces if piece.chunk < before)
        spans = [each for each in scan.spans(whole, self.label) if each[0] < gone]
        if broken and (left := len(tail := whole[-REACH:]) - scan.open_from(tail)):
            spans.append((len(whole) - left, len(whole), "part"))
        for piece in self.pieces:
            end = at + len(piece.text)
            piece.spans += [
                (first - at, last - at, kind) for first, last, kind in spans if first < end and last > at
            ]
            at = end
        # A value that reaches this far may go on, so all of it is remembered.
        keep = min([gone - 2 * REACH, *(first - REACH for first, last, _ in spans if last >= gone)])
        self.passed = whole[max(keep, gone - 64 * REACH, 0) : gone]
        self.pieces = [piece for piece in self.pieces if piece.chunk >= before]


class ChunkRedactor:
    """`emit` is also told whether anything in the chunk was hidden. Methods raise `OverBudget`."""

    def __init__(self, redactor: Redactor, emit: Callable[[Any, bool], None]) -> None:
        self._redactor, self._emit = redactor, emit
        self._texts: dict[tuple[str, ...], _Text] = {}
        self._held: deque[tuple[Any, bool, int]] = deque()
        self._count = 0
        self.held_bytes = 0

    def put(self, chunk: Any, size: int = 0) -> None:
        scan = Scan(self._redactor)
        self._held.append((self._split(scan.value(chunk, texts=False), (), scan), bool(scan.found), size))
        self._count += 1
        self.held_bytes += size
        live = (
            text
            for text in self._texts.values()
            if text.pieces and self._count - text.pieces[-1].chunk <= _MAX_IDLE_CHUNKS
        )
        waiting = [chunk for text in live if (chunk := text.first_in_doubt(scan)) is not None]
        self._release(max(min(waiting, default=self._count), self._count - _MAX_HELD), False)

    def close(self, *, complete: bool) -> None:
        self._release(self._count, not complete)

    def _split(self, value: Any, path: tuple[str, ...], scan: Scan) -> Any:
        if isinstance(value, dict):
            return {key: self._split(child, (*path, key), scan) for key, child in value.items()}
        if isinstance(value, list):
            return [self._split(child, path, scan) for child in value]
        if not isinstance(value, str):
            return value
        label = path[-1] if path else ""
        # Past the bound, further paths are read as one text.
        path = path if path in self._texts or len(self._texts) < _MAX_PATHS else ()
        piece = _Piece(value, self._count, scan.spans(value, label))
        self._texts.setdefault(path, _Text(label)).pieces.append(piece)
        return piece

    def _release(self, before: int, broken: bool) -> None:
        scan = Scan(self._redactor)
        for text in self._texts.values():
            if text.pieces and text.pieces[0].chunk < before:
                text.let_go(before, scan, broken)
        while self._count - len(self._held) < before:
            chunk, hidden, size = self._held.popleft()
            self.held_bytes -= size
            scan.found.clear()
            chunk = map_leaves(
                chunk, lambda leaf: scan.marked(leaf.text, leaf.spans) if isinstance(leaf, _Piece) else leaf
            )
            self._emit(chunk, hidden or bool(scan.found))

"""Scrubbing a stream, in which a secret may begin in one chunk and end in another.

The texts at one path of successive chunks are read as one text. A chunk that ends in what may be the start
of a secret waits for those that tell, be it by one character.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agent_reach.credentials.scrubber import REDACTED, TELLING, Scrubber
from agent_reach.protocol.jsonio import map_leaves

Path = tuple[str, ...]

# Of the text that has been passed on, enough to hold a token's prefix, or a start that waited in vain.
_CONTEXT = 96
_MAX_PATHS = 256
_MAX_HELD = 8192
_MAX_HELD_BYTES = 2 * 1024 * 1024
# A text that this many chunks have not continued has ended.
_MAX_IDLE_CHUNKS = 8


@dataclass(slots=True)
class _Piece:
    text: str
    chunk: int


class _Text:
    def __init__(self) -> None:
        self.passed = ""
        self.pieces: list[_Piece] = []
        # Where a secret may have begun, counted back from the end. It is 0 if none has.
        self.begun = 0

    def scan(self, scrubber: Scrubber) -> None:
        for start, end in reversed(scrubber.spans(self._whole())):
            self._redact(start, end)
        self._note(scrubber.begun_at(self._whole(), 1))

    def stop_waiting_on_chance(self, scrubber: Scrubber, lent: Scrubber) -> None:
        starts = scrubber.begun_at(self._whole(), TELLING), lent.begun_at(self._whole(), 1)
        self._note(min((start for start in starts if start is not None), default=None))

    def end(self, scrubber: Scrubber, complete: bool = False) -> None:
        if self.begun and (start := scrubber.cut_off_at(self._whole(), tokens=not complete)) is not None:
            self._redact(start, len(self._whole()))
        self.begun = 0

    def first_in_doubt(self) -> int:
        left = self.begun
        for piece in reversed(self.pieces):
            if (left := left - len(piece.text)) <= 0:
                break
        return piece.chunk

    def let_go(self, before: int) -> None:
        gone = "".join(piece.text for piece in self.pieces if piece.chunk < before)
        self.passed = (self.passed + gone)[-_CONTEXT:]
        self.pieces = [piece for piece in self.pieces if piece.chunk >= before]

    def _note(self, begun_at: int | None) -> None:
        self.begun = 0 if begun_at is None else len(self._whole()) - begun_at

    def _whole(self) -> str:
        return self.passed + "".join(piece.text for piece in self.pieces)

    def _redact(self, start: int, end: int) -> None:
        at, mark = len(self.passed), REDACTED
        for piece in self.pieces:
            text = piece.text
            if text and start < at + len(text) and end > at:
                piece.text, mark = text[: max(start - at, 0)] + mark + text[end - at :], ""
            at += len(text)


class ChunkScrubber:
    """The scrubber is asked for each time, since a connector may borrow a credential whenever it likes."""

    def __init__(self, emit: Callable[[Any], None], scrubber: Callable[[], Scrubber]) -> None:
        self._emit = emit
        self._scrubber = scrubber
        self._texts: dict[Path, _Text] = {}
        self._held: deque[tuple[Any, int]] = deque()
        self.held_bytes = 0
        self._count = 0

    def put(self, chunk: Any, size: int = 0) -> None:
        scrubber = self._scrubber()
        touched: dict[Path, _Text] = {}
        self._held.append((self._split(scrubber.clean(chunk), (), touched), size))
        self.held_bytes += size
        self._count += 1
        for text in touched.values():
            text.scan(scrubber)
        full = len(self._held) > _MAX_HELD or self.held_bytes > _MAX_HELD_BYTES
        for text in self._texts.values():
            if text.begun and (full or self._count - text.pieces[-1].chunk > _MAX_IDLE_CHUNKS):
                text.end(scrubber)
        self._release()

    def close(self, *, complete: bool = False) -> None:
        """A `complete` stream was not cut, so what only starts like a token is none."""
        for text in self._texts.values():
            text.end(self._scrubber(), complete)
        self._release()

    def stop_waiting_on_chance(self, lent: Scrubber) -> None:
        """Passes on what ends in only a few characters of a secret that this call was not `lent`."""
        for text in self._texts.values():
            if text.begun:
                text.stop_waiting_on_chance(self._scrubber(), lent)
        self._release()

    def _split(self, value: Any, path: Path, touched: dict[Path, _Text]) -> Any:
        if isinstance(value, dict):
            return {key: self._split(child, (*path, key), touched) for key, child in value.items()}
        if isinstance(value, list):
            return [self._split(child, path, touched) for child in value]
        if not isinstance(value, str):
            return value
        if path not in self._texts:
            # Past the bound, further paths are read as one text.
            path = path if len(self._texts) < _MAX_PATHS else ()
            self._texts.setdefault(path, _Text())
        text = touched[path] = self._texts[path]
        text.pieces.append(piece := _Piece(value, self._count))
        return piece

    def _release(self) -> None:
        waiting = (text.first_in_doubt() for text in self._texts.values() if text.begun)
        before = min(waiting, default=self._count)
        while self._count - len(self._held) < before:
            chunk, size = self._held.popleft()
            self.held_bytes -= size
            self._emit(_joined(chunk))
        for text in self._texts.values():
            if text.pieces:
                text.let_go(before)


def _joined(value: Any) -> Any:
    return map_leaves(value, lambda leaf: leaf.text if isinstance(leaf, _Piece) else leaf)

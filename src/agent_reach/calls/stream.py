"""The chunks of a streamed call, between the connector and a caller who may read slowly."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_reach.calls.context import Run

MAX_UNSENT_BYTES = 8 * 1024 * 1024
# Once all streams together hold this much, each may hold only a little.
_CROWDED_BYTES = 64 * 1024 * 1024
_LITTLE = 64 * 1024


@dataclass(slots=True)
class Unsent:
    """What all the streams of a process hold."""

    size: int = 0


class Stream:
    def __init__(self) -> None:
        # Set once the call's action is found and allowed.
        self.run: Run | None = None
        self.begun = False
        self.warnings: set[str] = set()
        self.changed = asyncio.Event()
        self._unsent: list[bytes] = []
        self._bytes = 0
        self._overflowed = False
        self._all = Unsent()

    @contextmanager
    def within(self, unsent: Unsent) -> Iterator[None]:
        self._all = unsent
        try:
            yield
        finally:
            self.take()
            self._overflowed = True

    def put(self, chunk: bytes, warning: str | None) -> None:
        self.begun = True
        room = _LITTLE if self._all.size > _CROWDED_BYTES else MAX_UNSENT_BYTES
        if self._overflowed or self._bytes > room:
            # All that follows is dropped too, so that what the caller has is a prefix with no holes.
            self._overflowed = True
            self.warnings.add("The later chunks were dropped, as they came faster than they were read.")
            return
        if warning:
            self.warnings.add(warning)
        self._unsent.append(chunk)
        size = len(self._unsent[-1]) + 64
        self._bytes += size
        self._all.size += size
        self.changed.set()

    def take(self) -> list[bytes]:
        """The chunks so far, as JSON."""
        self._all.size -= self._bytes
        chunks, self._unsent, self._bytes = self._unsent, [], 0
        self.changed.clear()
        return chunks

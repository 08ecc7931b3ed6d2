"""Writing traces behind the calls, so that a read waits for no disk."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from agent_reach.observe.logs import log
from agent_reach.observe.tally import Tally
from agent_reach.observe.trace_rows import PREMASKED, TraceEntry, insert_entries
from agent_reach.observe.trace_search import find_entries
from agent_reach.store.database import Database, StoreUnavailable, Transaction, Wanted

FLUSH_INTERVAL = 0.1
MAX_BUFFERED_BYTES = 32 * 1024 * 1024
_ENTRY_OVERHEAD = 600
_ENTRIES_PER_COMMIT = 2000
# A piece is about as much work as a call, and a pause is long enough for one.
_PIECE, _PAUSE = 32, 0.0005
# Each pause keeps durable writes waiting, so a larger batch has larger pieces.
_MOST_PIECES = 8


class Traces:
    def __init__(self, database: Database, mask: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> None:
        """`mask` gives what may be shown of an entry that is not `PREMASKED`."""
        self._database, self._mask = database, mask
        self._buffer: list[TraceEntry] = []
        self._bytes = 0
        self._flushing = asyncio.Lock()
        self._reported = 0
        self.dropped = 0
        self.tally = Tally(database)
        # Hears of every entry, if spans are exported.
        self.export: Callable[[TraceEntry], None] | None = None

    def committed(self, entry: TraceEntry, ended_after: float | None) -> None:
        """The ledger stored this one. A call that has a task is counted here, when the task first ends."""
        if ended_after is not None:
            self.tally.count(entry, ended_after)
        if self.export:
            self.export(entry)

    def add(self, entry: TraceEntry, *, has_task: bool = False) -> None:
        if entry.kind == "call" and not has_task:
            self.tally.count(entry)
        if self.export:
            self.export(entry)
        if self._bytes > MAX_BUFFERED_BYTES:
            self.dropped += 1
        else:
            self._bytes += len(entry.detail) + _ENTRY_OVERHEAD
            self._buffer.append(entry)

    async def flush(self) -> None:
        """If the database is away this raises, and the entries wait for the next flush."""
        async with self._flushing:
            if self.dropped > self._reported:
                log.warning("traces were dropped, as the database is not keeping up", total=self.dropped)
                self._reported = self.dropped
            for _ in range(0, len(self._buffer), _ENTRIES_PER_COMMIT):
                await self._store(self._buffer[:_ENTRIES_PER_COMMIT])

    async def _store(self, entries: list[TraceEntry]) -> None:
        await self._database.transact(partial(_insert_in_pieces, entries))
        del self._buffer[: len(entries)]
        self._bytes -= sum(len(entry.detail) + _ENTRY_OVERHEAD for entry in entries)

    async def find(self, *, limit: int, **wanted: Any) -> list[dict[str, Any]]:
        with suppress(StoreUnavailable):
            await self.flush()
        entries = await find_entries(self._database, limit=limit, **wanted)
        return [
            entry if entry.pop(PREMASKED, False) else await asyncio.to_thread(self._mask, entry)
            for entry in entries
        ]

    async def under(self, trace_id: str, **equal: Wanted) -> list[dict[str, Any]]:
        """The entries of one trace, oldest first."""
        entries = await self.find(limit=1000, trace_id=trace_id, **equal)
        if not entries:
            # Another process may have answered the call a moment ago.
            await asyncio.sleep(3 * FLUSH_INTERVAL)
            entries = await self.find(limit=1000, trace_id=trace_id, **equal)
        return sorted(entries, key=lambda entry: entry["started_at"])


def _insert_in_pieces(entries: list[TraceEntry], transaction: Transaction) -> None:
    """The writer's thread would otherwise keep the core, or the GIL, from a call for milliseconds."""
    size = _PIECE * math.ceil(len(entries) / (_PIECE * _MOST_PIECES))
    for start in range(0, len(entries), size):
        if start:
            time.sleep(_PAUSE)
        insert_entries(transaction, entries[start : start + size])

"""Counting calls in memory, and adding the counts to the database behind them."""

import asyncio
from bisect import bisect_left
from functools import partial
from itertools import islice
from operator import add

from agent_reach.observe.figures import in_ms, side_of
from agent_reach.observe.stats import MINUTE, Series, add_sums
from agent_reach.observe.targets import TargetsByTenant
from agent_reach.observe.trace_rows import TraceEntry
from agent_reach.store.database import CommitInDoubt, Database
from agent_reach.store.tables.stats import BOUNDS, STATUSES, SUMS

TALLY_INTERVAL = 1.0
_MAX_WAITING = 50_000
_SERIES_PER_COMMIT = 100
# The same work costs a fraction when it is done many times in a row, in a warm cache.
_COUNTED_AT_ONCE = 64
_PLACES = {status: place for place, status in enumerate(STATUSES)}
_UNTIMED = frozenset(("rejected", "replayed", "regressed"))
_BYTES, _TIME = SUMS.index("bytes"), SUMS.index("microseconds")


class Tally:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sums: dict[tuple[int, Series], list[int]] = {}
        self._uncounted: list[tuple[TraceEntry, float]] = []
        self._flushing = asyncio.Lock()
        self.targets: TargetsByTenant = dict
        # By tenant and mode, each target that lies inside a bucket: that bucket, and its milliseconds.
        self._dividing: dict[tuple[str, str], tuple[int, float]] = {}

    def count(self, entry: TraceEntry, task_age: float = 0.0) -> None:
        """Once for a call, when it has its first outcome. `task_age` is its seconds in the ledger."""
        self._uncounted.append((entry, task_age))
        if len(self._uncounted) >= _COUNTED_AT_ONCE:
            self._count_all()

    def _count_all(self) -> None:
        for entry, task_age in self._uncounted:
            self._add(entry, task_age)
        self._uncounted.clear()

    def _add(self, entry: TraceEntry, task_age: float) -> None:
        status = entry.counts_as
        if status not in _PLACES:
            return
        waited = entry.mode == "async" or entry.kind == "settlement"
        # A name that was not found in the catalog is anybody's text, and must not make a series.
        known = entry.connector is not None
        series: Series = (
            entry.tenant or "",
            entry.app_id or "",
            (known and entry.action) or "",
            entry.connector or "",
            (known and entry.version) or "",
            "async" if waited else "sync",
        )
        timed = status not in _UNTIMED
        if timed:
            ms = max(task_age * 1000, entry.duration_ms) if waited else entry.duration_ms
            bucket = bisect_left(BOUNDS, ms)
            if self._dividing and (near := self._dividing.get((series[0], series[-1]))) and near[0] == bucket:
                series += (side_of(ms, near[1]),)
        key = int(entry.started_at + entry.duration_ms / 1000) // MINUTE * MINUTE, series
        if (sums := self._sums.get(key)) is None:
            if len(self._sums) >= _MAX_WAITING:
                return
            sums = self._sums[key] = [0] * len(SUMS)
        sums[_PLACES[status]] += 1
        sums[_BYTES] += entry.size
        if timed:
            sums[_TIME] += int(ms * 1000)
            sums[_TIME + 1 + bucket] += 1

    def _read_targets(self) -> None:
        self._dividing = {
            (tenant, mode): (bisect_left(BOUNDS, ms), ms)
            for tenant, own in self.targets().items()
            for mode, seconds in (("sync", own.sync_p95_target), ("async", own.async_p95_target))
            if (ms := in_ms(seconds)) not in BOUNDS
        }

    async def flush(self) -> None:
        """If the database is away this raises, and the counts wait for the next flush."""
        async with self._flushing:
            self._read_targets()
            self._count_all()
            for _ in range(0, len(self._sums), _SERIES_PER_COMMIT):
                batch = {key: self._sums.pop(key) for key in list(islice(self._sums, _SERIES_PER_COMMIT))}
                try:
                    await self._database.transact(partial(add_sums, sums=batch))
                except CommitInDoubt:
                    # They may be stored, and are better lost than counted twice.
                    raise
                except Exception:
                    for key, sums in batch.items():
                        self._sums[key] = list(map(add, sums, self._sums.get(key, [0] * len(SUMS))))
                    raise

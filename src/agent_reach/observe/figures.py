"""What sums of calls say: a success rate, and percentiles of latency."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from operator import add
from typing import TypedDict, cast

from agent_reach.store.tables.stats import BOUNDS, STATUSES, SUMS

COUNTS = (*STATUSES, "bytes")
# Business errors, refusals and replays are neither successes nor failures.
FAILURES = ("system_error", "unknown", "partial", "degraded", "regressed")
_HISTOGRAM = SUMS.index("microseconds") + 1


class Counts(TypedDict):
    calls: int
    success: int
    business_error: int
    system_error: int
    unknown: int
    partial: int
    rejected: int
    degraded: int
    replayed: int
    regressed: int
    bytes: int
    failed: int
    success_rate: float | None


class Figures(Counts):
    """The percentiles are estimates, in seconds."""

    p50_sync: float | None
    p95_sync: float | None
    p50_async: float | None
    p95_async: float | None


class CallSums:
    def __init__(self) -> None:
        self._counts = [0] * len(COUNTS)
        self.histograms = {"sync": [0] * (len(BOUNDS) + 1), "async": [0] * (len(BOUNDS) + 1)}
        self._sides: dict[str, Counter[str]] = {"sync": Counter(), "async": Counter()}

    def add(self, mode: str, sums: Sequence[int]) -> None:
        self._counts = list(map(add, self._counts, sums))
        self.histograms[mode] = list(map(add, self.histograms[mode], sums[_HISTOGRAM:]))

    def add_side(self, mode: str, side: str, sums: Sequence[int]) -> None:
        """Calls that `add` has too, of which more is known than their bucket."""
        self._sides[mode][side] += sum(sums[_HISTOGRAM:])

    def take_sides(self, part: "CallSums") -> None:
        for mode, sides in part._sides.items():
            self._sides[mode] += sides

    def slower_than(self, mode: str, seconds: float) -> tuple[int, int]:
        """How many calls were, at least and at most. Calls from before the target leave a gap."""
        histogram, ms = self.histograms[mode], in_ms(seconds)
        bucket = bisect_left(BOUNDS, ms)
        least = sum(histogram[bucket + 1 :])
        if ms in BOUNDS:
            return least, least
        most = least + histogram[bucket]
        for side, count in self._sides[mode].items():
            over, edge = side[0] == ">", float(side[1:])
            if bisect_left(BOUNDS, edge) == bucket:
                least += count if over and edge >= ms else 0
                most -= count if not over and edge <= ms else 0
        return least, most

    def counts(self) -> Counts:
        return counts_of(self._counts)

    def describe(self) -> Figures:
        waited, queued = self.histograms["sync"], self.histograms["async"]
        return {
            **self.counts(),
            "p50_sync": percentile(waited, 0.5),
            "p95_sync": percentile(waited, 0.95),
            "p50_async": percentile(queued, 0.5),
            "p95_async": percentile(queued, 0.95),
        }


def counts_of(sums: Sequence[int]) -> Counts:
    counts = dict(zip(COUNTS, sums, strict=True))
    failed = sum(counts[status] for status in FAILURES)
    rated = counts["success"] + failed
    rate = counts["success"] / rated if rated else None
    return cast(
        "Counts", {"calls": sum(sums[: len(STATUSES)]), **counts, "failed": failed, "success_rate": rate}
    )


def percentile(histogram: Sequence[int], share: float) -> float | None:
    """An estimate in seconds, supposing that the calls in a bucket are spread evenly over it."""
    rank = share * sum(histogram)
    if not rank:
        return None
    for low, high, count in zip((0, *BOUNDS), BOUNDS, histogram, strict=False):
        if rank <= count:
            return round((low + (high - low) * rank / count) / 1000, 6)
        rank -= count
    return BOUNDS[-1] / 1000


def in_ms(seconds: float) -> float:
    return round(seconds * 1000.0, 6)


def side_of(ms: float, target_ms: float) -> str:
    return f"{'>' if ms > target_ms else '≤'}{target_ms}"

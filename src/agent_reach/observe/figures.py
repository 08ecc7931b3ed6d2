"""What sums of calls say: a success rate, and percentiles of latency."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from operator import add
from typing import Any

from agent_reach.store.tables.stats import BOUNDS, STATUSES, SUMS

COUNTS = (*STATUSES, "bytes")
# Business errors, refusals and replays are neither successes nor failures.
FAILURES = ("system_error", "unknown", "partial", "degraded", "regressed")
_HISTOGRAM = SUMS.index("microseconds") + 1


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

    def counts(self) -> dict[str, Any]:
        return counts_of(self._counts)

    def describe(self) -> dict[str, Any]:
        return self.counts() | {
            f"p{share}_{mode}": percentile(histogram, share / 100)
            for mode, histogram in self.histograms.items()
            for share in (50, 95)
        }


def counts_of(sums: Sequence[int]) -> dict[str, Any]:
    counts = dict(zip(COUNTS, sums, strict=True))
    failed = sum(counts[status] for status in FAILURES)
    rated = counts["success"] + failed
    rate = counts["success"] / rated if rated else None
    return {"calls": sum(sums[: len(STATUSES)]), **counts, "failed": failed, "success_rate": rate}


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

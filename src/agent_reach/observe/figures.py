"""What sums of calls say: a success rate, and percentiles of latency."""

from collections.abc import Sequence
from operator import add
from typing import Any

from agent_reach.store.tables.stats import BOUNDS, STATUSES, SUMS

COUNTS = (*STATUSES, "bytes")
# Business errors, refusals and replays are neither successes nor failures.
FAILURES = ("system_error", "unknown", "partial", "degraded")
_HISTOGRAM = SUMS.index("microseconds") + 1


class CallSums:
    def __init__(self) -> None:
        self._counts = [0] * len(COUNTS)
        self.histograms = {"sync": [0] * (len(BOUNDS) + 1), "async": [0] * (len(BOUNDS) + 1)}

    def add(self, mode: str, sums: Sequence[int]) -> None:
        self._counts = list(map(add, self._counts, sums))
        self.histograms[mode] = list(map(add, self.histograms[mode], sums[_HISTOGRAM:]))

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
    """In seconds, supposing that the calls in a bucket are spread evenly over it."""
    rank = share * sum(histogram)
    if not rank:
        return None
    for low, high, count in zip((0, *BOUNDS), BOUNDS, histogram, strict=False):
        if rank <= count:
            return round((low + (high - low) * rank / count) / 1000, 6)
        rank -= count
    return BOUNDS[-1] / 1000


def slower_than(histogram: Sequence[int], seconds: float) -> int:
    """The calls that certainly were."""
    return sum(count for low, count in zip((0, *BOUNDS), histogram, strict=True) if low >= seconds * 1000)

"""What a tenant's calls should achieve, and the alert when they do not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TypedDict

from pydantic import BaseModel, Field

from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.observe.figures import CallSums, percentile
from agent_reach.observe.stats import MINUTE, dead_callbacks, summed
from agent_reach.store.database import Database

WINDOW = 15 * MINUTE
# With fewer, one bad moment would raise an alert.
MIN_CALLS, MIN_MISSES = 20, 5


class Targets(BaseModel):
    """Part of a tenant's rules."""

    success_target: float = Field(0.995, ge=0, le=1)
    sync_p95_target: float = Field(2.0, gt=0, le=21_600)
    async_p95_target: float = Field(60.0, gt=0, le=21_600)
    undelivered_target: int = Field(0, ge=0)


TargetsByTenant = Callable[[], Mapping[str, Targets]]
RULES = {
    "success_rate": "success_target",
    "p95_sync": "sync_p95_target",
    "p95_async": "async_p95_target",
    "undelivered": "undelivered_target",
}


class Measure(TypedDict):
    value: float | None
    target: float
    # None where there is nothing to measure, or no telling.
    met: bool | None


class LatencyMeasure(Measure):
    estimated: bool
    calls: int
    slower: int
    slower_at_most: int


class Measures(TypedDict):
    success_rate: Measure
    p95_sync: LatencyMeasure
    p95_async: LatencyMeasure
    undelivered: Measure


def against(figures: CallSums, undelivered: int, targets: Targets) -> Measures:
    """Each measure beside its target."""
    rate, least, most = figures.counts()["success_rate"], targets.success_target, targets.undelivered_target
    return {
        "success_rate": {"value": rate, "target": least, "met": None if rate is None else rate >= least},
        "p95_sync": _latency(figures, "sync", targets.sync_p95_target),
        "p95_async": _latency(figures, "async", targets.async_p95_target),
        "undelivered": {"value": undelivered, "target": most, "met": undelivered <= most},
    }


def _latency(figures: CallSums, mode: str, target: float) -> LatencyMeasure:
    """The verdict comes from counts, as the percentile is only an estimate: one call in 20 may be slower."""
    calls, (least, most) = sum(figures.histograms[mode]), figures.slower_than(mode, target)
    met = False if least * 20 > calls else True if calls and most * 20 <= calls else None
    return {
        "value": percentile(figures.histograms[mode], 0.95),
        "target": target,
        "met": met,
        "estimated": True,
        "calls": calls,
        "slower": least,
        "slower_at_most": most,
    }


async def sums_by_tenant(database: Database, since: int, tenants: list[str] | None) -> dict[str, CallSums]:
    each: dict[str, CallSums] = defaultdict(CallSums)
    # First, so that a call which is counted meanwhile is never on a side without being in its bucket.
    sides = await summed(database, "target", ("tenant", "mode", "version"), since, tenant=tenants)
    for tenant, mode, side, *sums in sides:
        each[tenant].add_side(mode, side, sums)
    for tenant, mode, *sums in await summed(database, "tenant", ("tenant", "mode"), since, tenant=tenants):
        each[tenant].add(mode, sums)
    return each


def missed(figures: CallSums, undelivered: int, targets: Targets) -> Iterator[tuple[str, int, str]]:
    """Each target that is missed beyond doubt: its measure, the number of misses, and a sentence."""
    counts, lately = figures.counts(), f"In the last {WINDOW // MINUTE} minutes"
    failed, calls = counts["failed"], counts["failed"] + counts["success"]
    if calls >= MIN_CALLS and failed >= MIN_MISSES and (counts["success_rate"] or 0) < targets.success_target:
        aim = f"{targets.success_target * 100:.12g}% success"
        yield "success_rate", failed, f"{lately}, {failed} of {calls} calls failed. The target is {aim}."
    for mode, target in (("sync", targets.sync_p95_target), ("async", targets.async_p95_target)):
        found = _latency(figures, mode, target)
        slow, calls = found["slower"], found["calls"]
        if found["met"] is False and calls >= MIN_CALLS and slow >= MIN_MISSES:
            some = slow if slow == found["slower_at_most"] else f"at least {slow}"
            took = f"{some} of {calls} {mode} calls took over {target:.12g} s"
            yield f"p95_{mode}", slow, f"{lately}, {took}. The target is at most 5%."
    if undelivered > targets.undelivered_target:
        aim = f"The target is {targets.undelivered_target}. See `callback list --state dead`."
        yield "undelivered", undelivered, f"Undelivered callbacks: {undelivered}. {aim}"


class TargetWatch:
    def __init__(self, database: Database, alerts: Alerts, targets: TargetsByTenant) -> None:
        self._database = database
        self._alerts = alerts
        self._targets = targets
        self._misses: dict[tuple[str, str], int] = {}

    async def turn(self) -> None:
        since = int(await self._database.now() - WINDOW) // MINUTE * MINUTE
        figures = await sums_by_tenant(self._database, since, None)
        dead: Counter[str] = Counter()
        for tenant, _, count in await dead_callbacks(self._database, None):
            dead[tenant] += count
        before, self._misses, targets = self._misses, {}, self._targets()
        for tenant in (figures.keys() | dead.keys()) & targets.keys():
            for measure, misses, message in missed(figures[tenant], dead[tenant], targets[tenant]):
                self._misses[tenant, measure] = misses
                # Trouble that is over stays in the window, and must not reopen an acknowledged alert.
                if misses > before.get((tenant, measure), 0):
                    self._alerts.note(Alert("target_missed", tenant, measure, message))

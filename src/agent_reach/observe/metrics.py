"""The statistics in Prometheus's format. They come from the database, so any process gives the same."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from agent_reach.observe import stats
from agent_reach.observe.targets import Targets
from agent_reach.store.database import Database
from agent_reach.store.tables.stats import BOUNDS, STATUSES, SUMS

# Each bucket is a series for every action, so only some of the stored bounds are shown.
_HISTOGRAMS = {
    "sync": ("How long sync calls took.", (5, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000)),
    "async": (
        "How long async calls took, with their wait.",
        (100, 500, 1000, 5000, 15_000, 30_000, 60_000, 300_000, 600_000, 3_600_000, 21_600_000),
    ),
}
_TASKS = {
    "PENDING": ("queued_tasks", "Tasks that wait for a worker."),
    "UNKNOWN": ("unknown_tasks", "Writes that may or may not have happened."),
    "AWAITING_APPROVAL": ("awaiting_approval_tasks", "Tasks that wait for an approval."),
}
_TARGETS = {
    "success_target": ("success_target_ratio", "The target for the success rate."),
    "sync_p95_target": ("sync_p95_target_seconds", "The target for the p95 of sync calls."),
    "async_p95_target": ("async_p95_target_seconds", "The target for the p95 of async calls."),
    "undelivered_target": ("undelivered_target_callbacks", "The target for undelivered callbacks."),
}
_BYTES, _TIME = SUMS.index("bytes"), SUMS.index("microseconds")


async def exposition(database: Database, tenants: list[str] | None, targets: Mapping[str, Targets]) -> bytes:
    dead: Counter[str] = Counter()
    for tenant, _, count in await stats.dead_callbacks(database, tenants):
        dead[tenant] += count
    reading = _Reading(
        await stats.summed(database, "action", ("tenant", "action", "mode"), span=stats.EVER, tenant=tenants),
        await stats.tasks_in(database, list(_TASKS), tenants),
        dead,
        {name: own for name, own in targets.items() if tenants is None or name in tenants},
    )
    return await asyncio.to_thread(generate_latest, reading)


@dataclass(frozen=True, slots=True)
class _Reading:
    sums: list[tuple[Any, ...]]
    tasks: dict[tuple[str, str], int]
    dead: Counter[str]
    targets: dict[str, Targets]

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from map(self._histogram, _HISTOGRAMS)
        about = "Callbacks that were given up, and wait for an operator."
        yield _gauge("undelivered_callbacks", about, {name: self.dead[name] for name in self.targets})
        for state, names in _TASKS.items():
            yield _gauge(*names, {name: self.tasks.get((state, name), 0) for name in self.targets})
        for rule, names in _TARGETS.items():
            yield _gauge(*names, {name: getattr(own, rule) for name, own in self.targets.items()})

    def _counters(self) -> Iterator[Metric]:
        labels = ["tenant", "action"]
        calls = CounterMetricFamily("agent_reach_calls", "Calls, by outcome.", labels=[*labels, "status"])
        size = CounterMetricFamily("agent_reach_result_bytes", "Results and errors given.", labels=labels)
        actions: dict[tuple[str, str], list[list[int]]] = defaultdict(list)
        for tenant, action, _, *sums in self.sums:
            actions[tenant, action].append(sums)
        for names, modes in actions.items():
            # Zeros too, or `rate` would miss the first of each status.
            for place, status in enumerate(STATUSES):
                calls.add_metric([*names, status], sum(sums[place] for sums in modes))
            size.add_metric(names, sum(sums[_BYTES] for sums in modes))
        yield from (calls, size)

    def _histogram(self, mode: str) -> Metric:
        about, shown = _HISTOGRAMS[mode]
        family = HistogramMetricFamily(f"agent_reach_{mode}_call_seconds", about, labels=["tenant", "action"])
        for tenant, action, own, *sums in self.sums:
            if own == mode and action:
                *within, count = accumulate(sums[_TIME + 1 :])
                buckets = [(str(ms / 1000), within[BOUNDS.index(ms)]) for ms in shown]
                family.add_metric([tenant, action], [*buckets, ("+Inf", count)], sums[_TIME] / 1e6)
        return family


def _gauge(name: str, about: str, by_tenant: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"agent_reach_{name}", about, labels=["tenant"])
    for tenant, value in by_tenant.items():
        family.add_metric([tenant], value)
    return family

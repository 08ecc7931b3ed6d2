"""The statistics that operators read."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, Literal

from agent_reach.observe.figures import COUNTS, CallSums, counts_of
from agent_reach.observe.stats import DAY, HOUR, MINUTE, dead_callbacks, summed
from agent_reach.observe.tally import Tally
from agent_reach.observe.targets import RULES, Targets, TargetsByTenant, against
from agent_reach.store.database import Database, StoreUnavailable

Period = Literal["1h", "6h", "24h", "7d", "30d", "90d"]
# The number of points in a series, the seconds in each, and the span of the rows that they are made of.
_PERIODS: dict[Period, tuple[int, int, int]] = {
    "1h": (60, MINUTE, MINUTE),
    "6h": (72, 5 * MINUTE, MINUTE),
    "24h": (24, HOUR, HOUR),
    "7d": (56, 3 * HOUR, HOUR),
    "30d": (30, DAY, DAY),
    "90d": (90, DAY, DAY),
}


class Reports:
    """In each, `tenants` of None means all, with the refusals of strangers."""

    def __init__(self, database: Database, tally: Tally, targets: TargetsByTenant) -> None:
        self._database = database
        self._tally = tally
        self._targets = targets

    async def overview(self, period: Period, tenants: list[str] | None) -> dict[str, Any]:
        window, database = await self._window(period), self._database
        since, (points, step, span) = window["since"], _PERIODS[period]
        whole, series = CallSums(), {since + point * step: CallSums() for point in range(points)}
        for start, mode, *sums in await summed(
            database, "tenant", ("start", "mode"), since, span=span, tenant=tenants
        ):
            whole.add(mode, sums)
            # A node's clock may be ahead of the database's.
            series[min(start - start % step, since + (points - 1) * step)].add(mode, sums)
        each: dict[str, CallSums] = defaultdict(CallSums)
        for tenant, mode, *sums in await summed(
            database, "tenant", ("tenant", "mode"), since, tenant=tenants
        ):
            each[tenant].add(mode, sums)
        dead: Counter[str] = Counter()
        dead_at: Counter[int] = Counter()
        for tenant, minute, count in await dead_callbacks(database, tenants):
            dead[tenant] += count
            dead_at[minute - minute % step] += count
        targets = {name: own for name, own in self._targets().items() if tenants is None or name in tenants}
        return window | {
            "step": step,
            **_judged(whole, dead.total(), _loosest(list(targets.values()))),
            "series": [
                {"at": at, **figures.describe(), "undelivered": dead_at[at]} for at, figures in series.items()
            ],
            "tenants": [
                {"tenant": name, **_judged(each[name], dead[name], own)} for name, own in targets.items()
            ],
        }

    async def connectors(
        self, period: Period, tenants: list[str] | None, connector: str | None
    ) -> dict[str, Any]:
        window, by = await self._window(period), ("tenant", "connector", "version", "mode")
        found: dict[tuple[str, str], dict[str | None, CallSums]] = defaultdict(lambda: defaultdict(CallSums))
        for tenant, name, version, mode, *sums in await summed(
            self._database, "version", by, window["since"], tenant=tenants, connector=connector
        ):
            for part in (None, version) if name else ():
                found[tenant, name][part].add(mode, sums)
        rows = [
            {"tenant": tenant, "connector": name, **parts.pop(None).describe()}
            | {"versions": [{"version": number, **own.describe()} for number, own in parts.items()]}
            for (tenant, name), parts in sorted(found.items())
        ]
        return window | {"connectors": rows}

    async def usage(self, period: Period, tenants: list[str] | None, app_id: str | None) -> dict[str, Any]:
        """The most bytes first."""
        window, by = await self._window(period), ("tenant", "app_id", "action")
        found = await summed(
            self._database, "app", by, window["since"], sums=COUNTS, tenant=tenants, app_id=app_id
        )
        rows = [
            {"tenant": tenant, "app_id": app, "action": action or None, **counts_of(sums)}
            for tenant, app, action, *sums in found
            if app
        ]
        return window | {
            "totals": counts_of([sum(row[name] for row in rows) for name in COUNTS]),
            "usage": sorted(rows, key=lambda row: -row["bytes"]),
        }

    async def _window(self, period: Period) -> dict[str, Any]:
        """It ends now, so its last point is still filling."""
        with suppress(StoreUnavailable):
            await self._tally.flush()
        now, (points, step, _) = await self._database.now(), _PERIODS[period]
        return {"period": period, "since": (int(now) // step - points + 1) * step, "until": now}


def _judged(figures: CallSums, undelivered: int, targets: Targets) -> dict[str, Any]:
    totals = figures.describe() | {"undelivered": undelivered}
    return {"totals": totals, "targets": against(totals, targets)}


def _loosest(targets: list[Targets]) -> Targets:
    """What several tenants together achieve whenever each meets its own."""
    if not targets:
        return Targets()
    joined: dict[str, Any] = {"success_target": min, "undelivered_target": sum}
    return Targets(
        **{rule: joined.get(rule, max)(getattr(own, rule) for own in targets) for rule in RULES.values()}
    )

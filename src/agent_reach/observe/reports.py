"""The statistics that operators read."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, Literal, TypedDict

from sqlalchemy import literal_column

from agent_reach.observe.figures import COUNTS, CallSums, Counts, Figures, counts_of
from agent_reach.observe.stats import DAY, HOUR, MINUTE, count_of, dead_callbacks, summed, tasks_in
from agent_reach.observe.tally import Tally
from agent_reach.observe.targets import RULES, Measures, Targets, TargetsByTenant, against, sums_by_tenant
from agent_reach.store.database import Database, StoreUnavailable, matching
from agent_reach.store.tables import alert, callback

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


class Window(TypedDict):
    period: Period
    since: int
    until: float


class Totals(Figures):
    undelivered: int


class Point(Totals):
    at: int


class Judged(TypedDict):
    totals: Totals
    targets: Measures


class TenantFigures(Judged):
    tenant: str


class Waiting(TypedDict):
    unknown: int
    approvals: int
    dead: int
    alerts: int


class Overview(Window, Judged):
    step: int
    waiting: Waiting
    series: list[Point]
    tenants: list[TenantFigures]


class VersionFigures(Figures):
    version: str


class ConnectorFigures(Figures):
    tenant: str
    connector: str
    versions: list[VersionFigures]


class ConnectorReport(Window):
    connectors: list[ConnectorFigures]


class Usage(Counts):
    tenant: str
    app_id: str
    action: str | None
    # Its name, or its id where that is not known.
    app: str


class UsageReport(Window):
    totals: Counts
    without_app: Counts
    usage: list[Usage]


class Reports:
    """In each, `tenants` of None means all, with the refusals of strangers."""

    def __init__(self, database: Database, tally: Tally, targets: TargetsByTenant) -> None:
        self._database = database
        self._tally = tally
        self._targets = targets

    async def overview(self, period: Period, tenants: list[str] | None) -> Overview:
        window, database = await self._window(period), self._database
        since, (points, step, span) = window["since"], _PERIODS[period]
        whole, series = CallSums(), {since + point * step: CallSums() for point in range(points)}
        each = await sums_by_tenant(database, since, tenants)
        for part in each.values():
            whole.take_sides(part)
        for start, mode, *sums in await summed(
            database, "tenant", ("start", "mode"), since, span=span, tenant=tenants
        ):
            whole.add(mode, sums)
            # A node's clock may be ahead of the database's.
            series[min(start - start % step, since + (points - 1) * step)].add(mode, sums)
        dead: Counter[str] = Counter()
        dead_at: Counter[int] = Counter()
        for tenant, minute, count in await dead_callbacks(database, tenants):
            dead[tenant] += count
            dead_at[minute - minute % step] += count
        targets = {name: own for name, own in self._targets().items() if tenants is None or name in tenants}
        return {
            **window,
            "step": step,
            "waiting": await self._waiting(tenants),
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
    ) -> ConnectorReport:
        window, by = await self._window(period), ("tenant", "connector", "version", "mode")
        found: dict[tuple[str, str], dict[str | None, CallSums]] = defaultdict(lambda: defaultdict(CallSums))
        for tenant, name, version, mode, *sums in await summed(
            self._database, "version", by, window["since"], tenant=tenants, connector=connector
        ):
            for part in (None, version) if name else ():
                found[tenant, name][part].add(mode, sums)
        rows: list[ConnectorFigures] = [
            {
                "tenant": tenant,
                "connector": name,
                **parts[None].describe(),
                "versions": [
                    {"version": number, **own.describe()}
                    for number, own in parts.items()
                    if number is not None
                ],
            }
            for (tenant, name), parts in sorted(found.items())
        ]
        return {**window, "connectors": rows}

    async def usage(self, period: Period, tenants: list[str] | None, app_id: str | None) -> UsageReport:
        window, by = await self._window(period), ("tenant", "app_id", "action")
        found = await summed(
            self._database, "app", by, window["since"], sums=COUNTS, tenant=tenants, app_id=app_id
        )
        rows: list[Usage] = [
            {"tenant": tenant, "app_id": app, "action": action or None, **counts_of(sums), "app": app}
            for tenant, app, action, *sums in found
            if app
        ]
        return {
            **window,
            "totals": _total(found),
            # Such as calls with a wrong key. They are in the totals, as they are in the overview's.
            "without_app": _total([row for row in found if not row[1]]),
            "usage": rows,
        }

    async def _waiting(self, tenants: list[str] | None) -> Waiting:
        """What needs a person now, however old it is."""
        database, states = self._database, Counter[str]()
        for (state, _), count in (
            await tasks_in(database, ["UNKNOWN", "AWAITING_APPROVAL"], tenants)
        ).items():
            states[state] += count
        dead = (callback.c.state == literal_column("'dead'"), *matching(callback, tenant=tenants))
        return {
            "unknown": states["UNKNOWN"],
            "approvals": states["AWAITING_APPROVAL"],
            "dead": await count_of(database, callback, *dead),
            "alerts": await count_of(
                database, alert, alert.c.key.is_not(None), *matching(alert, tenant=tenants)
            ),
        }

    async def _window(self, period: Period) -> Window:
        """It ends now, so its last point is still filling."""
        with suppress(StoreUnavailable):
            await self._tally.flush()
        now, (points, step, _) = await self._database.now(), _PERIODS[period]
        return {"period": period, "since": (int(now) // step - points + 1) * step, "until": now}


def _total(rows: list[tuple[Any, ...]]) -> Counts:
    """Of rows that end in `COUNTS`."""
    return counts_of([sum(row[place] for row in rows) for place in range(-len(COUNTS), 0)])


def _judged(figures: CallSums, undelivered: int, targets: Targets) -> Judged:
    totals: Totals = {**figures.describe(), "undelivered": undelivered}
    return {"totals": totals, "targets": against(figures, undelivered, targets)}


def _loosest(targets: list[Targets]) -> Targets:
    """What several tenants together achieve whenever each meets its own."""
    if not targets:
        return Targets()
    joined: dict[str, Any] = {"success_target": min, "undelivered_target": sum}
    return Targets(
        **{rule: joined.get(rule, max)(getattr(own, rule) for own in targets) for rule in RULES.values()}
    )

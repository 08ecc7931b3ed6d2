"""Sums of calls. Every process adds to the same rows, so they are the whole cluster's.

A call is added at each grain and span, so that a report reads few rows however many calls there were.
"""

from collections.abc import Sequence
from functools import cache, partial
from operator import add
from typing import Any, Literal

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Table,
    cast,
    delete,
    func,
    literal_column,
    select,
    text,
)

from agent_reach.store import dialects
from agent_reach.store.database import Database, Transaction, Wanted, matching
from agent_reach.store.tables import callback, stat, task
from agent_reach.store.tables.stats import NAMES, SUMS

MINUTE, HOUR, DAY = 60, 3600, 86400
# The span of a row that counts from the beginning.
EVER = 0
KEPT = {MINUTE: 7 * HOUR, HOUR: 8 * DAY, DAY: 92 * DAY, EVER: 92 * DAY}

Grain = Literal["tenant", "version", "app", "action", "target"]
# In the order of `NAMES`. Calls near their target of latency have one more name: their side of it.
Series = tuple[str, ...]
_TIMED = (MINUTE, HOUR, DAY)
_GRAINS: dict[Grain, tuple[tuple[str, ...], tuple[int, ...]]] = {
    "tenant": (("tenant", "mode"), _TIMED),
    "version": (("tenant", "connector", "version", "mode"), _TIMED),
    "app": (("tenant", "app_id", "action", "connector", "version"), _TIMED),
    "action": (("tenant", "action", "mode"), (EVER,)),
    # Only the calls in a bucket that their tenant's target divides. `version` holds their side, as `>1400.0`.
    "target": (("tenant", "version", "mode"), _TIMED),
}
_KEY = ("grain", "span", "start", *NAMES)
_COLUMNS = (*_KEY, "last_at", *SUMS)
_ADD = (
    f"INSERT INTO stat ({','.join(_COLUMNS)}) VALUES ({','.join('?' * len(_COLUMNS))}) "
    f"ON CONFLICT ({','.join(_KEY)}) DO UPDATE SET last_at = excluded.last_at, "
    + ",".join(f"{name} = stat.{name} + excluded.{name}" for name in SUMS)
)


def add_sums(tx: Transaction, sums: dict[tuple[int, Series], list[int]]) -> None:
    """`sums` are by the start of a minute and a series, each in the order of `SUMS`."""
    rows: dict[tuple[Any, ...], list[int]] = {}
    for (minute, series), values in sums.items():
        for grain, (names, spans) in _GRAINS.items():
            named = dict(zip(NAMES, series, strict=False))
            if grain == "target":
                if len(series) == len(NAMES):
                    continue
                named["version"] = series[-1]
            kept = [value if name in names else "" for name, value in named.items()]
            for span in spans:
                key = (grain, span, span and minute - minute % span, *kept)
                rows[key] = list(map(add, rows[key], values)) if key in rows else values
    statement = _ADD if dialects.is_sqlite(tx.connection) else _ADD.replace("?", "%s")
    # In one order, so that two processes cannot deadlock.
    tx.connection.exec_driver_sql(statement, [(*key, int(tx.now), *rows[key]) for key in sorted(rows)])


async def summed(
    database: Database,
    grain: Grain,
    by: Sequence[str],
    since: int = 0,
    *,
    span: int | None = None,
    sums: Sequence[str] = SUMS,
    **equal: Wanted,
) -> list[tuple[Any, ...]]:
    """Rows of the columns `by`, then `sums`. With no `span`, the longest buckets that fit are read."""
    start = stat.c.start
    stretches: list[tuple[int, ColumnElement[bool]]]
    if span is None:
        hour, day = since + -since % HOUR, since + -since % DAY
        stretches = [
            (MINUTE, start.between(since, hour - 1)),
            (HOUR, start.between(hour, day - 1)),
            (DAY, start >= day),
        ]
    else:
        stretches = [(span, start >= since)]
    # A subquery over so many columns would take SQLAlchemy a tenth of a second to build.
    groups = [stat.c[name] for name in by]
    wanted = select(*groups, *map(_total_of, sums)).where(stat.c.grain == grain, *matching(stat, **equal))

    def query(connection: Connection) -> list[tuple[Any, ...]]:
        totals: dict[tuple[Any, ...], Sequence[int]] = {}
        for each, when in stretches:
            for row in connection.execute(wanted.where(stat.c.span == each, when).group_by(*groups)):
                key, values = row[: len(by)], row[len(by) :]
                totals[key] = list(map(add, totals[key], values)) if key in totals else values
        return [(*key, *values) for key, values in totals.items()]

    return await database.read(query)


@cache
def _total_of(name: str) -> ColumnElement[int]:
    return literal_column(f"CAST(sum({name}) AS BIGINT)")


async def dead_callbacks(database: Database, tenant: Wanted) -> list[tuple[str, int, int]]:
    """How many wait for an operator: by tenant, and the start of the minute in which they were owed."""
    minute = cast(callback.c.created_at, BigInteger) // MINUTE
    dead = (
        select(callback.c.tenant, minute.label("minute"))
        .where(text("state = 'dead'"), callback.c.tenant.is_not(None), *matching(callback, tenant=tenant))
        .subquery()
    )
    rows = await database.rows(select(*dead.c, func.count().label("dead")).group_by(*dead.c))
    return [(row["tenant"], row["minute"] * MINUTE, row["dead"]) for row in rows]


async def tasks_in(database: Database, states: list[str], tenant: Wanted) -> dict[tuple[str, str], int]:
    """How many, by state and tenant."""
    counted = select(task.c.state, task.c.tenant, func.count().label("tasks")).where(
        text("state <> ''"), *matching(task, state=states, tenant=tenant)
    )
    rows = await database.rows(counted.group_by(task.c.state, task.c.tenant))
    return {(row["state"], row["tenant"]): row["tasks"] for row in rows}


async def count_of(database: Database, table: Table, *conditions: ColumnElement[bool]) -> int:
    [row] = await database.rows(select(func.count().label("rows")).select_from(table).where(*conditions))
    return int(row["rows"])


async def prune_sums(database: Database, now: float) -> None:
    for grain, (_, spans) in _GRAINS.items():
        for span in spans:
            age = stat.c.start if span else stat.c.last_at
            own = (stat.c.grain == grain, stat.c.span == span)
            [row] = await database.rows(select(func.min(age).label("oldest")).where(*own))
            if row["oldest"] is not None and row["oldest"] < now - KEPT[span]:
                # A few buckets at a time, since calls wait for the same writer.
                before = int(min(now - KEPT[span], row["oldest"] + 30 * (span or DAY)))
                old = delete(stat).where(*own, age < before)
                await database.transact(partial(Transaction.change, statement=old))

"""The report of `connector diff`."""

import time
import typing
from collections.abc import Collection
from dataclasses import asdict
from functools import reduce
from operator import add
from typing import TypedDict

from sqlalchemy import BigInteger, Double, cast, func, select

from agent_reach.catalog.changes import changes_between, is_new_major
from agent_reach.manifest.models import Manifest
from agent_reach.observe.stats import HOUR
from agent_reach.store.database import Database
from agent_reach.store.tables import app, stat
from agent_reach.store.tables.stats import STATUSES

LATELY = 7 * 86400


class ChangeView(TypedDict):
    action: str
    kind: str
    breaking: bool
    message: str
    behaviour: bool
    key: str | None
    old: str | None
    new: str | None
    lines: list[str]
    facts: dict[str, str]
    lost_guard: str | None


# `from` is a keyword.
_Between = TypedDict("_Between", {"from": str | None, "to": str})


class Comparison(_Between):
    name: str
    breaking: bool
    allowed: bool
    changes: list[ChangeView]


class RecentCaller(TypedDict):
    tenant: str
    app: str
    action: str
    calls: int
    last_at: float


def report(old: Manifest | None, new: Manifest) -> Comparison:
    changes = changes_between(old, new)
    breaking = any(change.breaking for change in changes)
    return {
        "name": new.name,
        "from": old.version if old else None,
        "to": new.version,
        "breaking": breaking,
        "allowed": not (old and breaking) or is_new_major(old, new),
        "changes": [typing.cast("ChangeView", asdict(change)) for change in changes],
    }


async def recent_callers(
    database: Database, tenants: list[str], actions: Collection[str]
) -> list[RecentCaller]:
    """The apps that called these actions in the last week. From the sums, as traces may be millions."""
    if not actions:
        return []
    who = (app.c.tenant, app.c.name.label("app"), stat.c.action)
    calls = cast(func.sum(reduce(add, stat.c[STATUSES])), BigInteger)
    query = (
        select(*who, calls.label("calls"), cast(func.max(stat.c.last_at), Double).label("last_at"))
        .join_from(stat, app, stat.c.app_id == app.c.id)
        .where(stat.c.grain == "app", stat.c.span == HOUR, stat.c.start > int(time.time() - LATELY - HOUR))
        .where(stat.c.tenant.in_(tenants), stat.c.action.in_(actions))
        .group_by(*who)
        .order_by(*who)
    )
    return [typing.cast("RecentCaller", dict(row)) for row in await database.rows(query)]

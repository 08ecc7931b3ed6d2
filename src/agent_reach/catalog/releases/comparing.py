"""The report of `connector diff`."""

import time
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from sqlalchemy import func, select

from agent_reach.catalog.diff import changes_between, is_new_major
from agent_reach.connectors.manifest import Manifest
from agent_reach.store.database import Database
from agent_reach.store.tables import app, trace

LATELY = 7 * 86400


def report(old: Manifest | None, new: Manifest) -> dict[str, Any]:
    changes = changes_between(old, new)
    breaking = any(change.breaking for change in changes)
    return {
        "name": new.name,
        "from": old and old.version,
        "to": new.version,
        "breaking": breaking,
        "allowed": not (old and breaking) or is_new_major(old, new),
        "changes": list(map(asdict, changes)),
    }


async def recent_callers(
    database: Database, tenants: list[str], actions: Collection[str]
) -> list[dict[str, Any]]:
    """The apps whose calls of these actions are in the last week's traces."""
    if not actions:
        return []
    who = (app.c.tenant, app.c.name.label("app"), trace.c.action)
    first_id = f"{int((time.time() - LATELY) * 1000):012x}"
    query = (
        select(*who, func.count().label("calls"), func.max(trace.c.started_at).label("last_at"))
        .join_from(trace, app, trace.c.app_id == app.c.id)
        .where(trace.c.id >= first_id, trace.c.tenant.in_(tenants), trace.c.action.in_(actions))
        .where(trace.c.kind == "call", trace.c.version.is_not(None))
        .group_by(*who)
        .order_by(*who)
    )
    return list(map(dict, await database.rows(query)))

"""Finding trace entries in the order of time, without reading many that are not wanted."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select, text, tuple_

from agent_reach.observe import facets
from agent_reach.observe.trace_rows import SHOWN
from agent_reach.store.database import Database, Wanted, matching
from agent_reach.store.sealed import TRACE_DETAIL
from agent_reach.store.tables import trace

_END = "g"
# Up to this many of a session's or a user's entries are simply read through.
_FEW = 20_000
# Hops through the index from each facet to the next, and gives each with the first of its ids in range.
_FACETS = """
    WITH RECURSIVE used(facet) AS (
        SELECT min(facet) FROM trace
        UNION ALL
        SELECT (SELECT min(facet) FROM trace WHERE facet > used.facet) FROM used WHERE facet IS NOT NULL
    )
    SELECT facet, (
        SELECT id FROM trace WHERE {} LIMIT 1
    ) FROM used WHERE facet IS NOT NULL
"""
_NEWEST = text(
    _FACETS.format(
        "(trace.facet, id) < (used.facet, :before) AND trace.facet >= used.facet "
        "ORDER BY trace.facet DESC, id DESC"
    )
)
_OLDEST = text(
    _FACETS.format(
        "(trace.facet, id) > (used.facet, :after) AND trace.facet <= used.facet ORDER BY trace.facet, id"
    )
)


@dataclass(frozen=True, slots=True)
class _Search:
    limit: int
    # Ids, neither of which is included.
    after: str
    before: str
    equal: dict[str, Wanted]
    oldest_first: bool
    # Conditions that no index serves.
    further: list[ColumnElement[bool]]

    def ordered(self, query: Select[Any], *columns: ColumnElement[Any]) -> Select[Any]:
        order = (each if self.oldest_first else each.desc() for each in columns)
        return query.where(*self.further).order_by(*order).limit(self.limit)

    def along(self, connection: Connection, column: str, leads: list[tuple[Any, str]]) -> list[str]:
        """Walks the index of `column` and id, for each value with its first id."""
        # Said in pairs, so that no other index gives the order, and no planner is tempted by one.
        place, value = tuple_(trace.c[column], trace.c.id), bindparam("value", type_=trace.c[column].type)
        others = {name: wanted for name, wanted in self.equal.items() if name != column}
        walk = (
            select(trace.c.id)
            .where(place > tuple_(value, bindparam("after")), place < tuple_(value, bindparam("before")))
            .where(trace.c[column].is_not(None))
            # An expression has no index.
            .where(*(trace.c[name].concat("").in_(_listed(wanted)) for name, wanted in others.items()))
        )
        walk = self.ordered(walk, trace.c[column], trace.c.id)
        bounds = {"after": self.after, "before": self.before}
        ids: list[str] = []
        for lead, first in sorted(leads, key=lambda each: each[1], reverse=not self.oldest_first):
            if len(ids) == self.limit:
                if first >= ids[-1] if self.oldest_first else first <= ids[-1]:
                    break
                bounds["before" if self.oldest_first else "after"] = ids[-1]
            found = connection.scalars(walk, {"value": lead, **bounds})
            ids = sorted([*ids, *found], reverse=not self.oldest_first)[: self.limit]
        return ids

    def ids(self, connection: Connection) -> list[str]:
        in_time = select(trace.c.id).where(trace.c.id > self.after, trace.c.id < self.before)
        if not self.equal:
            return list(connection.scalars(self.ordered(in_time, trace.c.id)))
        if "trace_id" in self.equal:
            same = select(trace.c.id).where(trace.c.trace_id == self.equal["trace_id"])
            others = (trace.c[name].concat("").in_(_listed(wanted)) for name, wanted in self.equal.items())
            own = trace.c.id.concat("")
            same = same.where(*others, own > self.after, own < self.before)
            return list(connection.scalars(self.ordered(same, own)))
        people = sorted((self._count(connection, name), name) for name in self.equal.keys() - facets.BITS)
        if people and (people[0][0] < _FEW or len(people) == len(self.equal)):
            column = people[0][1]
            return self.along(connection, column, [(self.equal[column], "" if self.oldest_first else _END)])
        fits, firsts = facets.fitting(self.equal), _OLDEST if self.oldest_first else _NEWEST
        used = connection.execute(firsts, {"after": self.after, "before": self.before})
        return self.along(
            connection, "facet", [(facet, first) for facet, first in used if first and fits(facet)]
        )

    def _count(self, connection: Connection, column: str) -> int:
        own = select(trace.c[column]).where(*matching(trace, **{column: self.equal[column]})).limit(_FEW)
        return connection.execute(select(func.count()).select_from(own.subquery())).scalar_one()


async def find_entries(
    database: Database,
    *,
    limit: int,
    since: float | None = None,
    until: float | None = None,
    before: str | None = None,
    oldest_first: bool = False,
    past: str | None = None,
    q: str | None = None,
    **equal: Wanted,
) -> list[dict[str, Any]]:
    """The times are those at which entries ended, which their ids begin with. `before` is an id.

    `past` is the last id of the page before, and `q` is part of an action's name.
    """
    after = "" if since is None else _id_at(since)
    before = min(before or _END, _END if until is None else _id_at(until))
    search = _Search(
        limit,
        max(after, past) if past and oldest_first else after,
        min(before, past) if past and not oldest_first else before,
        {name: wanted for name, wanted in equal.items() if wanted is not None},
        oldest_first,
        [trace.c.action.icontains(q, autoescape=True)] if q else [],
    )
    ids = await database.read(search.ids)
    rows = await database.newest(trace, limit, id=ids) if ids else []
    if oldest_first:
        rows.reverse()
    return [{name: row[name] for name in SHOWN} | TRACE_DETAIL.open(database.cipher, row) for row in rows]


def _id_at(moment: float) -> str:
    return f"{int(moment * 1000):012x}"


def _listed(wanted: Wanted) -> list[Any]:
    return wanted if isinstance(wanted, list) else [wanted]

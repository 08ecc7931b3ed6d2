"""Finding trace entries, newest first, without reading many that are not wanted."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, text, tuple_

from agent_reach.observe import facets
from agent_reach.observe.trace_rows import SHOWN
from agent_reach.store.database import Database, Wanted, matching
from agent_reach.store.sealed import TRACE_DETAIL
from agent_reach.store.tables import trace

_END = "g"
# Up to this many of a session's or a user's entries are simply read through.
_FEW = 20_000
# Hops through the index from each facet to the next.
_FACETS = text("""
    WITH RECURSIVE used(facet) AS (
        SELECT min(facet) FROM trace
        UNION ALL
        SELECT (SELECT min(facet) FROM trace WHERE facet > used.facet) FROM used WHERE facet IS NOT NULL
    )
    SELECT facet, (
        SELECT id FROM trace WHERE (trace.facet, id) < (used.facet, :before) AND trace.facet >= used.facet
        ORDER BY trace.facet DESC, id DESC LIMIT 1
    ) FROM used WHERE facet IS NOT NULL
""")


@dataclass(frozen=True, slots=True)
class _Search:
    limit: int
    # Ids, neither of which is included.
    after: str
    before: str
    equal: dict[str, Wanted]

    def along(self, connection: Connection, column: str, leads: list[tuple[Any, str]]) -> list[str]:
        """Walks the index of `column` and id, for each value with its newest id."""
        # Said in pairs, so that no other index gives the order, and no planner is tempted by one.
        place, value = tuple_(trace.c[column], trace.c.id), bindparam("value", type_=trace.c[column].type)
        others = {name: wanted for name, wanted in self.equal.items() if name != column}
        walk = (
            select(trace.c.id)
            .where(place > tuple_(value, bindparam("after")), place < tuple_(value, self.before))
            .where(trace.c[column].is_not(None))
            # An expression has no index.
            .where(*(trace.c[name].concat("").in_(_listed(wanted)) for name, wanted in others.items()))
            .order_by(trace.c[column].desc(), trace.c.id.desc())
            .limit(self.limit)
        )
        ids: list[str] = []
        for lead, newest in sorted(leads, key=lambda each: each[1], reverse=True):
            after = ids[-1] if len(ids) == self.limit else self.after
            if newest <= after:
                break
            found = connection.scalars(walk, {"value": lead, "after": after})
            ids = sorted([*ids, *found], reverse=True)[: self.limit]
        return ids

    def ids(self, connection: Connection) -> list[str]:
        in_time = select(trace.c.id).where(trace.c.id > self.after, trace.c.id < self.before)
        if not self.equal:
            return list(connection.scalars(in_time.order_by(trace.c.id.desc()).limit(self.limit)))
        if "trace_id" in self.equal:
            same = select(trace.c.id).where(trace.c.trace_id == self.equal["trace_id"])
            others = (trace.c[name].concat("").in_(_listed(wanted)) for name, wanted in self.equal.items())
            own = trace.c.id.concat("")
            newest = same.where(*others, own > self.after, own < self.before).order_by(own.desc())
            return list(connection.scalars(newest.limit(self.limit)))
        people = sorted((self._count(connection, name), name) for name in self.equal.keys() - facets.BITS)
        if people and (people[0][0] < _FEW or len(people) == len(self.equal)):
            column = people[0][1]
            return self.along(connection, column, [(self.equal[column], _END)])
        fits, used = facets.fitting(self.equal), connection.execute(_FACETS, {"before": self.before})
        return self.along(
            connection, "facet", [(facet, last) for facet, last in used if last and fits(facet)]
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
    **equal: Wanted,
) -> list[dict[str, Any]]:
    """The times are those at which entries ended, which their ids begin with. `before` is an id."""
    search = _Search(
        limit,
        "" if since is None else _id_at(since),
        min(before or _END, _END if until is None else _id_at(until)),
        {name: wanted for name, wanted in equal.items() if wanted is not None},
    )
    ids = await database.read(search.ids)
    rows = await database.newest(trace, limit, id=ids) if ids else []
    return [{name: row[name] for name in SHOWN} | TRACE_DETAIL.open(database.cipher, row) for row in rows]


def _id_at(moment: float) -> str:
    return f"{int(moment * 1000):012x}"


def _listed(wanted: Wanted) -> list[Any]:
    return wanted if isinstance(wanted, list) else [wanted]

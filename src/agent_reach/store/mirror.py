"""Hands a table's rows to whoever keeps them in memory, a slice at a time."""

from collections.abc import Callable, Collection

from sqlalchemy import RowMapping, Table, and_, or_, select, tuple_

from agent_reach.store.database import Database

Key = tuple[str, ...]
"""A row's primary key."""
Put = Callable[[Key, RowMapping | None], None]

# Calls are served between slices, and one takes some milliseconds.
SLICE = 200


class Mirror:
    def __init__(self, database: Database, table: Table, put: Put) -> None:
        self._database = database
        self._table = table
        self._columns = list(table.primary_key)
        self._put = put
        self._held: set[Key] = set()

    async def load(self, keys: Collection[Key] | None) -> None:
        """None stands for every row."""
        wanted = list(await self._load_all() if keys is None else keys)
        for start in range(0, len(wanted), SLICE):
            some = wanted[start : start + SLICE]
            # SQLite would read the whole table for `(a, b) IN (...)`.
            named = (and_(*(c == part for c, part in zip(self._columns, key, strict=True))) for key in some)
            found = self._take(await self._database.rows(select(self._table).where(or_(*named))))
            for key in self._held.intersection(some).difference(found):
                self._put(key, None)
                self._held.remove(key)

    async def _load_all(self) -> set[Key]:
        """Gives the keys that were held, and not met."""
        unmet = self._held.copy()
        query = first = select(self._table).order_by(*self._columns).limit(SLICE)
        while True:
            found = self._take(await self._database.rows(query))
            unmet.difference_update(found)
            if len(found) < SLICE:
                return unmet
            query = first.where(tuple_(*self._columns) > found[-1])

    def _take(self, rows: list[RowMapping]) -> list[Key]:
        keys = [tuple(row[column.name] for column in self._columns) for row in rows]
        for key, row in zip(keys, rows, strict=True):
            self._put(key, row)
            self._held.add(key)
        return keys

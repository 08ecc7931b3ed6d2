"""Keeping every process's in-memory copy of apps, credentials and connectors current.

A change logs the rows that it touches, in its own transaction, and each process loads only those. To keep a
new table in memory, `mirror` it, and name its rows to `change`.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Protocol, TypeVar

from sqlalchemy import Table, bindparam, delete, insert, select, update

from agent_reach.protocol.replies import Refusal
from agent_reach.store import tables
from agent_reach.store.database import Database, StoreUnavailable, Transaction
from agent_reach.store.mirror import Key, Mirror, Put

T = TypeVar("T")

Changed = tuple[str, ...]
"""A kind, which is a table's name if one is mirrored, and then a key: `("credential", tenant, name)`."""
EVERYTHING: Changed = ("*",)
"""For a rare change of many tables. Every process then loads all of them."""
Load = Callable[[Collection[Key] | None], Awaitable[None]]
"""Is given the keys that changed, or None if any may have."""

# Many polls in a row have failed or hung by then.
_STALE_AFTER = 3.0
# A process that is further behind than either loads everything.
LOG_KEPT_MS = 3600_000
MAX_REPLAYED = 10_000

_LOG = tables.change_log
_NUMBER = select(tables.revision.c.number)
_LOCK = update(tables.revision).values(number=tables.revision.c.number).returning(tables.revision.c.number)
_SET = update(tables.revision).values(number=bindparam("next"))
_PRUNE = delete(_LOG).where(_LOG.c.revision < bindparam("before"))
_SINCE = (
    select(_LOG)
    .where(_LOG.c.revision > bindparam("after"), _LOG.c.revision <= bindparam("to"))
    .order_by(_LOG.c.revision)
)
_seen: ContextVar[int | None] = ContextVar("seen", default=None)


@contextmanager
def unless_changed_since(revision: int) -> Iterator[None]:
    """The next change is refused if any of its rows has changed after that revision."""
    token = _seen.set(revision)
    try:
        yield
    finally:
        _seen.reset(token)


class Siblings(Protocol):
    """The other worker processes of the same `serve`."""

    def announce(self, revision: int) -> None: ...

    async def caught_up(self, revision: int) -> None: ...


class Revision:
    """Every change raises one number. A process that sees it move loads what the log names."""

    def __init__(self, database: Database, siblings: Siblings) -> None:
        self._database = database
        self._siblings = siblings
        self._reloads: list[Callable[[], Awaitable[None]]] = []
        self._loads: list[tuple[str, Load]] = []
        self._turn = asyncio.Lock()
        self._failed = False
        self.loaded = 0
        # The database has answered, and its changes are being taken in.
        self.loading = False
        # This process holds every change that was committed before this moment.
        self.confirmed_at = 0.0
        # It must not go by what it holds. `PeerWatch` sets this, and reaching the database ends it.
        self.behind = False

    @property
    def stale(self) -> bool:
        """The database has not answered lately, so the snapshots may lack changes."""
        return time.monotonic() - self.confirmed_at > _STALE_AFTER

    def mirror(self, table: Table, put: Put) -> None:
        """`put` is given each row that is new or changed, and None for one that is gone."""
        self.watch(table.name, Mirror(self._database, table, put).load)

    def watch(self, kind: str, load: Load) -> None:
        """Loads run in the order in which they were added, and again if a later one fails."""
        self._loads.append((kind, load))

    def follow(self, reload: Callable[[], Awaitable[None]]) -> None:
        """Run first, at every change. Only for what stays small and all else needs: the keys."""
        self._reloads.append(reload)

    async def refresh(self) -> None:
        async with self._turn:
            asked_at = time.monotonic()
            number = (await self._database.rows(_NUMBER))[0]["number"]
            if number != self.loaded:
                self.loading, self._failed = not self._failed, True
                try:
                    await self._load(number)
                finally:
                    self.loading = False
                self.loaded, self._failed = number, False
                self._siblings.announce(number)
            self.confirmed_at, self.behind = asked_at, False

    async def change(self, work: Callable[[Transaction], T], *changed: Changed) -> T:
        """Commit `work`, one change at a time, and return once this gateway serves it."""

        # A table's name is a subclass of `str`, which JSON does not take.
        logged = [list(map(str, each)) for each in changed]
        seen = _seen.get()

        def numbered(tx: Transaction) -> tuple[int, T]:
            # With this row's lock, `work` sees every earlier change, and numbers are in the order of commits.
            previous = tx.rows(_LOCK)[0]["number"]
            since = tx.rows(_SINCE, {"after": seen, "to": previous}) if seen is not None else ()
            if any(row in logged for entry in since for row in entry["changed"]):
                raise Refusal("conflict", "Somebody changed this at the same moment. Look, and try again.")
            # By the clock, so that a database that was put back to an older copy uses no number again.
            number = max(previous + 1, int(tx.now * 1000))
            tx.change(_SET, {"next": number})
            tx.change(insert(_LOG), {"revision": number, "previous": previous, "changed": logged})
            tx.change(_PRUNE, {"before": number - LOG_KEPT_MS})
            return number, work(tx)

        number, result = await self._database.transact(numbered)
        _seen.set(None)
        # It is committed, and must not be reported as refused. The next poll loads it.
        with suppress(StoreUnavailable):
            await self.refresh()
            await self._siblings.caught_up(number)
        return result

    async def _load(self, number: int) -> None:
        changed = await self._changed_until(number)
        for reload in self._reloads:
            await reload()
        for kind, load in self._loads:
            if changed is None:
                await load(None)
            elif kind in changed:
                await load(changed[kind])

    async def _changed_until(self, number: int) -> dict[str, set[Key]] | None:
        """None unless the log leads from what this process holds to that number."""
        if not (reached := self.loaded):
            return None
        changed = defaultdict(set)
        for entry in await self._database.rows(_SINCE.limit(MAX_REPLAYED), {"after": reached, "to": number}):
            if entry["previous"] != reached:
                return None
            reached = entry["revision"]
            for kind, *key in entry["changed"]:
                changed[kind].add(tuple(key))
        return changed if reached == number and EVERYTHING[0] not in changed else None

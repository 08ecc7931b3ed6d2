"""Keeping every process's in-memory copy of apps, credentials and connectors current."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from sqlalchemy import select, update

from agent_reach.store import tables
from agent_reach.store.database import Database, StoreUnavailable, Transaction

T = TypeVar("T")

# Many polls in a row have failed or hung by then.
_STALE_AFTER = 3.0

_NUMBER = select(tables.revision.c.number)
_BUMP = (
    update(tables.revision).values(number=tables.revision.c.number + 1).returning(tables.revision.c.number)
)


class Siblings(Protocol):
    """The other worker processes of the same `serve`."""

    def announce(self, revision: int) -> None: ...

    async def caught_up(self, revision: int) -> None: ...


class Revision:
    """Every change moves one number. A process that sees it move reloads its snapshots."""

    def __init__(self, database: Database, siblings: Siblings) -> None:
        self._database = database
        self._siblings = siblings
        self._reloads: list[Callable[[], Awaitable[None]]] = []
        self._loaded = 0
        self._loading = asyncio.Lock()
        self._confirmed_at = 0.0

    @property
    def stale(self) -> bool:
        """The database has not answered lately, so the snapshots may lack changes."""
        return time.monotonic() - self._confirmed_at > _STALE_AFTER

    def follow(self, reload: Callable[[], Awaitable[None]]) -> None:
        self._reloads.append(reload)

    async def refresh(self) -> None:
        async with self._loading:
            number = (await self._database.rows(_NUMBER))[0]["number"]
            if number != self._loaded:
                for reload in self._reloads:
                    await reload()
                self._loaded = number
                self._siblings.announce(number)
            self._confirmed_at = time.monotonic()

    async def change(self, work: Callable[[Transaction], T]) -> T:
        """Commit `work`, one change at a time, and return once this gateway serves it."""

        def numbered(transaction: Transaction) -> tuple[int, T]:
            # Bumping first takes the row's lock, so `work` sees every earlier change.
            return transaction.rows(_BUMP)[0]["number"], work(transaction)

        number, result = await self._database.transact(numbered)
        # It is committed, and must not be reported as refused. The next poll loads it.
        with suppress(StoreUnavailable):
            await self.refresh()
            await self._siblings.caught_up(number)
        return result

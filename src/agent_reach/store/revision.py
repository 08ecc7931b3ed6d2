"""Keeping every process's in-memory copy of apps, credentials and connectors current."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from sqlalchemy import select, update

from agent_reach.store import tables
from agent_reach.store.database import Database, Transaction

T = TypeVar("T")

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

    async def change(self, work: Callable[[Transaction], T]) -> T:
        """Commit `work`, one change at a time, and return once this gateway serves it."""

        def numbered(transaction: Transaction) -> tuple[int, T]:
            # Bumping first takes the row's lock, so `work` sees every earlier change.
            return transaction.rows(_BUMP)[0]["number"], work(transaction)

        number, result = await self._database.transact(numbered)
        await self.refresh()
        await self._siblings.caught_up(number)
        return result

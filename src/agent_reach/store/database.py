"""The database as the event loop sees it: queries on a few threads, writes group-committed on one."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Executable, RowMapping, Table, TextClause, select
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from agent_reach.store import dialects
from agent_reach.store.batching import Batcher

T = TypeVar("T")
R = TypeVar("R")
Wanted = str | list[str] | None

READERS = 3
MAX_QUEUED_WRITES = 20_000
_DEADLOCK = "40P01"


class StoreUnavailable(Exception):
    """The database is locked, full or away."""


class CommitInDoubt(StoreUnavailable):
    """The connection was lost during the commit, so the write may have been stored."""


@dataclass(frozen=True, slots=True)
class Transaction:
    connection: Connection
    now: float

    def rows(self, statement: Executable, params: dict[str, Any] | None = None) -> list[RowMapping]:
        return list(self.connection.execute(statement, params).mappings())

    def change(self, statement: Executable, params: dict[str, Any] | None = None) -> int:
        """Run the statement, and say how many rows it changed."""
        return self.connection.execute(statement, params).rowcount


Operation = Callable[[Transaction, list[T]], list[R]]
"""Applies all the items of its kind that share a commit, and gives one result for each."""
_Write = tuple[Operation[Any, Any], Any]


class Database:
    def __init__(self, place: str | Path) -> None:
        """`place` is a PostgreSQL address, or a SQLite file."""
        self._engine = dialects.engine_for(place, pool_size=READERS + 1)
        self._readers = ThreadPoolExecutor(READERS, "db-read")
        self._writer = ThreadPoolExecutor(1, "db-write")
        self._writes: Batcher[_Write] = Batcher(lambda writes: self._in(self._writer, self._commit, writes))

    async def read(self, query: Callable[[Connection], T]) -> T:
        return await self._in(self._readers, self._query, query)

    async def rows(self, statement: Executable, params: dict[str, Any] | None = None) -> list[RowMapping]:
        return await self.read(lambda connection: list(connection.execute(statement, params).mappings()))

    async def newest(
        self, table: Table, limit: int, *conditions: ColumnElement[bool] | TextClause, **equal: Any
    ) -> list[RowMapping]:
        """The newest rows that are `matching`."""
        wanted = matching(table, **equal)
        return await self.rows(
            select(table).where(*conditions, *wanted).order_by(table.c.id.desc()).limit(limit)
        )

    async def now(self) -> float:
        return await self.read(dialects.clock)

    async def write(self, operation: Operation[T, R], item: T) -> R:
        """Returns once the item is on disk. Concurrent writes share one transaction and one fsync."""
        if len(self._writes) >= MAX_QUEUED_WRITES:
            raise StoreUnavailable("too many writes are waiting for the database")
        result: R = await self._writes.submit((operation, item))
        return result

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        """Like `write`, for work that gains nothing from batching. If it raises, it changes nothing.

        It may be run twice, the first time rolled back, so it must touch nothing but the database.
        """
        result: T = await self.write(_each, work)
        return result

    async def close(self) -> None:
        await self._writes.drained()
        self._readers.shutdown()
        self._writer.shutdown()
        self._engine.dispose()

    async def _in(self, threads: ThreadPoolExecutor, work: Callable[[Any], T], argument: Any) -> T:
        def guarded() -> T:
            try:
                try:
                    return work(argument)
                except _NeverBegan:
                    return work(argument)
            except _NeverBegan as error:
                raise StoreUnavailable(str(error)) from None
            except (OperationalError, InterfaceError) as error:
                raise StoreUnavailable(_cause(error)) from None

        return await asyncio.get_running_loop().run_in_executor(threads, guarded)

    def _query(self, query: Callable[[Connection], T]) -> T:
        with self._engine.connect() as connection, _unless_lost(_NeverBegan):
            return query(connection)

    def _commit(self, writes: list[_Write]) -> list[Any]:
        try:
            return self._commit_together(writes)
        except Exception as error:
            away = isinstance(error, OperationalError | InterfaceError | _NeverBegan | CommitInDoubt)
            deadlocked = getattr(getattr(error, "orig", None), "sqlstate", None) == _DEADLOCK
            if len(writes) == 1 or (away and not deadlocked):
                raise
        # One write's fault must not fail those that only shared its commit.
        return [self._commit_alone(write) for write in writes]

    def _commit_alone(self, write: _Write) -> Any:
        try:
            return self._commit_together([write])[0]
        except (OperationalError, InterfaceError, _NeverBegan) as error:
            return StoreUnavailable(_cause(error))
        except Exception as error:  # noqa: BLE001 - raised to the write's caller
            return error

    def _commit_together(self, writes: list[_Write]) -> list[Any]:
        places: dict[Operation[Any, Any], list[int]] = {}
        for place, (operation, _) in enumerate(writes):
            places.setdefault(operation, []).append(place)
        results: list[Any] = [None] * len(writes)
        with self._engine.connect() as connection:
            with _unless_lost(_NeverBegan):
                dialects.begin(connection)
            try:
                transaction = Transaction(connection, dialects.clock(connection))
                for operation, own in places.items():
                    done = operation(transaction, [writes[place][1] for place in own])
                    for place, result in zip(own, done, strict=True):
                        results[place] = result
                with _unless_lost(CommitInDoubt):
                    connection.exec_driver_sql("COMMIT")
            except BaseException:
                if not connection.invalidated:
                    # SQLite has already rolled back after some errors, such as a full disk.
                    with suppress(DBAPIError):
                        connection.exec_driver_sql("ROLLBACK")
                raise
        return results


def matching(table: Table, **equal: Wanted) -> list[ColumnElement[bool]]:
    """Each column has the given value, or one of a list of them. A value of None matches all."""
    return [
        table.c[column].in_(value) if isinstance(value, list) else table.c[column] == value
        for column, value in equal.items()
        if value is not None
    ]


class _NeverBegan(Exception):
    """A pooled connection had died, as all do when PostgreSQL restarts. A new one is worth a try."""


@contextmanager
def _unless_lost(then: type[Exception]) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        if error.connection_invalidated:
            raise then(_cause(error)) from None
        raise


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _each(transaction: Transaction, works: list[Callable[[Transaction], Any]]) -> list[Any]:
    return [work(transaction) for work in works]

"""The database as the event loop sees it: queries on a few threads, writes group-committed on one."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Executable, RowMapping, Table, TextClause, select
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from agent_reach.store import dialects
from agent_reach.store.batching import Batcher
from agent_reach.store.cipher import Cipher
from agent_reach.store.dialects import StoreUnavailable as StoreUnavailable

T = TypeVar("T")
R = TypeVar("R")
Wanted = str | list[str] | None

READERS = 3
MAX_QUEUED_WRITES = 20_000
# How long a shared commit waits for another process's row lock, and how long each of its writes then does.
_SHARED_WAIT = 0.25
_NO_WAIT = 0.001
_ROWS_PER_STATEMENT = 32
# A disk that is nearly full takes some writes, so one success does not show that all is well again.
_WELL_AFTER = 3.0


class CommitInDoubt(StoreUnavailable):
    """The connection was lost during the commit, so the write may have been stored."""


@dataclass(frozen=True, slots=True)
class Transaction:
    connection: Connection
    now: float
    cipher: Cipher

    def rows(self, statement: Executable, params: dict[str, Any] | None = None) -> list[RowMapping]:
        return list(self.connection.execute(statement, params).mappings())

    def change(self, statement: Executable, params: dict[str, Any] | None = None) -> int:
        """Run the statement, and say how many rows it changed."""
        return self.connection.execute(statement, params).rowcount

    def run(self, sql: str, *values: Any) -> Any:
        """For what every call pays for: a prepared statement, straight on the driver. Gives its cursor.

        `?` stands for a value, and `IN (?...)` for a list of texts.
        """
        return dialects.run_prepared(self.connection, sql, values)

    def insert(
        self, table: str, columns: tuple[str, ...], rows: Sequence[Sequence[Any]], then: str = ""
    ) -> None:
        """Like `run`, with many rows in a statement. `then` follows them."""
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            chunk = rows[start : start + _ROWS_PER_STATEMENT]
            self.run(_insert(table, columns, len(chunk), then), *chain.from_iterable(chunk))


Operation = Callable[[Transaction, list[T]], list[R]]
"""Applies all the items of its kind that share a commit, and gives one result for each."""
_Write = tuple[Operation[Any, Any], Any]


class Database:
    def __init__(self, place: str | Path) -> None:
        """`place` is a PostgreSQL address, or a SQLite file."""
        # It has no key until a `Keyring` is opened.
        self.cipher = Cipher()
        self._engine = dialects.engine_for(place, pool_size=READERS + 2)
        self._readers = ThreadPoolExecutor(READERS, "db-read")
        self._writer = ThreadPoolExecutor(1, "db-write")
        self._waiter = ThreadPoolExecutor(1, "db-wait")
        self._keeps = isinstance(place, Path)
        self._writes = self._batcher(self._writer, _SHARED_WAIT)
        # Writes that met a lock wait for it here, where they keep no other write waiting.
        self._held_up = self._batcher(self._waiter, dialects.LOCK_WAIT)
        # SQLite's writer keeps its connection, whose cache of pages any other one's commit would empty.
        self._kept: Connection | None = None
        # While the server is silent, everything is refused at once and only the probe waits for it.
        self._silent = False
        self._probe: Future[None] | None = None
        self._refused_at = self._written_at = -_WELL_AFTER
        # Runs ahead of the first writes to each new primary, in their transaction.
        self.on_new_timeline: Callable[[Transaction], None] | None = None
        self._timeline: dialects.Timeline | None = None

    @property
    def refuses_writes(self) -> bool:
        """As on a full disk, or when it is read-only. A node's beats keep this current."""
        return self._refused_at > min(self._written_at, time.monotonic() - _WELL_AFTER)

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
        if len(self._writes.queue) + len(self._held_up.queue) >= MAX_QUEUED_WRITES:
            raise StoreUnavailable("too many writes are waiting for the database")
        try:
            result: R = await self._writes.submit((operation, item))
        except _HeldUp:
            result = await self._held_up.submit((operation, item))
        return result

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        """Like `write`, for work that gains nothing from batching. If it raises, it changes nothing.

        It may be rolled back and run again, so it must touch nothing but the database.
        """
        result: T = await self.write(_each, work)
        return result

    async def end_stalled(self) -> None:
        """Roll back the transactions of gateway processes that have stopped in the middle of one."""
        if ended := await self.read(dialects.end_stalled):
            logging.getLogger(__name__).warning("ended %d transactions of a process that is frozen", ended)

    async def close(self) -> None:
        await self._writes.drained()
        await self._held_up.drained()
        for threads in (self._readers, self._writer, self._waiter):
            threads.shutdown()
        if self._kept is not None:
            self._kept.close()
        self._engine.dispose()

    def _batcher(self, thread: ThreadPoolExecutor, lock_wait: float) -> Batcher[_Write]:
        commit = partial(self._commit, lock_wait=lock_wait)

        async def run(writes: list[_Write]) -> list[Any]:
            try:
                results = await self._in(thread, commit, writes)
            except StoreUnavailable:
                self._refused_at = time.monotonic()
                raise
            self._written_at = time.monotonic()
            return results

        # SQLite's commit is work for this process, as much as several writes are. A server's is a wait.
        return Batcher(run, gathers=self._keeps)

    async def _in(self, threads: ThreadPoolExecutor, work: Callable[[Any], T], argument: Any) -> T:
        def once() -> T:
            if self._silent:
                raise StoreUnavailable(dialects.SILENT)
            return work(argument)

        def guarded() -> T:
            try:
                try:
                    return once()
                except _Lost:
                    return once()
            except (OperationalError, InterfaceError, _Lost) as error:
                raise StoreUnavailable(_cause(error)) from None

        if self._silent:
            if self._probe is None or self._probe.done():
                self._probe = self._readers.submit(self._listen)
            raise StoreUnavailable(dialects.SILENT)
        return await asyncio.get_running_loop().run_in_executor(threads, guarded)

    def _listen(self) -> None:
        try:
            with self._engine.connect() as connection:
                dialects.clock(connection)
        except DBAPIError as error:
            # A refusal costs no wait, so there is no need to keep calls from it.
            self._silent = dialects.is_silence(error)
        else:
            self._silent = False

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        with self._unless_lost(_Lost), self._engine.connect() as connection:
            try:
                yield connection
            except DBAPIError as error:
                if not dialects.is_out_of_order(error):
                    raise
                # Only a new connection finds the server that has taken over, or that this one writes again.
                connection.invalidate()
                raise _Lost(_cause(error)) from None

    def _for_writing(self) -> AbstractContextManager[Connection]:
        if not self._keeps:
            return self._connected()
        if self._kept is None or self._kept.invalidated:
            self._kept = dialects.tuned_for_writing(self._engine.connect())
        return nullcontext(self._kept)

    @contextmanager
    def _unless_lost(self, then: type[Exception]) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            if dialects.is_silence(error):
                self._silent = True
            if error.connection_invalidated:
                raise then(_cause(error)) from None
            raise

    def _query(self, query: Callable[[Connection], T]) -> T:
        with self._connected() as connection:
            if self._keeps or not dialects.is_pooled(connection):
                return query(connection)
            try:
                dialects.begin(connection)
                return query(connection)
            finally:
                dialects.end_reading(connection)

    def _commit(self, writes: list[_Write], lock_wait: float) -> list[Any]:
        try:
            return self._commit_together(writes, lock_wait)
        except Exception as error:
            if dialects.met_lock(error):
                lock_wait = _NO_WAIT
            elif len(writes) == 1 or isinstance(error, _AWAY):
                raise
        # One write's fault, or the lock that it needs, must not fail those that only shared its commit.
        return [self._commit_alone(write, lock_wait) for write in writes]

    def _commit_alone(self, write: _Write, lock_wait: float) -> Any:
        if self._silent:
            return StoreUnavailable(dialects.SILENT)
        try:
            return self._commit_together([write], lock_wait)[0]
        except (OperationalError, InterfaceError, _Lost) as error:
            return (_HeldUp if dialects.met_lock(error) else StoreUnavailable)(_cause(error))
        except Exception as error:  # noqa: BLE001 - raised to the write's caller
            return error

    def _commit_together(self, writes: list[_Write], lock_wait: float) -> list[Any]:
        places: dict[Operation[Any, Any], list[int]] = {}
        for place, (operation, _) in enumerate(writes):
            places.setdefault(operation, []).append(place)
        results: list[Any] = [None] * len(writes)
        with self._for_writing() as connection:
            try:
                dialects.begin(connection, lock_wait)
                transaction = Transaction(connection, dialects.clock(connection), self.cipher)
                greet = self.on_new_timeline
                timeline = dialects.timeline(connection) if greet else None
                if greet and timeline != self._timeline:
                    greet(transaction)
                for operation, own in places.items():
                    done = operation(transaction, [writes[place][1] for place in own])
                    for place, result in zip(own, done, strict=True):
                        results[place] = result
                with self._unless_lost(CommitInDoubt):
                    dialects.commit(connection)
                self._timeline = timeline
            except BaseException:
                if not connection.invalidated:
                    try:
                        connection.exec_driver_sql("ROLLBACK")
                    except DBAPIError:
                        # SQLite may have rolled back by itself, as on a full disk. A new one is sure.
                        connection.invalidate()
                raise
        return results


def matching(table: Table, **equal: Wanted) -> list[ColumnElement[bool]]:
    """Each column has the given value, or one of a list of them. A value of None matches all."""
    return [
        table.c[column].in_(value) if isinstance(value, list) else table.c[column] == value
        for column, value in equal.items()
        if value is not None
    ]


class _Lost(Exception):
    """The connection died before any commit, so nothing was stored and a new one is worth a try.

    All do when PostgreSQL restarts, and so does one whose process was frozen in a transaction.
    """


class _HeldUp(StoreUnavailable):
    """Another process holds a lock that the write needs."""


_AWAY = (OperationalError, InterfaceError, _Lost, CommitInDoubt)


@cache
def _insert(table: str, columns: tuple[str, ...], rows: int, then: str) -> str:
    row = f"({','.join('?' * len(columns))})"
    return f"INSERT INTO {table} ({','.join(columns)}) VALUES {','.join([row] * rows)} {then}"


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _each(transaction: Transaction, works: list[Callable[[Transaction], Any]]) -> list[Any]:
    return [work(transaction) for work in works]

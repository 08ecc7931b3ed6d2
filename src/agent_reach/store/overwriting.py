"""Clearing the database's files of what rows held before they were sealed again.

Only writing a table anew leaves nothing, and that keeps writers waiting, so it is done where it is brief.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from sqlalchemy import Connection

from agent_reach.store import dialects
from agent_reach.store.database import Database, StoreUnavailable, Transaction

# Writing this much anew takes a few tenths of a second.
MAX_REWRITTEN = 32 * 1024 * 1024
_FILLED_AT_ONCE = 256 * 1024
_LOCK_WAIT_MS = 100
_FAILURES_UNTOLD = 20
_LONGEST_PAUSE = 1.0
# A rewrite keeps every old row that such a transaction can still see.
_OLDER_READERS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND backend_type = 'client backend' AND backend_xmin IS NOT NULL AND xact_start < to_timestamp(%s)"
)
# VACUUM also skips a table unless the role owns it, or the database.
_MAY_REWRITE = (
    "SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE') FROM pg_class, pg_database "
    "WHERE pg_class.oid = CAST(%s AS regclass) AND datname = current_database()"
)


class Overwriter:
    """`since` is when the last old value was replaced."""

    def __init__(self, database: Database, tables: list[str], since: float) -> None:
        self._database, self._tables, self._since = database, tables, since
        self.too_large: list[str] = []

    async def steps(self) -> AsyncIterator[None]:
        """Yields after each short one."""
        read, transact = self._database.read, self._database.transact
        # Each is repeated until it says that it has finished.
        jobs: list[Callable[[], Awaitable[bool]]]
        if not await read(dialects.is_sqlite):
            # The planner's statistics hold samples of each column.
            tables = (*self._tables, "pg_statistic")
            jobs = [partial(read, partial(self._rewrite_table, table)) for table in tables]
        elif await read(_is_small_file):
            jobs = [
                partial(transact, _free_filled_pages),
                partial(read, _rewrite_file),
                partial(read, _empty_log),
            ]
        else:
            self.too_large = self._tables
            # `secure_delete` clears what is freed now, but not what was freed without it.
            jobs = [
                partial(transact, _fill_free_pages),
                partial(transact, _free_filled_pages),
                partial(read, _empty_log),
            ]
        for job in jobs:
            finished, failures = False, 0
            while not finished:
                try:
                    finished = await job()
                except StoreUnavailable as error:
                    if (failures := failures + 1) == _FAILURES_UNTOLD:
                        logging.getLogger(__name__).warning("freed space is not overwritten yet: %s", error)
                    await asyncio.sleep(min(0.1 * failures, _LONGEST_PAUSE))
                yield None

    def _rewrite_table(self, table: str, connection: Connection) -> bool:
        run = connection.exec_driver_sql
        if run(_OLDER_READERS, (self._since,)).scalar_one():
            raise StoreUnavailable(
                "an older transaction, such as a backup's, can still see the replaced rows"
            )
        small = run("SELECT pg_total_relation_size(%s)", (table,)).scalar_one() <= MAX_REWRITTEN
        if not small:
            # Autovacuum frees a large table's old rows, and new ones take their place in time.
            _briefly(connection, f"ANALYZE {table}")
            self.too_large.append(table)
        elif dialects.is_pooled(connection):
            # VACUUM runs in no transaction, so no limit on its wait can be set. It does not wait at all.
            dialects.end_reading(connection)
            file = f"SELECT pg_relation_filenode('{table}')"
            before = run(file).scalar_one()
            run(f"VACUUM (FULL, ANALYZE, SKIP_LOCKED) {table}")
            if run(file).scalar_one() == before and run(_MAY_REWRITE, (table,)).scalar_one():
                raise StoreUnavailable(f"the table {table} is in use")
        else:
            _briefly(connection, f"VACUUM (FULL, ANALYZE) {table}")
        return True


def _briefly(connection: Connection, statement: str) -> None:
    """Calls queue behind a wait for the lock, so it is given up soon."""
    run = connection.exec_driver_sql
    if dialects.is_pooled(connection):
        run(f"SET LOCAL lock_timeout = {_LOCK_WAIT_MS}; {statement}")
        return
    run(f"SET lock_timeout = {_LOCK_WAIT_MS}")
    try:
        run(statement)
    finally:
        if not connection.invalidated:
            run(f"SET lock_timeout = '{dialects.LOCK_WAIT}s'")


def _is_small_file(connection: Connection) -> bool:
    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return bool(connection.exec_driver_sql(size).scalar_one() <= MAX_REWRITTEN)


def _rewrite_file(connection: Connection) -> bool:
    connection.exec_driver_sql("VACUUM")
    return True


def _fill_free_pages(tx: Transaction) -> bool:
    [(free,)] = tx.run("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")
    if free:
        tx.run("INSERT INTO filler VALUES (?)", "0" * min(free, _FILLED_AT_ONCE))
    return not free


def _free_filled_pages(tx: Transaction) -> bool:
    return not tx.run("DELETE FROM filler WHERE rowid = (SELECT max(rowid) FROM filler)").rowcount


def _empty_log(connection: Connection) -> bool:
    run = connection.exec_driver_sql
    # This one keeps no writer waiting, and leaves little for the one that does.
    run("PRAGMA wal_checkpoint(PASSIVE)").all()
    run(f"PRAGMA busy_timeout={_LOCK_WAIT_MS}")
    try:
        busy = run("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
    finally:
        run(f"PRAGMA busy_timeout={dialects.LOCK_WAIT * 1000}")
    if busy:
        raise StoreUnavailable("a reader, such as a backup, still needs the write-ahead log")
    return True

"""Statements on a SQLite file. Each call opens the file anew, in a thread."""

import asyncio
import base64
import math
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from agent_reach.connectors.base import MAX_UPSTREAM_BYTES, Failure, Invocation, Outcome, Success, Unread
from agent_reach.connectors.sql.manifest import PING, SqlAction, SqlManifest
from agent_reach.connectors.sql.rows import Rows, objection, statement_seconds, too_slow
from agent_reach.net.private_files import PrivateFiles, Survey
from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import fits_double

THREADS = 4
# Nothing interrupts the wait for a lock, so this is how long a cancelled call can keep its thread.
LOCK_WAIT = 3.0
# Every home that a gateway has run in has this file.
_HOME_MARK = "gateway.lock"
_REFUSALS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)
# By SQLite's rules for a column's affinity.
_REAL_COLUMNS = """
SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
WHERE t.type = 'table' AND t.rootpage > 0 AND c.type NOT LIKE '%INT%'
AND (c.type LIKE '%REAL%' OR c.type LIKE '%FLOA%' OR c.type LIKE '%DOUB%')
"""


class SqliteConnector:
    def __init__(self, manifest: SqlManifest, private: PrivateFiles) -> None:
        self._path, self._private = Path(manifest.database), private
        self._threads = ThreadPoolExecutor(THREADS, "sql-connector")

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def check(self, invocation: Invocation) -> Failure | None:
        outcome = await self.call(replace(invocation, action=PING))
        return outcome if isinstance(outcome, Failure) else None

    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        survey = await self._private.current()
        transaction, start = _Transaction(self._path, invocation), time.monotonic()
        job = self._threads.submit(transaction.run, survey)
        try:
            return await asyncio.wrap_future(job)
        finally:
            transaction.abandon()
            if invocation.may_have_left and not job.done():
                # Nothing stops a commit that has begun.
                invocation.lingering += (asyncio.wrap_future(job),)
            invocation.facts["response_ms"] = round((time.monotonic() - start) * 1000, 3)


class _Transaction:
    def __init__(self, path: Path, invocation: Invocation) -> None:
        assert isinstance(invocation.action, SqlAction)
        self._path, self._invocation, self._action = path, invocation, invocation.action
        self._until = time.monotonic() + statement_seconds(invocation)
        self._gate, self._loop = threading.Lock(), asyncio.get_running_loop()

    def abandon(self) -> None:
        """From here on, either `may_have_left` is set or no commit will begin."""
        with self._gate:
            self._until = 0.0

    def run(self, survey: Survey) -> Outcome | Unread:
        path = self._path.resolve()
        if (path.parent / _HOME_MARK).exists():
            message = "The connector's file is in a gateway's home, whose data no connector may open."
            return Failure("not_done", "upstream_unreachable", message)
        if survey.closes(path):
            message = "The connector's file is among the secrets of the gateway or its user; move it."
            return Failure("not_done", "upstream_unreachable", message)
        for name in self._action.parsed.names:
            if isinstance(self._invocation.params.get(name), Decimal):
                message = (
                    f"`{name}` has more digits than the 15 that SQLite holds, and would be rounded. "
                    "To pass them all, the action's input_schema must give it `type: string`."
                )
                return Failure("business", "invalid_params", message)
        reading = self._action.effect == "read"
        uri = f"{path.as_uri()}?mode={'ro' if reading else 'rw'}"
        wait = min(LOCK_WAIT, self._until - time.monotonic())
        try:
            with closing(sqlite3.connect(uri, wait, isolation_level=None, uri=True)) as connection:
                return self._transact(connection, reading)
        except OverflowError:
            return Failure("business", "invalid_params", "A number is too large for the database.")
        except sqlite3.Error as error:
            return _failure(error, self._invocation.may_have_left)

    def _is_over(self) -> bool:
        return time.monotonic() > self._until

    def _objection(self, result: Success | Unread) -> Failure | None:
        judging = asyncio.run_coroutine_threadsafe(objection(result, self._invocation), self._loop)
        try:
            return judging.result(self._until - time.monotonic())
        except TimeoutError:
            judging.cancel()
            return too_slow()

    def _transact(self, connection: sqlite3.Connection, reading: bool) -> Outcome | Unread:
        statement, rows = self._action.parsed, Rows(self._action.max_rows)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_UPSTREAM_BYTES)
        connection.text_factory = lambda text: text.decode(errors="replace")
        connection.set_progress_handler(self._is_over, 10_000)
        connection.execute("PRAGMA foreign_keys=ON")
        # Exclusive, so that all waiting for locks is over before the commit.
        connection.execute("PRAGMA schema_version" if reading else "BEGIN EXCLUSIVE").close()
        values = [_bound(self._invocation.params.get(name)) for name in statement.names]
        if not reading:
            _refuse_rounding(connection, values)
        with closing(connection.execute(statement.numbered("?"), values)) as cursor:
            rows.name_columns(column[0] for column in cursor.description or ())
            for row in cursor:
                rows.add(map(_plain, row), sum(len(v) if isinstance(v, str | bytes) else 8 for v in row))
                if reading and rows.truncated:
                    break
        if reading:
            return rows.result(None)
        changed = connection.execute("SELECT changes()").fetchall()[0][0]
        # SQLite counts no row that is changed through a view, and 0 would claim that it was nothing.
        result = rows.result(None if connection.total_changes and not changed else changed)
        if self._invocation.judge and (failure := self._objection(result)):
            return failure  # Closing the connection rolls back.
        connection.set_progress_handler(None, 0)
        with self._gate:
            if self._is_over():
                return too_slow()
            self._invocation.leaving()
        connection.execute("COMMIT")
        return result


def _refuse_rounding(connection: sqlite3.Connection, values: list[Any]) -> None:
    """Has a write fail that puts a long integer into a `REAL` column. Other columns keep its digits."""
    long = [
        each for each in values if isinstance(each, int) and each.bit_length() < 65 and not fits_double(each)
    ]
    if not long:
        return
    rounded = ", ".join(f"CAST({each} AS REAL)" for each in long)
    for at, names in enumerate(connection.execute(_REAL_COLUMNS).fetchall()):
        table, column = ('"' + name.replace('"', '""') + '"' for name in names)
        for event in ("INSERT", f"UPDATE OF {column}"):
            connection.execute(
                f"CREATE TEMP TRIGGER rounding_{event[:6]}_{at} AFTER {event} ON main.{table} "
                f"WHEN typeof(new.{column}) = 'real' AND new.{column} IN ({rounded}) "
                "BEGIN SELECT RAISE(ABORT, 'a number has more digits than its REAL column holds'); END"
            )


def _bound(value: Any) -> Any:
    return jsonio.text(value) if isinstance(value, dict | list) else value


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value


def _failure(error: sqlite3.Error, committing: bool) -> Failure:
    code, message = getattr(error, "sqlite_errorcode", 0) & 0xFF, f"The database answered: {error}"
    if code in _REFUSALS:
        duplicate = error.sqlite_errorname in ("SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY")
        return Failure(
            "business", "upstream_rejected", message, details={"sqlstate": "23505"} if duplicate else None
        )
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return Failure("not_done", "upstream_error", message, True)
    if committing:
        return Failure("maybe_done", "upstream_error", message)
    if code == sqlite3.SQLITE_INTERRUPT:
        return too_slow()
    return Failure(
        "not_done", "upstream_unreachable" if code == sqlite3.SQLITE_CANTOPEN else "upstream_error", message
    )

"""Statements on MySQL and MariaDB.

Some of their tables cannot roll back, and a login need not be able to see those that a trigger or a view
leads to. So a write may have taken effect from when it is sent, until the server confirms a whole rollback.
"""

import asyncio
import math
import re
import secrets
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from agent_reach.connectors.base import Failure, Invocation, Outcome, Success, Unread
from agent_reach.connectors.login import Account
from agent_reach.connectors.network import disconnected, tls_context, unreachable
from agent_reach.connectors.sql.manifest import SqlAction
from agent_reach.connectors.sql.mysql_session import Done, MysqlSession, RowTooLarge, StatementError, Target
from agent_reach.connectors.sql.mysql_values import Column, Param, bound, cells_of, loaders_for, packed
from agent_reach.connectors.sql.rows import (
    MAX_ROW_BYTES,
    Loaders,
    Rows,
    objection,
    statement_seconds,
    too_slow,
)
from agent_reach.connectors.sql.server import (
    LOGIN_REFUSED,
    NO_DATABASE,
    SPARE_ROWS,
    ConnectionRejected,
    ServerConnector,
)
from agent_reach.net.route import Unreachable
from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import is_number

# For stopping a write and hearing that it was rolled back. Without that answer it is `unknown`.
_ROLLBACK_SECONDS = 0.5
_LONGEST_SECONDS = 2_000_000
_NOT_ROLLED_BACK = 1196
_DUPLICATE_KEY = (1062, 1586)
# Warnings that a value was cut, replaced or misread, as when 'abc' is compared with a number as 0.
_ALTERED = {1048, 1260, 1263, 1264, 1265, 1292, 1300, 1301, 1364, 1366, 1406, 1411, 1977, 3854}
# Bad data, a broken constraint, a view's check option, and a SIGNAL. Some have no state of their own.
_BUSINESS_STATES = ("22", "23", "44", "45")
_BUSINESS = _ALTERED | {1267, 1270, 1271, 1369, 1525, 1644, 3819, 3988}
_DENIED = (1044, 1045, 1142, 1143, 1227, 1370)
# Too many connections, for the server or the user.
_CROWDED = (1040, 1203, 1226)
# A changed row, a shutdown, a lock wait, a deadlock, a killed statement, a server that is not the primary.
_TRANSIENT = (1020, 1053, 1205, 1213, 1290, 1317, 1614, 1927, *_CROWDED)
_TIMED_OUT = (1969, 3024)
_IN_XA = 1399
# It has the state of a broken constraint.
_AMBIGUOUS_COLUMN = 1052
_CONSTRAINT = re.compile(r"for key '(?:[^'.]*\.)?([^']*)'$|CONSTRAINT `([^`]*)`|^Check constraint '([^']*)'")
_COMPARED = re.compile(r"(=|<=?>|\bIN\s*\([^()]*)\s*$", re.IGNORECASE)
_USER = re.compile(r" (?:to|for) user '.*?'@'.*?'")
_COUNTS = (
    "SHOW SESSION STATUS WHERE Value > 0 AND Variable_name REGEXP "
    "'^(Handler_delete|Executed_triggers|Com_(delete|update|insert|replace).*)$'"
)
_STILL_REFERRED_TO = 1451
# A statement means the same on every server, an empty text is not NULL, and no value is cut to fit.
_MODE = "REPLACE(REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', ''), 'EMPTY_STRING_IS_NULL', '')"
_SETTINGS = (
    f"SET NAMES utf8mb4, sql_mode = CONCAT({_MODE}, ',STRICT_ALL_TABLES'), completion_type = 0, "
    f"sql_select_limit = {2**64 - 1}, sql_auto_is_null = 0, "
    f"group_concat_max_len = {MAX_ROW_BYTES}"
)


class MysqlConnector(ServerConnector[MysqlSession]):
    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        action, manifest = invocation.action, self._manifest
        assert isinstance(action, SqlAction) and manifest.auth is not None
        values = {}
        for name in action.parsed.names:
            try:
                values[name] = bound(invocation.params.get(name))
            except OverflowError:
                message = f"`{name}` has more digits than the database holds; round it."
                return Failure("business", "invalid_params", message)
        params = [values[name] for name in action.parsed.uses]
        identity = (
            await manifest.auth.account(invocation),
            None if manifest.tls == "none" else await tls_context(manifest.egress, invocation),
        )
        opener = partial(self._route.dial, partial(self._open, *identity), invocation.facts)
        try:
            async with self._pool.lend(opener, invocation, identity) as session:
                # The server would hang up on it, which leaves a write in doubt.
                if sum(len(each.data or b"") + 3 for each in params) + 64 > session.max_packet:
                    message = "The params are larger than the database's max_allowed_packet."
                    return Failure("business", "invalid_params", message)
                transaction = _Transaction(session, action, invocation)
                outcome = await transaction.run(params)
                if transaction.left_unread:
                    self._pool.drop(session)
                await session.reset()
                return outcome
        except ConnectionRejected as error:
            return error.failure
        except Unreachable as error:
            return unreachable(error)
        except RowTooLarge:
            message = "The statement returned a row of over 32 MiB, and was cut off. It must return less."
            return Failure(
                "maybe_done" if invocation.may_have_left else "not_done", "invalid_result", message
            )
        except StatementError as error:
            failure = _failure(error, invocation)
            return _in_doubt(failure) if invocation.may_have_left else failure
        except TimeoutError:
            raise
        except OSError:
            return disconnected(invocation)

    async def _open(
        self, account: Account, tls: ssl.SSLContext | None, address: str, port: int
    ) -> MysqlSession:
        target = Target(self._route.endpoint.host, address, port, self._manifest.database, account, tls)
        try:
            return await MysqlSession.open(target)
        except StatementError as error:
            if error.number == 1049:
                raise ConnectionRejected("upstream_unreachable", NO_DATABASE) from None
            if error.number == 1044:
                # The server does not tell a user without rights to a database whether it exists.
                message = (
                    "The login is right, but may not use the connector's database. "
                    "Check the database's name in `url`, and the user's grants."
                )
                raise ConnectionRejected("upstream_auth", message) from None
            if error.number == 3159:
                message = "The database requires TLS. Remove `tls: none`."
                raise ConnectionRejected("upstream_unreachable", message) from None
            if error.number in _TRANSIENT or error.state.startswith("08"):
                raise ConnectionError from None
            raise ConnectionRejected("upstream_auth", LOGIN_REFUSED) from None


class _Transaction:
    def __init__(self, session: MysqlSession, action: SqlAction, invocation: Invocation) -> None:
        self._session, self._action, self._invocation = session, action, invocation
        self._reading = action.effect == "read"
        self._seconds = min(
            statement_seconds(invocation)
            if self._reading
            else statement_seconds(invocation, _ROLLBACK_SECONDS),
            _LONGEST_SECONDS,
        )
        self._until = time.monotonic() + self._seconds
        # Only a procedure can commit midway, and in an XA transaction it cannot. Not every cluster has XA.
        self._xid = f"'{secrets.token_hex(16)}'" if action.parsed.verb == "CALL" else None
        self._is_undoable = True
        self._error: int | None = None
        self.left_unread = False

    async def run(self, params: list[Param]) -> Outcome | Unread:
        await self._begin()
        result: Success | Unread | Failure
        try:
            async with self._stopped_in_time():
                result = await self._execute(params)
        except StatementError as error:
            result, self._error = _failure(error, self._invocation), error.number
            if self._invocation.may_have_left:
                # A deadlock has rolled back already, and only its own warnings say how far.
                await self._check_rollback()
        # An interrupted function, such as SLEEP, returns as if all were well.
        if time.monotonic() >= self._until:
            result = too_slow()
        if not self._invocation.may_have_left:
            return result
        if failure := result if isinstance(result, Failure) else await objection(result, self._invocation):
            return await self._roll_back(failure)
        if self._xid:
            await self._session.command(f"XA END {self._xid}")
        self._invocation.leaving()
        await self._session.command(f"XA COMMIT {self._xid} ONE PHASE" if self._xid else "COMMIT")
        return result

    async def _begin(self) -> None:
        session, millis = self._session, math.ceil(self._seconds * 1000)
        # MySQL's holds for a SELECT only.
        limit = (
            f"max_statement_time = {millis / 1000}"
            if session.is_mariadb
            else f"max_execution_time = {millis}"
        )
        # `wait_timeout` frees the locks if the gateway vanishes before it commits.
        await session.command(f"{_SETTINGS}, {limit}, wait_timeout = {millis // 1000 + 2}")
        if self._reading:
            await session.command("SET SESSION TRANSACTION READ ONLY")
        await session.command(f"XA START {self._xid}" if self._xid else "START TRANSACTION")

    @asynccontextmanager
    async def _stopped_in_time(self) -> AsyncIterator[None]:
        kills: list[asyncio.Task[None]] = []
        timer = asyncio.get_running_loop().call_later(
            self._until - time.monotonic(),
            lambda: kills.append(asyncio.create_task(self._session.kill("QUERY"))),
        )
        try:
            yield
        except asyncio.CancelledError:
            for kill in kills:
                kill.cancel()
            raise
        finally:
            timer.cancel()
            # Or it could stop the next statement.
            await asyncio.gather(*kills, return_exceptions=True)

    async def _execute(self, params: list[Param]) -> Success | Unread | Failure:
        parsed, invocation = self._action.parsed, self._invocation
        statement, expected = await self._session.prepare(
            f"/* {invocation.traceparent} */ " + "?".join(parsed.pieces)
        )
        if len(expected) != len(parsed.uses):
            message = (
                "The database finds other params in the statement than the gateway does. Check its quotes."
            )
            return Failure("not_done", "upstream_error", message)
        for at, column in enumerate(() if self._session.is_mariadb else expected):
            # MySQL would read each text as a number, without a warning, and find 0 equal to most of them.
            value = invocation.params.get(parsed.uses[at])
            if is_number(value) and column.is_text and _COMPARED.search("?".join(parsed.pieces[: at + 1])):
                params[at] = bound(jsonio.text(value))
        if time.monotonic() >= self._until:
            return too_slow()
        if not self._reading:
            invocation.leaving()
        rows, seen, results, done = Rows(self._action.max_rows), 0, 0, Done(0, 0, 0, 0)
        columns: list[Column] = []
        loaders: Loaders | None = None
        try:
            async for part in await self._session.execute(statement, packed(params)):
                if isinstance(part, Done):
                    done, results = part, results + 1
                elif isinstance(part, list):
                    if not results:
                        columns, loaders = part, partial(loaders_for, part)
                        rows.name_columns(column.name for column in columns)
                else:
                    seen += 1
                    # Of a procedure's results, only the first is kept.
                    rows.truncated |= results > 0
                    if not rows.truncated:
                        rows.add(cells_of(part, columns), len(part))
                    elif self._reading and seen > self._action.max_rows + SPARE_ROWS:
                        self.left_unread = True
                        return rows.result(None, loaders)
        except RowTooLarge:
            if not self._reading:
                raise
            self.left_unread = rows.truncated = True
            return rows.result(None, loaders)
        for level, number, message in await self._session.select("SHOW WARNINGS") if done.warnings else ():
            if level != "Note" and int(number) in _ALTERED:
                return _failure(StatementError(int(number), "22000", message), invocation)
        # A SELECT or a CALL does not say what it changed.
        if (
            self._reading
            or parsed.verb in ("SELECT", "VALUES", "CALL")
            or (parsed.verb == "WITH" and columns)
        ):
            return rows.result(None, loaders)
        return rows.result(seen if columns else done.affected, loaders, done.inserted_id)

    async def _check_rollback(self) -> None:
        numbers = [int(number) for _, number, _ in await self._session.select("SHOW WARNINGS")]
        # A list that is full may have lost the warning.
        self._is_undoable &= _NOT_ROLLED_BACK not in numbers and len(numbers) < self._session.max_warnings

    async def _may_have_lost_a_row(self) -> bool:
        """A server can forget to warn of a row that it deleted, if that row's trigger then fails."""
        counts = {name: int(count) for name, count in await self._session.select(_COUNTS)}
        if "Handler_delete" not in counts:
            return False
        if self._session.is_mariadb and "Executed_triggers" not in counts:
            return False
        # Only a statement that writes meets a foreign key. If just one ran, it was not a trigger's.
        writes = sum(count for name, count in counts.items() if name.startswith("Com_"))
        return not (self._error == _STILL_REFERRED_TO and writes == 1)

    async def _roll_back(self, failure: Failure) -> Failure:
        try:
            if self._xid:
                await self._session.command(f"XA END {self._xid}")
            if (
                await self._session.command(f"XA ROLLBACK {self._xid}" if self._xid else "ROLLBACK")
            ).warnings:
                await self._check_rollback()
            if self._is_undoable and self._error is not None:
                self._is_undoable = not await self._may_have_lost_a_row()
        except StatementError:
            return _in_doubt(failure)
        if not self._is_undoable:
            return _in_doubt(failure, " It may have changed a table that cannot roll back.")
        self._invocation.may_have_left = False
        return failure


def _in_doubt(failure: Failure, why: str = "") -> Failure:
    cause = re.sub(r", (and|so it) was rolled back", "", failure.message)
    message = f"{cause.rstrip('.')}.{why}"
    return replace(failure, certainty="maybe_done", code="upstream_error", message=message, transient=False)


def _failure(error: StatementError, invocation: Invocation) -> Failure:
    # One state for a duplicate key, whatever the database.
    number, state = error.number, "23505" if error.number in _DUPLICATE_KEY else error.state
    message = f"The database answered: {_USER.sub('', str(error))}"
    invocation.facts["status"] = state
    details = {"sqlstate": state}
    if named := _CONSTRAINT.search(str(error)):
        details["constraint"] = named[named.lastindex or 0]
    if number in _BUSINESS or (state.startswith(_BUSINESS_STATES) and number != _AMBIGUOUS_COLUMN):
        return Failure("business", "upstream_rejected", message, details=details)
    if number in _TIMED_OUT:
        return too_slow()
    if number == _IN_XA:
        message = "The procedure tried to begin or end a transaction, which only the gateway may do."
    code = "upstream_auth" if number in _DENIED else "upstream_error"
    return Failure("not_done", code, message, number in _TRANSIENT, details=details)

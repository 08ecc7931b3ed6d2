"""Statements on PostgreSQL. Until COMMIT is sent, whatever goes wrong has changed nothing."""

import re
from functools import partial
from typing import Any

import psycopg

from agent_reach.connectors.base import Failure, Invocation, Outcome, Unread
from agent_reach.connectors.login import Account
from agent_reach.connectors.network import client_certificate, disconnected, unreachable
from agent_reach.connectors.sql.manifest import SqlAction
from agent_reach.connectors.sql.postgres_session import (
    ConnectError,
    PostgresSession,
    RowTooLarge,
    StatementError,
)
from agent_reach.connectors.sql.postgres_values import (
    ListForm,
    bound,
    is_rounded_as,
    list_form,
    loaders_for,
    type_name,
)
from agent_reach.connectors.sql.rows import MAX_ROW_BYTES, Rows, objection, statement_seconds, too_slow
from agent_reach.connectors.sql.server import (
    LOGIN_REFUSED,
    NO_DATABASE,
    NO_TLS,
    SPARE_ROWS,
    ConnectionRejected,
    ServerConnector,
)
from agent_reach.net.offload import in_turn
from agent_reach.net.route import Unreachable
from agent_reach.protocol.jsonio import MEDIUM_BYTES

# Bad data, a broken constraint, a view's check option, and an error that a function raised.
_BUSINESS = ("22", "23", "44", "P0")
# A serialization failure or a deadlock.
_CONFLICT = ("40001", "40P01")
_TRANSIENT = ("08", "53", "55P03", "57", "25P03", *_CONFLICT)
_LONGEST_MS = 2**31 - 1
_STATEMENT_MODE = (
    "PgBouncer is in statement mode, which allows no transactions. "
    "An operator must set its pool_mode to transaction or session."
)
_HUGE_ROW = "The statement returned a row of over 32 MiB, and was rolled back. It must return less."


class PostgresConnector(ServerConnector[PostgresSession]):
    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        action, login = invocation.action, self._manifest.auth
        assert isinstance(action, SqlAction) and login is not None
        values = [await _bound(invocation, invocation.params.get(name)) for name in action.parsed.names]
        if any(value and b"\0" in value for value in values):
            # libpq would cut the text off there.
            return Failure("business", "invalid_params", "The database cannot hold a NUL character in text.")
        identity = (
            await login.account(invocation),
            await client_certificate(self._manifest.egress, invocation),
        )
        opener = partial(self._route.dial_by_name, partial(self._open, *identity), invocation.facts)
        try:
            async with self._pool.lend(opener, invocation, identity) as session:
                try:
                    return await self._transact(session, action, values, invocation)
                except StatementError as error:
                    if error.is_statement_mode:
                        self._pool.drop(session)
                        return Failure("not_done", "upstream_error", _STATEMENT_MODE)
                    failure = _failure(error, invocation)
                    if not invocation.may_have_left:
                        await session.command("ROLLBACK")
                    return failure
        except ConnectionRejected as error:
            return error.failure
        except Unreachable as error:
            return unreachable(error)
        except (psycopg.OperationalError, StatementError):
            return disconnected(invocation)

    async def _transact(
        self, session: PostgresSession, action: SqlAction, values: list[bytes | None], invocation: Invocation
    ) -> Outcome | Unread:
        reading = action.effect == "read"
        limit = max(1, round(statement_seconds(invocation) * 1000))
        await session.command(
            f"BEGIN{' READ ONLY' if reading else ''};"
            f"SET LOCAL statement_timeout = {min(limit, _LONGEST_MS)};"
            # Frees the locks if the gateway vanishes before it commits.
            f"SET LOCAL idle_in_transaction_session_timeout = {min(limit + 1000, _LONGEST_MS)};"
            f"SET LOCAL application_name = '{invocation.traceparent}';"
            "SET LOCAL DateStyle = ISO; SET LOCAL bytea_output = hex"
        )
        text = action.parsed.numbered("$")
        params = [invocation.params.get(name) for name in action.parsed.names]
        if any(isinstance(each, list) or is_rounded_as("float4", each) for each in params):
            for at, oid in enumerate(await session.parameter_types(text)):
                if is_rounded_as(held_as := type_name(oid), params[at]):
                    await session.command("ROLLBACK")
                    message = f"`{action.parsed.names[at]}` has more digits than a {held_as} holds; round it."
                    return Failure("business", "invalid_params", message)
                # `{}` is an empty array to one column, and an empty object to another.
                if isinstance(params[at], list):
                    form = list_form(oid) or await _own_list_form(session, oid)
                    values[at] = await _bound(invocation, params[at], form)
        rows, changed, seen = Rows(action.max_rows), None, 0
        loaders = None
        try:
            async for result in session.query(text, values):
                columns = range(result.nfields)
                if result.ntuples:
                    if not seen:
                        rows.name_columns(
                            (result.fname(at) or b"").decode(errors="replace") for at in columns
                        )
                        loaders = partial(loaders_for, [result.ftype(at) for at in columns])
                    seen += 1
                    if not rows.truncated:
                        cells = [result.get_value(0, at) for at in columns]
                        # From a fast server, libpq may take in a whole row before the session can stop it.
                        if (size := sum(len(cell or b"") for cell in cells)) > MAX_ROW_BYTES:
                            raise RowTooLarge
                        rows.add(cells, size)
                    elif reading and seen > action.max_rows + SPARE_ROWS:
                        self._pool.drop(session)
                        return rows.result(None, loaders)
                # A SELECT or a CALL does not say what it changed, and 0 would claim that it was nothing.
                if (result.command_status or b"").startswith((b"INSERT", b"UPDATE", b"DELETE", b"MERGE")):
                    changed = result.command_tuples
        except RowTooLarge:
            self._pool.drop(session)
            rows.truncated = True
            return rows.result(None, loaders) if reading else Failure("not_done", "invalid_result", _HUGE_ROW)
        if reading:
            await session.command("ROLLBACK")
            return rows.result(None, loaders)
        done = rows.result(changed, loaders)
        if failure := await objection(done, invocation):
            await session.command("ROLLBACK")
            return failure
        # Deferred triggers run now, while any failure of theirs still proves that nothing was changed.
        await session.command("SET CONSTRAINTS ALL IMMEDIATE")
        invocation.leaving()
        await session.command("COMMIT")
        return done

    async def _open(
        self, account: Account, key: str | None, host: str, address: str, port: int
    ) -> PostgresSession:
        manifest = self._manifest
        place = {
            "host": host,
            "hostaddr": address,
            "port": str(port),
            "dbname": manifest.database,
        }
        if manifest.endpoints()[1:]:
            place["target_session_attrs"] = "primary"
        session = PostgresSession(place, account, manifest.tls != "none", manifest.egress.ca, key)
        try:
            await session.connect()
        except ConnectError as error:
            why = _why(str(error), session.sent_password)
            self._pool.drop(session)
            raise why from None
        except BaseException:
            self._pool.drop(session)
            raise
        return session


async def _bound(invocation: Invocation, value: Any, form: ListForm = "array") -> bytes | None:
    if invocation.size > MEDIUM_BYTES and isinstance(value, list):
        return await in_turn(invocation.caller.tenant, invocation.size, bound, value, form)
    return bound(value, form)


async def _own_list_form(session: PostgresSession, oid: int) -> ListForm:
    """For a type of the database's own, such as an array of an enum, or a domain."""
    asked = session.query(
        "SELECT 1 FROM pg_catalog.pg_type WHERE oid = $1 AND typcategory = 'A'", [bound(oid)]
    )
    return "array" if any([result.ntuples async for result in asked]) else "json"


def _why(text: str, sent_password: bool) -> Exception:
    """libpq gives no code for a failed connection, only words. An `OSError` has the next address tried."""
    if "does not support SSL" in text:
        return ConnectionRejected("upstream_unreachable", NO_TLS)
    if re.search("certificate (verify|for)|root certificate", text):
        return ConnectionRejected("upstream_unreachable", "The system's TLS certificate is not trusted.")
    if re.search(r'database ".*" does not exist|no such database', text):
        return ConnectionRejected("upstream_unreachable", NO_DATABASE)
    passing = re.search(
        "too many|slots are reserved|database system is|closed the connection|hot standby", text
    )
    if not passing and (
        sent_password or re.search('authentication|pg_hba|role "|certificate|private key', text)
    ):
        return ConnectionRejected("upstream_auth", LOGIN_REFUSED)
    return ConnectionError(text)


def _failure(error: StatementError, invocation: Invocation) -> Failure:
    state, message = error.state, f"The database answered: {error}"
    invocation.facts["status"] = state
    details = {"sqlstate": state} | ({"constraint": error.constraint} if error.constraint else {})
    if not state:
        return disconnected(invocation)
    if state.startswith(_BUSINESS):
        return Failure("business", "upstream_rejected", message, details=details)
    if invocation.may_have_left and state not in _CONFLICT:
        # A server that is shut down, or whose disk fails, may have committed first.
        return Failure("maybe_done", "upstream_error", message, True, details=details)
    if state == "57014":
        return too_slow()
    code = "upstream_auth" if state == "42501" else "upstream_error"
    return Failure("not_done", code, message, state.startswith(_TRANSIENT), details=details)

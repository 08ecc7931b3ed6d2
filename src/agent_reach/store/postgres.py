"""Connections to PostgreSQL: only to the primary, through a pooler or not, and never waiting for ever.

Imported only when the database is one.
"""

import time
from contextlib import suppress
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_attempts

from agent_reach.store.dialects import (
    APPLICATION,
    LOCK_WAIT,
    SILENT,
    STALL_LIMIT,
    StoreMisconfigured,
    Timeline,
)

STATEMENT_LIMIT = 8.0
# How long one of several servers counts as the primary for new connections. Asking a dead one takes 5 s.
_CHOSEN_FOR = 5.0

# A frozen process must not hold its locks for ever, and a commit must mean that it is on disk, and on any
# synchronous standby. The server tells of a commit that did not reach the standby only by a warning.
_SETTINGS = (
    "SELECT set_config('lock_timeout', '{lock_wait}s', {local}),"
    f"set_config('statement_timeout', '{STATEMENT_LIMIT}s', {{local}}),"
    f"set_config('idle_in_transaction_session_timeout', '{STALL_LIMIT}s', {{local}}),"
    "set_config('client_min_messages', 'warning', {local}),"
    "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') "
    "THEN set_config('synchronous_commit', 'on', {local}) END"
)
_ROLE = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'"
# A log file's name begins with its timeline.
_TIMELINE = (
    ", (SELECT system_identifier FROM pg_control_system()),"
    "CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END"
)
_STANDBY = "the server is a standby, and the gateway needs the primary"
_REPLACED = (
    "the server is a former primary, which another has replaced; "
    "if it was put back on purpose, restart the gateway"
)
_UNCONFIRMED = "the synchronous standby did not confirm the commit"

# The latest timeline that this process has met, for each cluster.
_latest: dict[str, int] = {}


class Connection(psycopg.Connection[Any]):
    """Gives up on a server that is frozen, or behind a proxy that has lost it. TCP notices neither."""

    # A little over the server's own limit, whose error is clearer. None while migrating.
    patience: float | None = STATEMENT_LIMIT + 2
    # Each transaction may run in another session, even on another server, so nothing is left in one.
    pooled = False
    refuses_writes = False
    timeline: Timeline | None = None
    unconfirmed = False

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except psycopg.errors._WaitTimeout:
            raise self.given_up(SILENT) from None

    def given_up(self, cause: str) -> psycopg.OperationalError:
        self.close()
        return psycopg.OperationalError(cause)

    def begin(self, lock_wait: float) -> None:
        if self.pooled:
            settings = _SETTINGS.format(lock_wait=lock_wait, local=True)
            self.require_primary(f"BEGIN; {settings};", with_timeline=self.timeline is not None)
        else:
            self.require_latest()
            self.execute(f"BEGIN; SET LOCAL lock_timeout = '{lock_wait}s'")

    def require_primary(self, first: str = "", *, with_timeline: bool) -> None:
        cursor = self.execute(first + _ROLE + _TIMELINE * with_timeline).set_result(-1)
        [(standby, self.refuses_writes, *place)] = cursor.fetchall()
        if standby:
            raise self.given_up(_STANDBY)
        if place:
            cluster, number = self.timeline = Timeline(str(place[0]), int(place[1], 16))
            if number > _latest.get(cluster, 0):
                _latest[cluster] = number
            self.require_latest()

    def require_latest(self) -> None:
        if self.timeline and self.timeline.number < _latest[self.timeline.cluster]:
            raise self.given_up(_REPLACED)


class Cursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if query != "COMMIT":
            return super().execute(query, params, **options)
        connection = self.connection
        assert isinstance(connection, Connection)

        def note(notice: psycopg.errors.Diagnostic) -> None:
            # Its text is in the server's language, and its code is that of any warning.
            connection.unconfirmed |= notice.source_function == "SyncRepWaitForLSN"

        connection.add_notice_handler(note)
        try:
            # Preparing is a round trip of its own, and its loss would pass for a commit in doubt.
            super().execute(query, prepare=False)
        except psycopg.errors.ProtocolViolation as error:
            # A pooler's word for a server that it has lost.
            raise connection.given_up(str(error)) from None
        finally:
            connection.remove_notice_handler(note)
        if connection.unconfirmed:
            # A failover may yet undo it. With its connection lost, it is a commit in doubt.
            raise connection.given_up(_UNCONFIRMED)
        return self


class Servers:
    """Those that one URL names. libpq would settle for the first that takes writes, even a former primary."""

    def __init__(self, *, standby_too: bool) -> None:
        self._standby_too = standby_too
        self._chosen: dict[str, Any] = {}
        self._chosen_until = 0.0

    def connect(self, options: dict[str, Any]) -> Connection:
        if time.monotonic() < self._chosen_until:
            with suppress(psycopg.OperationalError):
                return _open(self._chosen, self._standby_too)
        found: list[tuple[Connection, dict[str, Any]]] = []
        errors: list[psycopg.OperationalError] = []
        best = None
        try:
            for server in (servers := conninfo_attempts(options)):
                try:
                    found.append((_open(server, self._standby_too), server))
                except psycopg.OperationalError as error:
                    errors.append(error)
            if not found:
                raise next((error for error in errors if str(error) == SILENT), _joined(errors))
            best, self._chosen = max(found, key=lambda each: _rank(each[0]))
        finally:
            for connection, _ in found:
                if connection is not best:
                    connection.close()
        self._chosen_until = time.monotonic() + _CHOSEN_FOR if len(servers) > 1 else 0.0
        return best


def _rank(connection: Connection) -> tuple[int, bool]:
    return connection.timeline.number if connection.timeline else 0, not connection.refuses_writes


def _joined(errors: list[psycopg.OperationalError]) -> psycopg.OperationalError:
    causes = dict.fromkeys(str(error).partition("\n")[0] for error in errors)
    return errors[0] if len(causes) == 1 else psycopg.OperationalError("; ".join(causes))


def _open(server: dict[str, Any], standby_too: bool) -> Connection:
    defaults: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
    defaults |= {"application_name": APPLICATION, "cursor_factory": Cursor}
    try:
        connection = Connection.connect(autocommit=True, **defaults | server)
    except psycopg.errors.ConnectionTimeout:
        raise psycopg.OperationalError(SILENT) from None
    try:
        _set_up(connection)
        if not standby_too:
            try:
                connection.require_primary(with_timeline=True)
            except psycopg.Error:
                if connection.closed:
                    raise
                # A service with storage of its own may have no such functions, or keep them from us.
                connection.require_primary(with_timeline=False)
    except BaseException:
        connection.close()
        raise
    return connection


def _set_up(connection: Connection) -> None:
    # In another, a write could be done and its answer not fit the ledger.
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise StoreMisconfigured(
            f"the database's encoding is {encoding}: make one with "
            "`createdb --encoding UTF8 --template template0`, and set AGENT_REACH_DATABASE_URL to it"
        )
    # A pooler makes up the process id that it gives a client. It does not say which mode it is in.
    [(pid,)] = connection.execute("SELECT pg_backend_pid()")
    if pid == connection.info.backend_pid:
        connection.execute(_SETTINGS.format(lock_wait=LOCK_WAIT, local=False))
        return
    connection.pooled, connection.prepare_threshold = True, None
    try:
        connection.execute("BEGIN")
    except psycopg.Error as error:
        if "statement pooling" not in str(error):
            raise
        raise StoreMisconfigured(
            "PgBouncer is in statement mode, which allows no transactions: "
            "set its pool_mode to transaction or session"
        ) from None
    connection.execute("ROLLBACK")

"""All that differs between SQLite and PostgreSQL."""

import re
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, ColumnElement, Connection, Engine, create_engine, event, func, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from agent_reach.protocol import jsonio

# The login is read as SQLAlchemy does, so that a comma in a password is not taken for a list.
_SEVERAL_SERVERS = re.compile(r"[\w+]+://(?:[^:/]*(?::[^@]*)?@)?+([^/?,]*,[^/?]*)")
# How long a write waits for someone else's lock before the call is refused.
LOCK_WAIT = 3
# A process that says nothing for this long in a transaction loses it, and so its locks. Below the lease,
# or it could keep healthy processes from renewing theirs.
STALL_LIMIT = 5
SILENT = "PostgreSQL does not answer"
# Names the store's own sessions, and not those of an `sql` connector. By it a restore sees a running gateway.
# A migration waits for sessions of any other version, so a release with a new schema needs a new one.
APPLICATION = "agent-reach store 0.2"

_WRITER_CACHE_KIB = 16 * 1024
_CHECKPOINT_PAGES = 4000
# Each number of rows in an INSERT is a statement of its own.
_KEPT_STATEMENTS = 256

_LOCK_TIMEOUT, _DEADLOCK, _READ_ONLY = "55P03", "40P01", "25006"
# The server's own limit misses a client that stops half way through a batch of statements, or a result.
_END_STALLED = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    f"WHERE datname = current_database() AND usename = session_user AND application_name = '{APPLICATION}' "
    "AND wait_event_type = 'Client' AND xact_start IS NOT NULL "
    "AND state_change < clock_timestamp() - make_interval(secs => :limit)"
)

_RISKS = {
    "current_setting('fsync') = 'off'": (
        "PostgreSQL has fsync off, so a power cut can make it forget writes that were sent: set fsync = on"
    ),
    "current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication)": (
        "PostgreSQL replicates asynchronously, so a failover can make it forget writes that were sent: "
        "name the standbys in synchronous_standby_names"
    ),
}

_ROWS_IN_LIST = re.compile(r"FROM (\w+) WHERE (\w+) IN \(\?\.\.\.\)")
_ROWS_BY_JOIN = r"FROM (SELECT value AS listed FROM json_each(?)) CROSS JOIN \1 WHERE \2 = listed"

_ADVISORY_LOCKS = (
    "SELECT CASE WHEN shared THEN pg_advisory_xact_lock_shared(n) ELSE pg_advisory_xact_lock(n) END "
    "FROM unnest(CAST(? AS bigint[]), CAST(? AS boolean[])) AS wanted(n, shared)"
)

# Most of a task's columns are null or boolean. Without these, the driver searches for an adapter for each.
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(type(None), lambda _: None)


class StoreUnavailable(Exception):
    """The database is locked, full or away."""


class StoreMisconfigured(Exception):
    """The database cannot be used as it is set up. The message names the fix."""


def database_url(text: str) -> URL:
    """SQLAlchemy reads libpq's `//a:5432,b:5433/name` only with the servers in the query."""
    if (listed := _SEVERAL_SERVERS.match(text)) is None:
        return make_url(text)
    servers = [urlsplit(f"//{each.strip()}") for each in listed[1].split(",")]
    hosts = ",".join(unquote(each.hostname or "") for each in servers)
    ports = ",".join(str(each.port or "") for each in servers)
    url = make_url(text[: listed.start(1)] + text[listed.end(1) :])
    return url.update_query_dict({"host": hosts} | ({"port": ports} if ports.strip(",") else {}))


class Timeline(NamedTuple):
    """PostgreSQL raises the number whenever a standby is promoted."""

    cluster: str
    number: int


def engine_for(place: str | Path, pool_size: int, *, standby_too: bool = False) -> Engine:
    # Transactions are begun by hand, in `begin`, so a lone query costs one round trip.
    options: dict[str, Any] = {
        "isolation_level": "AUTOCOMMIT",
        "pool_size": pool_size,
        "hide_parameters": True,
    }
    if isinstance(place, Path):
        engine = create_engine(
            URL.create("sqlite", database=str(place)),
            connect_args={"timeout": LOCK_WAIT, "cached_statements": _KEPT_STATEMENTS},
            **options,
        )
        event.listen(engine, "connect", _prepare_sqlite)
        return engine
    try:
        url = database_url(place)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise StoreMisconfigured(
            "AGENT_REACH_DATABASE_URL must look like postgresql://user:password@host/name"
        )
    try:
        from agent_reach.store import postgres
    except ImportError:
        raise StoreMisconfigured(
            "PostgreSQL needs the `postgres` extra: install agent-reach-gateway[postgres]"
        ) from None
    engine = create_engine(url.set(drivername="postgresql+psycopg"), **options)
    servers = postgres.Servers(standby_too=standby_too)
    event.listen(engine, "do_connect", lambda _, __, ___, options: servers.connect(options))
    return engine


def _prepare_sqlite(connection: Any, _record: Any) -> None:
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")
    # What is deleted or replaced is overwritten, and not only unlinked.
    connection.execute("PRAGMA secure_delete=ON")


def tuned_for_writing(sqlite: Connection) -> Connection:
    # A statement that adds many rows keeps a journal, which would otherwise spill into a new file each time.
    sqlite.exec_driver_sql("PRAGMA temp_store=MEMORY")
    sqlite.exec_driver_sql(f"PRAGMA cache_size=-{_WRITER_CACHE_KIB}")
    # A page that many commits change is copied to the database once for each checkpoint.
    sqlite.exec_driver_sql(f"PRAGMA wal_autocheckpoint={_CHECKPOINT_PAGES}")
    return sqlite


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def size_of(connection: Connection, text: ColumnElement[Any]) -> ColumnElement[Any]:
    """Roughly its bytes, which PostgreSQL knows without reading a large one."""
    return func.coalesce(func.length(text) if is_sqlite(connection) else func.octet_length(text), 0)


def begin(connection: Connection, lock_wait: float = LOCK_WAIT) -> None:
    """SQLite has one lock for everything, and always waits `LOCK_WAIT` for it."""
    if is_sqlite(connection):
        run_prepared(connection, "BEGIN IMMEDIATE", ())
    else:
        driver: Any = connection.connection.dbapi_connection
        try:
            driver.begin(lock_wait)
        except connection.dialect.loaded_dbapi.Error as error:
            raise _translated(connection, error) from None


def is_pooled(connection: Connection) -> bool:
    """Whether a pooler such as PgBouncer stands between, so that only a transaction can have settings."""
    return getattr(connection.connection.dbapi_connection, "pooled", False)


def timeline(connection: Connection) -> Timeline | None:
    """None on SQLite, and on a server that does not tell."""
    return getattr(connection.connection.dbapi_connection, "timeline", None)


def risks(connection: Connection) -> list[str]:
    """The server's settings that can lose a commit, and that a client cannot overrule."""
    if is_sqlite(connection):
        return []
    return [risk for test, risk in _RISKS.items() if connection.exec_driver_sql(f"SELECT {test}").scalar()]


def end_reading(connection: Connection) -> None:
    """Ends the transaction that a query runs in behind a pooler."""
    if not connection.invalidated:
        driver: Any = connection.connection.dbapi_connection
        if driver.info.transaction_status.name != "IDLE":
            connection.exec_driver_sql("COMMIT")


def commit(connection: Connection) -> None:
    if is_sqlite(connection):
        run_prepared(connection, "COMMIT", ())
    else:
        connection.exec_driver_sql("COMMIT")


def met_lock(error: Exception) -> bool:
    """Whether a row or a name was locked by someone else. Other writes may well succeed."""
    return getattr(getattr(error, "orig", None), "sqlstate", None) in (_LOCK_TIMEOUT, _DEADLOCK)


def is_out_of_order(error: DBAPIError) -> bool:
    """Whether the server has turned read-only, as after a failover, or has failed within itself."""
    state = getattr(error.orig, "sqlstate", None) or ""
    return state == _READ_ONLY or state.startswith("XX")


def run_prepared(connection: Connection, sql: str, values: Sequence[Any]) -> Any:
    """Both drivers keep the statements that they see often. Errors are SQLAlchemy's, as for any other."""
    dialect = connection.dialect
    sqlite = dialect.name == "sqlite"
    if sqlite and "?..." in sql:
        values = [jsonio.text([*dict.fromkeys(each)]) if isinstance(each, list) else each for each in values]
    driver: Any = connection.connection.dbapi_connection
    try:
        return driver.execute(_in_dialect(sql, sqlite), values)
    except dialect.loaded_dbapi.Error as error:
        raise _translated(connection, error) from None


def _translated(connection: Connection, error: Any) -> Exception:
    dialect = connection.dialect
    if lost := dialect.is_disconnect(error, connection.connection.dbapi_connection, None):
        # The pool's others went to the same server. SQLAlchemy does this for the statements that it runs.
        connection.engine.pool._invalidate(connection.connection, error, _checkin=False)
        connection.invalidate(error)
    base = dialect.loaded_dbapi.Error
    translated: Exception = DBAPIError.instance(None, None, error, base, connection_invalidated=lost)
    return translated


@cache
def _in_dialect(sql: str, sqlite: bool) -> str:
    if not sqlite:
        return sql.replace("IN (?...)", "= ANY(CAST(? AS text[]))").replace("?", "%s")
    if sql.startswith("INSERT INTO"):
        # A failure undoes the whole transaction, so SQLite need not copy each page to undo this alone.
        sql = sql.replace("INSERT", "INSERT OR FAIL", 1)
    elif sql.lstrip().startswith("SELECT") and not re.search(r"\bOR\b|\*", sql):
        # A join walks the list, where `IN` would first build a table of it.
        sql = _ROWS_IN_LIST.sub(_ROWS_BY_JOIN, sql)
    return sql.replace("?...", "SELECT value FROM json_each(?)")


def is_silence(error: DBAPIError) -> bool:
    """Whether it came of waiting in vain for the server, as the next try would."""
    return str(error.orig) == SILENT


def end_stalled(connection: Connection) -> int:
    if is_sqlite(connection):
        return 0
    return sum(connection.scalars(_END_STALLED, {"limit": STALL_LIMIT}))


def clock(connection: Connection) -> float:
    """The one clock that every process shares. SQLite's processes share a machine."""
    if is_sqlite(connection):
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def lock(connection: Connection, names: Iterable[str], shared: Iterable[str] = ()) -> None:
    """Keep other writers of these names out until the commit. SQLite has one writer at a time anyway.

    Many may hold a name as `shared`, while nobody holds it otherwise.
    """
    if is_sqlite(connection):
        return
    is_shared = {zlib.crc32(name.encode()): True for name in shared}
    is_shared |= {zlib.crc32(name.encode()): False for name in names}
    if numbers := sorted(is_shared):
        run_prepared(connection, _ADVISORY_LOCKS, [numbers, [is_shared[each] for each in numbers]])


@contextmanager
def unhurried(connection: Connection) -> Iterator[None]:
    """Lifts the time limits for the rest of the transaction, for work that grows with the data."""
    if is_sqlite(connection):
        yield
        return
    # Others wait for a writer's locks without limit, so it must not keep them for ever if it is frozen.
    connection.exec_driver_sql(
        "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0;"
        "SELECT set_config('idle_in_transaction_session_timeout', "
        "CASE current_setting('transaction_read_only') WHEN 'on' THEN '0' ELSE '60s' END, true);"
        f"SET LOCAL application_name = '{APPLICATION} (unhurried)'"
    )
    driver: Any = connection.connection.driver_connection
    driver.patience = None
    try:
        yield
    finally:
        del driver.patience

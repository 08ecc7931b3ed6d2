"""All that differs between SQLite and PostgreSQL."""

import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError

# How long a write waits for someone else's lock before the call is refused.
LOCK_WAIT = 3

_ADVISORY_LOCKS = text("SELECT pg_advisory_xact_lock(n) FROM unnest(CAST(:numbers AS bigint[])) AS n")


class StoreMisconfigured(Exception):
    """The database cannot be used as it is set up. The message names the fix."""


def engine_for(place: str | Path, pool_size: int) -> Engine:
    # Transactions are begun by hand, in `begin`, so a lone query costs one round trip.
    options: dict[str, Any] = {
        "isolation_level": "AUTOCOMMIT",
        "pool_size": pool_size,
        "hide_parameters": True,
    }
    if isinstance(place, Path):
        engine = create_engine(
            URL.create("sqlite", database=str(place)), connect_args={"timeout": LOCK_WAIT}, **options
        )
        event.listen(engine, "connect", _prepare_sqlite)
        return engine
    try:
        url = make_url(place)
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
    event.listen(engine, "do_connect", lambda _, __, args, kwargs: postgres.connect(args, kwargs, LOCK_WAIT))
    return engine


def _prepare_sqlite(connection: Any, _record: Any) -> None:
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite(connection) else "BEGIN")


def clock(connection: Connection) -> float:
    """The one clock that every process shares. SQLite's processes share a machine."""
    if is_sqlite(connection):
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def lock(connection: Connection, names: Iterable[str]) -> None:
    """Keep other writers of these names out until the commit. SQLite has one writer at a time anyway."""
    if not is_sqlite(connection) and (numbers := sorted({zlib.crc32(name.encode()) for name in names})):
        connection.execute(_ADVISORY_LOCKS, {"numbers": numbers})


@contextmanager
def unhurried(connection: Connection) -> Iterator[None]:
    """Lifts the time limits for the rest of the transaction, for work that grows with the data."""
    if is_sqlite(connection):
        yield
        return
    for limit in ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout"):
        connection.exec_driver_sql(f"SET LOCAL {limit} = 0")
    driver: Any = connection.connection.driver_connection
    driver.patience = None
    try:
        yield
    finally:
        del driver.patience

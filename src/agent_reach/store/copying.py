"""Reading a whole database at one moment, and filling an empty one. Rows are streamed.

Tables are as the database describes them, not as this release does, so an earlier schema is copied too.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, MetaData, Table, delete, insert, inspect, select
from sqlalchemy.exc import DBAPIError

from agent_reach.store import dialects, migrations
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Transaction
from agent_reach.store.resealing import restart_unfinished
from agent_reach.store.tables import metadata

_VERSIONS = "alembic_version"
# A row can hold megabytes.
_FETCHED_ROWS = 100
_INSERTED_ROWS = 1000
_INSERTED_TEXT = 4 * 1024 * 1024
_OTHER_GATEWAYS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
)
# A gateway asks four times a second.
_LISTEN = 0.6


class CannotCopy(Exception):
    """The message names the cause and the fix."""


@dataclass(frozen=True, slots=True)
class Label:
    schema: str
    taken_at: float
    # Wrapped, so that a master key can be tried before any row is read.
    data_keys: list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Part:
    table: str
    columns: list[str]
    rows: Iterable[Sequence[Any]]


@contextmanager
def snapshot(place: str | Path) -> Iterator[tuple[Label, Iterator[Part]]]:
    """It holds up no writer. A table comes after those that it refers to."""
    if isinstance(place, Path) and not place.exists():
        raise CannotCopy(
            f"there is no {place}: set AGENT_REACH_HOME and AGENT_REACH_DATABASE_URL as the gateway has them"
        )
    with _connected(place, standby_too=True) as connection:
        isolation = "" if dialects.is_sqlite(connection) else " ISOLATION LEVEL REPEATABLE READ READ ONLY"
        connection.exec_driver_sql(f"BEGIN{isolation}")
        with dialects.unhurried(connection):
            if not inspect(connection).has_table(_VERSIONS):
                raise CannotCopy(
                    "no gateway has used this database: set AGENT_REACH_HOME and AGENT_REACH_DATABASE_URL "
                    "as the gateway has them"
                )
            schema = connection.exec_driver_sql(f"SELECT version_num FROM {_VERSIONS}").scalar_one()
            keys = connection.exec_driver_sql("SELECT id, master, wrapped, seals FROM data_key ORDER BY id")
            label = Label(schema, dialects.clock(connection), [dict(key) for key in keys.mappings()])
            parts = (
                Part(name, [column.name for column in table.columns], _rows(connection, table))
                for name, table in _tables(connection, schema).items()
            )
            yield label, parts


@contextmanager
def vacant(place: str | Path) -> Iterator[Connection]:
    """One transaction on a database that no gateway has used. One that starts meanwhile waits for it."""
    with _connected(place) as connection:
        sqlite = dialects.is_sqlite(connection)
        dialects.begin(connection)
        if not sqlite and _is_in_use(connection):
            raise CannotCopy(
                "a gateway is running on the target database: stop every node, "
                "and set AGENT_REACH_DATABASE_URL to an empty database"
            )
        with dialects.unhurried(connection):
            dialects.lock(connection, ["migrations"])
            if {_VERSIONS, *metadata.tables} & set(inspect(connection).get_table_names()):
                raise CannotCopy(
                    f"{place} is not empty: set AGENT_REACH_HOME to a new folder, and copy master.key there"
                    if sqlite
                    else "the target database is not empty: make another with `createdb`, "
                    "and set AGENT_REACH_DATABASE_URL to it"
                )
            yield connection
        try:
            connection.exec_driver_sql("COMMIT")
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
            raise CannotCopy(
                "the database was lost during the commit, so it holds all or nothing: run this again, "
                "and if the target is not empty, it holds all"
            ) from None


def _is_in_use(connection: Connection) -> bool:
    others = _OTHER_GATEWAYS
    if dialects.is_pooled(connection):
        # A pooler's sessions keep the name of a client that has left, so only a new query counts.
        time.sleep(_LISTEN)
        others += " AND state_change > now()"
    return bool(connection.exec_driver_sql(others).scalar_one())


def fill(
    connection: Connection, label: Label, parts: Iterable[Part], cipher: Cipher
) -> tuple[Transaction, int]:
    """Leaves it at this release's schema, and says how many rows it took."""
    if label.schema > migrations.HEAD:
        raise CannotCopy(f"the data has schema {label.schema}, from a newer release: upgrade Agent-Reach")
    migrations.upgrade(connection, label.schema)
    tables, count = _tables(connection, label.schema), 0
    for part in parts:
        table = tables.pop(part.table, None)
        if table is None or set(part.columns) != set(table.columns.keys()):
            raise _altered(part.table, label)
        if connection.execute(select(table).limit(1)).first():
            # A migration put them there.
            connection.execute(delete(table))
        for batch in _batches(part):
            connection.execute(insert(table), batch)
            count += len(batch)
    if tables:
        raise _altered(next(iter(tables)), label)
    migrations.upgrade(connection)
    tx = Transaction(connection, dialects.clock(connection), cipher)
    restart_unfinished(tx)
    return tx, count


def _altered(table: str, label: Label) -> CannotCopy:
    return CannotCopy(f"table {table} is not as schema {label.schema} has it: use the release that wrote it")


@contextmanager
def _connected(place: str | Path, *, standby_too: bool = False) -> Iterator[Connection]:
    """What is not committed by the end is rolled back."""
    engine = dialects.engine_for(place, pool_size=1, standby_too=standby_too)
    try:
        with engine.connect() as connection:
            yield connection
    except DBAPIError as error:
        where = place if isinstance(place, Path) else "AGENT_REACH_DATABASE_URL"
        cause = str(error.orig).partition("\n")[0]
        raise CannotCopy(f"a database failed ({cause}): check {where}, and its free space") from None
    finally:
        engine.dispose()


def _tables(connection: Connection, schema: str) -> dict[str, Table]:
    found = MetaData()
    # Somebody else's tables can be told apart only at the schema that this release knows.
    known = metadata.tables if schema == migrations.HEAD else None
    found.reflect(connection, only=lambda name, _: name in known if known else name != _VERSIONS)
    return {table.name: table for table in found.sorted_tables}


def _rows(connection: Connection, table: Table) -> Iterator[Sequence[Any]]:
    yield from connection.execute(select(table).execution_options(yield_per=_FETCHED_ROWS))


def _batches(part: Part) -> Iterator[list[dict[str, Any]]]:
    batch, size = [], 0
    for row in part.rows:
        batch.append(dict(zip(part.columns, row, strict=True)))
        size += sum(len(value) for value in row if isinstance(value, str | bytes))
        if len(batch) >= _INSERTED_ROWS or size >= _INSERTED_TEXT:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch

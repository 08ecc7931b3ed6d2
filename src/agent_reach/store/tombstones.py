"""What must be known of things that are deleted.

| kind             | id                      | value                                       |
|------------------|-------------------------|---------------------------------------------|
| `version`, `app` | its id                  |                                             |
| `tenant`         | `of_tenant`             | `PURGING`, until its rows are gone          |
| `app_name`       | `of_app_name`           | the id of the first app that had the name   |
| `key`, `app_key` | a purged task's hash    |                                             |
| `write`          | its fingerprint         |                                             |
| `catalog`        | `CATALOG`               | the serial of the last delete of connectors |
"""

import hashlib
from collections.abc import Iterable

from sqlalchemy import Connection, delete, func, select

from agent_reach.store import dialects
from agent_reach.store.database import Transaction
from agent_reach.store.tables import applied, tombstone

CATALOG = "catalog"
PURGING = "purging"
_COLUMNS = ("id", "kind", "value", "created_at", "due_at")
_REPLACE = (
    "ON CONFLICT (id) DO UPDATE "
    "SET value = excluded.value, created_at = excluded.created_at, due_at = excluded.due_at"
)


def of_tenant(tenant: str) -> str:
    """Also the lock that keeps its calls out of the ledger."""
    return f"tenant/{tenant}"


def of_app_name(tenant: str, name: str) -> str:
    return hashlib.sha256(f"{tenant}/{name}".encode()).hexdigest()


def connector_lock(name: str) -> str:
    """In all tenants, since a node may not know yet that a sharing has ended."""
    return f"connector/{name}"


def deleted_name(name: str, version_id: str = "") -> str:
    """Under which a deleted connector's version is kept. No connector's name has a space."""
    return f"{name} {version_id}"


def put(tx: Transaction, kind: str, due: dict[str, float | None], value: str | None = None) -> None:
    """`due` has their ids."""
    tx.insert("tombstone", _COLUMNS, [(each, kind, value, tx.now, at) for each, at in due.items()], _REPLACE)


def value_of(connection: Connection, id: str) -> str | None:
    value: str | None = connection.scalar(select(tombstone.c.value).where(tombstone.c.id == id))
    return value


def catalog_serial(connection: Connection) -> int:
    return int(value_of(connection, CATALOG) or 0)


def any_due(connection: Connection) -> bool:
    first = connection.scalar(select(func.min(tombstone.c.due_at)))
    return first is not None and first <= dialects.clock(connection)


def forget_applied(tx: Transaction, tenant: str, kind: str, names: Iterable[str]) -> None:
    """Whoever deletes a thing that `apply` can make calls this."""
    if names := list(names):
        tx.change(delete(applied).filter_by(tenant=tenant, kind=kind).where(applied.c.name.in_(names)))

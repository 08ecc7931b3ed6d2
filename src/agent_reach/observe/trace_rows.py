"""Stored trace entries."""

from functools import lru_cache
from typing import NamedTuple

from agent_reach.observe.facets import facet_of
from agent_reach.store import dialects
from agent_reach.store.database import Transaction

_ROWS_PER_STATEMENT = 64


class TraceEntry(NamedTuple):
    id: str
    trace_id: str
    # `call`: a request and its answer. `run`: a task run with nobody waiting. `probe`: a call made to
    # reconcile a task. `settlement`: an outcome that was decided without running the task.
    kind: str
    tenant: str | None
    app_id: str | None
    session_id: str | None
    user_id: str | None
    action: str | None
    version: str | None
    task_id: str | None
    status: str
    code: str | None
    started_at: float
    duration_ms: float
    # JSON text.
    detail: str
    # None unless the action was found and allowed.
    connector: str | None = None

    # The rest is for statistics, and is not stored.
    mode: str = "sync"
    # Its status, or else `replayed` or `degraded`.
    counts_as: str = "rejected"
    # The bytes of the result or the error that the caller was given.
    size: int = 0


_STORED = TraceEntry._fields[: TraceEntry._fields.index("mode")]
_COLUMNS = (*_STORED, "facet")
SHOWN = tuple(name for name in _STORED if name != "detail")


@lru_cache(maxsize=2 * _ROWS_PER_STATEMENT)
def _insert(rows: int, marker: str) -> str:
    row = f"({','.join([marker] * len(_COLUMNS))})"
    columns, values = ",".join(_COLUMNS), ",".join([row] * rows)
    # A batch whose commit went unconfirmed is written again.
    return f"INSERT INTO trace ({columns}) VALUES {values} ON CONFLICT DO NOTHING"


def insert_entries(transaction: Transaction, entries: list[TraceEntry]) -> None:
    # Every call pays for this, so it skips SQLAlchemy's compiler and puts many rows in a statement.
    marker = "?" if dialects.is_sqlite(transaction.connection) else "%s"
    for start in range(0, len(entries), _ROWS_PER_STATEMENT):
        chunk = entries[start : start + _ROWS_PER_STATEMENT]
        values: list[object] = []
        for each in chunk:
            values += each[: len(_STORED)]
            values.append(
                facet_of(each.tenant, each.app_id, each.connector, each.version, each.action, each.status)
            )
        transaction.connection.exec_driver_sql(_insert(len(chunk), marker), tuple(values))

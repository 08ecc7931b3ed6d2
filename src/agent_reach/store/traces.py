"""Stored trace entries."""

from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from agent_reach.store import dialects
from agent_reach.store.database import Database, Transaction, Wanted
from agent_reach.store.tables import trace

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


@lru_cache(maxsize=2 * _ROWS_PER_STATEMENT)
def _insert(rows: int, marker: str) -> str:
    row = f"({','.join([marker] * len(TraceEntry._fields))})"
    columns, values = ",".join(TraceEntry._fields), ",".join([row] * rows)
    # A batch whose commit went unconfirmed is written again.
    return f"INSERT INTO trace ({columns}) VALUES {values} ON CONFLICT DO NOTHING"


def insert_entries(transaction: Transaction, entries: list[TraceEntry]) -> None:
    # Every call pays for this, so it skips SQLAlchemy's compiler and puts many rows in a statement.
    marker = "?" if dialects.is_sqlite(transaction.connection) else "%s"
    for start in range(0, len(entries), _ROWS_PER_STATEMENT):
        chunk = entries[start : start + _ROWS_PER_STATEMENT]
        transaction.connection.exec_driver_sql(_insert(len(chunk), marker), tuple(chain.from_iterable(chunk)))


async def find_entries(database: Database, *, limit: int, **equal: Wanted) -> list[dict[str, Any]]:
    rows = await database.newest(trace, limit, **equal)
    return [{name: row[name] for name in TraceEntry._fields[:-1]} | row["detail"] for row in rows]

"""Stored trace entries."""

from typing import NamedTuple

from agent_reach.observe.facets import facet_of
from agent_reach.store.database import Transaction

# In a `detail` whose plain secrets were masked before it was stored. Release 0.1.0 left them in.
PREMASKED = "premasked"


class McpMessage(NamedTuple):
    """What a span says of a request in MCP."""

    method: str
    # Of the tool or the prompt.
    name: str | None
    version: str | None
    id: object


class McpAttempt(NamedTuple):
    message: McpMessage
    # None for a program.
    url: str | None
    # The server's JSON-RPC code, or `tool_error`.
    error: str | None


class McpFacts(NamedTuple):
    received: McpMessage | None
    # By the attempt's span id.
    sent: dict[str, McpAttempt]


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
    # JSON text, which is stored sealed.
    detail: str
    # None unless the action was found and allowed.
    connector: str | None = None
    # Only of a user who was proven.
    user_key: str | None = None

    # The rest is for statistics, and is not stored.
    mode: str = "sync"
    # Its status, or else `replayed`, `degraded`, `regressed` or `poll`.
    counts_as: str = "rejected"
    # The bytes of the result or the error that the caller was given.
    size: int = 0
    # Only while spans are exported.
    mcp: McpFacts | None = None


_STORED = TraceEntry._fields[: TraceEntry._fields.index("mode")]
_DETAIL = _STORED.index("detail")
_COLUMNS = (*_STORED, "facet")
SHOWN = tuple(name for name in _STORED if name != "detail")


def insert_entries(transaction: Transaction, entries: list[TraceEntry]) -> None:
    seal = transaction.cipher.seal_json
    rows = [
        (
            *each[:_DETAIL],
            seal(each.detail.encode(), f"trace/{each.id}"),
            each.connector,
            each.user_key,
            facet_of(each.tenant, each.app_id, each.connector, each.version, each.action, each.status),
        )
        for each in entries
    ]
    # A batch whose commit went unconfirmed is written again.
    transaction.insert("trace", _COLUMNS, rows, "ON CONFLICT DO NOTHING")

"""The schema. A change here needs a migration. Times are Unix seconds on the database's clock."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)

from agent_reach.protocol import jsonio


class Json(TypeDecorator[Any]):
    """JSON kept as text, because PostgreSQL's own type reorders keys and refuses `\\u0000`."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else jsonio.text(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else jsonio.trusted_loads(value)


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


metadata = MetaData()

revision = Table("revision", metadata, Column("number", BigInteger, nullable=False))

data_key = Table(
    "data_key",
    metadata,
    Column("id", Text, primary_key=True),
    Column("wrapped", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

# The gateway's own secrets, sealed.
secret = Table(
    "secret",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sealed", Text, nullable=False),
)

operator = Table(
    "operator",
    metadata,
    Column("name", Text, primary_key=True),
    Column("token_hash", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

tenant = Table(
    "tenant",
    metadata,
    Column("name", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
)

app = Table(
    "app",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, ForeignKey("tenant.name"), nullable=False),
    Column("name", Text, nullable=False),
    Column("scopes", Json, nullable=False),
    Column("callback_origins", Json, nullable=False),
    Column("api_key_hash", Text, nullable=False),
    Column("sealed_secrets", Text, nullable=False),
    Column("require_signature", Boolean, nullable=False),
    Column("disabled", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    UniqueConstraint("tenant", "name", name="app_name"),
)

credential = Table(
    "credential",
    metadata,
    Column("tenant", Text, ForeignKey("tenant.name"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("connectors", Json, nullable=False),
    Column("scopes", Json, nullable=False),
    Column("sealed", Text, nullable=False),
    Column("updated_at", Double, nullable=False),
)

connector_version = Table(
    "connector_version",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, ForeignKey("tenant.name"), nullable=False),
    Column("name", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("manifest", Json, nullable=False),
    Column("created_at", Double, nullable=False),
    UniqueConstraint("tenant", "name", "version", name="connector_version_name"),
)

connector = Table(
    "connector",
    metadata,
    Column("tenant", Text, ForeignKey("tenant.name"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version_id", Text, ForeignKey("connector_version.id"), nullable=False),
)

# The ledger. `ledger.TaskRecord` says what each column means.
task = Table(
    "task",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("app_id", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("version_id", Text, nullable=False),
    Column("effect", Text, nullable=False),
    Column("trace_id", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("uncertain", Boolean, nullable=False),
    Column("key", Text),
    Column("fingerprint", Text),
    Column("duplicate_window", Double, nullable=False),
    Column("blocks_until", Double),
    Column("lease_until", Double),
    Column("lane", Text, nullable=False),
    Column("rank", Integer, nullable=False),
    Column("budget", Double, nullable=False),
    Column("deadline", Double),
    Column("reached", Boolean, nullable=False),
    Column("cancel_requested", Boolean, nullable=False),
    Column("check_at", Double),
    Column("request", Json, nullable=False),
    Column("result", Json),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    _partial_index("task_key", "key", where="key IS NOT NULL", unique=True),
    _partial_index("task_duplicates", "fingerprint", "blocks_until", where="blocks_until IS NOT NULL"),
    _partial_index("task_leases", "lease_until", where="lease_until IS NOT NULL"),
    _partial_index("task_queue", "lane", "rank", "id", where="state = 'PENDING'"),
    _partial_index(
        "task_unknown_checks", "lane", "check_at", where="state = 'UNKNOWN' AND check_at IS NOT NULL"
    ),
    _partial_index("task_audits", "lane", "check_at", where="state <> 'UNKNOWN' AND check_at IS NOT NULL"),
)

# What an outside system reported for a deferred task, until the task is ready to take it.
notice = Table(
    "notice",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("round", Integer, primary_key=True),
    Column("sealed", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

# Each time a system was asked what really happened, and each operator's decision.
evidence = Table(
    "evidence",
    metadata,
    Column("id", Text, primary_key=True),
    Column("task_id", Text, nullable=False, index=True),
    Column("finding", Text, nullable=False),
    Column("detail", Json, nullable=False),
    Column("created_at", Double, nullable=False),
)

# Webhooks to send: a task's to its app, or, with no app, an alert's to the operators.
callback = Table(
    "callback",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text),
    Column("app_id", Text),
    Column("task_id", Text, index=True),
    Column("trace_id", Text),
    Column("url", Text),
    Column("lane", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double),
    Column("last_error", Text),
    Column("created_at", Double, nullable=False),
    _partial_index("callback_queue", "lane", "due_at", where="due_at IS NOT NULL"),
    _partial_index("callback_dead", "id", where="state = 'dead'"),
)

alert = Table(
    "alert",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text),
    Column("kind", Text, nullable=False),
    Column("subject", Text, nullable=False),
    # Set while it is open. The same trouble again then raises `count`, and makes no new alert.
    Column("key", Text),
    Column("message", Text, nullable=False),
    Column("details", Json, nullable=False),
    Column("count", BigInteger, nullable=False),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
    Column("notified_at", Double, nullable=False),
    Column("acknowledged_at", Double),
    _partial_index("alert_key", "key", where="key IS NOT NULL", unique=True),
)

# Append only. Ids begin with the time, so the primary key also serves listing and pruning.
trace = Table(
    "trace",
    metadata,
    Column("id", Text, primary_key=True),
    Column("trace_id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("tenant", Text),
    Column("app_id", Text),
    Column("session_id", Text),
    Column("user_id", Text),
    Column("action", Text),
    Column("version", Text),
    Column("task_id", Text),
    Column("status", Text, nullable=False),
    Column("code", Text),
    Column("started_at", Double, nullable=False),
    Column("duration_ms", Double, nullable=False),
    Column("detail", Json, nullable=False),
    Index("trace_by_trace_id", "trace_id"),
)

"""Who may still send a task, and one meaning for each of its times."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

# Stands for whichever process of that release was running a task. Nothing can prove that it is dead.
_FORMER_NODE = "release-0.1"


def upgrade() -> None:
    op.create_table(
        "node",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("host", sa.Text()),
        sa.Column("pid", sa.Integer()),
        sa.Column("lock", sa.Text()),
        sa.Column("beats", sa.BigInteger(), nullable=False),
        sa.Column("open_breakers", sa.Text()),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double()),
        sa.Column("ended_by", sa.Text()),
    )
    # A node of the earlier release that is still running can then neither store nor claim a task.
    op.execute("ALTER TABLE task RENAME COLUMN request TO admitted")
    for column in (
        sa.Column("round", sa.Integer(), nullable=False, server_default="1"),
        sa.Column("restored", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("senders", sa.Text()),
        sa.Column("expires_at", sa.Double()),
        sa.Column("quiet_at", sa.Double()),
        sa.Column("question", sa.Text(), server_default=""),
    ):
        op.add_column("task", column)
    for name in ("traceparent", "tracestate"):
        op.add_column("callback", sa.Column(name, sa.Text()))

    leased = "lease_until IS NOT NULL"
    for statement in (
        f"UPDATE task SET restored = TRUE, expires_at = 0 WHERE {leased} AND lease_until < 0",
        f"UPDATE task SET senders = '{_FORMER_NODE}:1' "
        f"WHERE {leased} AND state = 'EXECUTING' AND NOT restored",
        f"UPDATE task SET expires_at = lease_until, lease_until = NULL "
        f"WHERE {leased} AND state <> 'EXECUTING'",
        "UPDATE task SET quiet_at = deadline WHERE state <> '' AND state = 'UNKNOWN'",
        f"INSERT INTO node (id, beats, started_at, seen_at) SELECT '{_FORMER_NODE}', 0, min(updated_at), 0 "
        f"FROM task WHERE {leased} AND senders IS NOT NULL HAVING count(*) > 0",
    ):
        op.execute(statement)

    for name, columns, where in (
        ("task_expiries", ["expires_at"], "expires_at IS NOT NULL"),
        ("task_questions", ["question", "action", "id"], "question IS NOT NULL"),
        ("task_senders", ["senders"], "senders IS NOT NULL AND state <> 'EXECUTING'"),
    ):
        op.create_index(name, "task", columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))

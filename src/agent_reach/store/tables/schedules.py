"""Schedules."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Table, Text, UniqueConstraint

from agent_reach.store.tables.base import Json, metadata

schedule = Table(
    "schedule",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, ForeignKey("tenant.name"), nullable=False),
    Column("name", Text, nullable=False),
    Column("app_id", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("cron", Text, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("sealed_order", Text, nullable=False),
    # The first slot that nobody has claimed. Null while it is paused.
    Column("next_at", Double, index=True),
    # The run that is on its way into the ledger, and when any process may take it up again.
    Column("claim", Json),
    Column("lease_until", Double, index=True),
    # What came of the latest slot.
    Column("last_run", Text),
    # The latest task, which an earlier slot may have started, and whether its end has yet to be seen.
    Column("task_id", Text),
    Column("going", Boolean, nullable=False, index=True),
    Column("created_at", Double, nullable=False),
    UniqueConstraint("tenant", "name", name="schedule_name"),
)

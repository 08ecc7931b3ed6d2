"""What `connector dev` serves. Each save is a row of `connector_version`."""

from sqlalchemy import Column, Double, Table, Text

from agent_reach.store.tables.base import Json, metadata

connector_draft = Table(
    "connector_draft",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("id", Text, nullable=False),
    Column("version_id", Text, nullable=False),
    Column("app_ids", Json, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("lease_until", Double, nullable=False),
)

# A save that is no longer served, and when to look whether a task still needs it.
replaced_save = Table(
    "replaced_save",
    metadata,
    Column("id", Text, primary_key=True),
    Column("check_at", Double, nullable=False),
)

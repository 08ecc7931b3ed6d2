"""The gateway's own keys."""

from sqlalchemy import Column, Double, Table, Text

from agent_reach.store.tables.base import metadata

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

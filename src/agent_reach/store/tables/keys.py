"""The gateway's own keys."""

from sqlalchemy import Boolean, Column, Double, Table, Text

from agent_reach.store.tables.base import metadata

data_key = Table(
    "data_key",
    metadata,
    Column("id", Text, primary_key=True),
    # The name of the master key under which it is wrapped.
    Column("master", Text, nullable=False),
    Column("wrapped", Text, nullable=False),
    # For a short while, the same key under the data key before it.
    Column("handover", Text),
    # True of exactly one.
    Column("seals", Boolean, nullable=False, default=False),
    Column("created_at", Double, nullable=False),
    # How far what is stored has been brought under it. See `resealing.Progress`.
    Column("resealing", Text),
)

# The gateway's own secrets, sealed.
secret = Table(
    "secret",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sealed", Text, nullable=False),
)

# Takes up SQLite's free pages for a moment, to overwrite them.
filler = Table("filler", metadata, Column("zeros", Text, nullable=False))

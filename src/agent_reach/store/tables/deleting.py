"""What outlasts a delete, and what `apply --prune` may delete."""

from sqlalchemy import Column, Double, Table, Text

from agent_reach.store.tables.base import metadata

# `store/tombstones.py` lists the kinds.
tombstone = Table(
    "tombstone",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False, index=True),
    Column("value", Text),
    Column("created_at", Double, nullable=False),
    # When it is next looked at, to go on with it or to remove it.
    Column("due_at", Double, index=True),
)

# What `apply` made. The row goes with its thing, so one that is made again by hand has none.
applied = Table(
    "applied",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
)

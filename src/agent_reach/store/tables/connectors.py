"""Connectors and their versions."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Table,
    Text,
    UniqueConstraint,
    true,
)

from agent_reach.store.tables.base import Json, metadata

connector_version = Table(
    "connector_version",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, ForeignKey("tenant.name"), nullable=False),
    Column("name", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("manifest", Json, nullable=False),
    Column("author", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    UniqueConstraint("tenant", "name", "version", name="connector_version_name"),
)

connector = Table(
    "connector",
    metadata,
    Column("tenant", Text, ForeignKey("tenant.name"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("release", Json, nullable=False),
    # Each change takes the next number, so that a process reloads only what changed.
    Column("serial", BigInteger, nullable=False),
    Index("connector_by_serial", "serial"),
)

# It outlives its credential, or deleting and setting one again would untie it.
credential_origin = Table(
    "credential_origin",
    metadata,
    Column("tenant", Text, ForeignKey("tenant.name"), primary_key=True),
    Column("credential", Text, primary_key=True),
    Column("origin", Text, primary_key=True),
    # An admin chose or allowed it, so a secret that an admin sets may go there.
    Column("by_admin", Boolean, nullable=False, server_default=true()),
)

"""The tenants' credentials."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Table, Text, true

from agent_reach.store.tables.base import Json, metadata

credential = Table(
    "credential",
    metadata,
    Column("tenant", Text, ForeignKey("tenant.name"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("connectors", Json, nullable=False),
    Column("scopes", Json, nullable=False),
    Column("sealed", Text, nullable=False),
    # While one process refreshes its OAuth token.
    Column("locked_until", Double),
    Column("updated_at", Double, nullable=False),
    # Then only an admin chooses where it goes.
    Column("by_admin", Boolean, nullable=False, server_default=true()),
)

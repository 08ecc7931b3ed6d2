"""Each tenant's limits, as one document."""

from sqlalchemy import Column, ForeignKey, Table, Text

from agent_reach.store.tables.base import Json, metadata

tenant_limits = Table(
    "tenant_limits",
    metadata,
    Column("tenant", Text, ForeignKey("tenant.name"), primary_key=True),
    Column("document", Json, nullable=False),
    # Goes into the keys of the tenant's counts.
    Column("salt", Text, nullable=False),
)

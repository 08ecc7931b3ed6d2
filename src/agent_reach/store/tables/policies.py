"""Each tenant's policy, as one document."""

from sqlalchemy import Column, ForeignKey, Table, Text

from agent_reach.store.tables.base import Json, metadata

tenant_policy = Table(
    "tenant_policy",
    metadata,
    Column("tenant", Text, ForeignKey("tenant.name"), primary_key=True),
    Column("document", Json, nullable=False),
    # Goes into the keyed hashes of its totals and sessions, so that no two tenants' can be compared.
    Column("salt", Text, nullable=False),
)

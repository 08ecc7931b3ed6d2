"""Who is signed in to the console."""

from sqlalchemy import Column, Double, Table, Text

from agent_reach.store.tables.base import metadata

# A browser's session, or a one-time link that begins one.
console_pass = Table(
    "console_pass",
    metadata,
    Column("secret_hash", Text, primary_key=True),
    # `session`, `link` or `used_link`.
    Column("kind", Text, nullable=False),
    Column("operator", Text, nullable=False),
    # The operator's when this was issued. It is void once they have another token.
    Column("token_hash", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# A form that was sent, and its answer once there is one. Only the form itself opens that.
console_form = Table(
    "console_form",
    metadata,
    Column("key_hash", Text, primary_key=True),
    Column("answer", Text),
    Column("sent_at", Double, nullable=False, index=True),
)

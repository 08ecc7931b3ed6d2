"""What each of an agent's sessions has not called yet, and the values that it knows."""

from sqlalchemy import Column, Double, ForeignKey, Index, Integer, Table, Text

from agent_reach.store.tables.base import metadata

agent_session = Table(
    "agent_session",
    metadata,
    # A keyed hash of its app, its user and the id that they give.
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("app_id", Text, nullable=False),
    Column("user_key", Text, index=True),
    # How many values it knows.
    Column("size", Integer, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    Index("agent_session_by_app", "app_id", "expires_at"),
)

session_fact = Table(
    "session_fact",
    metadata,
    Column("session", Text, ForeignKey("agent_session.id", ondelete="CASCADE"), primary_key=True),
    # A hash: of a value that it knows, or of a glob under which it has called nothing.
    Column("fact", Text, primary_key=True),
)

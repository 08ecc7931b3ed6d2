"""Held calls: whom each awaits, who has voted on it, and the notices that it is owed."""

from sqlalchemy import Column, Double, Index, Integer, Table, Text

from agent_reach.store.tables.base import metadata, partial_index

# Only while the call is held.
approval_wait = Table(
    "approval_wait",
    metadata,
    # A keyed hash of one entry of `approvers`.
    Column("audience", Text, primary_key=True),
    Column("task_id", Text, primary_key=True, index=True),
    # The key of a requesting user who may not decide.
    Column("barred", Text),
)

approval_vote = Table(
    "approval_vote",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    # A user's key, or `operator:` and a name.
    Column("voter", Text, primary_key=True),
    Column("sealed", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Index("vote_by_voter", "voter", "created_at"),
)

approval_notice = Table(
    "approval_notice",
    metadata,
    Column("id", Text, primary_key=True),
    Column("task_id", Text, nullable=False, index=True),
    Column("attempt", Integer, nullable=False),
    # Which of the call's required approvals it is for.
    Column("place", Integer, nullable=False),
    Column("lane", Text, nullable=False),
    Column("trace_id", Text),
    # When its lane's pace lets it go. The row outlasts its sending, to hold that slot.
    Column("slot", Double, nullable=False),
    # Null once it has a task of its own, or is given up.
    Column("due_at", Double),
    Index("notice_by_slot", "lane", "slot"),
    partial_index("notice_due", "lane", "due_at", where="due_at IS NOT NULL"),
)

"""The sums of a policy's totals, and the writes that make them up."""

from sqlalchemy import Column, Double, Index, Table, Text

from agent_reach.store.tables.base import metadata

total_sum = Table(
    "total_sum",
    metadata,
    # A keyed hash of the tenant, the rule's name and the value of its `per`.
    Column("id", Text, primary_key=True),
    # The sum of its entries, so that no call has to read them all.
    Column("sealed", Text, nullable=False),
    # The rule's `window`, as its latest call had it.
    Column("seconds", Double, nullable=False),
    # When to look for entries that have left the window.
    Column("due_at", Double, nullable=False, index=True),
)

# It outlasts its task, which may be pruned or erased before the window ends.
total_entry = Table(
    "total_entry",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("sum_id", Text, primary_key=True),
    Column("sealed", Text, nullable=False),
    # When its window began. Far in the future while the write may yet be sent.
    Column("since", Double, nullable=False),
    Index("total_entry_by_age", "sum_id", "since"),
)

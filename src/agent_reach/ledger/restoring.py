"""What a copy of the database must not act on: its original may have done all of it since."""

from sqlalchemy import delete, select, update

from agent_reach.store.database import Transaction
from agent_reach.store.tables import task, workflow_run


def doubt_unfinished_writes(tx: Transaction, before: float) -> int:
    """Mark those that last changed by that time. Recovery then ends each as `UNKNOWN`. Says how many."""
    writes = (task.c.effect != "read") & (task.c.updated_at <= before)
    unsettled = task.c.state.in_(["AWAITING_APPROVAL", "PENDING", "EXECUTING", "WAITING", "UNKNOWN"])
    tx.change(update(task).where(writes, unsettled).values(restored=True))
    # An `OR` would read the whole ledger. No write is made until this ends, and it has a statement's time.
    runnable = select(task.c.id).where(task.c.state.in_(["AWAITING_APPROVAL", "PENDING", "EXECUTING"]))
    due = task.c.id.in_(runnable.union(select(workflow_run.c.id)))
    count = tx.change(update(task).where(writes, due).values(expires_at=0.0))
    # A run's next step or undo has no row that could be doubted, so the run gets no further turn.
    tx.change(delete(workflow_run).where(workflow_run.c.id.in_(select(task.c.id).where(writes))))
    # A check of a settled write could undo it a second time, or undo a repeat of its key.
    tx.change(update(task).where(writes, ~unsettled, task.c.check_at.is_not(None)).values(check_at=None))
    return count

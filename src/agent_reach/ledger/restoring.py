"""What a restored database must not act on: the gateway that it came from may have done all of it since."""

from collections.abc import Callable

from sqlalchemy import delete, select, update

from agent_reach.ledger.store import RESTORED
from agent_reach.store.database import Transaction
from agent_reach.store.tables import alert, schedule, task, workflow_run


def doubt_unfinished_writes(tx: Transaction) -> int:
    """Hand them to recovery, which ends each as `UNKNOWN`, with its callback and its check. Says how many."""
    writes = task.c.effect != "read"
    # A deferred write is left to wait: it is never sent again, and its notice may still come.
    doubted = writes & (
        task.c.state.in_(["AWAITING_APPROVAL", "PENDING", "EXECUTING"])
        | task.c.id.in_(select(workflow_run.c.id))
    )
    requests = (alert.c.kind == "approval_requested") & alert.c.subject.in_(select(task.c.id).where(doubted))
    tx.change(
        update(alert).where(requests, alert.c.key.is_not(None)).values(key=None, acknowledged_at=tx.now)
    )
    # No worker claims a running task, and nobody can approve one.
    count = tx.change(update(task).where(doubted).values(state="EXECUTING", lease_until=RESTORED))
    # A run's next step or undo has no row that could be doubted, so the run gets no further turn.
    tx.change(delete(workflow_run).where(workflow_run.c.id.in_(select(task.c.id).where(writes))))
    # Any may have been rejected or cancelled since, so `on_mismatch: retry` must not queue it.
    unsettled = task.c.state.in_(["EXECUTING", "WAITING", "UNKNOWN"])
    tx.change(update(task).where(writes, unsettled).values(cancel_requested=True))
    # A check of a settled write could undo it a second time, or undo a repeat of its key.
    tx.change(update(task).where(~unsettled, task.c.check_at.is_not(None)).values(check_at=None))
    return count


def skip_due_slots(tx: Transaction, slot_after: Callable[[str, str], float | None]) -> list[str]:
    """A slot that has come may have been run, under a key that the backup lacks. Names the schedules.

    `slot_after` gives the next slot of a cron line in a time zone.
    """
    at, free = schedule.c, {"claim": None, "lease_until": None}
    due = tx.rows(select(schedule).where((at.next_at <= tx.now) | at.lease_until.is_not(None)))
    for row in due:
        next_at = row["next_at"] and slot_after(row["cron"], row["timezone"])
        tx.change(update(schedule).where(at.id == row["id"]).values(next_at=next_at, **free))
    return sorted(f"{row['tenant']}/{row['name']}" for row in due)

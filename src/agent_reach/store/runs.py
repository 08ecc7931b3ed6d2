"""Workflow runs. One process at a time has a run's turn, and only that turn can add a step or end it."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, case, delete, insert, select, update

from agent_reach.protocol.replies import Refusal
from agent_reach.store.database import Database, Transaction
from agent_reach.store.ledger import TaskRecord
from agent_reach.store.tables import task
from agent_reach.store.tables import workflow_run as runs
from agent_reach.store.tables import workflow_step as steps

_WOKEN = 0.0


@dataclass(slots=True)
class Run:
    # Its task's id and attempt.
    id: str
    attempt: int
    trace_id: str
    lane: str
    turn: int
    # When it is due another turn. Each end of a step makes it due.
    wake_at: float
    # Until then, the turn is somebody's.
    lease_until: float
    cancelled: bool
    # The little that its steps' tasks do not show.
    progress: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Place:
    """Where a call stands in a run."""

    run: Run
    name: str
    # 0 for the step itself, and from 1 for each try at undoing it.
    undo: int
    # 1 in a workflow that no workflow called.
    depth: int


class TurnLost(Refusal):
    def __init__(self) -> None:
        super().__init__("unavailable", "Another process has taken this run over.")


def start(tx: Transaction, record: TaskRecord) -> None:
    row = {"id": record.id, "attempt": record.attempt, "trace_id": record.trace_id, "lane": record.lane}
    unclaimed = {"turn": 0, "wake_at": _WOKEN, "lease_until": 0.0, "cancelled": False}
    tx.change(insert(runs), row | unclaimed | {"progress": {"began_at": tx.now}})


def wake(tx: Transaction, run_id: str) -> None:
    tx.change(update(runs).where(runs.c.id == run_id).values(wake_at=_WOKEN))


def cancel(tx: Transaction, run_id: str) -> None:
    # A turn that does not know of this must start no further step.
    taken = {"turn": runs.c.turn + 1, "lease_until": 0.0, "wake_at": _WOKEN}
    tx.change(update(runs).where(runs.c.id == run_id, ~runs.c.cancelled).values(cancelled=True, **taken))


def keep(tx: Transaction, run: Run) -> None:
    """Store its progress. Raises `TurnLost`."""
    if not tx.change(update(runs).where(*_held(run)).values(progress=run.progress)):
        raise TurnLost


def link(tx: Transaction, place: Place, task_id: str) -> None:
    """Raises `TurnLost`, which takes the step's task back with it."""
    keep(tx, place.run)
    row = {"run_id": place.run.id, "attempt": place.run.attempt, "place": place.name, "undo": place.undo}
    tx.change(insert(steps), row | {"task_id": task_id})


def rest(tx: Transaction, run: Run, seconds: float) -> None:
    """End the turn. A step that ended during it brings the next one at once."""
    wake_at = case((runs.c.wake_at == _WOKEN, _WOKEN), else_=tx.now + seconds)
    tx.change(update(runs).where(*_held(run)).values(progress=run.progress, lease_until=0.0, wake_at=wake_at))


def finish(tx: Transaction, run: Run) -> None:
    """Raises `TurnLost`."""
    if not tx.change(delete(runs).where(*_held(run))):
        raise TurnLost


async def steps_of(database: Database, run_id: str, attempt: int) -> list[tuple[str, int, TaskRecord]]:
    """Each one's place, which undo of that place it is, and its task, in the order of their last changes."""
    linked = select(steps.c.place, steps.c.undo, task).join_from(steps, task, steps.c.task_id == task.c.id)
    wanted = linked.where(steps.c.run_id == run_id, steps.c.attempt == attempt)
    rows = await database.rows(wanted.order_by(task.c.updated_at, task.c.id))
    return [(row["place"], row["undo"], TaskRecord.of(row)) for row in rows]


def _held(run: Run) -> list[ColumnElement[bool]]:
    return [runs.c.id == run.id, runs.c.attempt == run.attempt, runs.c.turn == run.turn]

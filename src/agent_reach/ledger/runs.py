"""Workflow runs. One process at a time has a run's turn, and only that turn can add a step or end it."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, case, delete, insert, select, update

from agent_reach.ledger.store import FOREVER, TaskRecord
from agent_reach.protocol.replies import Refusal
from agent_reach.store.database import Database, Transaction
from agent_reach.store.tables import task
from agent_reach.store.tables import workflow_run as runs
from agent_reach.store.tables import workflow_step as steps

_WOKEN = 0.0
_STOPPED = ("FAILED", "TIMEOUT", "CANCELLED")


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
    # The run is a fallback or an undo, so nothing stands in for its steps.
    no_fallback: bool = False


class TurnLost(Refusal):
    def __init__(self) -> None:
        super().__init__("unavailable", "Another process has taken this run over.")


def start(tx: Transaction, record: TaskRecord, **progress: Any) -> None:
    row = {"id": record.id, "attempt": record.attempt, "trace_id": record.trace_id, "lane": record.lane}
    unclaimed = {"turn": 0, "wake_at": _WOKEN, "lease_until": 0.0}
    tx.change(
        insert(runs), row | unclaimed | {"cancelled": False, "progress": {"began_at": tx.now, **progress}}
    )


def wake(tx: Transaction, run_id: str, step_id: str, took_effect: bool) -> None:
    """A step has ended. If its run has stopped without it, the run is reopened to undo it or to say so."""
    if tx.change(update(runs).where(runs.c.id == run_id).values(wake_at=_WOKEN)) or not took_effect:
        return
    for step in tx.rows(select(steps).where(steps.c.task_id == step_id, steps.c.undo == 0)):
        stopped = (task.c.id == run_id, task.c.attempt == step["attempt"], task.c.state.in_(_STOPPED))
        reopened = (
            update(task).where(*stopped).values(state="WAITING", blocks_until=FOREVER, updated_at=tx.now)
        )
        for row in tx.rows(reopened.returning(task)):
            start(tx, TaskRecord.of(row), late_step=step["place"])


def mark_undone(tx: Transaction, task_id: str) -> None:
    """It is no reason to refuse an identical write."""
    tx.change(
        update(task).where(task.c.id == task_id, task.c.blocks_until > tx.now).values(blocks_until=tx.now)
    )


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
    """Raises `TurnLost`, also if a step has changed during the turn."""
    if not tx.change(delete(runs).where(*_held(run), runs.c.wake_at != _WOKEN)):
        raise TurnLost


async def steps_of(database: Database, run_id: str, attempt: int) -> list[tuple[str, int, TaskRecord]]:
    """Each one's place, which undo of that place it is, and its task, in the order of their last changes."""
    linked = select(steps.c.place, steps.c.undo, task).join_from(steps, task, steps.c.task_id == task.c.id)
    wanted = linked.where(steps.c.run_id == run_id, steps.c.attempt == attempt)
    rows = await database.rows(wanted.order_by(task.c.updated_at, task.c.id))
    return [(row["place"], row["undo"], TaskRecord.of(row)) for row in rows]


async def is_taken_back(database: Database, task_id: str) -> bool:
    """Whether a run has begun to undo this step, or a workflow that it is part of."""
    while links := await database.rows(select(steps).where(steps.c.task_id == task_id, steps.c.undo == 0)):
        same_place = (steps.c[name] == links[0][name] for name in ("run_id", "attempt", "place"))
        if await database.rows(select(steps.c.undo).where(*same_place, steps.c.undo > 0)):
            return True
        task_id = links[0]["run_id"]
    return False


def _held(run: Run) -> list[ColumnElement[bool]]:
    # A reopened run counts its turns anew, so the number alone does not tell them apart.
    turn = [runs.c.turn == run.turn, runs.c.lease_until == run.lease_until]
    return [runs.c.id == run.id, runs.c.attempt == run.attempt, *turn]

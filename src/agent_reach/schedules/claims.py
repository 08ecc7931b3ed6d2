"""A schedule's row as its runs begin and end. Each step holds the row's lock, and commits with its alert."""

import secrets
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, TypedDict

from sqlalchemy import RowMapping, select, update

from agent_reach.ledger.task import LEASE, UNFINISHED
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.protocol.replies import Refusal, ReplyError
from agent_reach.schedules.timetable import Timetable
from agent_reach.store.database import Transaction
from agent_reach.store.sealed import LAST_RUN
from agent_reach.store.tables import schedule, task

Outcome = Literal["started", "skipped", "missed", "retrying", "refused"]

# For how long, and at most how often, a run is offered again after a refusal that may pass.
PATIENCE = 600.0
_PAUSE = 5.0


class RunError(TypedDict):
    code: str
    message: str


class LastRun(TypedDict):
    slot_at: int
    outcome: Outcome
    error: RunError | None


@dataclass(frozen=True, slots=True)
class Claim:
    slot: int
    # The run's idempotency key. It is random, so that no app can take it first.
    key: str
    since: float
    by_hand: bool = False
    # Counts its holders. One that lost it cannot record an outcome.
    turn: int = 1
    # Its time has passed. It may already have a task, and must not be given one.
    stale: bool = False


def locked(tx: Transaction, schedule_id: str) -> RowMapping | None:
    return next(iter(tx.rows(select(schedule).where(schedule.c.id == schedule_id).with_for_update())), None)


def put(tx: Transaction, row: RowMapping, **columns: Any) -> None:
    if "last_run" in columns:
        columns["last_run"] = LAST_RUN.seal(tx.cipher, row, columns["last_run"])
    tx.change(update(schedule).where(schedule.c.id == row["id"]).values(columns))


def skip_due_slots(tx: Transaction) -> list[str]:
    """In a copy of the database: a slot that has come may have been run, under a key that it lacks."""
    due = tx.rows(
        select(schedule).where((schedule.c.next_at <= tx.now) | schedule.c.lease_until.is_not(None))
    )
    for row in due:
        next_at = row["next_at"] and Timetable(row["cron"], row["timezone"]).after(tx.now)
        put(tx, row, next_at=next_at, claim=None, lease_until=None)
    return sorted(f"{row['tenant']}/{row['name']}" for row in due)


class Claims:
    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts

    def take(self, tx: Transaction, schedule_id: str) -> Claim | None:
        """Notes the end of its last task, and claims the run that is due, if any."""
        if (row := locked(tx, schedule_id)) is None:
            return None
        going, due = self._still_going(tx, row), row["next_at"]
        if row["claim"]:
            if row["lease_until"] > tx.now:
                return None
            claim = Claim(**row["claim"])
            stale = not claim.by_hand and (due is None or due <= tx.now)
            return _hold(tx, row, replace(claim, turn=claim.turn + 1, stale=stale))
        if due is None or due > tx.now:
            return None
        timetable = Timetable(row["cron"], row["timezone"])
        slot = timetable.latest(int(due), tx.now)
        put(tx, row, next_at=timetable.after(slot))
        if slot != due:
            self._missed(tx, row, int(due))
        if not going:
            return _hold(tx, row, Claim(slot, _new_key(), tx.now))
        put(tx, row, last_run=_run(slot, "skipped"))
        message = f"Schedule {row['name']} skipped a slot, as task {row['task_id']} has not ended."
        details = {"slot_at": slot, "task_id": row["task_id"]}
        self._alerts.store(tx, Alert("schedule_skipped", row["tenant"], row["name"], message, details))
        return None

    def take_by_hand(self, tx: Transaction, row: RowMapping) -> Claim:
        """`row` is locked."""
        if row["claim"]:
            raise Refusal("conflict", "A run of this schedule is being started. See `schedule show`.")
        if self._still_going(tx, row):
            raise Refusal(
                "conflict", f"Its last task, {row['task_id']}, has not ended. Wait, or use `task cancel`."
            )
        return _hold(tx, row, Claim(int(tx.now), _new_key(), tx.now, by_hand=True))

    def end(self, tx: Transaction, schedule_id: str, claim: Claim, outcome: str | ReplyError | None) -> None:
        """`outcome` is the run's task, its refusal, or None for a stale claim that had no task."""
        row = locked(tx, schedule_id)
        if row is None or row["claim"] != asdict(claim):
            return
        free = {"claim": None, "lease_until": None}
        if isinstance(outcome, str):
            put(tx, row, **free, last_run=_run(claim.slot, "started"), task_id=outcome, going=True)
        elif outcome is None:
            put(tx, row, **free, last_run=_run(claim.slot, "missed"))
            if row["next_at"] is not None:
                self._missed(tx, row, claim.slot)
        elif (again := again_at(claim, outcome, tx.now, row["next_at"])) is not None:
            put(tx, row, lease_until=again, last_run=_run(claim.slot, "retrying", outcome))
        else:
            put(tx, row, **free, last_run=_run(claim.slot, "refused", outcome))
            if not claim.by_hand:
                message = f"Schedule {row['name']} was refused: {outcome.message}"
                details = {"slot_at": claim.slot, "code": outcome.code}
                self._alerts.store(
                    tx, Alert("schedule_refused", row["tenant"], row["name"], message, details)
                )

    def _still_going(self, tx: Transaction, row: RowMapping) -> bool:
        if not row["going"]:
            return False
        found = tx.rows(select(task.c.state).where(task.c.id == row["task_id"]))
        state = found[0]["state"] if found else None
        if state in UNFINISHED:
            return True
        put(tx, row, going=False)
        if state not in ("SUCCEEDED", None):
            message = f"A run of schedule {row['name']} ended {state}. See `task show {row['task_id']}`."
            details = {"task_id": row["task_id"], "state": state}
            self._alerts.store(tx, Alert("schedule_failed", row["tenant"], row["name"], message, details))
        return False

    def _missed(self, tx: Transaction, row: RowMapping, first: int) -> None:
        message = f"Schedule {row['name']} missed one or more slots, which will not be run."
        self._alerts.store(
            tx, Alert("schedule_missed", row["tenant"], row["name"], message, {"slot_at": first})
        )


def again_at(claim: Claim, refusal: ReplyError, now: float, next_at: float | None) -> float | None:
    """When to offer a refused run again, or None to give it up."""
    if claim.by_hand or next_at is None or not refusal.retryable:
        return None
    again = now + max(refusal.retry_after or 0, _PAUSE)
    return again if again < min(next_at, claim.since + PATIENCE) else None


def _hold(tx: Transaction, row: RowMapping, claim: Claim) -> Claim:
    put(tx, row, claim=asdict(claim), lease_until=tx.now + LEASE)
    return claim


def _run(slot: int, outcome: Outcome, error: ReplyError | None = None) -> LastRun:
    return {
        "slot_at": slot,
        "outcome": outcome,
        "error": {"code": error.code, "message": error.message} if error else None,
    }


def _new_key() -> str:
    return f"schedule:{secrets.token_hex(16)}"

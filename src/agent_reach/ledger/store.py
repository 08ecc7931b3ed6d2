"""The ledger: the record of every task. Each state change is one statement, guarded by state and attempt."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from sqlalchemy import RowMapping, bindparam, insert, select, text, update

from agent_reach.observe.trace_rows import TraceEntry, insert_entries
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import TaskState
from agent_reach.store import dialects, sealing
from agent_reach.store.batching import Batcher
from agent_reach.store.database import Database, Transaction, Wanted, matching
from agent_reach.store.tables import callback, task, workflow_run

# Too short, and a busy process is taken for dead. Too long, and a crash stays unnoticed that long.
LEASE = 8.0
# Longer than a probe or a delivery may take. After a crash, the row is due again this much later.
CHECK_LEASE = 40.0
CALLBACK_LEASE = 20.0
FOREVER = 1e12
OWNER_IS_DEAD = 0.0
# The lease of a write that was unfinished in a backup.
RESTORED = -1.0
UNFINISHED: tuple[TaskState, ...] = ("AWAITING_APPROVAL", "PENDING", "EXECUTING", "WAITING")


@dataclass(slots=True)
class TaskRecord:
    id: str
    tenant: str
    app_id: str
    action: str
    version_id: str
    effect: str
    trace_id: str
    state: TaskState
    # Counts runs. A process that lost its run cannot overwrite a later one's outcome.
    attempt: int
    # An earlier run may have taken effect, so no later failure proves that nothing did.
    uncertain: bool
    # A hash of the app and its idempotency key.
    key: str | None
    # A hash of what makes two writes identical. While `blocks_until` is ahead, a twin is a duplicate.
    fingerprint: str | None
    duplicate_window: float
    request: dict[str, Any]
    # The tenant and connector. Workers share their room between lanes.
    lane: str
    # Minus its priority: the lowest runs first.
    rank: int
    # The seconds that it may run for, counted from its first start.
    budget: float
    # When its time is up. Once it has ended: the last moment at which its request can have left.
    deadline: float | None = None
    # Its request may have reached the system, whatever the answer was.
    reached: bool = False
    cancel_requested: bool = False
    # When to ask the system what really happened.
    check_at: float | None = None
    blocks_until: float | None = None
    # While `EXECUTING`, when its process is taken for dead. While it waits for a system or a
    # person, when its time is up.
    lease_until: float | None = None
    # The reply before shaping, which still has the fields that the output schema hides.
    result: dict[str, Any] | None = None
    created_at: float = 0.0
    updated_at: float = 0.0

    @classmethod
    def of(cls, row: RowMapping) -> "TaskRecord":
        record = cls(*[row[name] for name in _COLUMNS])
        record.request = sealing.opened(record.id, "request", record.request)
        record.result = sealing.opened(record.id, "result", record.result)
        return record

    @property
    def sensitive(self) -> bool:
        """Its request, result and callbacks are stored sealed. In memory they are always open."""
        return "sensitive" in self.request

    def stored(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Whatever is written to its `request` or `result` column passes through here."""
        return sealing.sealed(self.id, columns) if self.sensitive else columns


_COLUMNS = [column.name for column in fields(TaskRecord)]


@dataclass(frozen=True, slots=True)
class Opening:
    """Asks to store a task. One whose `attempt` is above 1 replaces the run before it."""

    task: TaskRecord
    blocked_by_unfinished: bool
    blocked_by_recent: bool
    # Done in the same transaction, if the task is stored.
    also: Sequence[Callable[[Transaction], object]] = ()
    # For a task that awaits approval.
    expires_after: float = 0.0


@dataclass(frozen=True, slots=True)
class Duplicate:
    task_id: str
    state: TaskState


class KeyTaken(Exception):
    """Another call got to this idempotency key first."""


@dataclass(slots=True)
class Move:
    """A change of state, made only if the task is still at its `attempt` and in one of `from_states`."""

    task: TaskRecord
    from_states: Collection[TaskState]
    state: TaskState
    result: dict[str, Any] | None
    trace: TraceEntry
    # Seconds from now.
    check_in: float | None = None
    # Seconds from now. None keeps the deadline that it has.
    deadline_in: float | None = 0.0
    # Begin a new attempt, so that whoever holds the task as it was can no longer change it.
    supersede: bool = False
    # Only if its lease is still lapsed, and no notice that it waits for is stored.
    if_lapsed: bool = False
    # Further columns to set.
    columns: dict[str, Any] = field(default_factory=dict)
    # Done in the same transaction, if the move is made: its callback, an alert, evidence.
    also: list[Callable[[Transaction], object]] = field(default_factory=list)
    # Set as it is made, if it gives a call its first outcome: the seconds since the task was stored.
    ended_after: float | None = None


_ENDED = select(task).where(task.c.id.in_(bindparam("ids", expanding=True)), task.c.state.not_in(UNFINISHED))
_BY_KEY = select(task).where(task.c.key.in_(bindparam("keys", expanding=True)))
_HOLDERS = _BY_KEY.with_only_columns(task.c.key, task.c.attempt)
_BLOCKERS = select(task.c.fingerprint, task.c.id, task.c.state).where(
    task.c.fingerprint.in_(bindparam("fingerprints", expanding=True)),
    task.c.blocks_until > bindparam("after"),
)
_INSERT = insert(task)
_GUARDED = update(task).where(
    task.c.id == bindparam("task_id"),
    task.c.attempt == bindparam("at_attempt"),
    task.c.state.in_(bindparam("from_states", expanding=True)),
)
_RENEWED_AT_ONCE = 1000
_RENEW = (
    update(task)
    .where(task.c.id.in_(bindparam("ids", expanding=True)), task.c.state == "EXECUTING")
    .returning(task.c.id, task.c.cancel_requested)
)


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lookups: Batcher[str] = Batcher(self._by_keys)

    async def open(self, opening: Opening) -> Duplicate | None:
        """Commit the task, unless an identical write stands in its way. Raises `KeyTaken`."""
        obstacle = await self._database.write(open_tasks, opening)
        assert not isinstance(obstacle, KeyTaken)  # The writer raises a result that is an exception.
        return obstacle

    async def move(self, move: Move) -> bool:
        """Whether it was made. The trace entry of a run is stored either way, since the run took place."""
        return await self._database.write(_move, move)

    async def renew(self, ids: list[str]) -> list[str]:
        """Extend these running tasks' leases, and name those that someone asked to cancel."""
        parts = [ids[start : start + _RENEWED_AT_ONCE] for start in range(0, len(ids), _RENEWED_AT_ONCE)]
        rows = await self._database.transact(
            lambda tx: [
                row for part in parts for row in tx.rows(_RENEW, {"ids": part, "lease_until": tx.now + LEASE})
            ]
        )
        return [row["id"] for row in rows if row["cancel_requested"]]

    async def hold(self, record: TaskRecord) -> bool:
        """Note that this attempt sends nothing, so that it can be queued again if its process dies."""
        values = _at(record) | record.stored({"request": record.request | {"held": record.attempt}})
        return bool(await self._database.transact(lambda tx: tx.change(_GUARDED, values)))

    async def release(self, record: TaskRecord) -> bool:
        """Begin the attempt after a held one. False if the task has moved on."""
        values = _at(record) | {"attempt": record.attempt + 1}
        made = await self._database.transact(
            lambda tx: tx.change(_GUARDED, values | {"lease_until": tx.now + LEASE})
        )
        record.attempt += 1
        return bool(made)

    async def request_cancel(self, task_id: str) -> bool:
        """False unless the task is running."""
        running = update(task).where(task.c.id == task_id, task.c.state == "EXECUTING")
        return bool(
            await self._database.transact(lambda tx: tx.change(running.values(cancel_requested=True)))
        )

    async def expire_leases(self) -> None:
        """For a gateway that knows that no other process is running."""
        running = update(task).where(task.c.lease_until > OWNER_IS_DEAD, task.c.state == "EXECUTING")

        def expire(tx: Transaction) -> None:
            tx.change(running.values(lease_until=OWNER_IS_DEAD))
            # A claimed check or callback looks like one that is due soon. Neither is harmed by coming early.
            checks = task.c.check_at.between(tx.now, tx.now + CHECK_LEASE)
            tx.change(update(task).where(text("state = 'UNKNOWN'"), checks).values(check_at=tx.now))
            deliveries = callback.c.due_at.between(tx.now, tx.now + CALLBACK_LEASE)
            tx.change(update(callback).where(deliveries).values(due_at=tx.now))
            turns = update(workflow_run).where(workflow_run.c.lease_until > 0)
            tx.change(turns.values(lease_until=0.0, wake_at=0.0))

        await self._database.transact(expire)

    async def has_twin(self, record: TaskRecord, blocking_at: float = 0.0) -> bool:
        """Whether an identical write did, or may yet, take effect, and blocked its twins at that time."""
        twins = (
            task.c.fingerprint == record.fingerprint,
            task.c.blocks_until > blocking_at,
            task.c.id != record.id,
        )
        return bool(await self._database.rows(select(task.c.id).where(*twins).limit(1)))

    async def lapsed(self, limit: int) -> list[TaskRecord]:
        def query(connection: Any) -> list[TaskRecord]:
            overdue = select(task).where(task.c.lease_until < dialects.clock(connection)).limit(limit)
            return [TaskRecord.of(row) for row in connection.execute(overdue).mappings()]

        return await self._database.read(query)

    async def awaiting(self, tenants: Wanted, limit: int) -> list[TaskRecord]:
        """Those that await approval, the first to expire first."""
        held = select(task).where(
            task.c.lease_until.is_not(None), *matching(task, state="AWAITING_APPROVAL", tenant=tenants)
        )
        return list(
            map(TaskRecord.of, await self._database.rows(held.order_by(task.c.lease_until).limit(limit)))
        )

    async def by_key(self, key: str) -> TaskRecord | None:
        found: TaskRecord | None = await self._lookups.submit(key)
        return found

    async def by_id(self, task_id: str) -> TaskRecord | None:
        return next(iter(await self.find(limit=1, id=task_id)), None)

    async def ended_among(self, ids: list[str]) -> list[TaskRecord]:
        return [TaskRecord.of(row) for row in await self._database.rows(_ENDED, {"ids": ids})]

    async def find(self, *, limit: int, **equal: Wanted) -> list[TaskRecord]:
        indexed = [text("state <> ''")] if equal.get("state") else []
        return [TaskRecord.of(row) for row in await self._database.newest(task, limit, *indexed, **equal)]

    async def _by_keys(self, keys: list[str]) -> list[TaskRecord | None]:
        found = {row["key"]: TaskRecord.of(row) for row in await self._database.rows(_BY_KEY, {"keys": keys})}
        return [found.get(key) for key in keys]


def _at(record: TaskRecord) -> dict[str, Any]:
    return {"task_id": record.id, "at_attempt": record.attempt, "from_states": ["EXECUTING"]}


def open_tasks(tx: Transaction, openings: list[Opening]) -> list[Duplicate | KeyTaken | None]:
    keys = [opening.task.key for opening in openings if opening.task.key]
    fingerprints = [opening.task.fingerprint for opening in openings if opening.task.fingerprint]
    dialects.lock(tx.connection, keys + fingerprints)
    holders = {row["key"]: row["attempt"] for row in tx.rows(_HOLDERS, {"keys": keys})} if keys else {}
    blockers: dict[str | None, list[Duplicate]] = {}
    if fingerprints:
        # Most calls have a key, and need not read the many successes that only block calls without one.
        after = tx.now if any(opening.blocked_by_recent for opening in openings) else FOREVER - 1
        for row in tx.rows(_BLOCKERS, {"fingerprints": fingerprints, "after": after}):
            blockers.setdefault(row["fingerprint"], []).append(Duplicate(row["id"], row["state"]))

    new_rows: list[dict[str, Any]] = []

    def admit(opening: Opening) -> Duplicate | KeyTaken | None:
        record = opening.task
        if holders.get(record.key, 0) != record.attempt - 1:
            return KeyTaken()
        for twin in blockers.get(record.fingerprint, ()):
            if twin.task_id == record.id:
                continue
            if (
                opening.blocked_by_recent
                if twin.state in ("SUCCEEDED", "FAILED")
                else opening.blocked_by_unfinished
            ):
                return twin
        record.created_at = record.created_at or tx.now
        record.updated_at = tx.now
        record.blocks_until = FOREVER if record.fingerprint else None
        if record.state == "EXECUTING":
            record.lease_until, record.deadline = tx.now + LEASE, tx.now + record.budget
        elif record.state == "AWAITING_APPROVAL":
            record.lease_until = tx.now + opening.expires_after
        row = record.stored({name: getattr(record, name) for name in _COLUMNS})
        if record.attempt == 1:
            new_rows.append(row)
        else:
            ended = ("UNKNOWN",) if record.uncertain else ("FAILED", "TIMEOUT")
            guard = {"task_id": record.id, "at_attempt": record.attempt - 1, "from_states": ended}
            if not tx.change(_GUARDED, row | guard):
                return KeyTaken()
        for step in opening.also:
            step(tx)
        if record.key:
            holders[record.key] = record.attempt
        if record.fingerprint:
            blockers.setdefault(record.fingerprint, []).append(Duplicate(record.id, record.state))
        return None

    obstacles = [admit(opening) for opening in openings]
    if new_rows:
        tx.connection.execute(_INSERT, new_rows)
    return obstacles


@cache
def _update(columns: tuple[str, ...], states: tuple[str, ...], if_lapsed: bool, marker: str) -> str:
    settings, listed = ", ".join(f"{name} = ?" for name in columns), ", ".join(map(repr, states))
    sql = f"UPDATE task SET {settings} WHERE id = ? AND attempt = ? AND state IN ({listed})"
    if if_lapsed:
        sql += """ AND lease_until < ?
            AND (state <> 'WAITING' OR NOT EXISTS (SELECT 1 FROM notice WHERE notice.task_id = task.id))"""
    return sql.replace("?", marker)


def _changed(tx: Transaction, move: Move, values: dict[str, Any], states: Sequence[str]) -> bool:
    # Every write pays for this, so it skips SQLAlchemy's compiler.
    sql = _update(
        tuple(values), tuple(states), move.if_lapsed, "?" if dialects.is_sqlite(tx.connection) else "%s"
    )
    columns = [jsonio.text(value) if isinstance(value, dict) else value for value in values.values()]
    guard = (move.task.id, move.task.attempt, *([tx.now] if move.if_lapsed else ()))
    return bool(tx.connection.exec_driver_sql(sql, (*columns, *guard)).rowcount)


def _move(tx: Transaction, moves: list[Move]) -> list[bool]:
    def make(move: Move) -> bool:
        record = move.task
        deadline = record.deadline if move.deadline_in is None else tx.now + move.deadline_in
        blocks_until = None
        if record.fingerprint and move.state not in ("FAILED", "TIMEOUT", "CANCELLED"):
            blocks_until = tx.now + record.duplicate_window if move.state == "SUCCEEDED" else FOREVER
        elif record.fingerprint and move.result and move.result["status"] == "partial":
            # A repeat would do again the steps that are left in place.
            blocks_until = tx.now + record.duplicate_window
        values: dict[str, Any] = {
            "state": move.state,
            "attempt": record.attempt + move.supersede,
            "result": move.result,
            "blocks_until": blocks_until,
            "deadline": deadline,
            "lease_until": deadline if move.state == "WAITING" else None,
            "check_at": None if move.check_in is None else tx.now + move.check_in,
            "updated_at": tx.now,
        }
        values = record.stored(values | move.columns)
        unfinished = [state for state in move.from_states if state in UNFINISHED]
        ended = [state for state in move.from_states if state not in UNFINISHED]
        first = bool(unfinished and _changed(tx, move, values, unfinished))
        move.ended_after = tx.now - record.created_at if first and move.state not in UNFINISHED else None
        if not first and not (ended and _changed(tx, move, values, ended)):
            return False
        for step in move.also:
            step(tx)
        return True

    made = [make(move) for move in moves]
    if entries := [
        move.trace for move, done in zip(moves, made, strict=True) if done or move.trace.kind != "settlement"
    ]:
        insert_entries(tx, entries)
    return made

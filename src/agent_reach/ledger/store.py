"""The ledger's SQL. It stores what `decide` says, and what follows from that, in one transaction."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Executable, bindparam, select, text, update

from agent_reach.files import holds
from agent_reach.ledger import deleted, held, polls, runs, totals, wording
from agent_reach.ledger.events import Admitted, Answered, Event, StepTookEffect, Terms, Undone
from agent_reach.ledger.other_proofs import may_be_repeated_by, used_with_other_proof
from agent_reach.ledger.rows import CALL_COLUMNS, STATE_COLUMNS, TaskCodec
from agent_reach.ledger.task import FOREVER, LEASE, UNFINISHED, Held, TaskRecord
from agent_reach.ledger.transitions import Transition, decide
from agent_reach.net.offload import in_turn
from agent_reach.observe.alerts import Alerts, withdraw
from agent_reach.observe.trace_rows import TraceEntry, insert_entries
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import Caller
from agent_reach.store import dialects
from agent_reach.store.batching import Batcher
from agent_reach.store.database import Database, StoreUnavailable, Transaction
from agent_reach.store.sealed import keyed
from agent_reach.store.tables import task as tasks
from agent_reach.store.tables import workflow_step

NO_TERMS = Terms()
_COLUMNS = (*CALL_COLUMNS, *STATE_COLUMNS, "app_key")
_IDS = tasks.c.id.in_(bindparam("ids", expanding=True))
_BY_ID = select(tasks).where(tasks.c.id == bindparam("task_id"))
_LOCKED = _BY_ID.with_for_update()
_ENDED = select(tasks).where(_IDS, tasks.c.state.not_in(UNFINISHED))
# Lets the index of states serve a query.
BY_STATE = text("state <> ''")
_BY_KEY = select(tasks).where(tasks.c.key.in_(bindparam("keys", expanding=True)))
_RENEW = (
    update(tasks).where(_IDS, tasks.c.state == "EXECUTING").returning(tasks.c.id, tasks.c.cancel_requested)
)
_RENEWED_AT_ONCE = 1000
_OBSTACLES = """
    SELECT key, id, state FROM task WHERE key IN (?...)
    UNION ALL
    SELECT fingerprint, id, state FROM task WHERE fingerprint IN (?...) AND blocks_until > ?
    UNION ALL
    SELECT DISTINCT app_key, '', action FROM task WHERE app_key IN (?...) AND coalesce(blocks_until, 0) > 0
    UNION ALL
    SELECT id, NULL, kind FROM tombstone WHERE id IN (?...)
"""
# All that an event can change while a task is running, other than its lease.
_UNCHANGED = """
    id = ? AND state = ? AND attempt = ? AND coalesce(senders, '') = ?
    AND cancel_requested = ? AND restored = ?
"""


class NewTask(NamedTuple):
    event: Admitted
    terms: Terms
    # The ended task under the same key, as its caller saw it.
    former: TaskRecord | None
    # Which identical writes stand in its way.
    blocked_by_unfinished: bool
    blocked_by_recent: bool
    # Done in the same transaction. If it raises, the task is not stored.
    link: Callable[[Transaction, TaskRecord], object] | None = None
    # Of a write that names a user: its key's hash with the other proof of them. See `other_proofs.py`.
    other_key: str | None = None


class KeyTaken(Exception):
    """Its idempotency key belongs to a task other than the one that its caller knew of."""

    def __init__(self, holder: TaskRecord) -> None:
        self.holder = holder


class Duplicate(Exception):
    """An identical write stands in its way."""

    def __init__(self, task_id: str) -> None:
        self.task_id = task_id


Opened = TaskRecord | KeyTaken | Duplicate | totals.OverTotal | Refusal


@dataclass(slots=True)
class Change:
    """Asks for an event to be applied. `task` may be out of date."""

    task: TaskRecord
    event: Event
    terms: Terms
    # Called in the transaction with the task as it was, also if nothing changes. It gives a trace entry.
    follow: Callable[[Transaction, TaskRecord, Transition | None], TraceEntry | None]
    # The event is dropped unless this holds in the transaction.
    provided: Callable[[Transaction], bool] | None = None


class Applied(NamedTuple):
    before: TaskRecord
    transition: Transition | None
    entry: TraceEntry | None

    @property
    def task(self) -> TaskRecord:
        return self.transition.task if self.transition else self.before


class Ledger:
    def __init__(self, database: Database, codec: TaskCodec, alerts: Alerts) -> None:
        self._database = database
        self._alerts = alerts
        self.codec = codec
        self._lookups: Batcher[str] = Batcher(self._by_keys)

    async def open(self, new: NewTask) -> TaskRecord:
        """Returns once the task is on disk. Raises `KeyTaken`, `Duplicate`, `OverTotal` and `Refusal`."""
        opened = await self._database.write(self._open, new)
        assert isinstance(opened, TaskRecord)  # The writer raises a result that is an exception.
        return opened

    def apply(self, change: Change) -> Awaitable[Applied]:
        return self._database.write(self._apply, change)

    def apply_in(
        self, tx: Transaction, task: TaskRecord, event: Event, terms: Terms = NO_TERMS
    ) -> Transition | None:
        """For a task that was read in this transaction, with its row locked."""
        if transition := decide(task, event, terms, tx.now):
            self._write(tx, task, transition.task, "id = ?", task.id)
            self._follow(tx, task, transition, terms)
        return transition

    def locked(self, tx: Transaction, task_id: str) -> TaskRecord | None:
        return next(map(self.codec.task, tx.rows(_LOCKED, {"task_id": task_id})), None)

    async def renew(self, ids: list[str]) -> list[str]:
        """Extend these running tasks' leases, and name those that someone asked to cancel."""
        parts = [ids[start : start + _RENEWED_AT_ONCE] for start in range(0, len(ids), _RENEWED_AT_ONCE)]
        rows = await self._database.transact(
            lambda tx: [
                row for part in parts for row in tx.rows(_RENEW, {"ids": part, "lease_until": tx.now + LEASE})
            ]
        )
        return [row["id"] for row in rows if row["cancel_requested"]]

    async def by_key(self, key: str) -> TaskRecord | None:
        found: TaskRecord | None = await self._lookups.submit(key)
        return found

    async def require_same_proof(self, caller: Caller, action: str, key: str, other_key: str | None) -> None:
        """For a write that may be answered without reaching `open`, which checks the same."""
        if other_key is None:
            proven = tasks.c.app_key == keyed(key, self.codec.salt), tasks.c.action == action
            if await self.where(*proven, tasks.c.blocks_until.is_not(None), limit=1):
                raise used_with_other_proof(caller)
        elif (first := await self.by_key(other_key)) and may_be_repeated_by(first, action, caller.user_id):
            raise used_with_other_proof(caller, first)

    async def by_id(self, task_id: str) -> TaskRecord | None:
        return next(iter(await self._read(_BY_ID, {"task_id": task_id})), None)

    async def ended_among(self, ids: list[str]) -> list[TaskRecord]:
        return await self._read(_ENDED, {"ids": ids})

    async def update_times(self, ids: list[str]) -> dict[str, float]:
        rows = await self._database.rows(select(tasks.c.id, tasks.c.updated_at).where(_IDS), {"ids": ids})
        return {row["id"]: row["updated_at"] for row in rows}

    async def where(
        self, *conditions: ColumnElement[bool], by_state: bool = False, limit: int | None = None
    ) -> list[TaskRecord]:
        """Newest first. `by_state` lets the index of states serve."""
        indexed = [BY_STATE] if by_state else []
        return await self._read(
            select(tasks).where(*conditions, *indexed).order_by(tasks.c.id.desc()).limit(limit)
        )

    async def earliest(self, moment: str, *conditions: ColumnElement[bool], limit: int) -> list[TaskRecord]:
        """Those that have a time in the column `moment`, along its index."""
        column = tasks.c[moment]
        return await self._read(
            select(tasks).where(column.is_not(None), *conditions).order_by(column).limit(limit)
        )

    async def steps_of(self, run: TaskRecord) -> list[tuple[str, int, TaskRecord]]:
        """Each one's place, which undo of that place it is, and its task, the last to change last."""
        steps = workflow_step.c
        linked = select(steps.place, steps.undo, tasks).join_from(
            workflow_step, tasks, steps.task_id == tasks.c.id
        )
        wanted = linked.where(steps.run_id == run.id, steps.attempt == run.attempt)
        rows = await self._database.rows(wanted.order_by(tasks.c.updated_at, tasks.c.id))
        size = sum(len(row["admitted"]) + len(row["result"] or "") for row in rows)
        if size <= jsonio.LARGE_BYTES:
            return [(row["place"], row["undo"], self.codec.task(row)) for row in rows]
        found: list[TaskRecord] = await in_turn(run.tenant, size, list, map(self.codec.packed_task, rows))
        return [(row["place"], row["undo"], task) for row, task in zip(rows, found, strict=True)]

    async def held_step(self, run: TaskRecord) -> Held:
        """Of a workflow's run. It only adds a warning to a reply, which must not fail for it."""
        with suppress(StoreUnavailable):
            if run.state == "WAITING" and (found := await runs.held_step(self._database, run.id)):
                return await self.by_id(found) if isinstance(found, str) else found
        return None

    async def _read(self, query: Executable, params: dict[str, Any] | None = None) -> list[TaskRecord]:
        return [self.codec.task(row) for row in await self._database.rows(query, params)]

    async def _by_keys(self, keys: list[str]) -> list[TaskRecord | None]:
        forms = self.codec.key_forms(keys)
        found = {forms[task.key or ""]: task for task in await self._read(_BY_KEY, {"keys": list(forms)})}
        return [found.get(key) for key in keys]

    def _open(self, tx: Transaction, batch: list[NewTask]) -> list[Opened]:
        keys = [key for new in batch if (key := new.event.task.key)]
        keys += [new.other_key for new in batch if new.other_key]
        fingerprints = [each for new in batch if (each := new.event.task.fingerprint)]
        # By key or fingerprint, the ids and states of the tasks that have it.
        holders: dict[str | None, list[tuple[str, str]]] = {}
        # The keys, as they would be with no user, under which proven users have called an action.
        used_by_users: set[tuple[str | None, str]] = set()
        # The kinds of the tombstones that they meet, by id.
        buried: dict[str | None, str] = {}
        # All in one order, or two nodes' batches could each wait for the other.
        sums = [each.sum_id for new in batch for each in new.event.task.call.totals]
        shared = (name for new in batch for name in deleted.locks_of(new.event.task))
        dialects.lock(tx.connection, keys + fingerprints + sums, shared)
        # Most calls have a key, and need not read the many successes that only block calls without one.
        after = tx.now if any(new.blocked_by_recent for new in batch) else FOREVER - 1
        forms = self.codec.key_forms(keys)
        stored = list(forms)
        ids = [*{each for new in batch for each in deleted.ids_of(new.event.task)}, *stored, *fingerprints]
        for name, task_id, fact in tx.run(_OBSTACLES, stored, fingerprints, after, stored, ids).fetchall():
            if task_id:
                holders.setdefault(forms.get(name, name), []).append((task_id, fact))
            elif task_id is None:
                buried[forms.get(name, name)] = fact
            else:
                used_by_users.add((forms[name], fact))
        unwritten: dict[str, TaskRecord] = {}
        app_keys: dict[str, str] = {}

        def admit(new: NewTask) -> Opened:
            task, former = new.event.task, None
            if buried and (refusal := deleted.refusal(buried, task, new.other_key, new.blocked_by_recent)):
                return refusal
            if held := holders.get(task.key):
                former = unwritten.get(held[0][0]) or self.locked(tx, held[0][0])
            transition = decide(former, new.event, new.terms, tx.now)
            if former and (transition is None or not _is_same_run(former, new.former)):
                return KeyTaken(former)
            assert transition is not None
            if new.other_key and (held := holders.get(new.other_key)):
                first = unwritten.get(held[0][0]) or self.locked(tx, held[0][0])
                if first and may_be_repeated_by(first, task.action, task.call.metadata.user_id):
                    return used_with_other_proof(task.caller, first)
            elif (
                used_by_users and (task.key, task.action) in used_by_users and not task.call.metadata.user_id
            ):
                return used_with_other_proof(task.caller)
            for twin_id, state in holders.get(task.fingerprint, ()):
                blocks = (
                    new.blocked_by_recent if state in ("SUCCEEDED", "FAILED") else new.blocked_by_unfinished
                )
                if blocks and twin_id != task.id:
                    return Duplicate(twin_id)
            task = transition.task
            if task.call.totals and (obstacle := totals.check(tx, task, task.call.totals)):
                return obstacle
            if file_ids := [each.id for each in task.call.files]:
                holds.require(tx, file_ids)
                for holder in (task.id, *task.call.origin.serves):
                    holds.hold(tx, file_ids, holder)
            if former:
                self._write(tx, former, task, "id = ?", task.id)
                if former.state == "UNKNOWN":
                    _close_unknown_write(tx, former)
            else:
                unwritten[task.id] = task
                if task.call.totals:
                    totals.follow(tx, None, task)
            if new.other_key and task.call.user:
                app_keys[task.id] = keyed(new.other_key, self.codec.salt)
                used_by_users.add((new.other_key, task.action))
            self._follow(tx, None, transition, new.terms)
            if new.link:
                new.link(tx, task)
            for name in (task.key, task.fingerprint):
                if name:
                    holders.setdefault(name, []).append((task.id, task.state))
            return task

        results = [admit(new) for new in batch]
        codec = self.codec
        tx.insert(
            "task",
            _COLUMNS,
            [
                (*codec.call_columns(t), *codec.state_columns(t), app_keys.get(t.id))
                for t in unwritten.values()
            ],
        )
        return results

    def _apply(self, tx: Transaction, changes: list[Change]) -> list[Applied]:
        results = []
        for change in changes:
            task, event, terms = change.task, change.event, change.terms
            # A sender's own copy of its task is nearly always current, which saves reading it.
            transition = decide(task, event, terms, tx.now) if isinstance(event, Answered) else None
            if transition and self._write(tx, task, transition.task, _UNCHANGED, *_guard(task)):
                self._follow(tx, task, transition, terms)
            elif (current := self.locked(tx, task.id)) and (not change.provided or change.provided(tx)):
                task, transition = current, self.apply_in(tx, current, event, terms)
            else:
                task, transition = current or task, None
            results.append(Applied(task, transition, change.follow(tx, task, transition)))
        insert_entries(tx, [each.entry for each in results if each.entry])
        return results

    def _write(self, tx: Transaction, before: TaskRecord, task: TaskRecord, where: str, *guard: Any) -> bool:
        """The one statement that changes a stored task's state."""
        columns: tuple[str, ...] = STATE_COLUMNS
        values = self.codec.state_columns(task)
        if task.call is not before.call:
            columns, values = (*columns, *CALL_COLUMNS), values + self.codec.call_columns(task)
        if task.result is not before.result:
            columns, values = (*columns, "result"), (*values, self.codec.result_column(task))
        written = bool(tx.run(_update(columns, where), *values, *guard).rowcount)
        if written and (task.call.totals or before.call.totals):
            totals.follow(tx, before, task)
        return written

    def _follow(
        self, tx: Transaction, before: TaskRecord | None, transition: Transition, terms: Terms
    ) -> None:
        """What a transition means for alerts, workflows and other tasks."""
        task, was, origin = transition.task, before.state if before else None, transition.task.call.origin
        if before and was == "AWAITING_APPROVAL" and (task.state, task.attempt) != (was, before.attempt):
            withdraw(tx, wording.approval_request(before))
            held.end(tx, before)
            if task.state == was:
                held.begin(tx, task, self.codec.salt, self._alerts)
        if task.state == "AWAITING_APPROVAL" != was:
            held.begin(tx, task, self.codec.salt, self._alerts)
        if was == "UNKNOWN" != task.state:
            _close_unknown_write(tx, task)
        for alert in transition.alerts:
            self._alerts.store(tx, alert)
        if terms.workflow and task.state == "WAITING" and was in (None, "AWAITING_APPROVAL"):
            runs.start(tx, task)
        if terms.first_poll is not None and was != task.state:
            polls.follow(tx, task, terms.first_poll)
        elif task.call.job and task.call.job.lasting and was != task.state:
            polls.take_over(tx, task)
        if (reply := transition.reply) is None or task.state in UNFINISHED:
            if origin.parent and was == "UNKNOWN" != task.state:
                runs.wake(tx, origin.parent.task_id)
            return
        if origin.parent and not runs.wake(tx, origin.parent.task_id):
            self._reopen_run(tx, task, reply.status)
        if origin.kind == "undo" and origin.task_id and reply.ok:
            withdraw(tx, wording.undo_failed(task, origin.task_id, ""))
            if undone := self.locked(tx, origin.task_id):
                self.apply_in(tx, undone, Undone())

    def _reopen_run(self, tx: Transaction, step: TaskRecord, status: str) -> None:
        """A run that has stopped without this step is reopened, to undo it or to say so."""
        if step.effect == "read" or status not in ("success", "partial"):
            return
        for run_id, attempt, place in runs.places_of(tx, step.id):
            run = self.locked(tx, run_id)
            if run and (reopened := self.apply_in(tx, run, StepTookEffect(attempt), Terms(workflow=True))):
                runs.start(tx, reopened.task, late_step=place)


def _close_unknown_write(tx: Transaction, task: TaskRecord) -> None:
    """Its action's alert, unless another of its writes is unknown."""
    alert = wording.alert("unknown_write", task, "")
    # Or else two that are settled at once would each see the other as unknown.
    dialects.lock(tx.connection, [alert.key])
    alike = tasks.c.state == "UNKNOWN", tasks.c.tenant == task.tenant, tasks.c.action == task.action
    if not tx.rows(select(tasks.c.id).where(*alike, BY_STATE).limit(1)):
        withdraw(tx, alert)


def _is_same_run(task: TaskRecord, seen: TaskRecord | None) -> bool:
    return seen is not None and (task.id, task.attempt, task.state) == (seen.id, seen.attempt, seen.state)


def _guard(task: TaskRecord) -> Sequence[Any]:
    return task.id, task.state, task.attempt, " ".join(task.senders), task.cancel_requested, task.restored


@cache
def _update(columns: tuple[str, ...], where: str) -> str:
    return f"UPDATE task SET {', '.join(f'{name} = ?' for name in columns)} WHERE {where}"

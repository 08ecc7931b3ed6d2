"""Claims queued tasks and runs them. Those that its own breaker would refuse, it leaves to others."""

import time
from collections import Counter
from functools import partial
from itertools import chain
from typing import NamedTuple

from sqlalchemy import bindparam, select, text

from agent_reach.calls.context import Handler, Run
from agent_reach.calls.layers.breaker import OpenBreaker, give_back
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for
from agent_reach.calls.stack import Parts
from agent_reach.catalog.catalog import require_permission
from agent_reach.identity.app_store import is_operator_app
from agent_reach.ledger.events import Claimed, Returned
from agent_reach.ledger.nodes import Node, open_elsewhere
from agent_reach.ledger.queues import Job, Lanes
from agent_reach.ledger.task import TaskRecord
from agent_reach.observe.logs import current_tenant
from agent_reach.protocol import jsonio
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.store.database import CommitInDoubt, Database, Transaction
from agent_reach.store.revision import Revision
from agent_reach.store.tables import task as tasks

MAX_QUEUED_PER_LANE = 1_000_000
# Once the params of running tasks weigh this much, those of a tenant or all large ones stay queued.
TENANT_MEMORY, MEMORY = 128 * 1024 * 1024, 256 * 1024 * 1024
# Where a breaker is open, so many of a lane's first tasks are looked through for those that can run.
_LOOKED_AT = 1000
_MEMBER = "state = 'PENDING'"
_FIRST = (
    select(tasks)
    .where(text(_MEMBER), tasks.c.lane == bindparam("in_lane"), ~tasks.c.restored)
    .order_by(tasks.c.rank, tasks.c.id)
    .limit(bindparam("room"))
)
_HEADS = _FIRST.with_only_columns(tasks.c.id, tasks.c.version_id, tasks.c.budget, tasks.c.updated_at)
_NEXT = _FIRST.with_for_update(skip_locked=True)
_CHOSEN = (
    select(tasks).where(tasks.c.id.in_(bindparam("ids", expanding=True))).with_for_update(skip_locked=True)
)


class Claim(NamedTuple):
    task: TaskRecord
    # No node can reach its system, and it has waited all its time. It ends if it cannot be sent.
    overdue: bool
    # The memory that its params take, if they are large.
    weight: int


class Worker(Lanes):
    def __init__(
        self,
        database: Database,
        revision: Revision,
        node: Node,
        parts: Parts,
        recorder: OutcomeRecorder,
        execute: Handler,
    ) -> None:
        super().__init__(database, tasks, _MEMBER)
        self._revision = revision
        self._node = node
        self._parts = parts
        self._recorder = recorder
        self._execute = execute
        # For each open breaker, the waiting tasks that the monitor of canaries has been told of.
        self._heard: dict[str, set[str]] = {}
        self._held = Counter[str]()

    async def claim(self, room: dict[str, int]) -> list[Job[Claim]]:
        """Take up to so many tasks from each lane, in the queue's order. No other process gets them."""
        chosen = await self._around_breakers(room)
        if not room and not chosen:
            return []
        ledger, senders = self._parts.ledger, list[str]()
        claimed: list[TaskRecord] = []
        weights: dict[str, int] = {}
        held_before = self._held.copy()

        def take(tx: Transaction) -> None:
            claimed.clear()
            held = held_before.copy()
            # A lane at a time, so that the rows of a tenant that has no memory left are not even read.
            batches = (
                tx.rows(_NEXT, {"in_lane": lane, "room": count})
                for lane, count in room.items()
                if held[lane.partition("/")[0]] < TENANT_MEMORY
            )
            for row in chain(
                tx.rows(_CHOSEN, {"ids": list(chosen)}) if chosen else (), chain.from_iterable(batches)
            ):
                large = len(row["admitted"]) > jsonio.MEDIUM_BYTES
                if held[row["tenant"]] >= TENANT_MEMORY or (large and held.total() >= MEMORY):
                    continue
                senders.append(self._node.new_sender(row["id"]))
                if made := ledger.apply_in(tx, ledger.codec.task(row), Claimed(senders[-1])):
                    claimed.append(made.task)
                    if large:
                        weights[row["id"]] = jsonio.weight(jsonio.dumps(made.task.call.params))
                        held[row["tenant"]] += weights[row["id"]]

        try:
            await self._node.transact(take)
        except CommitInDoubt:
            for task in claimed:
                self._parts.runner.record_later(task.senders[-1], partial(self._return, task))
            raise
        except Exception:
            claimed.clear()
            raise
        finally:
            for unused in set(senders).difference(task.senders[-1] for task in claimed):
                del self._node.sending[unused]
        claims = [Claim(task, chosen.get(task.id, False), weights.get(task.id, 0)) for task in claimed]
        for claim in claims:
            if claim.weight:
                self._held[claim.task.tenant] += claim.weight
        return [Job(claim.task.id, claim.task.lane, claim.task.trace_id, claim) for claim in claims]

    async def run(self, claim: Claim, claimed_at: float) -> None:
        try:
            await self._run(claim, claimed_at)
        finally:
            if claim.weight:
                self._held -= Counter({claim.task.tenant: claim.weight})

    async def _run(self, claim: Claim, claimed_at: float) -> None:
        task, parts = claim.task, self._parts
        current_tenant.set(task.tenant)
        assert task.deadline is not None
        try:
            run = await run_for(task, parts.catalog, clock=claimed_at)
            if self._refusal(run) is not None:
                # Another process may have admitted the task under a grant that this one has not loaded yet.
                await self._revision.refresh()
        except Exception:
            parts.runner.record_later(task.senders[-1], partial(self._return, task))
            raise
        run.sender, run.deadline = task.senders[-1], claimed_at + task.deadline - task.updated_at
        run.interrupted = "cancelled" if task.cancel_requested else None
        if refusal := self._refusal(run):
            await parts.runner.run(run, partial(_forbidden, refusal))
        elif parts.breakers.admit(run) or claim.overdue:
            # As the probe of an open breaker, it must not fail for what may be this node's trouble alone.
            probing = run.permit is not None and run.permit.circuit.probe is run.permit
            try:
                await parts.runner.run(run, self._execute, may_return=probing and not claim.overdue)
            finally:
                give_back(run)
        else:
            parts.runner.record_later(run.sender, partial(self._return, task))

    async def measure_queues(self) -> None:
        depths = await self.depths()
        self._parts.runner.full_lanes = {
            lane for lane, depth in depths.items() if depth >= MAX_QUEUED_PER_LANE
        }

    async def _around_breakers(self, room: dict[str, int]) -> dict[str, bool]:
        """Takes the lanes that have an open breaker out of `room`, and names the tasks to claim from them."""
        by_lane: dict[str, dict[str, OpenBreaker]] = {}
        open_ones = self._parts.breakers.open_ones()
        self._heard = {each.name: self._heard.get(each.name, set()) for each in open_ones}
        for each in open_ones:
            if (lane := f"{each.tenant}/{each.version.name}") in room:
                by_lane.setdefault(lane, {})[each.version.id] = each
        chosen: dict[str, bool] = {}
        if by_lane:
            elsewhere, now = await open_elsewhere(self._database, self._node.id), await self._database.now()
            for lane, breakers in by_lane.items():
                found = await self._choose(lane, breakers, elsewhere, now)
                chosen |= dict(found[: room.pop(lane)])
        return chosen

    async def _choose(
        self, lane: str, breakers: dict[str, OpenBreaker], elsewhere: list[list[str]], now: float
    ) -> list[tuple[str, bool]]:
        chosen, waiting, clock = [], {each.name: set[str]() for each in breakers.values()}, time.monotonic()
        may_probe = {each.name for each in breakers.values() if not each.circuit.retry_after(clock)}
        for row in await self._database.rows(_HEADS, {"in_lane": lane, "room": _LOOKED_AT}):
            if (breaker := breakers.get(row["version_id"])) is None:
                chosen.append((row["id"], False))
                continue
            waited = min(now - row["updated_at"], clock - breaker.circuit.opened_at)
            overdue = waited > row["budget"] and all(breaker.name in names for names in elsewhere)
            # Waiting for a version that was taken back would keep the queue from the one that is served.
            if overdue or self._parts.catalog.is_stopped(breaker.version):
                chosen.append((row["id"], True))
            elif breaker.name in may_probe:
                may_probe.remove(breaker.name)
                chosen.append((row["id"], False))
            else:
                waiting[breaker.name].add(row["id"])
                if row["id"] not in self._heard.get(breaker.name, ()):
                    self._parts.observer.monitor.hear(breaker.version, "refused")
        self._heard |= waiting
        return chosen

    async def _return(self, task: TaskRecord) -> None:
        await self._recorder.record(await run_for(task, self._parts.catalog), Returned(task.senders[-1]))

    def _refusal(self, run: Run) -> str | None:
        # An operator's own call has every scope, and an undo or a notice is the manifest's decision.
        if is_operator_app(run.caller.app_id) or run.request.origin.kind in ("undo", "notify"):
            return None
        if (app := self._parts.app_store.app_by_id(run.caller.app_id)) is None:
            return "Its app no longer exists."
        user = run.caller.user
        if (
            user
            and run.request.origin.is_for_caller
            and (kept_out := self._parts.user_store.refusal(user, app))
        ):
            return str(kept_out)
        try:
            require_permission(app, run.action, run.request.origin.lent)
        except Refusal as refusal:
            return str(refusal)
        return None


async def _forbidden(why: str, run: Run) -> Reply:
    failure = Failure("business", "forbidden", f"The task was not run. {why}")
    return reply_for(failure, run.action.effect, uncertain=run.uncertain)

"""Gives a run its turn: reads its steps, and starts, undoes or ends what is due. A turn can be repeated."""

import asyncio
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial

from msgspec.structs import replace
from sqlalchemy import RowMapping

from agent_reach.calls.context import Invoke, Request, Run
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for
from agent_reach.calls.stack import Parts
from agent_reach.catalog.catalog import lent_to_steps, require_permission
from agent_reach.catalog.guards import broken_guard, guard_alert
from agent_reach.connectors.workflow.manifest import Workflow
from agent_reach.identity.authentication import Principal
from agent_reach.ledger import runs
from agent_reach.ledger.events import RunEnded
from agent_reach.ledger.runs import TurnLost, WorkflowRun
from agent_reach.ledger.task import LEASE, Origin, Parent, TaskRecord
from agent_reach.net.offload import OffloadFailed, offload
from agent_reach.protocol.effects import STRENGTH
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.jsonio import Packed, unpacked
from agent_reach.protocol.replies import Refusal, Reply, rejected
from agent_reach.protocol.requests import Metadata
from agent_reach.store.database import Database, StoreUnavailable, Transaction
from agent_reach.store.revision import Revision
from agent_reach.store.sealed import opened_row
from agent_reach.store.tables import workflow_run
from agent_reach.workflows.account import Cause, cause_in, finished, stopped
from agent_reach.workflows.course import Impasse, Start, Unmet, is_through, next_for
from agent_reach.workflows.steps import Steps, accounts_used
from agent_reach.workflows.undoing import Undoing

TURNS_PER_CONNECTOR = 16
MAX_DEPTH = 5
# Of a run's steps together. Each turn reads them all.
MAX_RESULT_BYTES = 32 * 1024 * 1024
# The end of a step wakes its run. This is only how soon it learns that its connector was disabled.
_IDLE = 60.0
# A step that a limit or an overload refuses waits, unless it would have to for longer than this.
_MAX_REFUSED = 600.0
# How long a run waits for its user to connect an account, and how often a step that lost one starts again.
_MAX_CONNECTING = 3600.0
_MAX_RESTARTS = 2


@dataclass(slots=True)
class _Turn:
    run: WorkflowRun
    # That of the workflow's own task.
    own: Run
    workflow: Workflow
    steps: Steps
    now: float
    rest: float = _IDLE

    @property
    def depth(self) -> int:
        parent = self.own.request.origin.parent
        return parent.depth + 1 if parent else 1


class WorkflowDriver:
    def __init__(
        self,
        database: Database,
        revision: Revision,
        parts: Parts,
        invoke: Invoke,
        undoing: Undoing,
        recorder: OutcomeRecorder,
    ) -> None:
        self._database = database
        self._revision = revision
        self._parts = parts
        self._catalog = parts.catalog
        self._masker = parts.tracer.masker
        self._invoke = invoke
        self._undoing = undoing
        self._recorder = recorder

    async def turn(self, row: RowMapping, _claimed_at: float) -> None:
        run = WorkflowRun(**opened_row(self._database.cipher, workflow_run, row))
        # A turn that outlasts its lease, as one with large results may, would be begun again for ever.
        renewing = asyncio.create_task(self._renew(run))
        try:
            await self._take_turn(run)
        finally:
            renewing.cancel()

    async def _renew(self, run: WorkflowRun) -> None:
        while True:
            await asyncio.sleep(LEASE / 4)
            with suppress(StoreUnavailable):
                await self._database.transact(partial(runs.renew, run=run))

    async def _take_turn(self, run: WorkflowRun) -> None:
        task = await self._parts.ledger.by_id(run.id)
        assert task is not None
        own = await run_for(task, self._catalog)
        assert isinstance(own.action.spec, Workflow)
        steps = await Steps.of(self._parts.ledger, self._catalog, self._masker, task)
        await steps.restore(self._parts.whole_results, MAX_RESULT_BYTES)
        handed_on = await steps.sensitive_values()
        inherited = tuple(dict.fromkeys([*self._masker.of(own).values, *handed_on]))
        own.request = replace(own.request, inherited=inherited)
        turn = _Turn(run, own, own.action.spec, steps, await self._database.now())
        try:
            if reply := await self._advance(turn):
                await self._end(turn, reply)
                return
        except TurnLost:
            turn.rest = 0.0
        await self._database.transact(partial(runs.rest, run=run, seconds=turn.rest))

    async def _advance(self, turn: _Turn) -> Reply | None:
        progress = turn.run.progress
        awaited, turn.run.awaited_user = turn.run.awaited_user, None
        if "cause" not in progress:
            if await self._restart_unconnected(turn):
                return None
            outcome = self._reason_to_stop(turn) or await self._go_forward(turn)
            if turn.run.awaited_user is None:
                progress.pop("connecting_since", None)
            elif awaited is None:
                # A connection that was made during this turn has woken nothing.
                turn.rest = 0.0
            if not isinstance(outcome, Cause):
                return outcome
            # The next turn undoes, as it sees the steps that this one has just started.
            progress["cause"], turn.rest = asdict(outcome), 0.0
        elif (rest := await self._undoing.advance(turn.run, turn.steps, turn.depth, turn.now)) is None:
            return stopped(Cause(**progress["cause"]), turn.steps, progress["not_undone"])
        else:
            turn.rest = min(turn.rest, rest)
        return None

    async def _restart_unconnected(self, turn: _Turn) -> bool:
        """A step that found its grant revoked did nothing. Started again, it waits for a new one."""
        restarts, lost = turn.run.progress.get("restarts", {}), {}
        for place, step in turn.steps.forward.items():
            unconnected = step.task.code == "connection_required" and step.reply.status == "system_error"
            if unconnected and not step.run.action.calls and restarts.get(place, 0) < _MAX_RESTARTS:
                lost[place] = step.task.id
        if lost:
            turn.run.progress["restarts"] = restarts | {place: restarts.get(place, 0) + 1 for place in lost}
            await self._database.transact(partial(runs.unlink, run=turn.run, task_ids=[*lost.values()]))
            turn.rest = 0.0
        return bool(lost)

    def _reason_to_stop(self, turn: _Turn) -> Cause | None:
        if late := turn.run.progress.get("late_step"):
            message = f"Step {late} was found to have taken effect after the run had stopped."
            return Cause("interrupted", message, system=True, step=late)
        for step in turn.steps.forward.values():
            if step.failed:
                return cause_in(step.place, step.task.action, step.task.call.origin, step.reply, step.mask)
        if turn.run.cancelled:
            return Cause("cancelled", "The task was cancelled.")
        if self._catalog.is_disabled(turn.own.action.version):
            return Cause("disabled", "An operator has disabled this workflow.", system=True)
        return None

    async def _go_forward(self, turn: _Turn) -> Reply | Cause | None:
        forward, own, asked = turn.steps.forward, turn.own, turn.own.request
        if not forward:
            # Another process may have admitted the run under a grant or a connector that this one lacks.
            await self._revision.refresh()
            if name := self._catalog.missing_step(asked.principal.app, own.action, asked.session):
                return Cause("unavailable", f"It needs {name}, which is disabled or not served.", system=True)
        if any(step.task.state == "UNKNOWN" for step in forward.values()):
            _pause(turn)
            return None
        if broken := self._broken_condition(turn):
            self._parts.alerts.note(guard_alert(own.action, broken))
            return Cause(
                "invalid_step", "A step's condition names something that does not exist.", system=True
            )
        facts = {"params": own.params, "caller": own.caller.facts()}
        done = {place: (step.reply, step.run.action) for place, step in forward.items() if step.reply.ok}
        if cut := [place for place, (reply, _) in done.items() if reply.truncated]:
            # Nothing is decided or made from a part of a result.
            problem = f"The result of step {cut[0]} is too large to use, or could not be kept whole."
            if is_through(turn.workflow, done):
                warning = f"Every step was done, but the output could not be made. {problem}"
                return finished(Reply("success", warnings=[warning]), turn.steps)
            return Cause("invalid_step", problem, step=cut[0])
        # A later step may be sent what an earlier one found.
        if (policy := self._parts.policies.by_tenant.get(own.caller.tenant)) and policy.document.trusted:
            for step in (forward[place] for place in done.keys() - turn.run.progress.get("learnt", ())):
                await self._parts.tracker.learn(own.caller, step.run.action, step.task.call, step.reply)
            turn.run.progress["learnt"] = list(done)
        size = sum(len(reply.data.json) for reply, _ in done.values() if isinstance(reply.data, Packed))
        if size > MAX_RESULT_BYTES:
            return Cause(
                "invalid_step",
                f"The steps' results are over {MAX_RESULT_BYTES >> 20} MiB in all. Ask for less.",
            )
        try:
            redactions = self._parts.whole_results.redactions
            redactors = {
                place: redactions.of_run(forward[place].run, done[place][0].degraded) for place in done
            }
            work = next_for, turn.workflow, facts, set(forward), done, redactors
            following = await (offload(own.caller.tenant, size, *work) if size else own.compute(*work))
        except OffloadFailed as failure:
            return Cause("invalid_step", f"The steps' results are too large to use: {failure}.")
        except Impasse as impasse:
            return Cause("invalid_step", impasse.reason, step=impasse.step.id)
        if isinstance(following, Unmet):
            return Cause("requirement_not_met", following.reason, step=following.step.id)
        if isinstance(following, Reply):
            return finished(following, turn.steps)
        if (left := _time_left(turn)) <= 0:
            return Cause("timeout", "The workflow ran past its time.", system=True)
        turn.rest = min(turn.rest, left)
        if any(step.task.state == "AWAITING_APPROVAL" for step in forward.values()):
            _pause(turn)
        accounts = None
        if following and own.task and own.caller.user and self._parts.credential_store.personal:
            accounts = await accounts_used(self._parts.ledger, self._catalog, own.task, turn.steps)
        causes = await asyncio.gather(*(self._start(turn, start, accounts) for start in following))
        return next(filter(None, causes), None)

    def _broken_condition(self, turn: _Turn) -> str | None:
        """Neither running such a step nor skipping it is known to be what was meant."""
        if not any(step.when or step.require for step in turn.workflow.steps):
            return None
        action, asked = turn.own.action, turn.own.request
        steps = (
            self._catalog.companion(asked.principal.app, action, name, asked.session) for name in action.calls
        )
        return broken_guard(action, "step", *filter(None, steps))

    async def _start(self, turn: _Turn, start: Start, accounts: dict[str, str] | None) -> Cause | None:
        asked, progress = turn.own.request, turn.run.progress
        about, app = asked.metadata, asked.principal.app
        # With a key, only an identical write that is unfinished or unknown stands in its way.
        metadata = Metadata(
            new_id(), about.session_id, about.user_id, about.agent_id, priority=about.priority
        )
        parent = Parent(turn.run.id, start.place, False, turn.depth)
        workflow = turn.own.action
        step = Request(
            Principal(self._parts.app_store.as_it_is_now(app) or app, user=asked.principal.user),
            start.action,
            unpacked(start.params),
            metadata,
            asked.trace_id,
            "async",
            asked.traceparent,
            tracestate=asked.tracestate,
            origin=Origin(
                "step",
                parent,
                no_fallback=not asked.origin.may_fall_back,
                serves=turn.own.holders,
                undoing=not asked.origin.is_for_caller,
                owner=None if workflow.version.tenant == app.tenant else workflow.version.tenant,
                lent=lent_to_steps(workflow, asked.origin.lent, is_undo=asked.origin.kind == "undo"),
                private=asked.origin.private or start.private,
            ),
            inherited=asked.inherited,
            accounts=turn.own.admitted.accounts or None,
            earlier_accounts=accounts,
            link=partial(self._link, turn, start.place),
        )
        reply = self._refusal(turn, step) or await self._invoke(step)
        if reply.status == "accepted":
            progress.pop("refused_at", None)
            return None
        assert reply.error is not None
        if reply.error.code == "connection_required" and (user := asked.principal.user):
            left = progress.setdefault("connecting_since", turn.now) + _MAX_CONNECTING - turn.now
            if left > 0:
                progress["connection"], turn.run.awaited_user = reply.error.details, user.key
                turn.rest = min(turn.rest, left)
                _pause(turn)
                return None
        wait = reply.error.retry_after or 1.0
        if reply.error.code == "duplicate_write" and await self._is_own(turn, reply.task_id):
            turn.rest = min(turn.rest, wait)
            return None
        if reply.error.retryable or reply.status == "unknown":
            waited = turn.now - progress.setdefault("refused_at", turn.now)
            if waited + wait <= _MAX_REFUSED and reply.error.details != {"reason": "disabled"}:
                turn.rest = min(turn.rest, wait)
                return None
        return cause_in(start.place, start.action, step.origin, reply, self._masker.of(turn.own))

    def _link(self, turn: _Turn, place: str, tx: Transaction, task: TaskRecord) -> None:
        runs.link(turn.run, place, 0, tx, task)
        if task.state == "AWAITING_APPROVAL":
            # The next turn sees that the run waits for a person.
            runs.wake(tx, turn.run.id)

    def _refusal(self, turn: _Turn, step: Request) -> Reply | None:
        workflow, app = turn.own.action, step.principal.app
        action = self._catalog.companion(app, workflow, step.name, step.session)
        if action is None:
            return rejected("unknown_action", "It is not served. Tell an operator.")
        try:
            # An undo is the manifest's decision, and not the app's.
            if turn.own.request.origin.kind != "undo":
                require_permission(app, workflow, turn.own.request.origin.lent)
        except Refusal as refusal:
            return refusal.reply
        if STRENGTH.index(action.effect) > STRENGTH.index(workflow.effect):
            return rejected(
                "conflict", f"It has become a {action.effect}. An operator must register the workflow anew."
            )
        if turn.depth > MAX_DEPTH:
            return rejected(
                "conflict", f"Workflows call each other more than {MAX_DEPTH} deep. Tell an operator."
            )
        return None

    async def _is_own(self, turn: _Turn, task_id: str | None) -> bool:
        twin = await self._parts.ledger.by_id(task_id or "")
        parent = twin.call.origin.parent if twin else None
        return parent is not None and parent.task_id == turn.run.id

    async def _end(self, turn: _Turn, reply: Reply) -> None:
        own, began_at = turn.own, turn.run.progress["began_at"]
        own.request = replace(
            own.request, started_at=began_at, clock=own.request.clock - (turn.now - began_at)
        )
        # Its result may hold what a step marks as sensitive, so its task lists those values.
        outcome, entry = self._recorder.with_entry(own, await self._recorder.shaped(own, reply), "run")
        event = RunEnded(turn.run.attempt, outcome, own.request.inherited)
        if "late_step" in turn.run.progress:
            # It was counted when it first ended.
            entry = entry._replace(counts_as="")

        def finish(tx: Transaction) -> bool:
            runs.finish(tx, turn.run)
            return True

        if (await self._recorder.record(own, event, entry=entry, provided=finish)).transition:
            self._parts.observer.saw(own, reply)


def _pause(turn: _Turn) -> None:
    """The time in which a run waits for a person does not count."""
    turn.run.progress.setdefault("paused_at", turn.now)


def _time_left(turn: _Turn) -> float:
    """Each step has its own time. The run has a limit only if its manifest or its caller sets one."""
    progress, own = turn.run.progress, turn.own
    progress["paused"] = progress.get("paused", 0.0) + turn.now - progress.pop("paused_at", turn.now)
    limits = (
        turn.workflow.async_timeout or own.action.version.manifest.async_timeout,
        own.request.metadata.timeout,
    )
    allowed = min(filter(None, limits), default=float("inf"))
    return float(allowed + progress["paused"] + progress["began_at"] - turn.now)

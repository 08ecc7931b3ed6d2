"""Gives a run its turn: reads its steps, and starts, undoes or ends what is due. A turn can be repeated."""

import asyncio
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from sqlalchemy import RowMapping

from agent_reach.calls.call import Call, Handler
from agent_reach.calls.canary import CanaryObserver
from agent_reach.calls.endings import Endings
from agent_reach.calls.masking import Mask
from agent_reach.calls.records import call_for, may_fall_back
from agent_reach.catalog.catalog import Catalog, require_permission
from agent_reach.connectors.workflow.manifest import Workflow
from agent_reach.identity.app_store import AppStore
from agent_reach.ledger import runs
from agent_reach.ledger.runs import Place, Run, TurnLost
from agent_reach.ledger.store import Ledger
from agent_reach.protocol.effects import STRENGTH
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal, Reply, rejected
from agent_reach.protocol.requests import Metadata
from agent_reach.store.database import Database
from agent_reach.store.revision import Revision
from agent_reach.workflows.account import Cause, cause_in, finished, stopped
from agent_reach.workflows.course import Impasse, Start, course_of
from agent_reach.workflows.steps import Steps
from agent_reach.workflows.undoing import Undoing

TURNS_PER_CONNECTOR = 16
MAX_DEPTH = 5
# The end of a step wakes its run. This is only how soon it learns that its connector was disabled.
_IDLE = 60.0
# A step that a limit or an overload refuses waits, unless it would have to for longer than this.
_MAX_REFUSED = 600.0


@dataclass(slots=True)
class _Turn:
    run: Run
    call: Call
    workflow: Workflow
    steps: Steps
    now: float
    request: dict[str, Any]
    rest: float = _IDLE

    @property
    def depth(self) -> int:
        return int(self.request.get("parent", {}).get("depth", 0)) + 1


class Driver:
    def __init__(
        self,
        database: Database,
        revision: Revision,
        ledger: Ledger,
        catalog: Catalog,
        app_store: AppStore,
        admit: Handler,
        undoing: Undoing,
        endings: Endings,
        observer: CanaryObserver,
        queued: asyncio.Event,
    ) -> None:
        self._database = database
        self._revision = revision
        self._ledger = ledger
        self._catalog = catalog
        self._app_store = app_store
        self._admit = admit
        self._undoing = undoing
        self._endings = endings
        self._observer = observer
        self._queued = queued

    async def turn(self, row: RowMapping, _claimed_at: float) -> None:
        run = Run(**row)
        task = await self._ledger.by_id(run.id)
        assert task is not None
        call = await call_for(task, self._catalog)
        assert isinstance(call.action.spec, Workflow)
        steps = await Steps.of(self._database, self._catalog, task)
        handed_on = (value for step in steps.forward.values() for value in step.sensitive_values)
        call.inherited = tuple(dict.fromkeys([*Mask(call).values, *handed_on]))
        turn = _Turn(run, call, call.action.spec, steps, await self._database.now(), task.request)
        try:
            if reply := await self._advance(turn):
                await self._end(turn, reply)
                return
        except TurnLost:
            turn.rest = 0.0
        await self._database.transact(partial(runs.rest, run=run, seconds=turn.rest))
        self._queued.set()

    async def _advance(self, turn: _Turn) -> Reply | None:
        progress = turn.run.progress
        if "cause" not in progress:
            outcome = self._reason_to_stop(turn) or await self._go_forward(turn)
            if not isinstance(outcome, Cause):
                return outcome
            # The next turn undoes, as it sees the steps that this one has just started.
            progress["cause"], turn.rest = asdict(outcome), 0.0
        elif (rest := await self._undoing.advance(turn.run, turn.steps, turn.depth, turn.now)) is None:
            return stopped(Cause(**progress["cause"]), turn.steps, progress["not_undone"])
        else:
            turn.rest = min(turn.rest, rest)
        return None

    def _reason_to_stop(self, turn: _Turn) -> Cause | None:
        if late := turn.run.progress.get("late_step"):
            message = f"Step {late} was found to have taken effect after the run had stopped."
            return Cause("interrupted", message, system=True, step=late)
        for step in turn.steps.forward.values():
            if step.failed:
                return cause_in(step.place, step.task.action, step.reply, Mask(step.call, step.reply))
        if turn.run.cancelled:
            return Cause("cancelled", "The task was cancelled.")
        if self._catalog.is_disabled(turn.call.action.version):
            return Cause("disabled", "An operator has disabled this workflow.", system=True)
        return None

    async def _go_forward(self, turn: _Turn) -> Reply | Cause | None:
        forward, call = turn.steps.forward, turn.call
        if not forward:
            # Another process may have admitted the run under a grant or a connector that this one lacks.
            await self._revision.refresh()
            if name := self._catalog.missing_step(call.app, call.action, call.session):
                return Cause("unavailable", f"It needs {name}, which is disabled or not served.", system=True)
        if any(step.task.state == "UNKNOWN" for step in forward.values()):
            _pause(turn)
            return None
        facts = {"params": call.params, "caller": asdict(call.caller)}
        done = {place: step.result for place, step in forward.items() if step.reply.ok}
        try:
            course = course_of(turn.workflow, facts, forward, done)
        except Impasse as impasse:
            return Cause(
                "invalid_step", f"Step {impasse.step.id} cannot start. {impasse}", step=impasse.step.id
            )
        if len(course.results) == len(turn.workflow.steps):
            return finished(turn.workflow, facts | {"steps": course.results}, turn.steps)
        if cut := [place for place in done if forward[place].reply.truncated]:
            return Cause("invalid_step", f"The result of step {cut[0]} is too large to use.", step=cut[0])
        if (left := _time_left(turn)) <= 0:
            return Cause("timeout", "The workflow ran past its time.", system=True)
        turn.rest = min(turn.rest, left)
        if any(step.task.state == "AWAITING_APPROVAL" for step in forward.values()):
            _pause(turn)
        causes = await asyncio.gather(*(self._start(turn, start) for start in course.starts))
        return next(filter(None, causes), None)

    async def _start(self, turn: _Turn, start: Start) -> Cause | None:
        about, progress = turn.call.metadata, turn.run.progress
        # With a key, only an identical write that is unfinished or unknown stands in its way.
        metadata = Metadata(
            new_id(), about.session_id, about.user_id, about.agent_id, priority=about.priority
        )
        app = self._app_store.as_it_is_now(turn.call.app)
        call = Call(app or turn.call.app, start.action, start.params, metadata, turn.call.trace_id, "async")
        call.traceparent = turn.call.traceparent
        call.place = Place(turn.run, start.place, 0, turn.depth, not may_fall_back(turn.request))
        call.inherited = turn.call.inherited
        reply = self._refusal(turn, call) or await self._admit(call)
        if call.task is not None:
            progress.pop("refused_at", None)
            if call.task.state == "AWAITING_APPROVAL":
                _pause(turn)
            return None
        assert reply.error is not None
        wait = reply.error.retry_after or 1.0
        if reply.error.code == "duplicate_write" and await self._is_own(turn, reply.task_id):
            turn.rest = min(turn.rest, wait)
            return None
        if reply.error.retryable or reply.status == "unknown":
            waited = turn.now - progress.setdefault("refused_at", turn.now)
            if waited + wait <= _MAX_REFUSED and reply.error.details != {"reason": "disabled"}:
                turn.rest = min(turn.rest, wait)
                return None
        return cause_in(start.place, start.action, reply, Mask(turn.call))

    def _refusal(self, turn: _Turn, step: Call) -> Reply | None:
        workflow = turn.call.action
        action = self._catalog.companion(step.app, workflow, step.name, step.session)
        if action is None:
            return rejected("unknown_action", "It is not served. Tell an operator.")
        try:
            # An undo is the manifest's decision, and not the app's.
            if "undoes" not in turn.request:
                require_permission(step.app, workflow)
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
        twin = await self._ledger.by_id(task_id or "")
        return twin is not None and twin.request.get("parent", {}).get("task_id") == turn.run.id

    async def _end(self, turn: _Turn, reply: Reply) -> None:
        call = turn.call
        assert call.task is not None
        if call.inherited:
            # Its result may hold what a step marks as sensitive, so it is sealed from here on.
            call.task.request["sensitive"] = list(call.inherited)
        began_at = turn.run.progress["began_at"]
        call.started_at, call.clock = began_at, call.clock - (turn.now - began_at)
        move = await self._endings.plan(call, reply, ["WAITING"], "run")
        move.columns["request"] = call.task.request
        if "late_step" in turn.run.progress:
            # It was counted when it first ended.
            move.trace = move.trace._replace(counts_as="")
        move.also.append(partial(runs.finish, run=turn.run))
        if await self._endings.commit(move):
            self._observer.saw(call, reply)


def _pause(turn: _Turn) -> None:
    """The time in which a run waits for a person does not count."""
    turn.run.progress.setdefault("paused_at", turn.now)


def _time_left(turn: _Turn) -> float:
    """Each step has its own time. The run has a limit only if its manifest or its caller sets one."""
    progress, call = turn.run.progress, turn.call
    progress["paused"] = progress.get("paused", 0.0) + turn.now - progress.pop("paused_at", turn.now)
    limits = (
        turn.workflow.async_timeout or call.action.version.manifest.async_timeout,
        call.metadata.timeout,
    )
    allowed = min(filter(None, limits), default=float("inf"))
    return float(allowed + progress["paused"] + progress["began_at"] - turn.now)

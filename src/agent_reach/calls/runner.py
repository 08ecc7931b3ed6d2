"""Owns the runs that this process is sending, from the commit before the send to the commit after it.

A run stays in the asyncio task of its request. If it outlasts its caller, it is the answer that moves.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sized
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from agent_reach.calls.context import Handler, Run
from agent_reach.calls.present import outcome_of
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import new_task
from agent_reach.calls.timers import Timer, Timers
from agent_reach.calls.tracing import Tracer
from agent_reach.ledger.capacity import Capacity
from agent_reach.ledger.events import Answered, Event, Interrupted, Returned
from agent_reach.ledger.nodes import Node
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import QUESTIONS, TaskRecord
from agent_reach.ledger.transitions import MAX_RUNS
from agent_reach.ledger.watcher import Watcher
from agent_reach.net.crowd import CROWD, Gate
from agent_reach.observe.logs import log
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply
from agent_reach.store.database import CommitInDoubt, StoreUnavailable

_UNRECORDED = "The gateway could not record this outcome yet, so the task may show otherwise for a while."
_UNTRACKED = Failure("not_done", "unavailable", "The gateway's database is unavailable.", transient=True)
_MAYBE_STORED = Failure("maybe_done", "interrupted", "The gateway lost its database while storing this.")
_NOT_SENT = Failure("not_done", "interrupted", "The gateway lost its database before it sent this.", True)
CRASHED = Failure("maybe_done", "internal_error", "The gateway failed.")
_RETRY_PAUSE = 0.5
# An error other than the database's absence may be one that no further try mends.
_ODD_TRIES = 20
# What interrupted runs may take to record that, as the gateway stops.
_LAST_WORDS = 1.5


class Runner:
    def __init__(
        self, ledger: Ledger, node: Node, recorder: OutcomeRecorder, watcher: Watcher, tracer: Tracer
    ) -> None:
        self._ledger = ledger
        self._node = node
        self._recorder = recorder
        self._watcher = watcher
        self._tracer = tracer
        # In the order in which they began.
        self._runs: dict[Run, None] = {}
        # Reads whose tasks are being stored.
        self._adopting: dict[Run, asyncio.Task[None]] = {}
        self._background: set[asyncio.Task[Any]] = set()
        self.timers = Timers()
        self.capacity = Capacity("calls under way")
        # The queues that take no more.
        self.full_lanes: set[str] = set()
        # Those that the agents' port has open. A burst shows here before any of it is a run.
        self.requests: Sized = ()
        self.arrivals = Gate()

    def is_crowded(self) -> bool:
        return len(self.requests) >= CROWD or len(self._runs) >= CROWD

    async def enqueue(self, run: Run) -> Reply:
        """Store the task for a worker, a person or a workflow's driver."""
        try:
            new = await run.compute(new_task, run, self._ledger.codec.salt, None)
            run.task = await self._ledger.open(new)
        except CommitInDoubt:
            if run.action.effect == "read":
                raise
            return self._in_doubt(run)
        (self._recorder.run_due if run.action.calls else self._recorder.queued).set()
        wait, held = 0.0 if run.admitted.needs_approval else run.request.wait_left, None
        if run.action.calls:
            run.task, held = await self._watcher.latest_run(run.task, wait)
        else:
            run.task = await self._watcher.latest(run.task, wait)
        return outcome_of(run.task, held)

    async def run(self, run: Run, execute: Handler, *, may_return: bool = False) -> Reply:
        """A read touches the ledger only if it outlasts its caller, or is deferred.

        `may_return`: a claimed task that does not reach its system goes back to the queue.
        """
        request, lane = run.request, run.lane
        self._runs[run] = None
        self.capacity.enter(lane)
        try:
            if run.task is None and run.action.effect != "read":
                # Commit before sending. After a crash, only this row shows that the write may have left.
                try:
                    await self._open(run)
                except CommitInDoubt:
                    if run.action.effect == "write":
                        raise
                    return self._in_doubt(run)
            # Counted from before that commit, so a process that froze in between sends nothing late.
            run.deadline = run.deadline or request.clock + run.time_allowed(False)
            late = partial(self._outlasted, run) if run.answer_early else None
            timer = run.timer = Timer(self.timers, request.wait_left, late)
            try:
                reply = await execute(run)
            except Exception:
                if run.task is None:
                    raise
                log.exception("a task failed inside the gateway")
                reply = reply_for(CRASHED, run.action.effect)
            finally:
                timer.close()
                if adopting := self._adopting.pop(run, None):
                    await adopting
            if run.task is None:
                if reply.status != "accepted" or request.origin.kind in QUESTIONS:
                    return reply
                try:
                    await self._open(run)
                except StoreUnavailable:
                    return reply_for(_UNTRACKED, "read")
            reply = await self._record(run, reply, may_return)
        finally:
            del self._runs[run]
            self.capacity.leave(lane)
            if run.sender:
                self._finish(run.sender, run)
        if reply.status != "accepted" or run.answer_early is None:
            return reply
        assert run.task is not None
        if request.waits_for_job:
            run.task = await self._watcher.latest(run.task, request.wait_left)
        return outcome_of(run.task)

    async def task_of(self, run: Run) -> TaskRecord:
        """A read that is under way is given one. Raises `StoreUnavailable`."""
        if run.task is None:
            if run not in self._adopting or self._adopting[run].done():
                self._adopting[run] = self._spawn(self._adopt(run))
            await asyncio.shield(self._adopting[run])
        if run.task is None:
            raise StoreUnavailable("a read could not be given a task")
        return run.task

    def record_later(
        self, sender: str, record: Callable[[], Awaitable[object]], run: Run | None = None
    ) -> None:
        """Keep trying. Meanwhile the sender stands, and its lease is renewed if it can be."""

        async def keep_trying() -> None:
            odd = 0
            while odd < _ODD_TRIES:
                try:
                    await record()
                    break
                except StoreUnavailable:
                    pass
                except Exception:  # noqa: BLE001 - the lease lapses if it never succeeds
                    odd += 1
                    log.exception("a task's outcome could not be recorded")
                await asyncio.sleep(_RETRY_PAUSE)
            self._finish(sender, run)

        self._spawn(keep_trying())

    def cancel(self, *task_ids: str) -> None:
        """Interrupt these tasks, if they are running here."""
        wanted = set(task_ids)
        for run in self._runs:
            if run.task is not None and run.task.id in wanted:
                _interrupt(run, "cancelled")

    async def renew_leases(self) -> None:
        if ids := sorted(set(self._node.sending.copy().values())):
            self.cancel(*await self._ledger.renew(ids))

    async def drain(self, give_up: float) -> None:
        """What is still running at that moment is interrupted, and says how far it got."""
        await self._idle(give_up)
        for run in self._runs:
            _interrupt(run, "stopping")
        await self._idle(time.monotonic() + _LAST_WORDS)
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    async def _idle(self, give_up: float) -> None:
        while (self._runs or self._background) and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def _open(self, run: Run) -> None:
        sender = self._node.new_sender(run.task_id)
        try:
            new = await run.compute(new_task, run, self._ledger.codec.salt, sender)
            run.task = await self._ledger.open(new)
        except CommitInDoubt:
            stored = Run(
                run.request, run.action, run.caller, 0, run.call, task=new.event.task, previous=run.previous
            )
            self._give_up(stored, sender)
            raise
        except BaseException:
            del self._node.sending[sender]
            raise
        run.sender, run.uncertain = sender, run.uncertain or run.task.uncertain

    def _give_up(self, run: Run, sender: str) -> None:
        """The task may be stored as running here. Only this process knows that it sent nothing."""
        event: Event = Returned(sender)
        if run.action.effect == "write":
            # Its caller is told that it was not run.
            attempt = run.previous.attempt + 1 if run.previous else 1
            event = Answered(sender, attempt, reply_for(_NOT_SENT, "write"), reached=False)
        self.record_later(sender, partial(self._recorder.record, run, event))

    def _in_doubt(self, run: Run) -> Reply:
        """If the row is there, a worker will run it."""
        return replace(reply_for(_MAYBE_STORED, run.action.effect), task_id=run.task_id)

    def _outlasted(self, run: Run) -> None:
        if run.task is None:
            if run not in self._adopting:
                self._adopting[run] = self._spawn(self._adopt(run))
        elif run.answer_early:
            run.answer_early(outcome_of(run.task))

    async def _adopt(self, run: Run) -> None:
        try:
            await self._open(run)
        except Exception as error:  # noqa: BLE001 - with no task to point to, the caller waits on
            log.error("a slow read could not be given a task", cause=str(error))
        else:
            if run in self._adopting and (not run.asked or run.request.wait_left <= 0):
                self._outlasted(run)

    async def _record(self, run: Run, outcome: Reply, may_return: bool) -> Reply:
        recorder = self._recorder
        attended = run.answer_early is not None and outcome.status != "accepted"
        outcome, entry = await run.compute(recorder.with_entry, run, outcome, "call" if attended else "run")
        if run.presented and (outcome.truncated or run.presented[1].truncated):
            await recorder.whole_results.before_storing(run)
        event = _event_for(run, outcome, may_return)
        try:
            applied = await recorder.record(run, event, entry=entry)
        except Exception as error:  # noqa: BLE001 - whatever the database does, the caller is told the truth
            log.error("a task's outcome could not be recorded yet", cause=str(error))
            sender, run.sender = run.sender, ""
            self.record_later(sender, partial(recorder.record, run, event, entry=entry), run)
            # Once its lease lapses, another node runs an idempotent task again, and may succeed.
            may_yet_act = run.action.effect == "idempotent" and not outcome.acted
            if may_yet_act or not isinstance(event, Answered):
                return Reply("accepted")
            run.traced = attended
            return replace(outcome, warnings=[*outcome.warnings, _UNRECORDED])
        run.task = applied.task
        if applied.transition and applied.transition.reply is outcome:
            run.traced = attended
            return outcome
        # The task went on without this run. Short of the system's own yes, the ledger has the answer.
        return outcome if outcome.acted else outcome_of(run.task)

    def _finish(self, sender: str, run: Run | None) -> None:
        """The run can send no more, once what it could not stop has ended."""
        if run and (waited := next((each for each in run.lingering if not each.done()), None)):
            waited.add_done_callback(lambda _: self._finish(sender, run))
        else:
            del self._node.sending[sender]

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task


def _event_for(run: Run, outcome: Reply, may_return: bool) -> Event:
    task = run.task
    assert task is not None
    finished = task.effect == "read" or all(each.done() for each in run.lingering)
    if (
        finished
        and outcome.error
        and not (outcome.acted or outcome.degraded)
        and run.interrupted != "cancelled"
    ):
        if run.interrupted and outcome.error.code == "interrupted":
            return Interrupted(run.sender, outcome, run.reached)
        # Time in the queue is not limited, so a queued task need not end for the gateway's own stall.
        if run.stalled and task.call.mode == "async" and task.attempt < MAX_RUNS:
            return Interrupted(run.sender, outcome, run.reached)
        if may_return and not run.reached and outcome.error.retryable:
            return Returned(run.sender)
    cancelled = run.interrupted == "cancelled"
    idle = task.uncertain and all(each["outcome"] in ("business", "not_done") for each in run.attempts)
    return Answered(run.sender, task.attempt, outcome, run.reached, finished, cancelled, idle, run.uncertain)


def _interrupt(run: Run, why: Literal["cancelled", "stopping"]) -> None:
    if run.interrupted is None:
        run.interrupted = why
        if run.timer and run.timer.task:
            run.timer.task.cancel()

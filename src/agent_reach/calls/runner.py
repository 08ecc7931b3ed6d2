"""Owns the calls that this process is running, so that they outlive their callers."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from agent_reach.calls.call import Call, Handler
from agent_reach.calls.endings import Endings
from agent_reach.calls.records import current_reply, opening_for
from agent_reach.calls.timers import until_done
from agent_reach.ledger.capacity import Capacity
from agent_reach.ledger.store import Ledger, Move
from agent_reach.ledger.watcher import Watcher
from agent_reach.observe.logs import log
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply, TaskState
from agent_reach.store.database import StoreUnavailable

_UNRECORDED = "The gateway could not record this outcome yet, so the task may show otherwise for a while."
_STOPPED = Failure("not_done", "interrupted", "The gateway stopped before the answer came.", transient=True)
_UNTRACKED = Failure("not_done", "unavailable", "The gateway's database is unavailable.", transient=True)
_HOLD_POLL = 0.1


@dataclass(slots=True)
class _Run:
    call: Call
    # Somebody is waiting for its end, so its trace entry is that call's own.
    attended: bool
    # Its outcome is known and is being committed, which is worth waiting for.
    ending: bool = False


class Runner:
    def __init__(self, ledger: Ledger, endings: Endings, watcher: Watcher, execute: Handler) -> None:
        self._ledger = ledger
        self._endings = endings
        self._watcher = watcher
        self._execute = execute
        self._running: dict[asyncio.Task[Any], Call] = {}
        self._held: dict[str, Call] = {}
        self._draining = False
        self.room = Capacity("calls under way")
        # Between admission and the workers: a task was queued; these queues take no more.
        self.queued = asyncio.Event()
        self.run_due = endings.run_due
        self.full_lanes: set[str] = set()

    async def read(self, call: Call) -> Reply:
        """Execute a read. It touches the ledger only if it outlasts the caller's patience, or is deferred."""
        execution = self._own(call, self._execute(call))
        await until_done(execution, call.patience)
        if execution.cancelled():
            return reply_for(_STOPPED, "read")
        if execution.done() and execution.result().status != "accepted":
            return execution.result()
        opening = opening_for(call)
        try:
            await self._ledger.open(opening)
        except StoreUnavailable:
            reply = await execution
            return reply_for(_UNTRACKED, "read") if reply.status == "accepted" else reply
        call.task = opening.task
        return await self.run(call, execution)

    async def run(self, call: Call, execution: Awaitable[Reply] | None = None) -> Reply:
        """Execute a task that is committed as `EXECUTING`. It goes on if the caller stops waiting."""
        assert call.task is not None
        run = _Run(call, attended=True)
        running = self._own(call, self._finish(run, execution))
        try:
            await until_done(running, call.patience)
            if run.ending and not running.done():
                await asyncio.wait([running])
        finally:
            run.attended = False
        if running.done() and not running.cancelled() and running.result().status != "accepted":
            return running.result()
        return current_reply(await self._watcher.latest(call.task, call.patience))

    async def run_unattended(self, call: Call) -> None:
        await self._own(call, self._finish(_Run(call, attended=False), None))

    async def hold(self, call: Call, ready: Callable[[], bool]) -> bool:
        """Keep a claimed task unsent until it is ready or cancelled. False if it is not ours to run then."""
        task = call.task
        assert task is not None
        self._held[task.id] = call
        try:
            if not await self._ledger.hold(task):
                return False
            while not self._draining:
                if call.cancelled or ready():
                    return await self._ledger.release(task)
                await asyncio.sleep(_HOLD_POLL)
            # Its lease lapses, and it is queued again.
            return False
        finally:
            if self._held.get(task.id) is call:
                del self._held[task.id]

    def cancel(self, *task_ids: str) -> None:
        """Interrupt these tasks, if they are running here."""
        wanted = set(task_ids)
        for call in self._calls():
            if call.task is not None and call.task.id in wanted:
                call.cancel()

    async def renew_leases(self) -> None:
        if ids := list({call.task.id for call in self._calls() if call.task is not None}):
            self.cancel(*await self._ledger.renew(ids))

    async def drain(self, give_up: float) -> None:
        """What is still running at that moment is left to lapse, as after a crash."""
        self._draining = True
        while self._running and (left := give_up - time.monotonic()) > 0:
            await asyncio.wait(self._running, timeout=left)
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _calls(self) -> list[Call]:
        return [*self._running.values(), *self._held.values()]

    def _own(self, call: Call, work: Awaitable[Reply]) -> asyncio.Task[Reply]:
        running: asyncio.Task[Reply] = asyncio.ensure_future(work)
        self._running[running] = call
        call.running = running
        self.room.enter(call.lane)
        running.add_done_callback(self._disown)
        return running

    def _disown(self, running: asyncio.Task[Reply]) -> None:
        self.room.leave(self._running.pop(running).lane)

    async def _finish(self, run: _Run, execution: Awaitable[Reply] | None) -> Reply:
        call = run.call
        reply = await (execution or self._execute(call))
        run.ending = True
        attended = run.attended and reply.status != "accepted"
        move = await self._endings.plan(call, reply, _open_to(reply, call), "call" if attended else "run")
        if reply.degraded:
            # The action itself was not done, so there is nothing to check, and a twin is no duplicate.
            move.check_in, move.columns["blocks_until"] = None, None
        if call.cancelled:
            move.columns["cancel_requested"] = True
        try:
            if not await self._endings.commit(move) and not reply.ok:
                # The task went on without this run, and may have succeeded. The ledger has the answer.
                return Reply("accepted")
        except StoreUnavailable as error:
            log.error("a task's outcome could not be recorded yet", cause=str(error))
            self._own(call, self._commit_at_last(move, reply))
            reply = replace(reply, warnings=[*reply.warnings, _UNRECORDED])
        call.traced = attended
        return reply

    async def _commit_at_last(self, move: Move, reply: Reply) -> Reply:
        while True:
            await asyncio.sleep(0.5)
            try:
                await self._endings.commit(move)
            except StoreUnavailable:
                continue
            return reply


def _open_to(reply: Reply, call: Call) -> tuple[TaskState, ...]:
    """The states that this answer may replace. A task whose lease lapsed is settled by its late answer."""
    if reply.status == "unknown":
        return ("EXECUTING",)
    # The system's own yes outweighs a probe or an operator who found nothing before it came.
    return (
        ("EXECUTING", "UNKNOWN", "FAILED")
        if reply.ok and call.action.effect != "read"
        else ("EXECUTING", "UNKNOWN")
    )

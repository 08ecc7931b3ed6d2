"""Changing a task's course by hand: cancelling it, and settling an unknown write."""

from functools import partial
from typing import Any

from agent_reach.calls.cancellation import CANCELLED
from agent_reach.calls.endings import Endings
from agent_reach.calls.records import call_for
from agent_reach.calls.runner import Runner
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger import evidence, runs
from agent_reach.ledger.store import UNFINISHED, Ledger, TaskRecord
from agent_reach.ledger.watcher import Watcher
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database

# Long enough for another process to renew its lease, and so learn of the request.
_CANCEL_WAIT = 3.0


class Control:
    def __init__(
        self,
        database: Database,
        ledger: Ledger,
        catalog: Catalog,
        runner: Runner,
        endings: Endings,
        watcher: Watcher,
    ) -> None:
        self._database = database
        self._ledger = ledger
        self._catalog = catalog
        self._runner = runner
        self._endings = endings
        self._watcher = watcher

    async def cancel(self, task: TaskRecord) -> TaskRecord:
        """Certain while it is pending, and a request while it runs. A task that has ended stays as it is."""
        while task.state in UNFINISHED:
            if await self._stop_run(task):
                return await self._watcher.latest(task, _CANCEL_WAIT)
            if task.state != "EXECUTING":
                await self._cancel_idle(task)
            elif await self._ledger.request_cancel(task.id):
                self._runner.cancel(task.id)
                task = await self._watcher.latest(await self._reread(task), _CANCEL_WAIT)
                if task.state == "EXECUTING":
                    return task
            task = await self._reread(task)
        return task

    async def withdraw(self, task: TaskRecord) -> None:
        """Cancel it where that leaves no doubt."""
        # One that waits for a breaker begins another attempt before it sends, so this cannot hit that one.
        held = task.state == "EXECUTING" and task.request.get("held") == task.attempt
        unsent = (held or task.state in ("AWAITING_APPROVAL", "PENDING")) and not task.uncertain
        if not await self._stop_run(task) and unsent:
            await self._cancel_idle(task)

    async def resolve(
        self, task: TaskRecord, *, applied: bool, data: Any, operator: str, reason: str | None
    ) -> TaskRecord:
        """Record what an operator found out about an unknown write."""
        if task.state == "UNKNOWN":
            not_applied = Failure(
                "not_done", "not_applied", "An operator found that this did not happen.", True
            )
            found = ["An operator confirmed that the action was done."]
            reply = Reply("success", data, warnings=found) if applied else reply_for(not_applied, task.effect)
            move = await self._endings.plan(
                await call_for(task, self._catalog), reply, ["UNKNOWN"], "settlement"
            )
            detail = {"operator": operator, "reason": reason}
            finding = "applied" if applied else "not_applied"
            move.also.append(partial(evidence.keep, task_id=task.id, finding=finding, detail=detail))
            after = {"state": move.state, "reason": reason}
            audit = Audit("task.resolve", task.tenant, task.id, operator)
            move.also.append(partial(audit.keep, before={"state": task.state}, after=after))
            if await self._endings.commit(move):
                return await self._reread(task)
        state = (await self._reread(task)).state
        raise Refusal("conflict", f"Task {task.id} is {state}. Only an UNKNOWN task can be resolved.")

    async def _stop_run(self, task: TaskRecord) -> bool:
        """False unless it is a workflow under way, which ends once it has undone its steps."""
        if task.state != "WAITING" or not (await call_for(task, self._catalog)).action.calls:
            return False
        await self._database.transact(partial(runs.cancel, run_id=task.id))
        self._endings.run_due.set()
        return True

    async def _cancel_idle(self, task: TaskRecord) -> None:
        sent = task.state == "WAITING"
        reply = reply_for(CANCELLED, task.effect, uncertain=task.uncertain or sent)
        move = await self._endings.plan(
            await call_for(task, self._catalog), reply, [task.state], "settlement"
        )
        move.columns["cancel_requested"] = True
        if sent:
            # The outside system knows nothing of this, and may take all the time that it was given.
            move.deadline_in = None
        if await self._endings.commit(move):
            self._runner.cancel(task.id)

    async def _reread(self, task: TaskRecord) -> TaskRecord:
        return await self._ledger.by_id(task.id) or task

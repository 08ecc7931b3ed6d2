"""Finds the tasks whose process died, and those that waited too long for a system or a person."""

import asyncio

from agent_reach.approvals.decisions import EXPIRED
from agent_reach.calls.call import Call
from agent_reach.calls.cancellation import CANCELLED
from agent_reach.calls.endings import Endings
from agent_reach.calls.records import call_for
from agent_reach.calls.trace import entry_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger.store import OWNER_IS_DEAD, RESTORED, Ledger, Move, TaskRecord
from agent_reach.observe.logs import log
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply, ReplyError

_BATCH = 500
_INTERRUPTED = Failure("maybe_done", "interrupted", "The gateway stopped while this was running.", True)
_RESTORED = Failure(
    "maybe_done", "restored", "The gateway was restored from a backup made before this ended."
)
_NO_NOTICE = Failure("maybe_done", "timeout", "The system did not report the task's end in time.", True)


def requeued(call: Call, task: TaskRecord, why: ReplyError) -> Move:
    """Back to the queue, as a new attempt. Only for what is safe to repeat."""
    entry = entry_for(call, Reply("accepted", error=why, task_id=task.id), "settlement")
    move = Move(task, [task.state], "PENDING", None, entry, deadline_in=None, supersede=True)
    move.columns["uncertain"] = task.effect != "read"
    return move


class Recovery:
    def __init__(self, ledger: Ledger, catalog: Catalog, endings: Endings) -> None:
        self._ledger = ledger
        self._catalog = catalog
        self._endings = endings

    async def sweep(self) -> None:
        while tasks := await self._ledger.lapsed(_BATCH):
            moved = await asyncio.gather(*map(self._recover, tasks))
            if len(tasks) < _BATCH or not any(moved):
                return

    async def _recover(self, task: TaskRecord) -> bool:
        call = await call_for(task, self._catalog)
        if task.lease_until == RESTORED:
            # Not even an idempotent one may be repeated: its system may have forgotten the key by now.
            move = await self._endings.plan(call, reply_for(_RESTORED, "write"), ["EXECUTING"], "settlement")
        elif task.state == "WAITING":
            move = await self._endings.plan(
                call, reply_for(_NO_NOTICE, task.effect), ["WAITING"], "settlement"
            )
        elif task.state == "AWAITING_APPROVAL":
            reply = reply_for(EXPIRED, task.effect, uncertain=task.uncertain)
            move = await self._endings.plan(call, reply, [task.state], "settlement")
        elif task.request.get("held") == task.attempt:
            # It was waiting for a breaker, and had sent nothing.
            move = requeued(call, task, ReplyError(_INTERRUPTED.code, _INTERRUPTED.message))
            move.columns["uncertain"] = task.uncertain
        elif task.effect != "write" and not task.cancel_requested:
            # It keeps its deadline, so a task that kills its process every time still comes to an end.
            move = requeued(call, task, ReplyError(_INTERRUPTED.code, _INTERRUPTED.message))
        else:
            reply = reply_for(
                CANCELLED if task.cancel_requested else _INTERRUPTED, task.effect, uncertain=True
            )
            move = await self._endings.plan(call, reply, ["EXECUTING"], "settlement")
            if task.lease_until != OWNER_IS_DEAD and not call.action.spec.deferred:
                # The process may only be frozen, and can send the write at any time until its deadline.
                move.deadline_in = None
        move.if_lapsed = True
        moved = await self._endings.commit(move)
        if moved and task.state == "EXECUTING":
            log.warning("a task was interrupted", task_id=task.id, trace_id=task.trace_id, now=move.state)
        return moved

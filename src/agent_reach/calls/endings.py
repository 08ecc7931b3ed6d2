"""The one way in which a task gets an outcome, with the trace, callback, alert and check that go with it."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from agent_reach.calls.approval import request_for
from agent_reach.calls.call import Call
from agent_reach.calls.masking import Mask
from agent_reach.calls.records import state_for
from agent_reach.calls.shape import shaped, truncation_alert
from agent_reach.calls.trace import entry_for
from agent_reach.identity.origins import origin_of
from agent_reach.ledger import runs
from agent_reach.ledger.store import UNFINISHED, Ledger, Move, TaskRecord
from agent_reach.ledger.watcher import Watcher
from agent_reach.observe import outbox
from agent_reach.observe.alerts import Alert, Alerts, withdraw
from agent_reach.observe.traces import Traces
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Reply, Task, TaskState
from agent_reach.schema.results import cut_to_size
from agent_reach.store.database import Transaction

MAX_STORED_BYTES = 1024 * 1024
FIRST_CHECK = 1.0


class Endings:
    def __init__(self, ledger: Ledger, watcher: Watcher, alerts: Alerts, traces: Traces) -> None:
        self._traces = traces
        self._ledger = ledger
        self._watcher = watcher
        self._alerts = alerts
        # Set when there is new work of that kind, so that it need not wait for a poll.
        self.callback_owed = asyncio.Event()
        self.deferred = asyncio.Event()
        self.run_due = asyncio.Event()

    async def plan(self, call: Call, reply: Reply, from_states: Collection[TaskState], kind: str) -> Move:
        """The move that gives `call.task` this reply. The caller may add to it before `commit`."""
        return await call.compute(self._plan, call, reply, from_states, kind)

    async def settle(self, call: Call, reply: Reply, *from_states: TaskState) -> bool:
        """Give the task an outcome that did not come from running it."""
        return await self.commit(await self.plan(call, reply, from_states, "settlement"))

    async def commit(self, move: Move) -> bool:
        """False if the task had moved on."""
        made = await self._ledger.move(move)
        if made or move.trace.kind != "settlement":
            self._traces.committed(move.trace, move.ended_after)
        if not made:
            return False
        if move.state not in UNFINISHED:
            self._watcher.notice(replace(move.task, state=move.state, result=move.result))
        if move.state == "WAITING" or "parent" in move.task.request:
            self.run_due.set()
        if move.state == "WAITING":
            self.deferred.set()
        elif move.also:
            self.callback_owed.set()
        return True

    def add_alert(self, move: Move, alert: Alert) -> None:
        move.also.append(partial(self._alerts.store, alert=alert))

    def store_alert(self, tx: Transaction, alert: Alert) -> None:
        self._alerts.store(tx, alert)

    def _plan(self, call: Call, reply: Reply, from_states: Collection[TaskState], kind: str) -> Move:
        task = call.task
        assert task is not None
        reply.task_id, reply.trace_id, reply.version = task.id, task.trace_id, call.version
        told = shaped(reply, call.action, call.metadata.fields)
        state = state_for(told)
        move = Move(task, from_states, state, _stored(call, reply, told), entry_for(call, told, kind))
        reached = move.columns["reached"] = call.reached or state in ("SUCCEEDED", "UNKNOWN")
        if state == "WAITING":
            move.deadline_in = call.clock + call.time_allowed(True) - time.monotonic()
            return move
        if state == "UNKNOWN" and reply.data is None and task.state == "WAITING" and task.result:
            # What the system said as it took the job may be what a probe needs.
            move.result = (move.result or {}) | {"data": task.result["data"]}
        if state == "UNKNOWN" and task.state == "EXECUTING" and call.action.spec.deferred:
            # The system may have taken the job, and then has all the time that a waiting task has.
            allowed = max(call.time_allowed(True), task.budget)
            move.deadline_in = max(call.clock + allowed - time.monotonic(), 0.0)
        if parent := task.request.get("parent"):
            wrote = task.effect != "read" and told.status in ("success", "partial")
            move.also.append(partial(runs.wake, run_id=parent["task_id"], step_id=task.id, took_effect=wrote))
        if (undoes := task.request.get("undoes")) and told.ok:
            move.also.append(partial(withdraw, alert=Alert("compensation_failed", task.tenant, undoes, "")))
            move.also.append(partial(runs.mark_undone, task_id=undoes))
        if task.state == "AWAITING_APPROVAL":
            move.also.append(partial(withdraw, alert=request_for(task)))
        if rule := call.action.spec.reconcile:
            # A request that never left needs no check, and one could only find somebody else's work.
            move.check_in = FIRST_CHECK if state == "UNKNOWN" else rule.settle_after if reached else None
        if url := call.metadata.callback_url:
            body = jsonio.text(Task(task.id, state, task.action, task.trace_id, told))
            move.also.append(
                partial(outbox.owe, body=body, lane=f"{task.tenant}/{origin_of(url)}", task=task, url=url)
            )
        for alert in _alerts_for(call, task, told):
            self.add_alert(move, alert)
        return move


def _stored(call: Call, reply: Reply, told: Reply) -> dict[str, object]:
    """The whole result is kept, for the ids that the output schema hides, unless it is huge."""
    if told.error is not None:
        return told.to_dict()
    data, huge = cut_to_size(reply.data, MAX_STORED_BYTES)
    if huge:
        reply = shaped(reply, call.action, None) if reply.ok else replace(reply, data=data)
    return reply.to_dict()


def _alerts_for(call: Call, task: TaskRecord, told: Reply) -> list[Alert]:
    alerts = [truncation_alert(call)] if told.truncated else []
    if told.error is None:
        return alerts
    about = {"task_id": task.id, "trace_id": task.trace_id}
    if undoes := task.request.get("undoes"):
        message = f"{task.action} did not undo task {undoes}: {Mask(call, told).clean(told.error.message)}"
        alerts.append(Alert("compensation_failed", task.tenant, undoes, message, about))
    if told.status == "partial" and call.action.calls:
        message = f"A run of {task.action} stopped with steps left in place. See `task show {task.id}`."
        alerts.append(Alert("partial", task.tenant, task.id, message, about))
    elif told.error.code == "timeout":
        message = f"A task of {task.action} ran past its time, and was ended as {state_for(told)}."
        alerts.append(Alert("overdue", task.tenant, task.action, message, about))
    if told.status == "unknown" and call.action.spec.reconcile is None:
        message = (
            f"A write of {task.action} may or may not have happened, and the action has no `reconcile`. "
            "Find such tasks with `task list --state UNKNOWN`, and settle them with `task resolve`."
        )
        alerts.append(Alert("unknown_write", task.tenant, task.action, message, about))
    return alerts

"""Marks a call that a person must allow. The ledger then holds it."""

from collections.abc import Awaitable
from dataclasses import asdict, replace
from functools import partial

from agent_reach.calls.call import Call, Handler
from agent_reach.ledger.store import Opening, TaskRecord
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.protocol.replies import Reply


def approval(inner: Handler) -> Handler:
    def handle(call: Call) -> Awaitable[Reply]:
        if call.action.approval is not None:
            hold_if_needed(call)
        return inner(call)

    return handle


def hold_if_needed(call: Call) -> None:
    if (rule := call.action.approval) is None:
        return
    try:
        skipped = (
            rule.when and evaluate(rule.when, {"params": call.params, "caller": asdict(call.caller)}) is False
        )
    except ExpressionError:
        skipped = False
    if not skipped:
        call.held, call.mode = True, "async"


def with_request(opening: Opening, alerts: Alerts) -> Opening:
    """Asks for a person in the transaction that stores a held task."""
    if opening.task.state != "AWAITING_APPROVAL":
        return opening
    return replace(opening, also=[*opening.also, partial(alerts.store, alert=request_for(opening.task))])


def request_for(task: TaskRecord) -> Alert:
    """It stays open until the task is decided. It has no params, as it leaves the gateway."""
    message = (
        f"App {task.request['app']} asks to call {task.action}. See `approval list`, "
        f"and answer with `approval approve {task.id}` or `approval reject {task.id}`."
    )
    details = {"task_id": task.id, "trace_id": task.trace_id, "action": task.action}
    return Alert("approval_requested", task.tenant, task.id, message, details)

"""What the state machine tells agents and operators."""

from agent_reach.ledger.task import TaskRecord, node_of
from agent_reach.observe.alerts import Alert
from agent_reach.protocol.effects import Failure

_ADVICE = "Do not send it again: tell the user."

CANCELLED = Failure("business", "cancelled", "The task was cancelled.")
EXPIRED = Failure(
    "business", "approval_expired", f"Nobody approved this in time, so it was not done. {_ADVICE}"
)
INTERRUPTED = Failure("maybe_done", "interrupted", "The gateway stopped while this was running.", True)
RESTORED = Failure("maybe_done", "restored", "The gateway was restored from a backup made before this ended.")
NO_NOTICE = Failure("maybe_done", "timeout", "The system did not report the task's end in time.", True)
ONE_JOB_FAILED = Failure(
    "maybe_done", "upstream_error", "Its job failed, but an earlier attempt may have started another."
)
NOT_APPLIED = Failure(
    "not_done", "not_applied", "A check with the system found that this did not happen.", True
)
NOT_APPLIED_BY_HAND = Failure("not_done", "not_applied", "An operator found that this did not happen.", True)
NOT_APPLIED_BY_USER = Failure("not_done", "not_applied", "The user found that this did not happen.", True)
HELD_ANEW = "It was approved, and the policy now asks for another approval. Do not send it again."
APPROVED = "It was approved."
FLOOD = "its app holds calls faster than people can be told of them."

# Each follows "Task X of ACTION".
LATE_SUCCESS = "was settled as not done, but the system now reports it done. It is corrected to SUCCEEDED."
LATE_PART = "was settled as not done, but the system now reports it done in part."
EARLIER_SUCCESS = "was sent again, but the system now reports an earlier run done. Look for a duplicate."
CORRECTED = "was recorded as failed, but took effect. Its record is corrected to SUCCEEDED."
REFUSED_BUT_THERE = "was refused, but the system has what it asked for."
MISSING = "succeeded, but the system does not have it."
LOST = "was lost on its way, and is now FAILED."
JOB_UNHEARD = (
    "stays unknown: the system took the job and has not reported its end, so it may still be running. "
    "If it is certainly lost, use `task resolve`."
)
INCONCLUSIVE = "is still unknown, as its probe settles nothing. See `task show`, and use `task resolve`."


def rejection(reason: str | None) -> Failure:
    why = f" Their reason: {reason.rstrip('.。')}." if reason else ""
    return Failure(
        "business", "approval_rejected", f"An approver rejected this, so it was not done.{why} {_ADVICE}"
    )


def compensation(undo_id: str) -> Failure:
    message = "This was reported as failed but had taken effect, so it is being undone."
    return Failure("business", "compensated", message, details={"task_id": undo_id})


def rivalled(task: TaskRecord, rival: str) -> str:
    if task.state == "UNKNOWN":
        return f"is still unknown: what its probe finds may be the work of task {rival}. Use `task resolve`."
    return f"failed, and what the system has may be the work of task {rival}. Nothing was changed."


def still_sending(task: TaskRecord) -> str:
    node = node_of(task.senders[0])
    return (
        f"stays unknown, because node {node} or a program that it started may still send it. "
        f"If that node is gone for good, say so with `node retire {node}`."
    )


def alert(kind: str, task: TaskRecord, what: str) -> Alert:
    """A mismatch is one alert for each task, and the others one for each action."""
    subject = task.id if kind == "mismatch" else task.action
    return Alert(kind, task.tenant, subject, f"Task {task.id} of {task.action} {what}", _about(task))


def approval_request(task: TaskRecord) -> Alert:
    """It stays open until the task is decided. It has no params, as it leaves the gateway."""
    message = (
        f"App {task.call.app} asks to call {task.action}. See `approval list`, "
        f"and answer with `approval approve {task.id}` or `approval reject {task.id}`."
    )
    if all(each.approvers for each in task.call.required):
        message = (
            f"App {task.call.app} asks to call {task.action}. Its approvers decide at {task.approval_url}, "
            f"and an operator can end it with `task cancel {task.id}`."
        )
    return Alert("approval_requested", task.tenant, task.id, message, _about(task) | {"action": task.action})


def notify_failed(task: TaskRecord, held_id: str, action: str, why: str) -> Alert:
    """One alert for each notifying action. `task` is the held call's, or the notice's."""
    message = f"{action} may not have told the approvers of task {held_id}: {why} See `approval list`."
    return Alert("notify_failed", task.tenant, action, message, _about(task))


def partial_run(task: TaskRecord) -> Alert:
    message = f"A run of {task.action} stopped with steps left in place. See `task show {task.id}`."
    return Alert("partial", task.tenant, task.id, message, _about(task))


def overdue(task: TaskRecord) -> Alert:
    message = f"A task of {task.action} ran past its time, and was ended as {task.state}."
    return Alert("overdue", task.tenant, task.action, message, _about(task))


def unprobed(task: TaskRecord, advice: str) -> Alert:
    message = (
        f"A write of {task.action} may or may not have happened, and the action has no `reconcile`. "
        "Find such tasks with `task list --state UNKNOWN`, and settle them with `task resolve`."
    )
    return Alert("unknown_write", task.tenant, task.action, message + advice, _about(task))


def undo_failed(task: TaskRecord, undone: str, why: str) -> Alert:
    return Alert("compensation_failed", task.tenant, undone, why, _about(task))


def _about(task: TaskRecord) -> dict[str, str]:
    return {"task_id": task.id, "trace_id": task.trace_id}

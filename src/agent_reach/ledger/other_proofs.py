"""A write that is repeated under its key, but with another proof of whom it is for.

Each proven user has keys of their own. So a repeat that has lost its token, or whose app has begun to vouch
for users, would look like a new write. It may not run, nor be told an outcome that could be another's.
"""

from agent_reach.ledger.task import TaskRecord
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import Caller


def may_be_repeated_by(first: TaskRecord, action: str, user_id: str | None) -> bool:
    same_person = (first.call.metadata.user_id or user_id) == user_id
    return same_person and first.action == action and first.blocks_until is not None


def may_know_of(caller: Caller, task: TaskRecord) -> bool:
    """Of a task of the caller's app. Whoever vouches for a user is the app, and may know of the app's own."""
    if task.app_id != caller.app_id:
        return False
    if (user := caller.user) is None:
        return task.user_key is None
    return task.user_key == user.key or (task.user_key is None and user.issuer == caller.app_id)


def used_with_other_proof(caller: Caller, first: TaskRecord | None = None) -> Refusal:
    return Refusal(
        "idempotency_conflict",
        "This idempotency key was first sent with another proof of its user, or with none, and that call may "
        "have taken effect. Do not use a new key. Repeat the call as it was first sent, or look at its task.",
        details={"task_id": first.id} if first and may_know_of(caller, first) else None,
    )

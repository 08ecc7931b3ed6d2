"""Commits a write to the ledger before it is sent, and refuses its duplicates."""

import msgspec

from agent_reach.pipeline.call import Call, Handler, Layer
from agent_reach.pipeline.replay import digest, key_of
from agent_reach.pipeline.runner import Runner
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Reply, rejected
from agent_reach.store.ledger import Duplicate, Ledger, Opening, TaskRecord


def ledger(tasks: Ledger, runner: Runner) -> Layer:
    def layer(inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            if call.action.effect == "read":
                return await inner(call)
            opening = opening_for(call)
            # Commit before sending. After a crash, only this row shows that the write may have left.
            if twin := await tasks.open(opening):
                return _duplicate(twin)
            call.task, call.uncertain = opening.task, opening.task.uncertain
            return await runner.run(call, inner)

        return handle

    return layer


def opening_for(call: Call) -> Opening:
    action, caller, about, previous = call.action, call.caller, call.metadata, call.previous
    identity = (caller.app_id, caller.user_id or None, caller.session_id or None, action.name, call.params)
    task = TaskRecord(
        id=previous.id if previous else new_id(),
        tenant=caller.tenant,
        app_id=caller.app_id,
        action=action.name,
        version_id=action.version.id,
        effect=action.effect,
        trace_id=call.trace_id,
        state="EXECUTING",
        attempt=previous.attempt + 1 if previous else 1,
        uncertain=previous is not None and previous.state == "UNKNOWN",
        key=key_of(call),
        fingerprint=digest(*identity) if action.effect == "write" else None,
        duplicate_window=action.duplicate_window,
        request={
            "app": caller.app,
            "mode": call.mode,
            "metadata": msgspec.to_builtins(about),
            "sent": digest(call.sent),
            "params": call.params,
        },
        created_at=previous.created_at if previous else 0.0,
    )
    guarded = not about.allow_duplicate
    return Opening(task, guarded, guarded and (about.from_model or not about.idempotency_key))


def _duplicate(twin: Duplicate) -> Reply:
    if twin.state == "SUCCEEDED":
        message = "This exact write was already done a moment ago. Do not send it again"
    elif twin.state == "UNKNOWN":
        message = "An identical write may already have taken effect. Do not send it again"
    else:
        message = "An identical write is still under way. Do not send it again"
    reply = rejected(
        "duplicate_write",
        f"{message}; task {twin.task_id} has its outcome.",
        details={"task_id": twin.task_id, "state": twin.state},
    )
    reply.task_id = twin.task_id
    return reply

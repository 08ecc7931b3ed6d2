"""Between a call and its row in the ledger."""

import hashlib
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from agent_reach.calls.call import Call
from agent_reach.calls.masking import Mask, credentials_of, is_sensitive
from agent_reach.calls.shape import shaped
from agent_reach.catalog.catalog import Catalog
from agent_reach.identity.apps import App
from agent_reach.ledger import runs
from agent_reach.ledger.store import UNFINISHED, Opening, TaskRecord
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Reply, Task, TaskState
from agent_reach.protocol.requests import Metadata
from agent_reach.store import sealing

_AWAITING = "A person must approve this before it runs. Do not send it again: tell the user that it waits."
_CANCELLING = ("cancelled", "approval_rejected", "approval_expired")


def digest(*parts: Any) -> str:
    return hashlib.sha256(jsonio.canonical(_by_value(list(parts)))).hexdigest()[:32]


def _by_value(value: Any) -> Any:
    """5.0 and 5 are one amount."""
    if isinstance(value, dict):
        return {key: _by_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_by_value(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def key_of(call: Call) -> str | None:
    key = call.metadata.idempotency_key or call.nonce
    if not key or (call.action.effect == "read" and call.mode != "async" and call.action.approval is None):
        return None
    return digest(call.app.id, key)


def opening_for(call: Call) -> Opening:
    action, caller, about, previous = call.action, call.caller, call.metadata, call.previous
    identity = (caller.app_id, caller.user_id or None, caller.session_id or None, action.name, call.params)
    attempt = previous.attempt + 1 if previous else 1
    in_doubt = previous if previous and previous.state == "UNKNOWN" else None
    task = TaskRecord(
        id=call.task_id,
        tenant=caller.tenant,
        app_id=caller.app_id,
        action=action.name,
        version_id=action.version.id,
        effect=action.effect,
        trace_id=call.trace_id,
        state=_first_state(call),
        attempt=attempt,
        uncertain=in_doubt is not None,
        key=key_of(call),
        fingerprint=None if action.effect == "read" else digest(sealing.salt(), *identity),
        duplicate_window=action.duplicate_window,
        request={
            "app": caller.app,
            "mode": call.mode,
            "metadata": msgspec.to_builtins(about),
            "sent": digest(call.sent),
            "params": call.params,
            **({"nonce": call.nonce} if action.spec.fallback else {}),
            **({"stands_in": call.stands_in} if call.stands_in else {}),
            **({"traceparent": call.traceparent} if call.traceparent else {}),
            # The system may still hold the completion URL of a run that is in doubt.
            "round": in_doubt.request["round"] if in_doubt else attempt,
        },
        lane=call.lane,
        rank=-(about.priority or 0),
        budget=call.time_allowed(call.mode == "async"),
        created_at=previous.created_at if previous else 0.0,
    )
    pasted = [call.params, about.reason]
    if is_sensitive(call) or credentials_of(call).clean(pasted) is not pasted:
        task.request["sensitive"] = list(call.inherited)
    also = [partial(runs.start, record=task)] if task.state == "WAITING" else []
    if call.place is not None:
        task.request["parent"] = call.parent
        if call.place.no_fallback:
            task.request["no_fallback"] = True
        also.append(partial(runs.link, place=call.place, task_id=task.id))
    if in_doubt:
        # It is the same request under the same id, and the twin in its way would be itself.
        unfinished = recent = False
    elif about.allow_duplicate or action.effect != "write":
        unfinished, recent = action.spec.keyed and not about.allow_duplicate, False
    else:
        unfinished, recent = True, about.from_model or not about.idempotency_key
    return Opening(task, unfinished, recent, also, action.approval.expires_after if action.approval else 0.0)


def _first_state(call: Call) -> TaskState:
    if call.held:
        return "AWAITING_APPROVAL"
    return "WAITING" if call.action.calls else "PENDING" if call.mode == "async" else "EXECUTING"


def may_fall_back(request: dict[str, Any]) -> bool:
    """Not a fallback, so that no chain can grow, nor an undo, nor a step of either."""
    return request.keys().isdisjoint(("stands_in", "undoes", "no_fallback"))


def current_reply(task: TaskRecord) -> Reply:
    """Not yet shaped."""
    if task.state in UNFINISHED:
        warnings = [_AWAITING] if task.state == "AWAITING_APPROVAL" else []
        return Reply("accepted", trace_id=task.trace_id, task_id=task.id, warnings=warnings)
    reply = Reply.from_dict(task.result)
    # An unknown task may hold data for its probe.
    return reply if reply.ok else replace(reply, data=None)


def reply_taken_by(call: Call, task: TaskRecord) -> Reply:
    """A workflow's result can hold sensitive values of its steps, which this call's trace must mask too."""
    call.inherited = (*call.inherited, *task.request.get("sensitive", ()))
    return current_reply(task)


def state_for(reply: Reply) -> TaskState:
    if reply.error is None:
        return "SUCCEEDED" if reply.ok else "WAITING"
    if reply.status == "unknown":
        return "UNKNOWN"
    if reply.status == "partial":
        return "FAILED"
    return (
        "TIMEOUT"
        if reply.error.code == "timeout"
        else "CANCELLED"
        if reply.error.code in _CANCELLING
        else "FAILED"
    )


async def call_for(task: TaskRecord, catalog: Catalog) -> Call:
    """The call that made the task, on the version that it began with."""
    request = task.request
    app = App(task.app_id, task.tenant, request["app"], scopes=[])
    metadata = msgspec.convert(request["metadata"], Metadata)
    call = Call(app, task.action, None, metadata, task.trace_id, request["mode"])
    call.use((await catalog.version(task.version_id)).actions[task.action])
    call.params, call.task, call.uncertain = request["params"], task, task.uncertain
    call.reached, call.inherited = task.reached, tuple(request.get("sensitive", ()))
    call.stands_in = request.get("stands_in")
    call.traceparent = request.get("traceparent")
    return call


async def view_of(task: TaskRecord, catalog: Catalog) -> Task:
    """The task as its app sees it."""
    call = await call_for(task, catalog)
    reply = shaped(current_reply(task), call.action, call.metadata.fields)
    reply.version = call.version
    return Task(task.id, task.state, task.action, task.trace_id, reply)


async def masked_view_of(task: TaskRecord, catalog: Catalog) -> dict[str, Any]:
    """The task's params, metadata and result, as an operator sees them."""
    mask = Mask(await call_for(task, catalog), (await view_of(task, catalog)).result)
    metadata = dict(task.request["metadata"])
    if reason := metadata.get("reason"):
        metadata["reason"] = mask.clean(reason)
    return {"params": mask.params, "metadata": metadata, "result": mask.reply}

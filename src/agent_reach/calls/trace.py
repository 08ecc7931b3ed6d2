"""Stores a trace of every call, and turns whatever the layers raise into a reply."""

import time
from typing import Any

from msgspec import Raw

from agent_reach.calls.call import BULKY, Call, Handler, Layer
from agent_reach.calls.masking import Mask, credentials_of, is_sensitive
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.identity.apps import App
from agent_reach.observe.logs import current_trace, hiding, log
from agent_reach.observe.trace_rows import TraceEntry
from agent_reach.observe.traces import Traces
from agent_reach.protocol import jsonio
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.ids import new_id, quick_id
from agent_reach.protocol.replies import Refusal, Reply, rejected
from agent_reach.schema.results import cut_to_size
from agent_reach.store.database import StoreUnavailable

MAX_PART_BYTES = 32 * 1024


def trace(traces: Traces) -> Layer:
    def layer(inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            token = current_trace.set(call.trace_id)
            try:
                try:
                    reply = await inner(call)
                except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
                    reply = _reply_after(error, call)
                reply.trace_id = call.trace_id
                reply.version = reply.version or call.version
                if not call.traced:
                    heavy = call.size > BULKY and is_sensitive(call)
                    entry = await call.compute(entry_for, call, reply) if heavy else entry_for(call, reply)
                    traces.add(entry, has_task=call.task is not None)
                if reply.error:
                    say = log.warning if reply.status in ("system_error", "unknown") else log.debug
                    message = reply.error.message
                    if call.version and is_sensitive(call):
                        message = Mask(call, reply).clean(message)
                    say(message, action=call.name, status=reply.status, code=reply.error.code)
                return reply
            finally:
                current_trace.reset(token)

        return handle

    return layer


def refusal_for(error: Exception) -> Reply:
    """The answer to a request that `error` stopped before anything was sent."""
    if isinstance(error, Refusal):
        return error.reply
    if isinstance(error, StoreUnavailable):
        log.error("the database is unavailable", cause=str(error))
        message = (
            "The gateway's database is locked, full or away, so this request was not run. Try again shortly."
        )
        return rejected("unavailable", message, retry_after=1)
    log.error("a request failed inside the gateway", exc_info=error)
    return rejected("unavailable", "The gateway failed, and did not run this. Give an operator the trace id.")


def _reply_after(error: Exception, call: Call) -> Reply:
    if call.task is None and isinstance(error, Refusal):
        return error.reply
    with hiding(call.trace_id, Mask(call).clean):
        if call.task is None:
            return refusal_for(error)
        log.error("a task failed inside the gateway", exc_info=error)
    reply = reply_for(Failure("maybe_done", "internal_error", "The gateway failed."), call.task.effect)
    reply.task_id = call.task.id
    return reply


def entry_for(call: Call, reply: Reply, kind: str = "call") -> TraceEntry:
    caller, about, result = call.caller, call.metadata, jsonio.dumps(reply.data)
    detail = {
        "app": caller.app,
        "address": call.address,
        "agent_id": caller.agent_id,
        "parent": call.parent,
        "mode": call.mode,
        "reason": about.reason,
        "idempotency_key": about.idempotency_key,
        "params_sent": call.sent,
        "params": call.params,
        "repairs": call.repairs,
        "attempts": call.attempts,
        "result": Raw(result),
        "error": reply.error,
        "replayed": reply.replayed,
        "truncated": reply.truncated,
        "warnings": reply.warnings,
    }
    if call.traceparent:
        detail["traceparent"] = call.traceparent
    counts_as: str = reply.status
    if reply.degraded:
        detail["degraded"] = True
        # An accepted fallback is a task of its own, whose end would not count this call.
        counts_as = "degraded" if reply.error is None else counts_as
    if is_sensitive(call):
        detail |= _masked(call, reply)
    return TraceEntry(
        quick_id(),
        call.trace_id,
        kind,
        caller.tenant,
        caller.app_id,
        caller.session_id,
        caller.user_id,
        call.name,
        reply.version or call.version,
        reply.task_id,
        reply.status,
        reply.error.code if reply.error else None,
        call.started_at,
        round((time.monotonic() - call.clock) * 1000, 3),
        _bounded(detail, credentials_of(call)),
        call.action.version.name if call.version else None,
        call.mode,
        "replayed" if reply.replayed else counts_as,
        # A step or a fallback answers to another call, and not to a model.
        0 if call.parent or call.stands_in else len(jsonio.dumps(reply.error) if reply.error else result),
    )


def entry_for_unread(app: App | None, reply: Reply, address: str | None = None) -> TraceEntry:
    """For a request that was refused before it became a call. A stranger's text is not stored."""
    detail: dict[str, Any] = {
        "app": app and app.name,
        "address": address,
        "attempts": [],
        "error": reply.error,
    }
    return TraceEntry(
        id=new_id(),
        trace_id=reply.trace_id,
        kind="call",
        tenant=app.tenant if app else None,
        app_id=app.id if app else None,
        status=reply.status,
        code=reply.error.code if reply.error else None,
        started_at=time.time(),
        duration_ms=0.0,
        detail=jsonio.text(detail),
        size=len(jsonio.dumps(reply.error)),
        session_id=None,
        user_id=None,
        action=None,
        version=None,
        task_id=None,
    )


def _masked(call: Call, reply: Reply) -> dict[str, Any]:
    mask = Mask(call, reply)
    if call.version is None:
        # Its refusal quotes no param.
        return {"params_sent": mask.sent, "reason": mask.clean(call.metadata.reason)}
    shown = mask.reply
    return {
        "reason": mask.clean(call.metadata.reason),
        "params_sent": mask.sent,
        "params": mask.params,
        "repairs": mask.clean(call.repairs),
        "result": shown.data,
        "error": shown.error,
        "warnings": shown.warnings,
    }


def _bounded(detail: dict[str, Any], credentials: Scrubber) -> str:
    encoded = jsonio.dumps(detail)
    if credentials.suspects(encoded):
        # Somebody may have pasted one into the call. It goes before the cut, which could leave half of it.
        detail = {part: credentials.clean(value) for part, value in jsonio.trusted_loads(encoded).items()}
        encoded = jsonio.dumps(detail)
    if len(encoded) > MAX_PART_BYTES:
        if isinstance(detail["result"], Raw):
            detail["result"] = jsonio.trusted_loads(detail["result"])
        cuts = {
            part: cut_to_size(detail[part], MAX_PART_BYTES)
            for part in ("reason", "params_sent", "params", "result")
        }
        detail |= {part: value for part, (value, _) in cuts.items()}
        encoded = jsonio.dumps(detail | {"cut_in_trace": [part for part, (_, cut) in cuts.items() if cut]})
    return encoded.decode()

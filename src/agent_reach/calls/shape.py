"""Gives a model little: the declared fields, those it asked for, and no more than fits."""

from dataclasses import replace

from agent_reach.calls.call import Call, Handler, Layer
from agent_reach.catalog.versions import Action
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.observe.logs import log
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply
from agent_reach.schema.results import cut_to_size, pick_fields


def shape(alerts: Alerts) -> Layer:
    def layer(inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            reply = await inner(call)
            reply = await call.compute(shaped, reply, call.action, call.metadata.fields)
            # A task raises its own, when it ends.
            if reply.truncated and reply.task_id is None:
                alerts.note(truncation_alert(call))
            return reply

        return handle

    return layer


def truncation_alert(call: Call) -> Alert:
    message = (
        f"A result of {call.name} was cut to {call.action.max_response_bytes} bytes. "
        "Narrow its output_schema, page it, or raise max_response_bytes."
    )
    return Alert("truncated", call.caller.tenant, call.name, message, {"trace_id": call.trace_id})


def shaped(reply: Reply, action: Action, fields: list[str] | None) -> Reply:
    """Leaves `reply` as it is, because the ledger keeps the whole result."""
    if reply.status == "accepted":
        return replace(reply, data=None)
    # A fallback's result has the shape of its own action.
    stood_in = reply.degraded and not action.calls
    if reply.status != "success" or stood_in or (reply.data is None and reply.warnings):
        return reply
    try:
        data, problems = (reply.data, []) if reply.truncated else action.results.conform(reply.data)
        data, warnings = pick_fields(data, fields) if fields else (data, [])
        data, truncated = cut_to_size(data, action.max_response_bytes)
    except Exception:  # noqa: BLE001 - a write that took effect stays a success
        log.exception("a result could not be shaped", action=action.name)
        data, problems, warnings, truncated = None, ["The gateway could not check it."], [], False
    if problems:
        problem = f"The system's answer does not fit the action's output schema. {' '.join(problems)}"
        if action.effect == "read":
            failed = reply_for(Failure("not_done", "invalid_result", problem), "read")
            return replace(reply, status=failed.status, data=None, error=failed.error)
        warnings.append(f"The action was done. {problem}")
    if truncated:
        again = "Ask for less, or for fewer fields." if action.effect == "read" else "The action was done."
        warnings.append(f"The result was cut to {action.max_response_bytes} bytes. {again}")
    elif data is reply.data and not warnings:
        return reply
    warnings, truncated = list(dict.fromkeys(reply.warnings + warnings)), truncated or reply.truncated
    # Spelt out, since `replace` is several times slower.
    about = (reply.trace_id, reply.task_id, reply.version, reply.replayed)
    return Reply(reply.status, data, reply.error, *about, truncated, reply.degraded, warnings)

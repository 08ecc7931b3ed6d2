"""The one way out. Every reply, poll, callback and chunk, and what a workflow's steps see, is made here.

A model gets little: the declared fields, those it asked for, and no more than fits. Credentials are scrubbed
before this, as each attempt ends, so that they are never stored. `whole_results.py` keeps what does not fit.
"""

import sys
from copy import copy
from dataclasses import replace
from typing import Any

from agent_reach.calls.beside_data import narrowed, within_rules, within_size
from agent_reach.calls.cuts import Place, places_cut
from agent_reach.calls.redacted import redacted, withheld
from agent_reach.catalog.versions import Action
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.task import CALLER, UNFINISHED, Held, TaskRecord
from agent_reach.net.offload import OffloadFailed, offload
from agent_reach.observe.logs import log
from agent_reach.policy.redaction import Redactor
from agent_reach.protocol.content import CONTENT
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.jsonio import Packed, dumps, packed, unpacked
from agent_reach.protocol.replies import Reply
from agent_reach.schema.results import ResultRules, cut_to_size, pick_fields

MAX_STORED_BYTES = 1024 * 1024
SAMPLE_BYTES = 32 * 1024
CUT = "The result was cut to"
WITHHELD = "The result is withheld, because the caller lost its access during the call. The task has it."
_AWAITING = "A person must approve this before it runs. Do not send it again: tell the user that it waits."
_CONNECTING = (
    "This waits until the user connects their own {credential} account, and then goes on by itself. Earlier "
    "steps may have been done. Do not send it again. Show the user this link: {url}"
)
_STEP_AWAITING = (
    "A person must approve a step of this before it goes on. Earlier steps may have been done. "
    "Do not send it again: tell the user that it waits."
)


class Unkept(dict[str, Any]):
    """A `meta.cut` that names no file yet. It carries what the file will hold."""

    whole: bytes
    places: list[Place]


def present(outcome: Reply, action: Action, fields: list[str] | None) -> Reply:
    """Leaves `outcome` as it is, because the ledger keeps the whole result."""
    if outcome.status == "accepted":
        return replace(outcome, data=None)
    # A fallback's result has the shape of its own action.
    from_fallback = outcome.degraded and not action.calls
    has_blocks = outcome.meta is not None and CONTENT in outcome.meta
    if not outcome.acted or from_fallback or (outcome.data is None and (outcome.warnings or outcome.error)):
        if not has_blocks or from_fallback:
            return outcome
        return narrowed(outcome, None) if outcome.acted else within_size(outcome, action.max_response_bytes)
    try:
        whole = unpacked(outcome.data)
        declared, problems = (whole, []) if outcome.truncated else action.results.conform(whole)
        data, warnings = pick_fields(declared, fields) if fields else (declared, [])
        if has_blocks:
            outcome = within_rules(outcome, whole, declared, data, bool(fields))
        # What was cut before is all that is left, and `meta.cut` counts it.
        data, cut = (data, None) if outcome.truncated else _cut(data, action.max_response_bytes)
    except Exception:  # noqa: BLE001 - a write that took effect stays a success
        log.exception("a result could not be shaped", action=action.name)
        data, problems, warnings, cut = None, ["The gateway could not check it."], [], None
        outcome = narrowed(outcome, None)
    if problems:
        problem = f"The system's answer does not fit the action's output schema. {' '.join(problems)}"
        if action.effect == "read":
            failed = reply_for(Failure("not_done", "invalid_result", problem), "read")
            return replace(narrowed(outcome, None), status=failed.status, data=None, error=failed.error)
        warnings.append(f"The action was done. {problem}" if outcome.ok else problem)
    meta = outcome.meta
    if cut:
        done = " The action was done, so do not repeat it." if outcome.ok and action.effect != "read" else ""
        warnings.append(f"{CUT} {action.max_response_bytes} bytes: `data` has {cut.places[0]}.{done}")
        meta = (meta or {}) | {"cut": cut}
    elif data is outcome.data and not warnings:
        return within_size(outcome, action.max_response_bytes) if has_blocks else outcome
    warnings = list(dict.fromkeys(outcome.warnings + warnings))
    # Spelt out, since `replace` is several times slower.
    about = (outcome.trace_id, outcome.task_id, outcome.version, outcome.replayed)
    marks = (cut is not None or outcome.truncated, outcome.degraded, warnings, meta)
    reply = Reply(outcome.status, data, outcome.error, *about, *marks)
    return within_size(reply, action.max_response_bytes) if has_blocks else reply


def present_redacted(outcome: Reply, action: Action, fields: list[str] | None, redactor: Redactor) -> Reply:
    """`present` for an agent whose tenant hides something of the action. Its `data` may be `Packed`.

    Values are hidden after the output schema has seen them, and before `fields` or a cut can part one from
    its name or its other half.
    """
    if outcome.status in ("accepted", "rejected"):
        return present(outcome, action, fields)
    try:
        reply = _uncut(outcome, action)
        reply = redacted(reply, redactor, cut=outcome.truncated, blobs=action.spec.gives_blobs)
        if reply.acted and reply.data is not None:
            # What is left to do needs no schema, which a marker need not fit.
            schemaless = copy(action)
            schemaless.results = ResultRules(None)
            reply = replace(
                present(replace(reply, degraded=False), schemaless, fields), degraded=reply.degraded
            )
        return _packed(within_size(reply, action.max_response_bytes))
    except Exception as error:  # noqa: BLE001 - a write that took effect stays a success
        log.error("a result could not be redacted", action=action.name, cause=type(error).__name__)
        return withheld(outcome, action.effect)


def _uncut(outcome: Reply, action: Action) -> Reply:
    unbounded = copy(action)
    unbounded.results, unbounded.max_response_bytes = action.results, sys.maxsize
    reply = present(replace(outcome, data=unpacked(outcome.data)), unbounded, None)
    if not (reply.meta and "cut" in reply.meta):
        return reply
    # The file of an earlier cut has the true values.
    warnings = [
        f"{CUT} a part. The rest is not at hand." if each.startswith(CUT) else each for each in reply.warnings
    ]
    return replace(
        reply, warnings=warnings, meta={key: each for key, each in reply.meta.items() if key != "cut"}
    )


def _cut(data: Any, limit: int) -> tuple[Any, Unkept | None]:
    if len(whole := dumps(data)) <= limit:
        return data, None
    part = cut_to_size(data, limit, whole_items=True)[0]
    places = places_cut(data, part)
    cut = Unkept(places[0].as_meta(None))
    cut.whole, cut.places = whole, places
    return part, cut


def to_store(outcome: Reply, told: Reply, action: Action) -> Reply:
    """The whole result is kept, for the ids that the output schema hides, unless it is huge."""
    if told.error is not None and not told.acted:
        return told
    # A result that was told as it is has been measured already.
    if (
        told is outcome
        and outcome.ok
        and not outcome.degraded
        and action.max_response_bytes <= MAX_STORED_BYTES
    ):
        return outcome
    if len(dumps(outcome.data)) <= MAX_STORED_BYTES:
        return outcome
    if outcome.acted:
        return present(outcome, action, None)
    return replace(outcome, data=cut_to_size(unpacked(outcome.data), MAX_STORED_BYTES)[0])


async def presented(tenant: str, outcome: Reply, action: Action, fields: list[str] | None) -> Reply:
    """`present`, in another process if the result is `Packed`."""
    if not isinstance(outcome.data, Packed):
        return present(outcome, action, fields)
    try:
        return await offload(tenant, len(outcome.data.json), _told, outcome, action, fields)
    except OffloadFailed as failure:
        return _unshaped(outcome, action, failure)


async def stored_and_told(
    tenant: str, outcome: Reply, action: Action, fields: list[str] | None
) -> tuple[Reply, Reply]:
    """`to_store` and `present` of a `Packed` result, in another process."""
    try:
        return await offload(tenant, len(outcome.data.json), _stored_and_told, outcome, action, fields)
    except OffloadFailed as failure:
        return (reply := _unshaped(outcome, action, failure)), reply


def _told(outcome: Reply, action: Action, fields: list[str] | None) -> Reply:
    return _packed(present(replace(outcome, data=unpacked(outcome.data)), action, fields))


def _stored_and_told(outcome: Reply, action: Action, fields: list[str] | None) -> tuple[Reply, Reply]:
    huge, whole = len(outcome.data.json) > MAX_STORED_BYTES, replace(outcome, data=unpacked(outcome.data))
    told = present(whole, action, fields)
    # With no `fields`, presenting it again would give the same.
    stored = told if huge and outcome.acted and not fields else to_store(whole, told, action)
    small = _packed(told)
    return small if stored is told else outcome if stored is whole else _packed(stored), small


def _packed(reply: Reply) -> Reply:
    return replace(reply, data=with_sample(reply.data))


def with_sample(value: Any) -> Any:
    """As `jsonio.packed`."""
    if isinstance(data := packed(value), Packed):
        data.sample = cut_to_size(value, SAMPLE_BYTES)[0]
    return data


def _unshaped(outcome: Reply, action: Action, failure: OffloadFailed) -> Reply:
    problem, outcome = f"The system's answer could not be used: {failure}.", narrowed(outcome, None)
    if action.effect == "read" and outcome.acted:
        failed = reply_for(Failure("not_done", "invalid_result", problem), "read")
        return replace(outcome, status=failed.status, data=None, error=failed.error)
    warning = f"The action was done. {problem}" if outcome.ok else problem
    return replace(outcome, data=None, warnings=[*outcome.warnings, warning])


def sampled(reply: Reply) -> Reply:
    """For operators, who are shown only the start of a large result."""
    return replace(reply, data=reply.data.sample) if isinstance(reply.data, Packed) else reply


def outcome_of(task: TaskRecord, held_step: Held = None) -> Reply:
    """Not yet presented."""
    if task.state in UNFINISHED:
        reply = Reply("accepted", trace_id=task.trace_id, task_id=task.id)
        if task.state == "AWAITING_APPROVAL":
            return _awaiting(reply, task, _AWAITING)
        if isinstance(held_step, dict):
            return replace(
                reply, warnings=[_CONNECTING.format_map(held_step)], meta={"connection": held_step}
            )
        return _awaiting(reply, held_step, _STEP_AWAITING) if held_step else reply
    assert task.result is not None
    # An unknown task may hold data for its probe.
    data = task.result.data if task.result.acted else None
    return replace(task.result, data=data, trace_id=task.trace_id, task_id=task.id)


def _awaiting(reply: Reply, held: TaskRecord, warning: str) -> Reply:
    """Says who is awaited, unless that is any one operator."""
    required = held.call.approvals
    if not any(each.approvers or each.count > 1 for each in required):
        return replace(reply, warnings=[warning])
    warning += f" It needs the approval of {', and of '.join(each.awaited for each in required)}."
    about: dict[str, Any] = {
        "awaits": [{"approvers": [*each.approvers], "count": each.count} for each in required]
    }
    if held.call.user and any(CALLER in each.approvers for each in required):
        about["url"] = held.approval_url
        warning += f" Give the user this link, at which they confirm it: {held.approval_url}"
    return replace(reply, warnings=[warning], meta={"approval": about})


def as_refusal(reply: Reply, action: Action) -> Reply:
    """A grant that is found to have ended is refused as one that was never there, if nothing was done.

    Its task, if it has one, stays a `system_error`. A workflow may have done and undone some steps.
    """
    if reply.status != "system_error" or reply.error is None or reply.error.code != "connection_required":
        return reply
    return reply if action.calls else replace(reply, status="rejected")


def present_chunk(chunk: Any, action: Action) -> tuple[Any, str | None]:
    """With the warning that goes with it, if any."""
    chunk, cut = cut_to_size(chunk, action.max_response_bytes)
    lost = "The rest of it is not kept: an operator can raise the action's max_response_bytes."
    return chunk, f"A chunk was cut to {action.max_response_bytes} bytes. {lost}" if cut else None


def present_to_steps(outcome: Reply, action: Action) -> Any:
    """The declared fields, not cut to size."""
    return None if outcome.data is None else action.results.conform(unpacked(outcome.data))[0]


def for_principal(reply: Reply, action: Action | None, principal: Principal) -> Reply:
    """One that lost its access during the call gets no data, but is always told a write's true status."""
    refusal = principal.refusal(action.scopes if action else ())
    if refusal is None or reply.status in ("accepted", "rejected"):
        return reply
    if reply.task_id is None:
        return replace(refusal.reply, trace_id=reply.trace_id)
    error = reply.error and replace(reply.error, message=WITHHELD, details=None)
    return replace(reply, data=None, error=error, warnings=[WITHHELD], meta=None)

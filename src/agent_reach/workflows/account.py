"""The reply of a run that has ended: exactly what was done, undone and left."""

from dataclasses import dataclass

from agent_reach.calls.masking import Mask
from agent_reach.ledger.task import Origin
from agent_reach.protocol.replies import STATE_LOST, Reply, ReplyError, Status
from agent_reach.workflows.steps import Steps, StepTask

_NAMED = 5
_WITHHELD = "Its message may quote what the policy hides. An operator can read it in the trace."
_NOTHING_LEFT = "Nothing is left in place."


@dataclass(frozen=True, slots=True)
class Cause:
    """Why a run stopped going forward. Operators see it, so it holds no sensitive value."""

    code: str
    message: str
    # Changing the input would not help, and trying again may.
    system: bool = False
    step: str | None = None


def cause_in(place: str, action: str, origin: Origin, reply: Reply, mask: Mask) -> Cause:
    assert reply.error is not None
    said = mask.clean(reply.error.message)
    if origin.lent and reply.status == "rejected" and reply.error.code in ("invalid_params", "not_found"):
        # These quote the params, which may come from a result that the app may not see.
        said = "Its params were refused. An operator can see why in the trace."
    # A rule's refusal quotes no value.
    elif origin.private and (reply.status, reply.error.code) != ("rejected", "denied"):
        said = _WITHHELD
    # True of the step, but perhaps not of the run.
    said = said.partition(" Nothing was changed.")[0].removesuffix(f" {_NOTHING_LEFT}")
    system = reply.status == "system_error" or reply.error.code in ("rate_limited", "unavailable")
    return Cause(reply.error.code, f"Step {place} ({action}) failed: {said}", system, place)


def finished(success: Reply, steps: Steps) -> Reply:
    degraded = [each.place for each in steps.forward.values() if each.reply.degraded]
    warnings = [f"A fallback answered in place of these steps: {_some(degraded)}."] if degraded else []
    warnings += _lost_state(steps) + success.warnings
    return Reply("success", success.data, degraded=bool(degraded), warnings=warnings, meta=success.meta)


def stopped(cause: Cause, steps: Steps, not_undone: dict[str, str]) -> Reply:
    """`not_undone` says why a place has no undo."""
    undone, left = [], []
    for step in (each for each in reversed(steps.forward.values()) if each.took_effect):
        undo = steps.undos.get(step.place)
        if undo is not None and undo.reply.ok:
            undone.append(step.describe() | {"undone_by": undo.task.id})
        else:
            left.append(step.describe() | {"reason": _failure_of(undo) if undo else not_undone[step.place]})
    failed = steps.forward.get(cause.step or "")
    details = {
        "failed": failed.describe() if failed else cause.step and {"step": cause.step},
        "done": [each.describe() for each in steps.forward.values() if each.reply.ok],
        "undone": undone,
        "left": left,
    }
    sentences = [cause.message if cause.message.endswith((".", "!", "?", "。")) else f"{cause.message}."]
    if undone:
        sentences.append(f"These steps were undone: {_some([each['step'] for each in undone])}.")
    if left:
        sentences.append(
            f"These steps took effect and are still in place: {_some([each['step'] for each in left])}. "
            "Do not send this again: tell the user what was done."
        )
    else:
        sentences.append(_NOTHING_LEFT)
    retryable = cause.system and not left
    status: Status = "partial" if left else "system_error" if cause.system else "business_error"
    error = ReplyError(cause.code, " ".join(sentences), retryable, None, details)
    return Reply(status, error=error, warnings=_lost_state(steps))


def _lost_state(steps: Steps) -> list[str]:
    said = ((each.place, warning) for each in steps.forward.values() for warning in each.reply.warnings)
    return [f"{warning} (Step {place}.)" for place, warning in said if warning.startswith(STATE_LOST)][
        :_NAMED
    ]


def _failure_of(undo: StepTask) -> str:
    code = undo.reply.error.code if undo.reply.error else undo.reply.status
    return f"Its undo, task {undo.task.id} of {undo.task.action}, failed with {code}."


def _some(places: list[str]) -> str:
    more = f" and {len(places) - _NAMED} more" if len(places) > _NAMED else ""
    return ", ".join(places[:_NAMED]) + more

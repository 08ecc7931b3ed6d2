"""Where a step stands in its run, for the person who decides on it."""

from typing import Literal, TypedDict

from agent_reach.calls.masking import Masker
from agent_reach.calls.records import run_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import UNFINISHED, TaskRecord
from agent_reach.workflows.steps import Steps, StepTask
from agent_reach.workflows.undoing import is_tried_again

# `unsettled` has not ended, or may or may not have happened. `undoable` is undone if the run stops.
Fate = Literal["read", "unsettled", "undoable", "undoing", "undone", "stays"]


class OtherStep(TypedDict):
    step: str
    action: str
    task_id: str
    fate: Fate


class Standing(TypedDict):
    # Of the outermost run, which is the call that the app made.
    task_id: str
    action: str
    state: str
    reason: str | None
    # With the places of the workflows between, as in `ship/pay`.
    step: str
    undo: bool
    # The other steps that are done or under way, in all of those workflows.
    steps: list[OtherStep]


async def standing_of(task: TaskRecord, ledger: Ledger, catalog: Catalog, masker: Masker) -> Standing | None:
    """None unless it is a step or an undo of a run that is still kept."""
    inner, places, others, undo = task, list[str](), list[OtherStep](), False
    while (parent := inner.call.origin.parent) and (run := await ledger.by_id(parent.task_id)):
        steps = await Steps.of(ledger, catalog, masker, run)
        here = [
            OtherStep(step=place, action=step.task.action, task_id=step.task.id, fate=fate)
            for place, step in steps.forward.items()
            if step.task.id != inner.id and (fate := _fate(step, steps.undos.get(place), run))
        ]
        inner, places, others, undo = run, [parent.step, *places], here + others, undo or parent.undo
    if inner is task:
        return None
    reason = masker.of(await run_for(inner, catalog)).clean(inner.call.metadata.reason)
    reason = masker.of(await run_for(task, catalog)).clean(reason)
    return Standing(
        task_id=inner.id,
        action=inner.action,
        state=inner.state,
        reason=reason,
        step="/".join(places),
        undo=undo,
        steps=others,
    )


def _fate(step: StepTask, undo: StepTask | None, run: TaskRecord) -> Fate | None:
    """None for one that did nothing."""
    going = run.state in UNFINISHED
    if not step.settled:
        return "unsettled"
    if not step.took_effect:
        return "read" if step.reply.ok else None
    if undo is not None:
        if undo.reply.ok:
            return "undone"
        return "undoing" if not undo.settled or (going and is_tried_again(undo)) else "stays"
    whole = step.reply.ok and not step.fell_back
    return "undoable" if going and whole and step.run.action.spec.compensate else "stays"

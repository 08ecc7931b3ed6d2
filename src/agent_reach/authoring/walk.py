"""A workflow's steps, as far as their given results lead. Their actions are in other files."""

from typing import Any

from agent_reach.calls.context import Run
from agent_reach.catalog.versions import Action, Defaults
from agent_reach.connectors.base import CHECK, SavedAnswer, UnusableAnswer
from agent_reach.connectors.workflow.manifest import Workflow
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Reply, ReplyError
from agent_reach.workflows.course import Impasse, Unmet, next_for

_EXPECTED = "the data of each step by its id, such as {order: {id: 7}}"


def walked(run: Run, answer: SavedAnswer | None, notes: list[str]) -> tuple[dict[str, Any], Reply | None]:
    """The calls that it makes, as a request, and its reply if it comes to an end."""
    workflow = run.action.spec
    assert isinstance(workflow, Workflow)
    given = answer.json(_EXPECTED) if answer else {}
    if not isinstance(given, dict) or given.keys() - workflow.needs.keys():
        raise UnusableAnswer(f"write {_EXPECTED}. The steps are {', '.join(workflow.needs)}")
    for step in workflow.steps:
        if step.for_each and step.id in given:
            if not isinstance(items := given.pop(step.id), list):
                raise UnusableAnswer(f"step {step.id} has `for_each`; write a list, with each item's data")
            given |= {f"{step.id}[{index}]": data for index, data in enumerate(items)}
    calls: dict[str, Any] = {}
    request = {"method": "STEPS", "url": workflow.name, "headers": {}, "body": calls}
    facts, any_action = (
        {"params": run.params, "caller": run.caller.facts()},
        Action(CHECK, run.action.version, Defaults()),
    )
    notes.append(
        "The steps' own actions are not tried, so their params are not checked and nothing is undone."
    )
    while True:
        done = {place: (Reply("success", given[place]), any_action) for place in calls if place in given}
        try:
            following = next_for(workflow, facts, calls, done, {})
        except Impasse as impasse:
            return request, _stopped("invalid_step", impasse.reason, notes)
        if isinstance(following, Unmet):
            return request, _stopped("requirement_not_met", following.reason, notes)
        if isinstance(following, Reply):
            return request, following
        if not following:
            notes.append(
                f"To go on, the answer needs the data of {', '.join(c for c in calls if c not in given)}."
            )
            return request, None
        calls |= {
            each.place: {"action": each.action, "params": jsonio.unpacked(each.params)} for each in following
        }


def _stopped(code: str, message: str, notes: list[str]) -> Reply:
    notes.append("A gateway adds what was done and undone, and says `partial` if a write stays in place.")
    return Reply("business_error", error=ReplyError(code, message))

"""What a workflow does next, given how far its steps have come. Pure."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Any

from agent_reach.calls.present import present_to_steps
from agent_reach.calls.redacted import DERIVED
from agent_reach.catalog.versions import Action
from agent_reach.connectors.workflow.manifest import Step, Workflow
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.manifest.expressions import ExpressionError, evaluate, json_of
from agent_reach.policy.comparisons import Unordered, strictly
from agent_reach.policy.redaction import Redactor, differences
from agent_reach.protocol.jsonio import Packed, packed, text
from agent_reach.protocol.replies import SCRUBBED, Reply
from agent_reach.schema.budget import OverBudget
from agent_reach.workflows.agent_view import AgentView

# How many items of one `for_each` are under way at once.
ITEMS_AT_ONCE = 8


class Impasse(Exception):
    """A step's expressions cannot be used on this run's data."""

    def __init__(self, step: Step, cause: str) -> None:
        super().__init__(cause)
        self.step = step
        self.reason = f"Step {step.id} cannot start. {cause}"


@dataclass(frozen=True, slots=True)
class Unmet:
    """A step whose `require` is not true."""

    step: Step

    @property
    def reason(self) -> str:
        return self.step.message or f"What step {self.step.id} requires is not so."


@dataclass(frozen=True, slots=True)
class Start:
    # The step's id, with its index in a `for_each`, as in `notify[3]`.
    place: str
    action: str
    params: dict[str, Any] | Packed
    # Its params were made from what the policy hides.
    private: bool = False


@dataclass(slots=True)
class Course:
    starts: list[Start] = field(default_factory=list)
    # What each step that is over gave. One that was skipped gave null.
    results: dict[str, Any] = field(default_factory=dict)
    unmet: Unmet | None = None


def course_of(
    workflow: Workflow, facts: dict[str, Any], begun: Collection[str], done: Mapping[str, Any]
) -> Course:
    """`begun` and `done` are by place. Raises `Impasse`."""
    course = Course()
    facts = facts | {"steps": course.results}
    for step in workflow.in_order:
        if not all(need in course.results for need in workflow.needs[step.id]):
            continue
        if step.when and not _holds(_value(step, step.when, facts)):
            course.results[step.id] = None
            continue
        if step.action is None:
            if not _is_met(step, facts):
                return Course(unmet=Unmet(step))
            course.results[step.id] = None
            continue
        items = _items(step, step.for_each, facts) if step.for_each else {step.id: None}
        if all(place in done for place in items):
            course.results[step.id] = [done[place] for place in items] if step.for_each else done[step.id]
            continue
        room = max(ITEMS_AT_ONCE - sum(place in begun and place not in done for place in items), 0)
        for place in [each for each in items if each not in begun][:room]:
            course.starts.append(Start(place, step.action, _params(step, facts | {"item": items[place]})))
    return course


def next_for(
    workflow: Workflow,
    facts: dict[str, Any],
    begun: Collection[str],
    done: Mapping[str, tuple[Reply, Action]],
    redactors: Mapping[str, Redactor | None],
) -> list[Start] | Reply | Unmet:
    """The steps to start, or the run's success. What is large in either is `Packed`. Raises `Impasse`."""
    facts = facts | {"meta": _metas(workflow, done)}
    course = course_of(
        workflow, facts, begun, {place: present_to_steps(*step) for place, step in done.items()}
    )
    if course.unmet:
        return course.unmet
    scrubbed = [place for place, (reply, _) in done.items() if SCRUBBED in reply.warnings]
    if len(course.results) < len(workflow.steps):
        for start in course.starts if scrubbed else ():
            _require_no_marker(workflow, start, scrubbed[0])
        starts = course.starts
        if starts and any(redactors.values()):
            starts = _with_privacy(workflow, facts, begun, starts, done, redactors)
        return [replace(start, params=packed(start.params)) for start in starts]
    results = {step.id: course.results[step.id] for step in workflow.in_order if step.action}
    try:
        data = _output(workflow, facts, results)
    except ExpressionError as error:
        return Reply("success", warnings=[f"Every step was done, but the output could not be made: {error}."])
    paged = {place.partition("[")[0] for place, (reply, _) in done.items() if "next" in (reply.meta or ())}
    unread = sorted(paged - workflow.metas_read)
    warnings = [f"Step {name} gave one page of several, and the others were not read." for name in unread]
    if scrubbed and REDACTED in text(data):
        warnings.append(SCRUBBED)
    derived = _derived(workflow, facts, results, data, done, redactors) if any(redactors.values()) else None
    return Reply("success", packed(data), warnings=warnings, meta={DERIVED: derived} if derived else None)


def _require_no_marker(workflow: Workflow, start: Start, source: str) -> None:
    if REDACTED in text(start.params):
        step = next(each for each in workflow.steps if each.id == start.place.partition("[")[0])
        raise Impasse(
            step,
            f"Its params hold {REDACTED} in the place of a credential that step {source} gave. "
            "An operator can give the credential to this step's own connector.",
        )


def _with_privacy(
    workflow: Workflow,
    facts: dict[str, Any],
    begun: Collection[str],
    starts: list[Start],
    done: Mapping[str, tuple[Reply, Action]],
    redactors: Mapping[str, Redactor | None],
) -> list[Start]:
    """Marks the steps that would be sent other params, had earlier ones given only what an agent may see."""
    try:
        view = AgentView(done, redactors)
        shown = {place: reply.data for place, (reply, _) in view.done.items()}
        course = course_of(workflow, facts | {"meta": _metas(workflow, view.done)}, begun, shown)
        harmless = {each.place: view.without_echoes(each.params) for each in course.starts}
    except (Impasse, OverBudget, ValueError):
        harmless = {}
    return [replace(each, private=each.params != harmless.get(each.place)) for each in starts]


def _derived(
    workflow: Workflow,
    facts: dict[str, Any],
    results: dict[str, Any],
    data: Any,
    done: Mapping[str, tuple[Reply, Action]],
    redactors: Mapping[str, Redactor | None],
) -> Any:
    """The places of the output that would differ, had the steps given only what an agent may see.

    So a hidden value stays hidden when `output` renames it or computes with it.
    """
    try:
        view, shown = AgentView(done, redactors), dict(results)
        for step in workflow.steps:
            if step.for_each and results.get(step.id):
                shown[step.id] = [
                    view.done[f"{step.id}[{at}]"][0].data for at in range(len(results[step.id]))
                ]
            elif step.id in view.done:
                shown[step.id] = view.done[step.id][0].data
        other = _output(workflow, facts | {"meta": _metas(workflow, view.done)}, shown)
        # What is found again in the output needs no place, and keeps the text around it.
        for redactor in filter(None, set(redactors.values())):
            data, other = redactor.value(data), redactor.value(other)
        return differences(data, view.without_echoes(other))
    except (ExpressionError, OverBudget, ValueError):
        return True


def _output(workflow: Workflow, facts: dict[str, Any], results: dict[str, Any]) -> Any:
    if workflow.output:
        return json_of(workflow.output, facts | {"steps": results})
    return {name: each for name, each in results.items() if name not in workflow.kept_inside}


def is_through(workflow: Workflow, done: Collection[str]) -> bool:
    """Whether every step is over, with no result read. One that is done shows that its needs were met."""
    over = set(done)
    for step in reversed(workflow.in_order):
        if step.id not in over:
            return False
        over.update(workflow.needs[step.id])
    return True


def _is_met(step: Step, facts: dict[str, Any]) -> bool:
    """Compared as a policy's rules are, so that a missing owner is not equal to a missing user."""
    try:
        return step.require is not None and strictly(step.require, facts) is True
    except (ExpressionError, Unordered):
        return False


def _metas(workflow: Workflow, done: Mapping[str, tuple[Reply, Action]]) -> dict[str, Any]:
    return {step.id: _meta_of(step, done) for step in workflow.steps}


def _meta_of(step: Step, done: Mapping[str, tuple[Reply, Action]]) -> Any:
    if not step.for_each:
        return done[step.id][0].meta if step.id in done else None
    places = takewhile(done.__contains__, (f"{step.id}[{index}]" for index in count()))
    return [done[place][0].meta for place in places]


def _holds(value: Any) -> bool:
    """JMESPath's truth, in which 0 is true."""
    return value is not False and value not in (None, "", [], {})


def _items(step: Step, source: str, facts: dict[str, Any]) -> dict[str, Any]:
    items = _value(step, source, facts)
    if not isinstance(items, list):
        raise Impasse(step, f"`{source}` does not give a list.")
    if len(items) > step.max_items:
        raise Impasse(step, f"It has {len(items)} items, and takes at most {step.max_items}.")
    return {f"{step.id}[{index}]": item for index, item in enumerate(items)}


def _params(step: Step, facts: dict[str, Any]) -> dict[str, Any]:
    params = _value(step, step.params, facts, json_of) if step.params else {}
    if not isinstance(params, dict):
        raise Impasse(step, f"`{step.params}` does not give an object.")
    return params


def _value(step: Step, source: str, facts: dict[str, Any], read: Callable[..., Any] = evaluate) -> Any:
    try:
        return read(source, facts)
    except ExpressionError as error:
        raise Impasse(step, f"{error}.") from None

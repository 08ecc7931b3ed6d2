"""A workflow's steps, and the checks of what they refer to."""

from collections.abc import Collection, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from agent_reach.manifest.checking import ActionCheck
from agent_reach.manifest.expressions import expression, fields_below, root_fields
from agent_reach.manifest.known import ANYTHING, Known, ListOf, Record
from agent_reach.manifest.models import ActionSpec, Manifest, Part
from agent_reach.manifest.names import did_you_mean
from agent_reach.protocol.file_paths import FilePath
from agent_reach.schema.files import base64_fields
from agent_reach.schema.params import DefaultUse

AboutRun = Annotated[str, expression("params", "caller", "steps", "meta")]
# These are about reaching a system, which each step's own action does.
_FOR_STEPS = (
    "timeout",
    "attempt_timeout",
    "retry",
    "no_effect",
    "response",
    "deferred",
    "reconcile",
    "fallback",
    "cache_ttl",
    "health_check",
    "breaker",
)
_META = Record(dict.fromkeys(("next", "total", "location"), ANYTHING))


class Step(Part):
    id: Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$", max_length=64)]
    action: str | None = None
    require: AboutRun | None = None
    message: (
        Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)] | None
    ) = None
    params: Annotated[str, expression("params", "caller", "steps", "meta", "item")] | None = None
    # None: the step before it.
    needs: list[str] | None = None
    when: AboutRun | None = None
    for_each: AboutRun | None = None
    max_items: int = Field(100, ge=1, le=1000)

    @property
    def expressions(self) -> list[str]:
        return [each for each in (self.params, self.when, self.for_each, self.require) if each]

    @model_validator(mode="after")
    def _calls_or_requires(self) -> Self:
        if (self.action is None) == (self.require is None):
            raise ValueError("a step has either `action` or `require`; give one, or make it two steps")
        if self.require is None and self.message:
            raise ValueError("`message` goes with `require`; remove it")
        if self.require is not None and (self.params or self.for_each):
            raise ValueError("a step with `require` calls nothing; remove `params` and `for_each`")
        return self

    @model_validator(mode="after")
    def _item_needs_a_list(self) -> Self:
        uses_item = self.params is not None and "item" in root_fields(self.params)
        if self.for_each is None and (uses_item or "max_items" in self.model_fields_set):
            raise ValueError("`item` and `max_items` go with `for_each`; add it")
        return self


class Workflow(ActionSpec):
    refusal_details = dict.fromkeys(("failed", "done", "undone", "left"))

    steps: list[Step] = Field(min_length=1, max_length=100)
    output: AboutRun | None = None
    scopes: Literal["own"] | None = None
    # Registering writes it, whatever the file says.
    lends: dict[str, list[str]] | None = None

    @cached_property
    def needs(self) -> dict[str, list[str]]:
        ids = [step.id for step in self.steps]
        return {
            step.id: ids[place - 1 : place] if step.needs is None else step.needs
            for place, step in enumerate(self.steps)
        }

    @cached_property
    def in_order(self) -> list[Step]:
        """Each after those that it needs."""
        by_id = {step.id: step for step in self.steps}
        return [by_id[each] for each in TopologicalSorter(self.needs).static_order()]

    @cached_property
    def metas_read(self) -> set[str]:
        """The steps whose `meta` an expression reads."""
        sources = [self.output, *(each for s in self.steps for each in s.expressions)]
        read = (fields_below(source, "meta") for source in sources if source)
        return {name for names in read for name in (self.needs if names is None else names)}

    @cached_property
    def kept_inside(self) -> set[str]:
        """The steps that the default output leaves out: what a guard looks up is not for its app."""
        sources = (each for step in self.steps for each in step.expressions) if self.scopes else ()
        return {name for source in sources for name in fields_below(source, "steps") or ()}

    @property
    def keyed(self) -> bool:
        return True

    @property
    def takes_files(self) -> bool:
        return True

    @property
    def file_params(self) -> list[FilePath]:
        return base64_fields(self.input_schema)

    @property
    def calls(self) -> dict[str, bool]:
        always = {step.action for step in self.steps if step.when is None}
        return {step.action: step.action in always for step in self.steps if step.action is not None}

    @property
    def lent_scopes(self) -> dict[str, list[str]] | None:
        return (self.lends or {}) if self.scopes else None

    def check_with(self, check: ActionCheck) -> None:
        results: dict[str, Known] = {}
        for step in self.steps:
            result = check.result(step.action, "shown") if step.action else Record({})
            results[step.id] = ListOf(result) if step.for_each else result
        metas = {step.id: ListOf(_META) if step.for_each else _META for step in self.steps}
        facts = check.about_call | {"steps": Record(results), "meta": Record(metas)}
        for index, step in enumerate(self.steps):
            if step.when:
                check.read(("steps", index, "when"), step.when, facts, "step")
            if step.require:
                check.read(("steps", index, "require"), step.require, facts, "step")
            if step.action is None:
                continue
            item = {}
            if step.for_each:
                each = check.read(("steps", index, "for_each"), step.for_each, facts).item()
                if each is None:
                    check.refuse(
                        ("steps", index, "for_each"), "it never gives a list; name one, or write [it]"
                    )
                item = {"item": each or ANYTHING}
            check.call(("steps", index, "params"), step.action, step.params, facts | item)
            if step.params:
                check.passed_defaults(("steps", index, "params"), step.action, step.params)
        if self.output:
            check.read(("output",), self.output, facts)

    def default_use(self, param: str) -> DefaultUse:
        return "gateway"

    @model_validator(mode="after")
    def _sound(self) -> Self:
        _refuse_keys_for_steps(self)
        if not self.calls:
            raise ValueError("no step has an `action`; add one")
        if self.lends is not None and not self.scopes:
            raise ValueError("`lends` goes with `scopes: own`; remove it")
        ids = [step.id for step in self.steps]
        if len(self.needs) < len(ids):
            raise ValueError(f"two steps have the id {max(ids, key=ids.count)}; rename one")
        for name, needs in self.needs.items():
            if strangers := set(needs).difference(ids):
                raise ValueError(f"step {name} needs {min(strangers)}, which is no step; correct the id")
        try:
            steps = self.in_order
        except CycleError as error:
            raise ValueError(
                f"these steps need each other: {', '.join(error.args[1])}; break the cycle"
            ) from None
        before: dict[str, set[str]] = {}
        for step in steps:
            before[step.id] = {each for need in self.needs[step.id] for each in (need, *before[need])}
            for source in step.expressions:
                self._check_references(f"step {step.id}", source, before[step.id])
        if self.output:
            self._check_references("output", self.output, ids)
        return self

    def _check_references(self, who: str, source: str, earlier: Collection[str]) -> None:
        for root in ("steps", "meta"):
            steps = fields_below(source, root)
            if steps is None and who != "output":
                raise ValueError(f"{who} reads all of `{root}`; name each one, as in {root}.export")
            for name in sorted(set(steps or ()).difference(earlier)):
                fix = f"which is no step{did_you_mean(name, self.needs)}"
                if name in self.needs:
                    fix = "which may not have run; add it to `needs`"
                raise ValueError(f"{who} reads {root}.{name}, {fix}")


class WorkflowManifest(Manifest):
    kind: Literal["workflow"]
    actions: Sequence[Workflow] = Field(min_length=1)

    @model_validator(mode="after")
    def _no_system(self) -> Self:
        _refuse_keys_for_steps(self)
        return self


def _refuse_keys_for_steps(part: Part) -> None:
    for key in part.model_fields_set.intersection(_FOR_STEPS):
        fix = "use async_timeout" if key == "timeout" else "put it on the action of a step"
        raise ValueError(f"`{key}` does not apply to a workflow; {fix}")

"""What a model is given of a result: the declared fields, those it asked for, and no more than fits."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.cutting import cut_to_size
from agent_reach.schema.faults import Fault, FaultFinder, Path, clip, path_text
from agent_reach.schema.picking import pick_fields
from agent_reach.schema.view import SchemaView, Shape

__all__ = ["ResultRules", "cut_to_size", "pick_fields"]

MAX_PROBLEMS = 5
# After this many faults, the rest of a wrong list is dropped unread.
_DETAIL = 2000
# These find something missing or surplus. What is there is still good.
_HARMLESS = frozenset(
    {"required", "dependentRequired", "minProperties", "maxProperties", "minItems", "maxItems"}
    | {"uniqueItems", "contains"}
)
_CONTAINERS = (dict, list)


class ResultRules:
    """The rules of one action's output. Nothing is compiled until it is needed."""

    def __init__(self, schema: dict[str, Any] | None) -> None:
        self._schema = schema or {}

    @cached_property
    def _shape(self) -> Shape:
        return SchemaView(self._schema).shape(self._schema)

    @cached_property
    def _is_valid(self) -> Callable[[Any], bool]:
        return compile_schema(self._schema).is_valid

    @cached_property
    def _finder(self) -> FaultFinder:
        return FaultFinder(self._schema)

    def conform(self, data: Any) -> tuple[Any, list[str]]:
        """The declared part of `data`, and its problems. With problems, it is what is usable, or None."""
        if not self._schema:
            return data, []
        data = _declared(data, self._shape)
        if self._is_valid(data):
            return data, []
        faults = list(self._finder.find(data, _DETAIL))
        return _without([fault for fault in faults if _spoils(fault)], data, 0), self._sentences(faults)

    def _sentences(self, faults: list[Fault]) -> list[str]:
        # The same fault in every row of a list is one problem.
        distinct: dict[tuple[Path, str], Fault] = {}
        for fault in faults[:_DETAIL]:
            names = tuple(step for step in self._masked(fault.path) if isinstance(step, str))
            distinct.setdefault((names, fault.rule), fault)
        sentences = []
        for fault in list(distinct.values())[:MAX_PROBLEMS]:
            subject = f"`{path_text(self._masked(fault.path))}`" if fault.path else "The result"
            rule = "is missing" if fault.keyword == "required" else clip(fault.rule, 160)
            sentences.append(f"{subject} {rule}.")
        if len(distinct) > MAX_PROBLEMS:
            sentences.append("Other fields do not match the output schema either.")
        return sentences

    def _masked(self, path: Path) -> Path:
        """The keys of a map are data, so they read `*`."""
        shape = self._shape
        steps = []
        for step in path:
            steps.append(step if isinstance(step, int) or step in shape.names else "*")
            shape = shape.item(step) if isinstance(step, int) else shape.field(step)
        return tuple(steps)


def _declared(value: Any, shape: Shape) -> Any:
    kind = type(value)
    if kind not in shape.types or shape.says_nothing:
        return value
    if kind is list:
        prefix, rest = shape.prefix, shape.item(shape.prefix)
        return [
            _declared(child, shape.item(index) if index < prefix else rest)
            if type(child) in _CONTAINERS
            else child
            for index, child in enumerate(value)
        ]
    if kind is not dict:
        return value
    if shape.tags:
        shape = shape.narrow(value)
    fields = shape.fields
    keeps_all = shape.invites_others or not shape.lists_properties
    return {
        key: _declared(child, fields.get(key) or shape.field(key)) if type(child) in _CONTAINERS else child
        for key, child in value.items()
        if key in fields or keeps_all or (shape.patterns and shape.declares(key))
    }


def _spoils(fault: Fault) -> bool:
    if fault.alternatives:
        return any(map(_spoils, fault.alternatives))
    return fault.keyword not in _HARMLESS


def _without(faults: list[Fault], value: Any, depth: int) -> Any:
    """A copy of the value without the places of these faults, which all lie within it."""
    if not faults:
        return value
    if any(len(fault.path) == depth for fault in faults):
        return None
    below: dict[str | int, list[Fault]] = {}
    gone = set()
    for fault in faults:
        step = fault.path[depth]
        below.setdefault(step, []).append(fault)
        if len(fault.path) == depth + 1:
            gone.add(step)
            if fault.keyword == "rest":
                value = value[:step]
    kept = (
        (step, _without(below[step], child, depth + 1) if step in below else child)
        for step, child in (value.items() if isinstance(value, dict) else enumerate(value))
        if step not in gone
    )
    return dict(kept) if isinstance(value, dict) else [child for _, child in kept]

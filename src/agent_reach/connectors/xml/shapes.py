"""XML has only text, and cannot tell a list of one from one thing. An action's contract can.

The output schema describes what `select` gives, so it is carried back through that expression to the
answer. Expressions say more themselves: `a[*]` needs a list, and comparing with a number needs a number.
"""

from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

import jmespath

from agent_reach.manifest.models import ActionSpec
from agent_reach.schema.references import Resolver
from agent_reach.schema.view import Schema, types_of

# A schema, and the document in which its `$ref`s are found.
Layer = tuple[Any, Resolver]

_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", Decimal: "number", str: "string"}
# For a value that is used as a condition: `0` and `false` must not be text, which would be true.
_CONDITION = {"condition": True}
_LIST_FUNCTIONS = {"sum", "avg", "max", "min", "sort", "sort_by", "max_by", "min_by", "join", "map"}


class Shape:
    """What is expected at one place in an answer. The first layer that names a type decides it."""

    def __init__(self, layers: Iterable[Layer] = ()) -> None:
        # Shared by all the shapes of one answer, so that a recursive schema makes only so many.
        self._known: dict[object, Shape] = {}
        self._layers = [(_parts(schema, root), root) for schema, root in layers if schema]
        parts = [part for parts, _ in self._layers for part in parts]
        self.names = {name: None for part in parts for name in part.get("properties", ())}
        self.types = next(filter(None, (_types(parts) for parts, _ in self._layers)), set[str]())
        if not self.types and any(part.get("condition") for part in parts):
            self.types = {"number", "boolean", "string", "object"}
        self._fields: dict[str | None, Shape] = {}

    def field(self, name: str) -> "Shape":
        # Undeclared names come from outside, so they share a slot.
        slot = name if name in self.names else None
        if slot not in self._fields:
            self._fields[slot] = self._child([_field(parts, name) for parts, _ in self._layers])
        return self._fields[slot]

    @cached_property
    def item(self) -> "Shape":
        """Of each element of this name. A layer that expects no list describes the element itself."""
        return self._child(
            [_items(parts) if "array" in _types(parts) else _any(parts) for parts, _ in self._layers]
        )

    @cached_property
    def lists(self) -> list[str]:
        return [name for name in self.names if "array" in self.field(name).types]

    def _child(self, schemas: list[Schema]) -> "Shape":
        child = Shape(zip(schemas, (root for _, root in self._layers), strict=True))
        child._known = self._known
        key = tuple(frozenset(map(id, parts)) for parts, _ in child._layers)
        return self._known.setdefault(key, child)


def shape_for(action: ActionSpec, fallback: Schema | None = None) -> Shape:
    """`fallback` describes the whole answer, for whatever the action leaves open."""
    output, rules = action.output_schema or {}, action.response
    root = Resolver(output)
    conditions = [
        rules and rules.error_when,
        rules and rules.success_when,
        rules and rules.unknown_when,
        action.deferred and action.deferred.when,
    ]
    layers: list[Layer] = [
        (_needs(jmespath.compile(source).parsed, _CONDITION, root), root) for source in conditions if source
    ]
    for source in filter(None, (rules.next, rules.total) if rules else ()):
        layers.append((_needs(_counting(jmespath.compile(source).parsed), _CONDITION, root), root))
    selected = (
        _needs(jmespath.compile(rules.select).parsed, output, root) if rules and rules.select else output
    )
    return Shape([*layers, (selected, root), (fallback, Resolver(fallback or {}))])


def _counting(node: Any) -> Any:
    """In a rule for paging, `length` counts items. The length of a lone item's text would skip a page."""
    if not isinstance(node, dict):
        return node
    counts = node["type"] == "function_expression" and node["value"] == "length"
    children = [_counting(child) for child in node["children"]]
    return node | {"children": children} | ({"value": "sort"} if counts else {})


def _parts(schema: Any, root: Resolver) -> list[Schema]:
    return [part for part in root.included([schema]) if part.keys() != {"anyOf"}]


def _types(parts: list[Schema]) -> set[str]:
    types: set[str] = set()
    for part in parts:
        types.update(named := types_of(part))
        if not named:
            values = [part["const"]] if "const" in part else part.get("enum", ())
            types.update(_TYPE_NAMES[type(value)] for value in values if type(value) in _TYPE_NAMES)
    return types


def _any(schemas: Iterable[Any]) -> Schema:
    found = [schema for schema in schemas if schema and isinstance(schema, dict)]
    return {"anyOf": found} if found else {}


def _field(parts: list[Schema], name: str) -> Schema:
    return _any(part.get("properties", {}).get(name, part.get("additionalProperties")) for part in parts)


def _items(parts: list[Schema]) -> Schema:
    return _any(part.get("items") for part in parts)


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _needs(node: Any, wanted: Schema, root: Resolver) -> Schema:
    """What the input of a JMESPath node must be like, for its value to be as `wanted`."""
    kind, children, parts = node["type"], node["children"], _parts(wanted, root)
    match kind:
        case "field":
            return {"properties": {node["value"]: wanted}}
        case "identity" | "current" | "slice":
            return wanted
        case "index":
            return _list_of(wanted)
        case "subexpression" | "index_expression" | "pipe":
            for child in reversed(children):
                wanted = _needs(child, wanted, root)
            return wanted
        case "projection" | "filter_projection" | "value_projection":
            left, right, *condition = children
            each = _any(
                [_needs(right, _items(parts), root), *(_needs(c, _CONDITION, root) for c in condition)]
            )
            return _needs(left, {"additionalProperties": each} if kind[0] == "v" else _list_of(each), root)
        case "multi_select_dict":
            return _any(_needs(pair, _field(parts, pair["value"]), root) for pair in children)
        case "multi_select_list":
            wanted = _items(parts)
        case "comparator":
            named = [_TYPE_NAMES.get(type(c["value"])) for c in children if c["type"] == "literal"]
            wanted = (
                {"type": named[0] or []}
                if named
                else {}
                if node["value"] in ("eq", "ne")
                else {"type": "number"}
            )
        case "not_expression":
            wanted = _CONDITION
        case "function_expression" if node["value"] in _LIST_FUNCTIONS:
            wanted = _list_of({"type": "number"} if node["value"] in ("sum", "avg") else {})
            children = [child for child in children if child["type"] != "expref"]
        case "function_expression" if node["value"] != "not_null":
            wanted = {}
    return _any(_needs(child, wanted, root) for child in children)

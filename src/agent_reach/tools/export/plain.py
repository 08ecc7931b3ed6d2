"""An input schema of any draft, as plain JSON Schema 2020-12 of a bounded size that every provider takes.

It has no `$ref`, `allOf`, `oneOf` or conditions, and its root is one object. It may allow more than the
original, against which every call is still checked.
"""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.schema.faults import clip
from agent_reach.schema.view import Schema, SchemaView, item_schemas, types_of
from agent_reach.tools.export.merging import all_of, any_of, described, one_object
from agent_reach.tools.export.patterns import is_portable

MAX_BYTES = 32 * 1024
# Tried in turn until one fits: levels of nesting, and characters in a description or an enum.
_DETAIL = ((10, 8000), (10, 1000), (6, 1000), (4, 1000), (3, 500), (2, 500), (1, 500))
_LEAST_DETAIL = (1, 80)
_MAX_STEPS = 20_000

_KEPT = {
    *("type", "format", "pattern", "minLength", "maxLength", "deprecated"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
}
_AT_ROOT = (
    *("description", "properties", "required"),
    *("additionalProperties", "patternProperties", "minProperties", "maxProperties"),
)
_VALUES = ("enum", "const", "default", "examples")
_TYPE_NAMES = {
    dict: "object",
    list: "array",
    str: "string",
    float: "number",
    Decimal: "number",
    bool: "boolean",
}


class _TooLarge(Exception):
    pass


def plain_schema(schema: Schema, renames: Mapping[str, str]) -> Schema:
    """Sheds detail until it fits `MAX_BYTES`, but never a top-level param."""
    view = SchemaView(schema)
    for depth, text in _DETAIL:
        try:
            plain = _Writer(view, renames, depth, text, MAX_BYTES).root()
        except _TooLarge:
            continue
        if len(jsonio.dumps(plain)) <= MAX_BYTES:
            return plain
    return _Writer(view, renames, *_LEAST_DETAIL, math.inf).root()


class _Writer:
    def __init__(
        self, view: SchemaView, renames: Mapping[str, str], depth: int, text: int, room: float
    ) -> None:
        self._view = view
        self._renames = renames
        self._depth = depth
        self._text = text
        # Shared definitions can multiply as they are written out, so the work is bounded as it goes.
        self._room = room * 2
        self._steps = 0
        self._open: set[int] = set()

    def root(self) -> Schema:
        whole = one_object(self._write(self._view.document, 0))
        return _finished({"type": "object", "properties": {}} | {w: whole[w] for w in _AT_ROOT if w in whole})

    def _write(self, node: Any, level: int) -> Schema:
        if not isinstance(node, dict):
            return {}
        if id(node) in self._open:
            return described(self._outline(node), "Nests: the same shape as the one that holds it.")
        plain = self._own(node)
        self._steps += 1
        self._room -= len(jsonio.dumps(plain))
        if self._room < 0 or self._steps > _MAX_STEPS:
            raise _TooLarge("its definitions multiply when they are written out")
        self._open.add(id(node))
        if level < self._depth:
            plain |= self._object(node, level + 1)
        if level <= self._depth:
            plain |= self._array(node, level + 1)
        if level < self._depth or self._outline(node).get("type") != "object":
            for part in self._parts(node, level):
                if not level and "description" in part:
                    # It may be all that is left of a union's choices.
                    plain = described(plain, part["description"])
                plain = all_of(plain, part)
        else:
            plain["type"] = "object"
        self._open.remove(id(node))
        return plain

    def _outline(self, node: Schema) -> Schema:
        types = self._view.shape(node).types
        only = next(iter(types)) if len(types) == 1 else None
        return {"type": _TYPE_NAMES[only]} if only in _TYPE_NAMES else {}

    def _own(self, node: Schema) -> Schema:
        plain = {word: value for word, value in node.items() if word in _KEPT}
        if isinstance(text := node.get("description") or node.get("title"), str):
            plain["description"] = clip(text, self._text)
        for word in _VALUES:
            if word in node and len(written := jsonio.text(node[word])) <= self._text:
                # An object among the values would show keys that the model is not to use.
                usable = not (self._renames and '{"' in written)
                if usable and (word in ("const", "default") or (isinstance(node[word], list) and node[word])):
                    plain[word] = node[word]
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(plain.get(exclusive), bool) and plain.pop(exclusive) and bound in plain:
                plain[exclusive] = plain.pop(bound)
        if not is_portable(plain.get("pattern", "")):
            pattern = plain.pop("pattern")
            plain = described(plain, f"Matches {clip(pattern, self._text)}")
        return plain

    def _object(self, node: Schema, level: int) -> Schema:
        plain: Schema = {}
        for name, child in node.get("properties", {}).items():
            if child is not False:
                field = self._write(child, level)
                if name in self._renames:
                    field = described(field, f"(Stands for `{clip(name, 200)}`.)")
                plain.setdefault("properties", {})[self._renames.get(name, name)] = field
        if required := node.get("required"):
            plain["required"] = [self._renames.get(name, name) for name in required]
        patterns = node.get("patternProperties", {})
        if patterns and (self._renames or not all(map(is_portable, patterns))):
            return plain | {"additionalProperties": True}
        if patterns:
            plain["patternProperties"] = {rule: self._write(child, level) for rule, child in patterns.items()}
        if (others := node.get("additionalProperties")) is not None:
            plain["additionalProperties"] = others is not False and (self._write(others, level) or True)
        return plain

    def _array(self, node: Schema, level: int) -> Schema:
        leading, rest = item_schemas(node)
        plain: Schema = {"prefixItems": [self._write(child, level) for child in leading]} if leading else {}
        if rest is False:
            plain["maxItems"] = len(leading)
        return plain | ({"items": self._write(rest, level)} if isinstance(rest, dict) else {})

    def _parts(self, node: Schema, level: int) -> list[Schema]:
        parts = [self._write(self._view.target(node), level)] if "$ref" in node else []
        parts += [self._write(part, level) for part in node.get("allOf", ())]
        for word in ("anyOf", "oneOf"):
            if word in node:
                union = any_of([self._write(branch, level) for branch in node[word] if branch is not False])
                # A schema has room for one union, and the root's properties must all be seen.
                parts.append(union if level else one_object(union))
        # A condition is left to the gateway, but the model must see the properties that it brings in.
        dependent = {**node.get("dependencies", {}), **node.get("dependentSchemas", {})}
        sometimes = [part for part in (node.get("then"), node.get("else"), *dependent.values()) if part]
        if sometimes:
            either = one_object({"anyOf": [self._write(part, level) for part in sometimes]})
            known = {self._renames.get(name, name) for name in node.get("properties", ())}
            known.update(name for part in parts for name in part.get("properties", ()))
            if more := {n: field for n, field in either.get("properties", {}).items() if n not in known}:
                parts.append({"properties": more})
        return parts


def _finished(schema: Schema) -> Schema:
    """With what only providers demand: `items`, and a definition of all that is required."""
    done = dict(schema)
    if "array" in types_of(done):
        done.setdefault("items", {})
    if missing := [name for name in done.get("required", ()) if name not in done.get("properties", ())]:
        done["properties"] = done.get("properties", {}) | {name: {} for name in missing}
    for word, value in done.items():
        if word in ("properties", "patternProperties"):
            done[word] = {name: _finished(child) for name, child in value.items()}
        elif word in ("anyOf", "prefixItems"):
            done[word] = [_finished(child) for child in value]
        elif word in ("items", "additionalProperties") and isinstance(value, dict):
            done[word] = _finished(value)
    return done

"""Where a value breaks its schema, found one place at a time.

The native validator's error list is built whole before the first entry is seen: seconds for a megabyte of
wrong items, and exponential under a recursive union. So only yes or no is asked, about ever smaller parts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import json_type
from agent_reach.schema.budget import spend
from agent_reach.schema.stepwise import StepwiseValidator
from agent_reach.schema.view import Schema, SchemaView, item_schemas, types_of

Path = tuple[str | int, ...]

_RULES = {
    "enum": "must be one of {}",
    "const": "must be {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} characters",
    "maxLength": "must have at most {} characters",
    "pattern": "must match the pattern {}",
    "format": "must be in the format {}",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "uniqueItems": "must not hold the same item twice",
    "contains": "must hold the right number of items that match {}",
    "minProperties": "must have at least {} properties",
    "maxProperties": "must have at most {} properties",
    "propertyNames": "must have property names that match {}",
    "dependentRequired": "must have these properties together: {}",
    "dependencies": "must meet these dependencies: {}",
    "not": "must not match {}",
}
_MAX_ALTERNATIVES = 4


@dataclass(frozen=True, slots=True)
class Fault:
    """`rule` ends a sentence about `path`, and quotes only the schema.

    `keyword` is the schema's, or `undeclared`, `other`, or `rest` for all items from this one on.
    """

    path: Path
    keyword: str
    rule: str
    value: Any = None
    # What each branch of a union objects to.
    alternatives: tuple["Fault", ...] = ()


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def path_text(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{clip(step, 64)}" for step in path)
    text = "".join(steps).removeprefix(".")
    return text if len(text) <= 160 else f"{text[:60]}…{text[-99:]}"


def listing(values: list[Any], limit: int = 500) -> str:
    """As many whole values as fit."""
    shown: list[str] = []
    for value in values:
        text = clip(jsonio.text(value), 100)
        limit -= len(text) + 2
        if limit < 0:
            return f"{', '.join(shown)} and {len(values) - len(shown)} more"
        shown.append(text)
    return ", ".join(shown)


class FaultFinder:
    def __init__(self, schema: Schema) -> None:
        self._root = schema
        self._view = SchemaView(schema)
        self._accepts = StepwiseValidator(self._view).accepts

    def find(self, value: Any, detail: int) -> Iterator[Fault]:
        """At least one fault of an invalid value. After `detail` of them, wrong parts are named whole."""
        return self._walk([self._root], value, (), [detail], compare=True)

    def expected(self, schema: Any) -> str:
        """A few words on what a schema wants, such as `integer or null`."""
        words: dict[str, None] = {}
        for part in self._view.included([schema]):
            if "enum" in part or "const" in part:
                values = part["enum"] if "enum" in part else [part["const"]]
                words[("one of " if len(values) > 1 else "") + listing(values)] = None
            else:
                words.update(dict.fromkeys(types_of(part)))
        return clip(" or ".join(words), 600)

    def _together(self, schemas: list[Any]) -> list[Schema]:
        return self._view.included(schemas, ("allOf",))

    def _walk(
        self, schemas: list[Any], value: Any, path: Path, detail: list[int], *, compare: bool
    ) -> Iterator[Fault]:
        if any(schema is False for schema in schemas):
            detail[0] -= 1
            yield Fault(path, "undeclared", "is not allowed", value)
            return
        parts, unions = self._applicable(schemas, value)
        before = detail[0]
        for fault in self._own(parts, unions, value, path, compare):
            detail[0] -= 1
            yield fault
            if fault.keyword == "type":
                return
        for step, child, wrong in self._wrong_children(parts, value):
            if detail[0] > 0:
                yield from self._walk(wrong, child, (*path, step), detail, compare=compare)
                continue
            detail[0] -= 1
            if isinstance(step, int):
                yield Fault((*path, step), "rest", "and later items do not all match the schema")
                break
            yield Fault((*path, step), "other", "does not match the schema", child)
        if detail[0] == before:
            detail[0] -= 1
            yield Fault(path, "other", "does not match the schema", value)

    def _applicable(self, schemas: list[Any], value: Any) -> tuple[list[Schema], list[tuple[Schema, str]]]:
        """The schemas that this value must meet, and the failed unions in which no one branch was meant."""
        parts = self._together(schemas)
        seen = {id(part) for part in parts}
        unions: list[tuple[Schema, str]] = []
        for part in parts:
            more = []
            if "if" in part:
                more.append(part.get("then" if self._accepts(part["if"], value) else "else"))
            if isinstance(value, dict):
                more += [sub for name, sub in part.get("dependentSchemas", {}).items() if name in value]
            for word in ("anyOf", "oneOf"):
                if word in part and not self._accepts(part, value, word):
                    meant = self._meant(part[word], value)
                    if len(meant) == 1:
                        more += meant
                    else:
                        unions.append((part, word))
            new = [schema for schema in self._together(more) if id(schema) not in seen]
            seen.update(map(id, new))
            parts += new
        return parts, unions

    def _meant(self, branches: list[Any], value: Any) -> list[Any]:
        """The branches that the value's type and tags leave possible."""
        shapes = [(branch, self._view.shape(branch)) for branch in branches]
        shapes = [(branch, shape) for branch, shape in shapes if json_type(value) in shape.types]
        if isinstance(value, str):
            return [branch for branch, shape in shapes if shape.allows_string(value)]
        if isinstance(value, dict):
            tagged = [
                branch
                for branch, shape in shapes
                if all(
                    value[name] in field.strings
                    for name, field in shape.fields.items()
                    if field.strings and isinstance(value.get(name), str)
                )
            ]
            if tagged:
                return tagged
        return [branch for branch, _ in shapes]

    def _own(
        self, parts: list[Schema], unions: list[tuple[Schema, str]], value: Any, path: Path, compare: bool
    ) -> Iterator[Fault]:
        for part in parts:
            if "type" in part and not self._accepts(part, value, "type"):
                yield Fault(path, "type", f"must be {self.expected(part)}", value)
        for part, word in unions:
            yield self._union_fault(part, word, value, path, compare)
        if isinstance(value, dict):
            for name in {name: None for part in parts for name in part.get("required", ())}:
                if name not in value:
                    yield Fault((*path, name), "required", self._missing(parts, name))
        for part in parts:
            for word, rule in part.items():
                if word in _RULES and not self._accepts(part, value, word):
                    shown = listing(rule) if word == "enum" else clip(jsonio.text(rule), 200)
                    exclusive = f"exclusive{word.title()}"
                    sentence = _RULES[exclusive if part.get(exclusive) is True else word]
                    yield Fault(path, word, sentence.format(shown), value)

    def _missing(self, parts: list[Schema], name: str) -> str:
        spend()
        declared = [part["properties"][name] for part in parts if name in part.get("properties", ())]
        wanted = next(filter(None, map(self.expected, declared)), "")
        about = next((sub["description"] for sub in self._together(declared) if sub.get("description")), "")
        about = clip(" ".join(about.split()), 200).rstrip(".")
        return "is required" + (f" ({wanted})" if wanted else "") + (f": {about}" if about else "")

    def _union_fault(self, part: Schema, word: str, value: Any, path: Path, compare: bool) -> Fault:
        meant = self._meant(part[word], value)
        if not meant:
            return Fault(path, "type", f"must be {self.expected(part) or 'left out'}", value)
        if any(self._accepts(branch, value) for branch in meant):
            return Fault(path, word, "matches several of its forms, and must match exactly one", value)
        # Unions further down are not compared in turn, which would take exponential time.
        alternatives = tuple(
            fault
            for branch in (meant[:_MAX_ALTERNATIVES] if compare else ())
            for fault in islice(self._walk([branch], value, path, [1], compare=False), 1)
        )
        return Fault(path, word, "matches none of its allowed forms", value, alternatives)

    def _wrong_children(self, parts: list[Schema], value: Any) -> Iterator[tuple[str | int, Any, list[Any]]]:
        if isinstance(value, dict):
            for key, child in value.items():
                spend()
                subs = (sub for part in parts for sub in self._view.property_schemas(part, key))
                if wrong := [sub for sub in subs if not self._accepts(sub, child)]:
                    yield key, child, wrong
        elif isinstance(value, list):
            layouts = [layout for layout in map(item_schemas, parts) if layout != ([], True)]
            for index, child in enumerate(value if layouts else ()):
                wrong = []
                for leading, rest in layouts:
                    sub = leading[index] if index < len(leading) else rest
                    if not self._accepts(sub, child):
                        wrong.append(sub)
                if wrong:
                    yield index, child, wrong

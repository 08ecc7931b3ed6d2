"""What a JSON Schema says about each place in a value, for those who change the value.

A `Shape` is a generous reading: it may allow more than the schema does. The validator has the last word.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, reduce
from types import NoneType
from typing import Any, TypeVar

from agent_reach.protocol.numbers import json_type
from agent_reach.schema.budget import spend
from agent_reach.schema.patterns import pattern_of
from agent_reach.schema.references import Resolver

Schema = dict[str, Any]
T = TypeVar("T")

_TYPES: dict[str, set[type]] = {
    "string": {str},
    "integer": {int},
    "number": {int, float},
    "boolean": {bool},
    "null": {NoneType},
    "array": {list},
    "object": {dict},
}
_ALL_TYPES = frozenset[type]().union(*_TYPES.values())
# Under a contrived recursive schema every new path could make new shapes, which are kept.
_MAX_SHAPES = 50_000


def types_of(schema: Schema) -> list[str]:
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else named


def item_schemas(schema: Schema) -> tuple[list[Any], Any]:
    """The schemas of an array's leading items, and the schema of the rest, in any draft."""
    items = schema.get("items", True)
    if isinstance(items, list):
        return items, schema.get("additionalItems", True)
    return schema.get("prefixItems", []), items


class SchemaView(Resolver):
    """One schema document. Each shape in it is made once, on first use, however many ways lead to it."""

    def __init__(self, document: Schema) -> None:
        super().__init__(document)
        self.anything: Shape = _Plain(self, {})
        self.nothing: Shape = _Plain(self, {"type": []})
        self._shapes: dict[object, Shape] = {}

    def property_schemas(self, schema: Schema, key: str) -> list[Any]:
        """The subschemas that this schema's own keywords apply to one property."""
        patterned = schema.get("patternProperties", {})
        found = [sub for rule, sub in patterned.items() if pattern_of(rule).matches(key)]
        if key in schema.get("properties", ()):
            found.append(schema["properties"][key])
        return found or [schema.get("additionalProperties", True)]

    def shape(self, schema: Any) -> "Shape":
        if not isinstance(schema, dict):
            return self.nothing if schema is False else self.anything
        if id(schema) not in self._shapes:
            self._shapes[id(schema)] = self.anything  # Ends a `$ref` that leads back to itself.
            self._shapes[id(schema)] = self._read(schema)
        return self._shapes[id(schema)]

    def _read(self, schema: Schema) -> "Shape":
        parts = [_Plain(self, schema), *map(self.shape, schema.get("allOf", ()))]
        if "$ref" in schema:
            parts.append(self.shape(self.target(schema)))
        parts += [self.any_of(map(self.shape, schema[word])) for word in ("anyOf", "oneOf") if word in schema]
        if "if" in schema:
            met = self.all_of([self.shape(schema["if"]), self.shape(schema.get("then"))])
            parts.append(self.any_of([met, self.shape(schema.get("else"))]))
        for dependent in {**schema.get("dependencies", {}), **schema.get("dependentSchemas", {})}.values():
            parts.append(self.any_of([self.shape(dependent), self.anything]))
        return self.all_of(parts)

    def all_of(self, shapes: Iterable["Shape"]) -> "Shape":
        return self._join(_AllOf, shapes, self.anything)

    def any_of(self, shapes: Iterable["Shape"]) -> "Shape":
        return self._join(_AnyOf, shapes, self.nothing)

    def _join(self, kind: type["_Joined"], shapes: Iterable["Shape"], neutral: "Shape") -> "Shape":
        flat = (part for shape in shapes for part in (shape.parts if isinstance(shape, kind) else (shape,)))
        parts = tuple(dict.fromkeys(part for part in flat if part is not neutral))
        if len(parts) < 2:
            return parts[0] if parts else neutral
        key = (kind, frozenset(parts))
        if key not in self._shapes:
            if len(self._shapes) > _MAX_SHAPES:
                return self.anything
            self._shapes[key] = kind(self, parts)
        return self._shapes[key]


class Shape:
    """What may stand at one place in a value."""

    types: frozenset[type]
    # The only strings allowed, or None for any.
    strings: frozenset[str] | None
    # An ordered set of the property names that the schema mentions.
    names: dict[str, None]
    required: frozenset[str]
    patterns: tuple[str, ...]
    lists_properties: bool
    # `additionalProperties` allows other names in so many words.
    invites_others: bool
    # How many leading items have a schema of their own.
    prefix: int

    def __init__(self, view: SchemaView) -> None:
        self._view = view
        self._children: dict[Hashable, Shape] = {}
        self._narrowed: dict[tuple[str, str], Shape] = {}

    @cached_property
    def says_nothing(self) -> bool:
        return self is self._view.anything

    def declares(self, key: str) -> bool:
        return key in self.names or any(pattern_of(rule).matches(key) for rule in self.patterns)

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        return {name: self.field(name) for name in self.names}

    def field(self, key: str) -> "Shape":
        slot: Hashable = key
        if key not in self.names:
            # Undeclared keys come from outside, so they share slots and the cache stays small.
            slot = self.patterns and tuple(pattern_of(rule).matches(key) for rule in self.patterns)
        if slot not in self._children:
            self._children[slot] = self._field(key)
        return self._children[slot]

    def item(self, index: int) -> "Shape":
        slot = min(index, self.prefix)
        if slot not in self._children:
            self._children[slot] = self._item(slot)
        return self._children[slot]

    @cached_property
    def tags(self) -> dict[str, frozenset[str]]:
        """Properties, such as `type`, whose value rules out some branches of a union."""
        return self._tags()

    def narrow(self, value: dict[str, Any]) -> "Shape":
        """This shape without the branches that the object's tags rule out."""
        spend()
        shape = self
        for name, known in self.tags.items():
            tag = value.get(name)
            if isinstance(tag, str) and tag in known:
                shape = shape.given(name, tag)
        return shape if shape.types else self

    def given(self, name: str, tag: str) -> "Shape":
        if (name, tag) not in self._narrowed:
            spend()
            self._narrowed[name, tag] = self._given(name, tag)
        return self._narrowed[name, tag]

    def allows_string(self, text: str) -> bool:
        return self.strings is None or text in self.strings

    def fold(
        self, of: type, read: Callable[[Schema], T], both: Callable[[T, T], T], either: Callable[[T, T], T]
    ) -> T:
        """Sum up what `read` finds in each schema that has a say about a value of the type `of`."""
        # Shared definitions can be reached in exponentially many ways.
        sums: dict[Shape, T] = {}

        def sum_of(shape: Shape) -> T:
            if isinstance(shape, _Plain):
                return read(shape.schema)
            assert isinstance(shape, _Joined)
            if shape not in sums:
                heard = [part for part in shape.parts if of in part.types] or shape.parts
                sums[shape] = reduce(both if isinstance(shape, _AllOf) else either, map(sum_of, heard))
            return sums[shape]

        return sum_of(self)

    def _field(self, key: str) -> "Shape":
        raise NotImplementedError

    def _item(self, index: int) -> "Shape":
        raise NotImplementedError

    def _tags(self) -> dict[str, frozenset[str]]:
        return {}

    def _given(self, name: str, tag: str) -> "Shape":
        return self


class _Plain(Shape):
    """One schema's own keywords, without those that bring in other schemas."""

    def __init__(self, view: SchemaView, schema: Schema) -> None:
        super().__init__(view)
        self.schema = schema
        named = types_of(schema) if "type" in schema else _TYPES
        self.types = frozenset(each for name in named for each in _TYPES[name])
        self.strings = None if str in self.types else frozenset()
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if values is not None:
            listed = {json_type(value) for value in values}
            self.types &= listed | {int} if float in listed else listed
            self.strings = frozenset(v for v in values if isinstance(v, str) and str in self.types)
        self.required = frozenset(schema.get("required", ()))
        self.names = dict.fromkeys([*schema.get("properties", ()), *schema.get("required", ())])
        self.patterns = tuple(schema.get("patternProperties", ()))
        self.lists_properties = bool(schema.get("properties"))
        others = schema.get("additionalProperties", schema.get("unevaluatedProperties", False))
        self.invites_others = others is not False
        self.prefix = len(item_schemas(schema)[0])

    def _field(self, key: str) -> Shape:
        return self._view.all_of(map(self._view.shape, self._view.property_schemas(self.schema, key)))

    def _item(self, index: int) -> Shape:
        leading, rest = item_schemas(self.schema)
        return self._view.shape(leading[index] if index < len(leading) else rest)


class _Joined(Shape):
    def __init__(self, view: SchemaView, parts: tuple[Shape, ...]) -> None:
        super().__init__(view)
        self.parts = parts
        self._objects = [part for part in parts if dict in part.types]
        self.names = {name: None for part in self._objects for name in part.names}
        self.patterns = tuple({rule: None for part in self._objects for rule in part.patterns})
        self.invites_others = any(part.invites_others for part in self._objects)
        self.prefix = max(part.prefix for part in parts)

    def _tags(self) -> dict[str, frozenset[str]]:
        tags: dict[str, frozenset[str]] = {}
        for part in self._objects:
            for name, known in part.tags.items():
                tags[name] = known.union(tags.get(name, ()))
        return tags


class _AllOf(_Joined):
    def __init__(self, view: SchemaView, parts: tuple[Shape, ...]) -> None:
        super().__init__(view, parts)
        self.types = _ALL_TYPES.intersection(*(part.types for part in parts))
        limited = [part.strings for part in parts if part.strings is not None]
        self.strings = frozenset.intersection(*limited) if limited else None
        self.required = frozenset[str]().union(*(part.required for part in parts))
        self.lists_properties = any(part.lists_properties for part in parts)

    def _field(self, key: str) -> Shape:
        return self._view.all_of(part.field(key) for part in self.parts)

    def _item(self, index: int) -> Shape:
        return self._view.all_of(part.item(index) for part in self.parts)

    def _given(self, name: str, tag: str) -> Shape:
        return self._view.all_of(part.given(name, tag) for part in self.parts)


class _AnyOf(_Joined):
    def __init__(self, view: SchemaView, parts: tuple[Shape, ...]) -> None:
        super().__init__(view, parts)
        self.types = frozenset[type]().union(*(part.types for part in parts))
        limited = [part.strings for part in parts if part.strings is not None]
        self.strings = frozenset.union(*limited) if len(limited) == len(parts) else None
        self.required = frozenset(self.names).intersection(*(part.required for part in self._objects))
        self.lists_properties = bool(self._objects) and all(part.lists_properties for part in self._objects)

    def _field(self, key: str) -> Shape:
        # A branch that lists other properties, but not this one, has no say in what it means.
        heard = [p for p in self._objects if p.declares(key) or p.invites_others or not p.lists_properties]
        return self._view.any_of(part.field(key) for part in heard or self._objects)

    def _item(self, index: int) -> Shape:
        return self._view.any_of(part.item(index) for part in self.parts if list in part.types)

    def _tags(self) -> dict[str, frozenset[str]]:
        tags = super()._tags()
        for part in self._objects if len(self._objects) > 1 else ():
            for name, field in part.fields.items():
                if field.strings:
                    tags[name] = field.strings.union(tags.get(name, ()))
        return tags

    def _given(self, name: str, tag: str) -> Shape:
        possible = (p for p in self._objects if name not in p.names or p.field(name).allows_string(tag))
        return self._view.any_of(part.given(name, tag) for part in possible)

"""A schema's `default`s: which can be sent, and the schema that tells a model the truth about them."""

from collections.abc import Collection
from operator import or_
from typing import Any

from agent_reach.protocol.numbers import json_type
from agent_reach.schema.references import objects_in, with_refs
from agent_reach.schema.view import Schema, SchemaView, Shape


def has_defaults(schema: Schema) -> bool:
    return any("default" in node for node in objects_in(schema))


def defaults_of(shape: Shape) -> dict[str, Any]:
    """Of each property that has one. Null, which generators write for "none", is not one."""
    found = {name: _stated(field) for name, field in shape.fields.items()}
    return {name: stated[0] for name, stated in found.items() if stated and stated[0] is not None}


def required_defaults(shape: Shape) -> dict[str, Any]:
    """Of the properties that every form of the object requires, where the default could stand there."""
    required = {name for part in _parts(shape) for name in part.get("required", ())}
    found = {}
    for name in (name for name in shape.names if name in required):
        field = shape.field(name)
        for value in _stated(field):
            if field.allows_string(value) if isinstance(value, str) else json_type(value) in field.types:
                found[name] = value
    return found


def as_offered(schema: Schema, unused: Collection[str]) -> Schema:
    """What a default fills is not required, and the params named `unused` show no default."""
    offered: Schema = with_refs(schema, str)
    top = SchemaView(offered).shape(offered)
    shapes, seen = [top], {top}
    for shape in shapes:
        inner = [*shape.fields.values(), *map(shape.item, range(shape.prefix + 1))]
        shapes += (fresh := [each for each in dict.fromkeys(inner) if each not in seen])
        seen.update(fresh)
    for shape, filled in [(shape, required_defaults(shape)) for shape in shapes]:
        for part in _parts(shape) if filled else ():
            if left := [name for name in part.pop("required", ()) if name not in filled]:
                part["required"] = left
    for part in _parts(top):
        for name, field in part.get("properties", {}).items():
            if name in unused and isinstance(field, dict):
                field.pop("default", None)
    return schema if offered == schema else offered


def _parts(shape: Shape) -> list[Schema]:
    """The schemas that hold for an object here, whichever branch of a union it takes."""
    return list(shape.fold(dict, lambda schema: {id(schema): schema}, or_, lambda _a, _b: {}).values())


def _stated(field: Shape) -> list[Any]:
    """The nearest, if any. Branches that disagree state none."""
    return field.fold(
        object,
        lambda schema: [schema["default"]] if "default" in schema else [],
        lambda one, other: one or other,
        lambda one, other: one if one == other else [],
    )

"""OpenAI's strict mode, in which every property is required and an optional one is sent as null."""

from typing import Any

from agent_reach.schema.view import Schema

_MAX_DEPTH = 5
_MAX_ENUM_VALUES = 250
_MAX_PROPERTIES = 100
_SAID = {"type", "description", "title"}
_NUMBERS = {"enum", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_KEYWORDS = {
    "object": {"properties", "required", "additionalProperties", "$schema"},
    "array": {"items", "minItems", "maxItems"},
    "string": {"enum", "format"},
    "integer": _NUMBERS,
    "number": _NUMBERS,
    "boolean": set(),
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def fits_strict(schema: Schema) -> bool:
    """Whether strict mode can say all that the schema does, well within the provider's limits.

    No value may be null in its own right: the gateway could not tell "leave it" from "clear it".
    """
    properties = values = 0
    pending: list[tuple[Any, int]] = [(schema, 0)]
    for node, depth in pending:
        kind = node.get("type") if isinstance(node, dict) else None
        if not isinstance(kind, str) or kind not in _KEYWORDS or node.keys() - _SAID - _KEYWORDS[kind]:
            return False
        if kind == "object":
            fields = node.get("properties", {})
            # An object that lists nothing takes anything, unless it says otherwise.
            if node.get("additionalProperties", not fields) is not False:
                return False
            if not fields.keys() >= set(node.get("required", ())):
                return False
            pending += [(field, depth + 1) for field in fields.values()]
            properties += len(fields)
        elif kind == "array":
            pending.append((node.get("items"), depth + 1))
        choices = node.get("enum", ())
        values += len(choices) + bool(choices)
        literals = [*choices, *node.get("properties", ())]
        if not all(_is_literal(each, text=kind in ("string", "object")) for each in literals):
            return False
        if depth > _MAX_DEPTH or node.get("format") not in _FORMATS:
            return False
    return properties <= _MAX_PROPERTIES and values <= _MAX_ENUM_VALUES


def _is_literal(value: Any, text: bool) -> bool:
    if text:
        return isinstance(value, str) and value.isprintable() and not {'"', "\\"} & set(value)
    return type(value) is int


def as_strict(plain: Schema, optional: bool = False) -> Schema:
    """The plain form of a schema that `fits_strict`, in strict form."""
    strict = dict(plain)
    if plain["type"] == "object":
        fields, required = plain.get("properties", {}), plain.get("required", ())
        strict["properties"] = {
            name: as_strict(field, name not in required) for name, field in fields.items()
        }
        strict |= {"required": list(fields), "additionalProperties": False}
    elif plain["type"] == "array":
        strict["items"] = as_strict(plain["items"])
    if optional:
        strict["type"] = [plain["type"], "null"]
        if "enum" in plain:
            strict["enum"] = [*plain["enum"], None]
    return strict

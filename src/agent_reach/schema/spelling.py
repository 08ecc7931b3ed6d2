"""Slips in a schema that a person typed.

JSON Schema ignores a key that it does not know, so `maximun` bounds nothing. An unknown key that looks like
no slip passes, since schemas are often copied from tools that add their own.
"""

import re
from collections.abc import Iterator
from typing import Any

from agent_reach.schema.faults import Path

_HOLD_NAMED = ("properties", "patternProperties", "dependentSchemas", "definitions", "$defs")
_HOLD_SCHEMAS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
_KEYWORDS = (
    *_HOLD_NAMED,
    *_HOLD_SCHEMAS,
    *("type", "enum", "const", "required", "pattern", "format", "default", "description", "$ref"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains", "minProperties", "maxProperties"),
    *("dependencies", "dependentRequired", "contentEncoding", "writeOnly", "x-sensitive"),
)
# These hold any value, even one that looks like a schema.
_SAMPLES = ("example", "examples")
_LONGEST = 30


def _near(word: str) -> list[str]:
    """Two words share one of these if they differ by one letter or one swap, or only in case and dashes."""
    word = re.sub("[-_]", "", word[:_LONGEST].lower())
    return [word, *(word[:index] + word[index + 1 :] for index in range(len(word)))]


_MEANT = {near: word for word in _KEYWORDS if len(word) > 3 for near in _near(word)}
_SHORTENED = {"min": "minimum", "max": "maximum"}


def slips(schema: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key in _HOLD_NAMED and isinstance(value, dict):
            for name, inner in value.items():
                yield from slips(inner, (*path, key, name))
        elif key in _HOLD_SCHEMAS and isinstance(value, list):
            for index, inner in enumerate(value):
                yield from slips(inner, (*path, key, index))
        elif key in _HOLD_SCHEMAS:
            yield from slips(value, (*path, key))
        elif key not in _KEYWORDS and key not in _SAMPLES and (cause := _slip(key, value)):
            yield (*path, key), cause


def _slip(key: str, value: Any) -> str | None:
    meant = _SHORTENED.get(key) or next((_MEANT[near] for near in _near(key) if near in _MEANT), None)
    if key.startswith("x-") and meant != "x-sensitive":
        return None
    if meant:
        return f"unknown keyword, which would be ignored; did you mean {meant}?"
    if value is None and re.match(r"[\w$-]+[:：]", key):
        return "this is read as one word; put an ASCII colon and a space after the keyword"
    # Some tools write their own keywords as null.
    if value is None and not re.fullmatch(r"[A-Za-z$]+", key):
        return "this is read as a keyword with no value; put quotes around text that holds a comma"
    if isinstance(value, dict) and "type" in value:
        return "unknown keyword, which would be ignored; if it is a field, put it under `properties`"
    return None

"""Input schemas as MCP lists them. A host hands them on to a model's provider, which refuses a list whole."""

from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from agent_reach.schema.references import objects_in, without_keyword
from agent_reach.schema.view import Schema
from agent_reach.tools.export.patterns import is_portable

_CONDITIONS = {"required", "anyOf", "oneOf", "if", "then", "else", "not", "dependentRequired"}


def travels_well(schema: Schema) -> bool:
    """Whether it can be listed as it was registered, which is what the protocol asks for."""
    if schema.keys() & {"$ref", "anyOf", "oneOf"} or not all(map(_is_condition, schema.get("allOf", ()))):
        return False
    if not all(map(is_portable, _patterns(schema))):
        return False
    in_any_draft = {word: value for word, value in schema.items() if word != "$schema"}
    return jsonschema_rs.meta.is_valid(in_any_draft) and not _has_bare_array(schema)


def _is_condition(part: Any) -> bool:
    """It brings in no params. The protocol's conformance suite demands that such an `allOf` is kept."""
    if not isinstance(part, dict) or part.keys() - _CONDITIONS:
        return False
    branches = [*part.get("anyOf", ()), *part.get("oneOf", ())]
    return all(map(_is_condition, branches))


def _patterns(schema: Schema) -> Iterator[str]:
    for node in objects_in(schema):
        if isinstance(node.get("pattern"), str):
            yield node["pattern"]
        if isinstance(node.get("patternProperties"), dict):
            yield from node["patternProperties"]


def _has_bare_array(schema: Schema) -> bool:
    kinds = (node.get("type") for node in objects_in(schema) if "items" not in node)
    return any("array" in (kind if isinstance(kind, list) else [kind]) for kind in kinds)


def input_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The same rules, in the one spelling that every client takes."""
    # This mark would have clients copy a param into a header, or drop the tool if it is misplaced.
    plain: dict[str, Any] = without_keyword(schema, "x-mcp-header")
    properties: dict[str, Any] = {
        name: {} if rule is True else {"not": {}} if rule is False else rule
        for name, rule in plain.get("properties", {}).items()
    }
    return plain | {"type": "object", "properties": properties}

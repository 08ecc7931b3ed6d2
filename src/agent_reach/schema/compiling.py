"""Compiling JSON Schemas without ever fetching anything."""

from typing import Any
from urllib.parse import unquote

import jsonschema_rs

# Without a limit, a bad lookaround pattern costs tens of milliseconds for each string.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000)


def compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=_PATTERNS)


def declared_properties(schema: dict[str, Any]) -> set[str]:
    """The names that an object's schema lists, also through local `$ref`s and `allOf`, `anyOf` and `oneOf`.

    It takes a schema that has not been compiled yet, and passes over whatever is malformed.
    """
    names: set[str] = set()
    pending: list[Any] = [schema]
    seen = set()
    while pending:
        node = pending.pop()
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(properties := node.get("properties"), dict):
            names.update(properties)
        for keyword in ("allOf", "anyOf", "oneOf"):
            if isinstance(branches := node.get(keyword), list):
                pending += branches
        if isinstance(reference := node.get("$ref"), str) and reference.startswith("#/"):
            target: Any = schema
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target.get(key) if isinstance(target, dict) else None
            pending.append(target)
    return names

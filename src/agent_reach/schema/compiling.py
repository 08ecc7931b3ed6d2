"""Compiling JSON Schemas without ever fetching anything."""

from typing import Any

import jsonschema_rs

from agent_reach.schema.references import Resolver

# Without a limit, a bad lookaround pattern costs tens of milliseconds for each string.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000)


def compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=_PATTERNS)


def declared_properties(schema: dict[str, Any]) -> set[str]:
    """The names that an object's schema lists, also through `$ref`s and branches. It may be malformed."""
    lists = (part.get("properties") for part in Resolver(schema).included([schema]))
    return {name for listed in lists if isinstance(listed, dict) for name in listed}

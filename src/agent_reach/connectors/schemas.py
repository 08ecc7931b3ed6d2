"""Compiling JSON Schemas without ever fetching anything."""

from typing import Any

import jsonschema_rs

# Without a limit, a bad lookaround pattern costs tens of milliseconds for each string.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000)


def compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=_PATTERNS)

"""Whether a schema can be registered: it is valid, and its first use compiles it in a moment."""

from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from agent_reach.protocol import jsonio
from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.faults import Path, clip
from agent_reach.schema.patterns import pattern_of
from agent_reach.schema.references import objects_in, with_refs

MAX_OBJECTS = 5000
MAX_BYTES = 1024 * 1024
# Compiling holds the GIL. Patterns with more states in all are compiled one at a time.
_STATES_AT_ONCE = 4000


def schema_problems(schema: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    nodes = list(objects_in(schema))
    if len(nodes) > MAX_OBJECTS or len(jsonio.dumps(schema)) > MAX_BYTES:
        yield (), f"a schema may hold {MAX_OBJECTS} objects and 1 MiB; leave out detail, or split the action"
        return
    sources = [source for node in nodes for source in _patterns(node)]
    at_once = sum(pattern_of(source).states + 10 for source in sources) <= _STATES_AT_ONCE
    try:
        compile_schema(schema if at_once else _without_patterns(schema))
    except jsonschema_rs.ValidationError as error:
        yield tuple(error.instance_path), f"not a valid JSON Schema: {_cause(error)}"
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        yield (), f"not a valid JSON Schema: {error}"
    else:
        for source in () if at_once else dict.fromkeys(sources):
            if problem := pattern_of(source).problem():
                yield (), f"the pattern {clip(source, 100)} {problem}"


def _patterns(node: dict[str, Any]) -> list[str]:
    named = node.get("patternProperties")
    found = [node.get("pattern"), *(named if isinstance(named, dict) else ())]
    return [source for source in found if isinstance(source, str)]


def _without_patterns(schema: dict[str, Any]) -> dict[str, Any]:
    copy: dict[str, Any] = with_refs(schema, str)
    for node in objects_in(copy):
        if isinstance(node.get("pattern"), str):
            node["pattern"] = ""
        if isinstance(named := node.get("patternProperties"), dict):
            node["patternProperties"] = {str(index): sub for index, sub in enumerate(named.values())}
    return copy


def _cause(error: jsonschema_rs.ValidationError) -> str:
    last = error.instance_path[-1:]
    if last == ["type"]:
        return 'a type is string, integer, number, boolean, object, array or "null", or a list of them'
    if last == ["required"]:
        return "`required` is a list of distinct names, and stands beside `properties`"
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
        return f"{error.message[:300]}. A $ref must point inside the schema, such as #/$defs/Name"
    return error.message[:300]

"""What a tool says about itself."""

from collections.abc import Iterator
from typing import Any

from agent_reach.catalog.versions import Action

# An imported API can hold enums of thousands of values, which say little about what the tool does.
_MAX_TEXT = 8000
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "then", "else")


def params_text(action: Action) -> str:
    """The names, descriptions and listed values of the params that a model sees, outermost first."""
    return " ".join(_schema_texts(action.params.visible_schema))[:_MAX_TEXT]


def description_text(action: Action) -> str:
    return " ".join([action.spec.description[:_MAX_TEXT], *action.spec.capability_tags])[: 2 * _MAX_TEXT]


def _schema_texts(root: dict[str, Any]) -> Iterator[str]:
    queue: list[Any] = [root]
    for schema in queue:
        if isinstance(schema, list):
            queue += schema
        elif isinstance(schema, dict):
            said = (schema.get("description"), schema.get("const"), *schema.get("enum", ()))
            yield from (text for text in said if isinstance(text, str))
            yield from schema.get("properties", ())
            queue += (schema[word] for word in _SUBSCHEMAS if word in schema)
            for word in ("properties", "$defs", "definitions"):
                if isinstance(named := schema.get(word), dict):
                    queue += named.values()

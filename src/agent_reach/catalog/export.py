"""Actions as tools, in the formats that models take."""

from collections.abc import Callable
from typing import Any

from agent_reach.catalog.versions import Action


def _reach(action: Action) -> dict[str, Any]:
    spec = action.spec
    return {
        "action": action.name,
        "name": action.tool_name,
        "description": spec.description,
        "input_schema": action.params.visible_schema,
        "output_schema": spec.output_schema,
        "effect": action.effect,
        "capability_tags": spec.capability_tags,
        "version": action.version.number,
    }


def _openai(action: Action) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}} | action.params.visible_schema
    function = {"name": action.tool_name, "description": action.spec.description, "parameters": parameters}
    return {"type": "function", "function": function | {"strict": False}}


FORMATS: dict[str, Callable[[Action], dict[str, Any]]] = {"reach": _reach, "openai": _openai}

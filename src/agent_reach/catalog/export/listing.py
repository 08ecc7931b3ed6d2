"""A list of tools as JSON. Each action's definition is made once, off the event loop."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from agent_reach import __version__
from agent_reach.catalog.export.formats import FORMATS
from agent_reach.catalog.faults import clip
from agent_reach.catalog.versions import Action
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Reply

_BATCH = 50


@dataclass(frozen=True, slots=True)
class _Export:
    definition: msgspec.Raw
    warning: str | None = None


class Exporter:
    def __init__(self) -> None:
        # An action never changes, and its exports go when it does.
        self._made: dict[str, WeakKeyDictionary[Action, _Export]] = {f: WeakKeyDictionary() for f in FORMATS}
        # One batch at a time: lists asked for at once share the work, and a short one waits for no long one.
        self._turn = asyncio.Lock()

    async def render(self, actions: Sequence[Action], format: str, base_url: str) -> bytes:
        """The body of a response. `base_url` is where an OpenAPI document sends its calls."""
        made = self._made[format]
        missing = [action for action in actions if action not in made]
        for start in range(0, len(missing), _BATCH):
            async with self._turn:
                if batch := [action for action in missing[start : start + _BATCH] if action not in made]:
                    exports = await asyncio.to_thread(_export_all, batch, format)
                    made.update(zip(batch, exports, strict=True))
        listed = {action.tool_name: made[action] for action in actions}
        if len(listed) > _BATCH:
            return await asyncio.to_thread(_body, listed, format, base_url)
        return _body(listed, format, base_url)


def _export_all(actions: list[Action], format: str) -> list[_Export]:
    return [_export(action, format) for action in actions]


def _export(action: Action, format: str) -> _Export:
    chosen = FORMATS[format]
    try:
        return _Export(msgspec.Raw(jsonio.dumps(chosen.define(action, chosen.schema_of(action)))))
    except Exception as error:  # noqa: BLE001 - the boundary at which one awkward tool spoils no list
        anything = {"type": "object", "properties": {}, "additionalProperties": True}
        return _Export(
            msgspec.Raw(jsonio.dumps(chosen.define(action, anything))),
            f"{action.name} is listed without its params, because its input_schema cannot be written in "
            f"this format ({clip(str(error), 200)}). Simplify the schema.",
        )


def _body(listed: dict[str, _Export], format: str, base_url: str) -> bytes:
    warnings = [export.warning for export in listed.values() if export.warning]
    if format == "openapi":
        paths = {f"/v1/tools/{name}": export.definition for name, export in listed.items()}
        return jsonio.dumps(_document(paths, base_url) | ({"x-warnings": warnings} if warnings else {}))
    if (most := FORMATS[format].most_tools) and len(listed) > most:
        warnings.insert(
            0,
            f"These are {len(listed)} tools, and this provider may refuse more than {most} in a request. "
            "Choose some with tag=, or find them with /v1/tools/search.",
        )
    tools: list[Any] = [export.definition for export in listed.values()]
    if format == "gemini" and tools:
        tools = [{"functionDeclarations": tools}]
    return jsonio.dumps({"tools": tools, "warnings": warnings})


def _document(paths: dict[str, msgspec.Raw], base_url: str) -> dict[str, Any]:
    [reply], schemas = msgspec.json.schema_components([Reply], ref_template="#/components/schemas/{name}")
    response = {"description": "Read `status` first.", "content": {"application/json": {"schema": reply}}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Agent-Reach tools",
            "description": "What this app may call.",
            "version": __version__,
        },
        "servers": [{"url": base_url}],
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "responses": {"Reply": response},
            "schemas": schemas,
        },
    }

"""Each action's definition in one format, made once and off the event loop."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import msgspec

from agent_reach.catalog.versions import Action
from agent_reach.observe.logs import log
from agent_reach.protocol import jsonio
from agent_reach.schema.faults import clip
from agent_reach.tools.export.formats import Format

BATCH = 50


@dataclass(frozen=True, slots=True)
class Export:
    definition: msgspec.Raw
    warning: str | None = None


class Definitions:
    def __init__(self, format: Format) -> None:
        self._format = format
        # An action never changes, and its export goes when it does.
        self._made: WeakKeyDictionary[Action, Export] = WeakKeyDictionary()
        # One batch at a time: lists asked for at once share the work, and a short one waits for no long one.
        self._turn = asyncio.Lock()

    async def of(self, actions: Sequence[Action]) -> list[Export]:
        made = self._made
        missing = [action for action in actions if action not in made]
        for start in range(0, len(missing), BATCH):
            async with self._turn:
                if batch := [action for action in missing[start : start + BATCH] if action not in made]:
                    exports = await asyncio.to_thread(self._export_all, batch)
                    made.update(zip(batch, exports, strict=True))
        return [made[action] for action in actions]

    def _export_all(self, actions: list[Action]) -> list[Export]:
        return [_export(action, self._format) for action in actions]


def _export(action: Action, format: Format) -> Export:
    try:
        return Export(msgspec.Raw(jsonio.dumps(format.define(action, format.schema_of(action)))))
    except Exception as error:  # noqa: BLE001 - the boundary at which one awkward tool spoils no list
        cause = clip(str(error), 200)
        log.warning("a tool is listed without its params", action=action.name, cause=cause)
        anything = {"type": "object", "properties": {}, "additionalProperties": True}
        return Export(
            msgspec.Raw(jsonio.dumps(format.define(action, anything))),
            f"{action.name} is listed without its params, because its input_schema cannot be written in "
            f"this format ({cause}). Simplify the schema.",
        )

"""Actions as MCP tools, a page at a time."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from agent_reach.api.mcp.results import ProtocolError
from agent_reach.catalog.versions import Action
from agent_reach.observe.logs import log
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import rejected

Tool = dict[str, Any]

# Large, as some clients read only the first page. Much larger, and writing one would hold up other calls.
PAGE_TOOLS = 500
PAGE_BYTES = 1024 * 1024
_CURSOR = "after:"

_described: WeakKeyDictionary[Action, tuple[Tool | None, int]] = WeakKeyDictionary()


def annotations(effect: str) -> dict[str, bool]:
    """An effect does not say whether a write only adds, so every write may be destructive."""
    read = effect == "read"
    return {"readOnlyHint": read, "destructiveHint": not read, "idempotentHint": effect != "write"}


def page_of(actions: Iterable[Action], cursor: str | None) -> dict[str, Any]:
    """A cursor is the last name given, so it holds on any process and while the catalog changes."""
    if cursor and not cursor.startswith(_CURSOR):
        raise bad_cursor()
    after = (cursor or "").removeprefix(_CURSOR)
    tools: list[Tool] = []
    room = PAGE_BYTES
    for action in sorted((each for each in actions if each.tool_name > after), key=attrgetter("tool_name")):
        tool, size = described(action)
        if tool is None:
            continue
        if tools and (len(tools) == PAGE_TOOLS or size > room):
            return {"tools": tools, "nextCursor": _CURSOR + tools[-1]["name"]}
        tools.append(tool)
        room -= size
    return {"tools": tools}


def bad_cursor() -> ProtocolError:
    return ProtocolError(
        rejected("invalid_request", "This is not a cursor that tools/list gave. Start again without one.")
    )


def described(action: Action) -> tuple[Tool | None, int]:
    """The action's tool and its bytes, or None if it cannot be one."""
    if action not in _described:
        try:
            tool = {
                "name": action.tool_name,
                "title": action.name,
                "description": action.spec.description,
                "inputSchema": input_schema(action.params.visible_schema),
                "annotations": annotations(action.effect),
            }
            _described[action] = tool, len(jsonio.dumps(tool))
        except Exception as error:  # noqa: BLE001 - one awkward tool must not spoil the list
            log.error("an action is left out of MCP's tools", action=action.name, exc_info=error)
            _described[action] = None, 0
    return _described[action]


def input_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The same rules, in the one spelling that every client takes. A client refuses a list as a whole."""
    plain: dict[str, Any] = _without_header_marks(schema)
    properties: dict[str, Any] = {
        name: {} if rule is True else {"not": {}} if rule is False else rule
        for name, rule in plain.get("properties", {}).items()
    }
    return plain | {"type": "object", "properties": properties}


def _without_header_marks(node: Any) -> Any:
    """`x-mcp-header` would have clients copy a param into a header, or drop the tool if it is misplaced."""
    if isinstance(node, list):
        return [_without_header_marks(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: _without_header_marks(value)
        for key, value in node.items()
        if key != "x-mcp-header" or isinstance(value, dict)
    }

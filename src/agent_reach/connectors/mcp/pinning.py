"""From a server's tools to pinned actions, and telling later whether they are still the same."""

import hashlib
import re
from collections.abc import Collection
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from agent_reach.connectors.base import Discovered
from agent_reach.connectors.mcp.feature_pins import Survey, pinned_features
from agent_reach.connectors.mcp.hints import hint_of, hint_warnings, hinted_keys, shown_keys
from agent_reach.connectors.mcp.manifest import McpAction, McpManifest
from agent_reach.connectors.mcp.rpc import Message
from agent_reach.connectors.mcp.session import ToolList
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import check_manifest, validated
from agent_reach.protocol import jsonio
from agent_reach.protocol.names import REPLY_SCHEMA_TITLE

_MARK = "x-mcp-header"


class _UnusableTool(Exception):
    """Why a tool cannot be an action."""


def pins_of(listing: ToolList) -> dict[str, str]:
    """A name that is listed twice with different contracts has a pin that matches nothing."""
    pins: dict[str, str] = {}
    for tool in listing.tools:
        if isinstance(name := tool.get("name"), str):
            pin = _pin([_description(tool), tool.get("inputSchema"), _output_schema(tool)])
            pins[name] = pin if pins.get(name, pin) == pin else ""
    return pins


def has_own_schema(action: McpAction) -> bool:
    """Where it was not recorded, only the pin can show that the output schema is the server's."""
    if action.own_schema is not None or not action.output_schema:
        return bool(action.own_schema)
    return action.pin != _pin([action.description, action.input_schema, action.output_schema])


def _pin(contract: list[Any]) -> str:
    return hashlib.sha256(jsonio.canonical(_rounded(contract))).hexdigest()


def _output_schema(tool: Message) -> Any:
    """Not that of another gateway, which checks its results itself and whose schema names its version."""
    schema = tool.get("outputSchema")
    return None if isinstance(schema, dict) and schema.get("title") == REPLY_SCHEMA_TITLE else schema


def _rounded(contract: list[Any]) -> Any:
    """Stored pins are hashes of floats, and must still match."""
    try:
        return jsonio.map_leaves(contract, lambda leaf: float(leaf) if isinstance(leaf, Decimal) else leaf)
    except RecursionError:
        return contract


def changes(manifest: McpManifest, listing: ToolList) -> dict[str, str]:
    """For each tool that is not as it was at registration: changed, removed or added."""
    now, then = pins_of(listing), {action.tool: action.pin for action in manifest.actions}
    found = {name: "changed" if name in now else "removed" for name in then if now.get(name) != then[name]}
    hints = {tool["name"]: hint_of(tool) for tool in listing.tools if isinstance(tool.get("name"), str)}
    for action in manifest.actions:
        # A tool that no longer says that it only reads must not go on without a ledger.
        if action.hint and hints.get(action.tool) not in (action.hint, "readOnlyHint"):
            found.setdefault(action.tool, "changed")
    return found | dict.fromkeys(sorted(now.keys() - then.keys() - set(manifest.unused_tools)), "added")


def pinned(manifest: McpManifest, listing: ToolList, survey: Survey, asking: Collection[str]) -> Discovered:
    """`asking` are the tools that only a client with elicitation is offered.

    Raises `InvalidConnector`. It compiles every schema, so call it outside the event loop.
    """
    pins, warnings = pins_of(listing), list(listing.warnings)
    tools = {tool["name"]: tool for tool in listing.tools if isinstance(tool.get("name"), str)}
    if any(not isinstance(tool.get("name"), str) for tool in listing.tools):
        warnings.append("A tool was skipped: it has no name.")
    document = manifest.document()
    overrides = document.pop("overrides", {})
    document.pop("tools", None)
    document.pop("hidden_tools", None)
    actions: dict[str, dict[str, Any]] = {}
    for name in _chosen(manifest, list(tools)):
        try:
            action = _action(manifest, tools[name], pins[name], _override(overrides, name, tools))
            if taken := actions.get(action["name"]):
                raise _UnusableTool(
                    f"{taken['tool']} has the same action name; give one a `name` in `overrides`"
                )
            actions[action["name"]] = action | ({"asks": True} if name in asking else {})
        except _UnusableTool as cause:
            # Its author asked for this very tool, and would not want a connector without it.
            if name in overrides or name in (manifest.tools or ()):
                raise InvalidConnector(f"the tool {name} cannot be used: {cause}") from None
            warnings.append(f"The tool {name} was skipped: {cause}.")
    features = pinned_features(manifest, survey)
    document, warnings = document | features.document, warnings + features.warnings
    if not actions and not (features.document and (manifest.resources or any(survey.lists.values()))):
        raise InvalidConnector("the server has no tool that can be used", *warnings[:20])
    unused = sorted(tools.keys() - {action["tool"] for action in actions.values()})
    # Sorted, so that registering the same file again gives the same version.
    ordered = [actions[name] for name in sorted(actions)]
    warnings += hint_warnings(ordered, tools)
    if manifest.instructions is None and listing.instructions.strip():
        document["instructions"] = listing.instructions
        warnings.append(
            f"The server's instructions, {len(listing.instructions):,} characters, are given to MCP clients. "
            'To replace them, write `instructions`; for none, `instructions: ""`.'
        )
    return Discovered(document | {"actions": ordered, "unused_tools": unused}, warnings)


def discover_offline(manifest: McpManifest, wanted: str) -> Discovered:
    """With one action, for a tool that takes any params. `wanted` is its name or its tool's."""
    document = manifest.document()
    if manifest.actions:
        return Discovered(document)
    overrides = document.pop("overrides", {})
    renamed = (tool for tool, keys in overrides.items() if keys.get("name") == wanted)
    name = next(renamed, wanted.removeprefix(f"{manifest.name}."))
    offered, hidden = (document.pop("tools", None) or ["*"], document.pop("hidden_tools", []))
    if not any(fnmatchcase(name, each) for each in offered) or any(
        fnmatchcase(name, each) for each in hidden
    ):
        raise InvalidConnector(f"`tools` or `hidden_tools` leaves out {name}; try a tool that is offered")
    tool = {
        "name": name,
        "description": name,
        "inputSchema": {"type": "object", "additionalProperties": True},
    }
    try:
        action = _action(manifest, tool, _pin([name]), _override(overrides, name, [name]))
    except _UnusableTool as cause:
        raise InvalidConnector(f"the tool {name} cannot be used: {cause}") from None
    unknown = (
        f"Only the server knows whether it has a tool {name}, and its schemas and effect. "
        "They count here only as far as `overrides` gives them."
    )
    return Discovered(document | {"actions": [action]}, [unknown])


def _override(overrides: dict[str, Any], name: str, tools: Collection[str]) -> dict[str, Any]:
    """Key by key: a later pattern wins over an earlier one, and the tool's own name over both."""
    patterns = [each for each in overrides if each not in tools and fnmatchcase(name, each)]
    return {key: value for each in (*patterns, name) for key, value in overrides.get(each, {}).items()}


def _chosen(manifest: McpManifest, names: list[str]) -> list[str]:
    def matching(pattern: str) -> list[str]:
        return [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]

    offered = f"the server has {', '.join(names[:50]) or 'none'}{' and more' if len(names) > 50 else ''}"
    chosen = {name for pattern in manifest.tools or ["*"] for name in matching(pattern)}
    chosen -= {name for pattern in manifest.hidden_tools for name in matching(pattern)}
    problems = [f"tools: no tool is {each}; {offered}" for each in manifest.tools or () if not matching(each)]
    # A misspelt name would leave its tool offered.
    problems += (
        f"hidden_tools: no tool is {each}, so mend it or take it out; {offered}"
        for each in manifest.hidden_tools
        if not matching(each)
    )
    for name, override in manifest.overrides.items():
        if not (meant := matching(name)):
            problems.append(f"overrides: no tool is {name}; {offered}")
        elif chosen.isdisjoint(meant):
            problems.append(f"overrides: {name} is not among `tools`, or is in `hidden_tools`")
        elif override.name and len(chosen.intersection(meant)) > 1:
            problems.append(f"overrides: {name} matches several tools, which cannot share a `name`")
    if problems:
        raise InvalidConnector(*problems)
    return sorted(chosen)


def _description(tool: Message) -> str:
    texts = (tool.get("description"), tool.get("title"))
    return next((text for text in texts if isinstance(text, str) and text.strip()), f"Calls {tool['name']}.")


def _action(manifest: McpManifest, tool: Message, pin: str, override: dict[str, Any]) -> dict[str, Any]:
    if not pin:
        raise _UnusableTool("the server lists two different tools of that name")
    if not isinstance(schema := tool.get("inputSchema"), dict):
        raise _UnusableTool("it has no input schema")
    try:
        jsonio.check_depth({"actions": [tool]})
    except jsonio.TooDeep as error:
        raise _UnusableTool(str(error)) from None
    action = {
        "name": re.sub(r"[\s_]+", "_", f"{manifest.name}.{tool['name']}"),
        "description": _description(tool),
        "tool": tool["name"],
        "pin": pin,
        **_input_keys(schema),
    }
    if isinstance(execution := tool.get("execution"), dict) and execution.get("taskSupport") == "required":
        action["as_task"] = True
    # The server's schema describes the whole result, not a part that is selected from it.
    if _output_schema(tool) is not None and not (override.get("response") or {}).get("select"):
        action["output_schema"] = tool["outputSchema"]
    action |= override | hinted_keys(manifest, tool, override) | shown_keys(tool, override)
    if action.get("output_schema"):
        action["own_schema"] = "output_schema" in override
    alone = {"kind": "mcp", "name": manifest.name, "version": "0.0.0", "command": ["-"], "actions": [action]}
    try:
        check_manifest(validated(McpManifest, alone, lambda _: ""), lambda _: "")
    except InvalidConnector as error:
        raise _UnusableTool(error.problems[0].removeprefix(": actions[0]").lstrip(".: ")) from None
    return action


def _input_keys(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema without its `x-mcp-header` marks, which would bind the gateway's own clients."""
    text = jsonio.text(schema)
    if _MARK not in text:
        return {"input_schema": schema}
    from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map  # Slow to import.

    if problem := find_invalid_x_mcp_header(schema):
        raise _UnusableTool(problem)
    bare, marks = jsonio.trusted_loads(text), x_mcp_header_map(schema)
    for path in marks:
        node = bare
        for step in path:
            node = node["properties"][step]
        del node[_MARK]
    return {"input_schema": bare, "mirrored": {name: list(path) for path, name in marks.items()}}

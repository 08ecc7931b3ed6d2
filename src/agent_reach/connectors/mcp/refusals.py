"""Telling a tool that said no from one that acted and then failed.

MCP reports both alike, and so do its SDKs: they turn whatever a tool raises into `isError`, or into the error
for invalid params. So only words that are known to mean a refusal count as one.
"""

import re
from collections.abc import Iterable

from agent_reach.connectors.base import Failure
from agent_reach.connectors.mcp.manifest import McpAction
from agent_reach.protocol.globs import any_of

# How each SDK's text begins when it has refused the arguments, and so has not run the tool. They name the
# tool wherever the SDK does, as a tool that calls another passes that one's refusal on.
_BAD_ARGUMENTS = (
    # The Python SDK's low-level server, 1.x.
    r"Input validation error: (?!Invalid arguments for tool )",
    # The Python SDK's decorators, 1.x and 2.x. The model of the arguments gives the schema its title.
    r"Error executing tool {tool}: \d+ validation errors? for {model}\n",
    # FastMCP, which puts `Error calling tool` before whatever a tool itself raises.
    r"\d+ validation errors? for call\[{function}\]\n",
    # The TypeScript SDK, 1.x and 2.x.
    r"(MCP error -32602: )*(Input validation error: )?Invalid arguments for tool {tool}: ",
)
_NO_SUCH_TOOL = r"Unknown tool: '?{tool}'?|(MCP error -32602: )*Tool {tool} (not found|disabled)"
# Each of the manifest's patterns may search the whole text.
_LONGEST_REFUSAL = 16 * 1024
# All that the Python SDK 2.x, and FastMCP where it masks errors, say of any crash.
_WORDLESS = re.compile(r"(Error (executing|calling) tool [^\s:]+(: |$))+")


def refusal(said: str, action: McpAction, trusted: Iterable[str]) -> Failure | None:
    """What an error's text proves, if anything. `trusted` are the manifest's `refusals`."""
    title = action.input_schema.get("title")
    own_model = isinstance(title, str) and title.endswith("Arguments")
    names = {
        "tool": re.escape(action.tool),
        "model": re.escape(str(title) if own_model else f"{action.tool}Arguments"),
        "function": re.escape(action.tool.replace("-", "_")),
    }
    if re.fullmatch(_NO_SUCH_TOOL.format_map(names), said):
        return Failure("not_done", "upstream_error", f"The server no longer has this tool: {said}")
    is_trusted = len(said) <= _LONGEST_REFUSAL and any_of(trusted).match(said)
    if any(re.match(each.format_map(names), said) for each in _BAD_ARGUMENTS) or is_trusted:
        return Failure("business", "upstream_rejected", said)
    return None


def tool_failure(said: str, action: McpAction, trusted: Iterable[str]) -> Failure:
    if known := refusal(said, action, trusted):
        return known
    if action.effect == "read":
        return Failure("business", "upstream_rejected", said)
    # An operator is offered `said` as a refusal, and words that fit every crash must never become one.
    details = None if _WORDLESS.fullmatch(said) else {"said": said}
    return Failure("maybe_done", "tool_error", f"The tool reported an error: {said}", details=details)

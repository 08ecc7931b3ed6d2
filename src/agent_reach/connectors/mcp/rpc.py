"""JSON-RPC as both transports carry it."""

import re
from typing import Any, Protocol

from agent_reach.connectors.base import MAX_UPSTREAM_BYTES, Failure, Invocation
from agent_reach.protocol import jsonio

Message = dict[str, Any]

STATELESS = "2026-07-28"
WITH_HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
INVALID_PARAMS, NO_SUCH_METHOD = -32602, -32601
TOO_LARGE = f"The server sent a message of more than {MAX_UPSTREAM_BYTES:,} bytes."
# With these a server turns a request away before any tool sees it.
_TURNED_AWAY = (-32700, -32020, -32022)
# These sound the same, but a tool also ends with them halfway, when it asks the client for something.
UNMET = (-32600, NO_SUCH_METHOD, -32021)
# The official SDKs report a tool that crashed, or whose result broke its schema, as if it had said no.
# Only their words tell: Python's gives a refusal's reason after a colon, and a crash's not at all.
_BROKE = re.compile(
    r"(MCP error -32602: )*Output validation error: .*"
    r"|MCP error -32(?!602)\d{3}: .*"
    r"|Error executing tool \S+(: Error executing tool \S+)*",
    re.DOTALL,
)


class McpError(Exception):
    def __init__(self, failure: Failure, *, refused: bool = False) -> None:
        self.failure = failure
        # The server is there, and answered with an error.
        self.refused = refused


class SessionExpired(McpError):
    """The server does not know the session, so it has not acted on the request."""

    def __init__(self) -> None:
        cause = "The server answered 404 to the session that it had opened."
        super().__init__(Failure("not_done", "upstream_error", cause), refused=True)


class Transport(Protocol):
    """One conversation with a server."""

    # The revision that was agreed. None until then, and once the conversation must begin again.
    version: str | None
    # The server has said that its tools changed.
    tools_changed: bool
    # How long to wait for the answer to a method that the server may not know.
    patience: float | None
    # Whether the conversation can begin again on this same wire.
    reopens: bool

    async def send(self, invocation: Invocation, message: Message, version: str | None) -> Message:
        """Sends it once. Gives the answer, which is empty for a notification. Raises `McpError`."""


def messages_in(raw: bytes) -> list[Message]:
    """Their depth is unchecked, so that one deep tool does not spoil a whole list."""
    try:
        value = jsonio.trusted_loads(raw.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError):
        return []
    batch = value if isinstance(value, list) else [value]
    return [each for each in batch if isinstance(each, dict) and each.get("jsonrpc") == "2.0"]


def overhear(wire: Transport, message: Message) -> Message | None:
    """Takes in what a server says unasked, and gives the reply that it waits for, if any."""
    if message["method"] == "notifications/tools/list_changed":
        wire.tools_changed = True
    if not isinstance(message.get("id"), str | int):
        return None
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if message["method"] == "ping":
        return reply | {"result": {}}
    return reply | {"error": {"code": NO_SUCH_METHOD, "message": "The gateway only calls tools."}}


def cancellation(request: Message) -> Message:
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}}


def garbled(cause: str) -> Failure:
    """An MCP server says no inside its answer, so one that cannot be read proves nothing either way."""
    return Failure("maybe_done", "invalid_result", cause)


def breakdown(said: str) -> Failure | None:
    """The failure of a tool that ran and then broke, if that is what an error's text says."""
    if _BROKE.fullmatch(said):
        return Failure("maybe_done", "upstream_error", f"The tool broke after it had begun: {said}")
    return None


def result_of(answer: Message) -> Message:
    if isinstance(error := answer.get("error"), dict):
        raise McpError(failure_of(error), refused=True)
    if not isinstance(result := answer.get("result"), dict):
        raise McpError(garbled("The server's answer has no result."), refused=True)
    return result


def failure_of(error: Message) -> Failure:
    code = error["code"] if isinstance(error.get("code"), int) else None
    said = error["message"] if isinstance(error.get("message"), str) else "no reason given"
    cause, details = f"The server answered with error {code}: {said}", {"code": code}
    if code == INVALID_PARAMS:
        return breakdown(said) or Failure("business", "upstream_rejected", cause, details=details)
    if code in _TURNED_AWAY:
        return Failure("not_done", "upstream_error", cause, details=details)
    return Failure("maybe_done", "upstream_error", cause, transient=code not in UNMET, details=details)

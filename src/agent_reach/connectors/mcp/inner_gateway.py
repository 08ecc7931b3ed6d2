"""A server that is another Agent-Reach. Its results hold a whole reply, whose status is kept true.

It sets no `isError` on `unknown` and `accepted`, lest a model try again, so those would read as successes.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from agent_reach.connectors.base import Failure, Outcome, Success
from agent_reach.connectors.mcp.rpc import McpError, Message
from agent_reach.protocol import jsonio
from agent_reach.protocol.names import CHECK_TASK
from agent_reach.protocol.replies import Reply

_REPLY_KEYS = {"status", "data", "error", "trace_id", "task_id", "replayed", "truncated", "degraded"}
_REFUSED = ("business_error", "system_error", "rejected")
# This gateway adds its own.
_ADVICE = re.compile(r" (The action may have taken effect|Nothing was changed)\. [^.]*\.$")
_TURNED_AWAY = {
    "unauthenticated": "upstream_auth",
    "forbidden": "upstream_auth",
    "rate_limited": "upstream_rate_limited",
    "unavailable": "upstream_error",
    "unknown_action": "upstream_error",
}
# The other gateway holds each question open, so this only keeps a failing one from being hammered.
_PAUSE = 0.25


def reply_in(value: Any) -> Reply | None:
    if not isinstance(value, dict) or not value.keys() >= _REPLY_KEYS:
        return None
    try:
        return Reply.from_dict(value)
    except msgspec.ValidationError:
        return None


def is_relayed_refusal(reply: Reply, result: Message) -> bool:
    """A gateway sets `isError` on its own. This is a tool that called one, and may have done more besides."""
    return reply.status in _REFUSED and result.get("isError") is not True


def words_of(reply: Reply) -> str:
    return _ADVICE.sub("", reply.error.message) if reply.error else f"The system answered {reply.status}."


async def outcome_of_reply(
    reply: Reply, tool: str, check_task: Callable[[str], Awaitable[Message]]
) -> Outcome:
    """An accepted task is followed to its end, for as long as the call has time."""
    if tool == CHECK_TASK and reply.status != "rejected":
        # The status is that of the task which was asked about.
        return _whole(reply)
    task_id = reply.task_id
    while reply.status == "accepted":
        await asyncio.sleep(_PAUSE)
        later = await _asked(check_task, task_id, reply) if task_id else None
        if later is None:
            cause = f"The gateway behind this one took the call as task {task_id}, and does not tell its end."
            return Failure("maybe_done", "upstream_error", cause, details={"task_id": task_id})
        reply = later
    if reply.status in ("success", "partial"):
        return _whole(reply, partial=reply.status == "partial")
    return failure_of_reply(reply)


async def _asked(check_task: Callable[[str], Awaitable[Message]], task_id: str, last: Reply) -> Reply | None:
    """`last` while the other gateway cannot say, and None if it will not."""
    try:
        reply = reply_in((await check_task(task_id)).get("structuredContent"))
    except McpError as error:
        return last if error.failure.transient else None
    # A refusal of the question says nothing of the task.
    if reply and reply.status == "rejected":
        return last if reply.error and reply.error.retryable else None
    return reply


def _whole(reply: Reply, *, partial: bool = False) -> Success:
    data = reply.to_dict()
    return Success(data, size=len(jsonio.dumps(data)), partial=partial)


def failure_of_reply(reply: Reply) -> Failure:
    error, details = reply.error, {"status": reply.status, "task_id": reply.task_id}
    said = words_of(reply)
    if error is None or reply.status not in _REFUSED:
        return Failure("maybe_done", "upstream_error", said, details=details)
    if reply.status == "system_error" or (reply.status == "rejected" and error.code in _TURNED_AWAY):
        code = _TURNED_AWAY.get(error.code, "upstream_error")
        return Failure("not_done", code, said, error.retryable, error.retry_after, details)
    return Failure("business", "upstream_rejected", said, details=details)

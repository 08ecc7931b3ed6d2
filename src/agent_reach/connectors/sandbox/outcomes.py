"""Turning a child's last frame for a call into an outcome, trusting none of it."""

from functools import partial

from agent_reach.connectors.base import Outcome, Pending, Success, Unread
from agent_reach.connectors.sandbox import frames
from agent_reach.manifest.models import ActionSpec
from agent_reach.protocol import jsonio
from agent_reach.sdk import running
from agent_reach.sdk.connector import ActionResult

_MAX_RETRY_AFTER = 86400


def outcome_of(
    head: frames.Succeeded | frames.Failed | frames.Raised, body: bytes, action: ActionSpec
) -> Outcome:
    if isinstance(head, frames.Raised):
        return running.failure_of_exception(head.cause, head.transient)
    try:
        data, unreadable = jsonio.loads(body or b"null"), None
    except jsonio.JsonError as error:
        data, unreadable = None, f"the result cannot be read: {error}"
    if isinstance(head, frames.Succeeded):
        return Pending(data) if head.deferred else Success(data, head.unreadable or unreadable, len(body))
    wait = head.retry_after
    result = ActionResult.fail(
        head.status_code,
        head.message,
        no_effect=head.no_effect,
        retry_after=min(wait, _MAX_RETRY_AFTER) if wait is not None and wait >= 0 else None,
        details=data,
    )
    return running.failure_of_result(result, action.no_effect)


def unread(head: frames.Succeeded | frames.Failed | frames.Raised, body: bytes, action: ActionSpec) -> Unread:
    def unreadable(why: str) -> Outcome:
        bare = outcome_of(head, b"", action)
        return Success(None, why) if isinstance(bare, Success) else bare

    return Unread(len(body), partial(outcome_of, head, body, action), unreadable)

"""`auth.expired_when`: an answer that says that the token has expired, and what may be done about it."""

from collections.abc import Callable, Mapping
from typing import Any

from multidict import CIMultiDict

from agent_reach.connectors.base import Failure, Invocation, Success
from agent_reach.manifest.expressions import ExpressionError, evaluate, reads_input
from agent_reach.manifest.interpreter import answer_head

Head = tuple[int, Mapping[str, str]]
_EXPIRED = "The system says that the credential's token has expired."


def says_expired(conditions: list[str], head: Head, body: Success | None) -> bool:
    """`body` is None where it was not read. What is not known is no ground for sending a call again."""
    known = body is not None and not body.unreadable
    data = body.data if body and body.data is not None else {}
    before = answer_head.set(head)
    try:
        return any(_is_true(each, data) for each in conditions if known or not reads_input(each))
    finally:
        answer_head.reset(before)


def judged(
    conditions: list[str],
    invocation: Invocation,
    head: Head,
    body: Success | None,
    *,
    changes: bool,
    incomplete: bool,
    has_run: Callable[[Any], bool],
) -> Failure | None:
    """What the attempt ends as. None: as if there were no `expired_when`, although the token may be renewed.

    `has_run` says whether the body shows that the system began the work.
    """
    status, expired = head[0], says_expired(conditions, head, body)
    if expired:
        invocation.token_expired = invocation.facts["token_expired"] = True
        in_doubt = status >= 500 or status == 207 or incomplete or body is None or has_run(body.data)
        # Many systems answer a finished POST with a redirect, so its status alone proves nothing.
        in_doubt |= 300 <= status < 400 and says_expired(conditions, (status, CIMultiDict()), Success({}))
        if not (changes and in_doubt):
            details = {"status": status}
            return Failure("not_done", "upstream_auth", _EXPIRED, details=details, stale_credential=True)
        invocation.may_resend = False
    is_plain_yes = 200 <= status < 300 and status != 207
    if changes and incomplete and is_plain_yes and (expired or any(map(reads_input, conditions))):
        # This system says no inside a 200, so a 200 that cannot be read proves nothing either way.
        return Failure("maybe_done", "invalid_result", "The system's answer is incomplete, and may be a no.")
    return None


def _is_true(condition: str, data: Any) -> bool:
    try:
        return evaluate(condition, data, loose=True) is True
    except ExpressionError:
        return False

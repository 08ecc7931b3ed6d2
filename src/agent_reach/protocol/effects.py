"""What a call does to the outside world, and what a failure proves. The gateway and the SDK share it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from agent_reach.protocol.replies import Reply, ReplyError

# From the weakest to the strongest.
STRENGTH = ("read", "idempotent", "write")
_READING_TAGS = (".query", ".read", ".get", ".list", ".search")
# The 4xx that a standard defines as a refusal. Any other means what its inventor likes: a proxy's 499 or 460
# says that somebody hung up while the system was at work, and some send 408 for their own timeout.
_REFUSALS = frozenset((400, 402, *range(404, 408), *range(409, 418), *range(421, 427), 428, 431, 451))
# No operator can mend these.
_ADVICE = {"connection_required": "", "connection_changed": "Ask the user before you make the call again."}


def effect_of_tags(tags: Collection[str]) -> Literal["read", "write"]:
    """The effect of code that declares none."""
    return "read" if tags and all(tag.endswith(_READING_TAGS) for tag in tags) else "write"


@dataclass(slots=True)
class Failure:
    """`business`: the system said no. `not_done`: it certainly did nothing. `maybe_done`: nobody can tell."""

    certainty: Literal["business", "not_done", "maybe_done"]
    code: str
    # The cause alone. The pipeline adds what the model should do next, which depends on the effect.
    message: str
    transient: bool = False
    retry_after: float | None = None
    details: Any = None
    # The system did not accept the credential, so a fresh token is worth one more attempt.
    stale_credential: bool = False
    # For `Reply.meta`.
    meta: dict[str, Any] | None = None


def failure_for_status(
    status: int,
    message: str,
    *,
    no_effect: Collection[int] = (),
    retry_after: float | None = None,
    details: Any = None,
) -> Failure:
    """Sort an upstream's HTTP status, or a status that stands for one."""
    if status == 429 or (status == 403 and retry_after is not None):
        return Failure("not_done", "upstream_rate_limited", message, True, retry_after, details)
    if status in (401, 403):
        return Failure("not_done", "upstream_auth", message, details=details, stale_credential=status == 401)
    if status in no_effect:
        return Failure("not_done", "upstream_error", message, True, retry_after, details)
    if status in _REFUSALS:
        return Failure("business", "upstream_rejected", message, details=details)
    # A redirect counts too: many systems answer a finished POST with one.
    return Failure("maybe_done", "upstream_error", message, status >= 400, retry_after, details)


def may_repeat(effect: str, failure: Failure) -> bool:
    """Whether the gateway may send the call again by itself."""
    return failure.transient and (effect != "write" or failure.certainty == "not_done")


def reply_for(failure: Failure, effect: str, *, uncertain: bool = False) -> Reply:
    """What the agent is told. `uncertain`: an earlier attempt may have taken effect.

    Then not even a refusal proves that nothing happened, as a system may be refusing the repeat.
    """
    error = ReplyError(failure.code, failure.message, failure.transient, failure.retry_after, failure.details)
    cause = failure.message if failure.message.endswith((".", "!", "?", "。")) else f"{failure.message}."
    if effect != "read" and (uncertain or failure.certainty == "maybe_done"):
        error.retryable = effect == "idempotent" and failure.code != "key_expired"
        advice = (
            "Check the task, or repeat the call under the same idempotency key."
            if error.retryable
            else "Do not send it again: check the task, or tell the user that it is unconfirmed."
        )
        if failure.code == "connection_required":
            cause = "The user's account is no longer connected."
        error.message = f"{cause} The action may have taken effect. {advice}"
        return Reply("unknown", error=error, meta=failure.meta)
    if failure.certainty == "business":
        return Reply("business_error", error=error, meta=failure.meta)
    advice = "Try again later." if failure.transient else "An operator needs to look into this."
    advice = _ADVICE.get(failure.code, advice)
    error.message = f"{cause} Nothing was changed. {advice}".rstrip()
    return Reply("system_error", error=error, meta=failure.meta)

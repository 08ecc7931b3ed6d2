"""What the gateway answers: one shape for every outcome."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, Self

import msgspec

from agent_reach.protocol.jsonio import Packed
from agent_reach.protocol.numbers import ExactNumber

Status = Literal["success", "business_error", "system_error", "unknown", "partial", "accepted", "rejected"]
TaskState = Literal[
    "AWAITING_APPROVAL",
    "PENDING",
    "EXECUTING",
    "WAITING",
    "SUCCEEDED",
    "FAILED",
    "TIMEOUT",
    "CANCELLED",
    "UNKNOWN",
]

# How a warning begins that a workflow passes on from its steps.
STATE_LOST = "The server's state for this caller was not kept"
# Another, on a step's result.
SCRUBBED = "A credential in the result was replaced by [redacted]."

REFUSALS = {
    "invalid_request": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "denied": 403,
    "connection_required": 403,
    "unknown_action": 404,
    "not_found": 404,
    "duplicate_write": 409,
    "conflict": 409,
    "connection_changed": 409,
    "too_large": 413,
    "invalid_params": 422,
    "idempotency_conflict": 422,
    "rate_limited": 429,
    "unavailable": 503,
}


@dataclass(slots=True)
class ReplyError:
    """Why a call did not succeed. `message` is written for a model to act on."""

    code: str
    message: str
    retryable: bool = False
    retry_after: float | None = None
    details: Any = None


@dataclass(slots=True)
class Reply:
    """The answer to a call. Read `status` first: only `success` means that it is done."""

    status: Status
    data: Any = None
    error: ReplyError | None = None
    trace_id: str = ""
    task_id: str | None = None
    version: str | None = None
    replayed: bool = False
    truncated: bool = False
    degraded: bool = False
    warnings: list[str] = field(default_factory=list)
    # Facts about the result that are not part of it, such as `next`: the params that fetch the next page.
    meta: dict[str, Any] | None = None

    @property
    def ok(self) -> bool:
        return self.status == "success"

    @property
    def acted(self) -> bool:
        """All or part of it was certainly done, so `data` is a result."""
        return self.status in ("success", "partial")

    def to_dict(self) -> dict[str, Any]:
        """The reply as it is on the wire."""
        wire: dict[str, Any] = msgspec.to_builtins(self, builtin_types=(Decimal, ExactNumber, Packed))
        return wire

    @classmethod
    def from_dict(cls, wire: Any) -> Self:
        return msgspec.convert(wire, cls)


@dataclass(slots=True)
class Task:
    """A call with a row in the ledger. `result` is its current reply."""

    task_id: str
    state: TaskState
    action: str
    trace_id: str
    result: Reply


def rejected(code: str, message: str, *, retry_after: float | None = None, details: Any = None) -> Reply:
    retryable = code in ("rate_limited", "unavailable")
    return Reply("rejected", error=ReplyError(code, message, retryable, retry_after, details))


def http_status(reply: Reply) -> int:
    if reply.status == "rejected" and reply.error:
        return REFUSALS[reply.error.code]
    return 202 if reply.status == "accepted" else 200


class Refusal(Exception):
    """Ends a request that the gateway will not act on. `code` is one of `REFUSALS`."""

    # The field of an operator's input that is at fault, which the console marks.
    field: str | None = None

    def __init__(self, code: str, message: str, *, details: Any = None, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field
        self.reply = rejected(code, message, details=details)

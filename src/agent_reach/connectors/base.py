"""The small interface behind which every kind of connector sits. A connector only translates."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from agent_reach.connectors.manifest import ActionSpec, Manifest
from agent_reach.protocol.requests import Caller

MAX_UPSTREAM_BYTES = 16 * 1024 * 1024


@dataclass(slots=True)
class Success:
    """The system accepted the request. `data` is plain JSON, nested no deeper than `jsonio.MAX_DEPTH`."""

    data: Any
    # Why the answer could not be read: too large, cut off, malformed. A write is still a success.
    unreadable: str | None = None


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


Outcome = Success | Failure


@dataclass(slots=True)
class Invocation:
    """One attempt at one action. When its time is up, the pipeline cancels `Connector.call`."""

    action: ActionSpec
    params: dict[str, Any]
    caller: Caller
    trace_id: str
    traceparent: str
    # The task's id, which is the same on every attempt. None for a read that has no task.
    idempotency_key: str | None
    # On the clock of `time.monotonic`.
    deadline: float
    # Takes a credential's name and a scope. Raises `credentials.errors.CredentialError`.
    get_credential: Callable[[str, str | None], Awaitable[str]]
    # Decides what a timeout or an exception means. A connector that can prove that nothing has left
    # yet clears it, and sets it again before the first byte does.
    may_have_left: bool = True
    # Small facts for the trace, such as the upstream's status. Never a secret.
    facts: dict[str, Any] = field(default_factory=dict)


class Connector(Protocol):
    """One version of one connector, opened for one tenant. It serves many calls at once."""

    async def call(self, invocation: Invocation) -> Outcome: ...

    async def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Host:
    """What the gateway gives a connector that it opens."""

    tenant: str


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of connector. `open` runs in the event loop, on first use, and does no I/O."""

    manifest: type[Manifest]
    open: Callable[[Any, Host], Connector]


def failure_for_status(
    status: int,
    message: str,
    *,
    no_effect: Collection[int] = (),
    retry_after: float | None = None,
    details: Any = None,
) -> Failure:
    """Sort an upstream's HTTP status, or a status that stands for one."""
    if status in (401, 403):
        return Failure("not_done", "upstream_auth", message, details=details, stale_credential=status == 401)
    if status == 429:
        return Failure("not_done", "upstream_rate_limited", message, True, retry_after, details)
    if status in no_effect:
        return Failure("not_done", "upstream_error", message, True, retry_after, details)
    if 400 <= status < 500 and status != 408:
        return Failure("business", "upstream_rejected", message, details=details)
    # A redirect counts too: many systems answer a finished POST with one.
    return Failure("maybe_done", "upstream_error", message, status >= 400, retry_after, details)


class InvalidConnector(Exception):
    """A file cannot be registered. Each problem reads `file:line: cause and fix`."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems

"""The small interface behind which every kind of connector sits. A connector only translates."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from agent_reach.files.file import StoredFile
from agent_reach.manifest.models import ActionSpec, Manifest
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol import jsonio
from agent_reach.protocol.effects import Failure as Failure
from agent_reach.protocol.effects import failure_for_status as failure_for_status
from agent_reach.protocol.requests import Caller

# It needs SQLAlchemy, which checking a manifest does not.
if TYPE_CHECKING:
    from agent_reach.connectors.state.keeping import StateKeeping

MAX_UPSTREAM_BYTES = 16 * 1024 * 1024
# The action of an invocation that is not a call.
CHECK = ActionSpec.model_construct(name="check", description="", input_schema={}, effect="read")


@dataclass(slots=True)
class Success:
    """The system accepted the request. `data` is plain JSON, nested no deeper than `jsonio.MAX_DEPTH`."""

    data: Any
    # Why the answer could not be read: too large, cut off, malformed. A write is still a success.
    unreadable: str | None = None
    # Roughly, in bytes. The pipeline works on a large result outside the event loop.
    size: int = field(default=0, compare=False)
    # Sentences for the reply, such as what had to be mended in the answer. They never quote it.
    warnings: tuple[str, ...] = ()
    # For `Reply.meta`.
    meta: dict[str, Any] | None = None
    # The link to the next page, or the params that change for it. The pipeline makes `meta.next` of it.
    next_page: dict[str, Any] | str | None = field(default=None, kw_only=True)
    # An HTTP answer's status and headers, for `status()` and `header()`.
    head: tuple[int, Mapping[str, str]] | None = field(default=None, compare=False)
    # Unless a `response` rule says otherwise: only a part of it may have been done, or it is this failure.
    partial: bool = False
    otherwise: Failure | None = None
    # The answer is a file, which `data` describes unless it is `unreadable`. It has no fields to judge.
    is_file: bool = False
    # The action's `response` rules have been applied to it.
    interpreted: bool = field(default=False, compare=False)


@dataclass(slots=True)
class Pending:
    """The system took the request, and will report its end to the completion URL, or when it is polled."""

    # Kept for polls and reconciliation, such as a job's id. The agent does not see it.
    data: Any = None


Outcome = Success | Failure | Pending


def _accepted(why: str) -> Outcome:
    return Success(None, why)


@dataclass(slots=True)
class Unread:
    """An answer above `jsonio.MEDIUM_BYTES`, still in bytes. It is read off the loop, with no deadline."""

    size: int
    # A module's function with its arguments, as `net.offload` takes them.
    read: Callable[[], Outcome]
    # What is known without it, given why it could not be read.
    unreadable: Callable[[str], Outcome] = _accepted


class RawAnswer(msgspec.Struct):
    """An answer's first `jsonio.MEDIUM_BYTES` bytes, and how many it had."""

    start: bytes
    size: int
    encoding: str | None = None
    content_type: str = ""


@dataclass(slots=True)
class Outgoing:
    """A request as a person reads it. Where a credential goes, it has `[redacted]`."""

    # Such as `POST`, `SQL` or `RUN`.
    method: str
    # Where it goes. For a program, its command line.
    address: str
    # Or what the protocol has in their place: metadata, a program's environment, a statement's values.
    headers: dict[str, Any] = field(default_factory=dict)
    # Text, or plain JSON.
    body: Any = None


class UnusableAnswer(Exception):
    """No system of this kind answers so. Says what to write in its place."""


@dataclass(slots=True)
class SavedAnswer:
    """What an author says that the system answers."""

    body: bytes = b""
    # Or what the protocol has in its place, such as an exit code. None: the one that means success.
    status: int | str | None = None
    headers: list[tuple[str, str]] = field(default_factory=list)

    def json(self, expected: str) -> Any:
        try:
            return jsonio.loads(self.body)
        except jsonio.JsonError:
            raise UnusableAnswer(f"it is not JSON; write {expected}") from None


async def any_room(size: int, whole: int | None) -> int:
    return MAX_UPSTREAM_BYTES


def no_timer() -> None:
    pass


class Files(Protocol):
    """An attempt's way to files. Each method raises `files.file.FileRefused`."""

    def given(self, reference: str) -> StoredFile:
        """One that the action's `file_references` found in the params. It was looked up at admission."""

    def read(self, file: StoredFile) -> AsyncGenerator[bytes, None]:
        """All of its bytes, or an error, which may be `StoreUnavailable`. Close it if you stop early."""

    async def write(
        self, name: str, content_type: str, chunks: AsyncIterable[bytes], size: int | None = None
    ) -> StoredFile:
        """For the caller. One that holds a credential is refused. `size` is what the system announced."""


class Unanswered(Exception):
    """A question gets no answer. The pipeline knows why, and makes the call's outcome of that."""


class Audience(Protocol):
    """An attempt's way to its caller, while the system is at work. It scrubs and bounds what it is given."""

    # The kinds of question that the caller can answer: `form`, `url`.
    answers: tuple[str, ...]
    # The least level of the log entries that it wants, if any.
    log_level: str | None

    @property
    def wants_progress(self) -> bool: ...

    def progress(self, progress: float, total: float | None, message: str | None) -> None: ...

    def log(self, entry: dict[str, Any]) -> None: ...

    def withhold_words(self) -> None:
        """No log entry or progress message is passed on, as it could say what is taken out of the result."""

    async def ask(self, asked: dict[str, Any]) -> dict[str, Any]:
        """From MCP elicitations' params to their results, by key, once these are on disk. One at a time."""

    async def job_taken(self, job_id: str, lasting: bool) -> None:
        """The system took the call as a job, which the connector follows. `lasting`: so could any node."""

    @property
    def abandons_job(self) -> bool:
        """As the attempt is cut off: whether to stop its job. A write's is otherwise left to end."""

    def cut_short(self) -> None:
        """The system waits for an answer that did not reach it, so little more time is worth giving it."""


# On the paths that make no call, such as a health check.
NO_FILES: Any = None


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
    # Gives the address at which the system reports the end of a call that is answered with `Pending`.
    completion_url: Callable[[], str] = str
    # Passes a chunk's JSON on to a caller that is streaming, or None for a last one that is too large. It is
    # None when nobody streams. It never blocks: read no more chunks until the future that it gives is done.
    emit: Callable[[bytes | None], asyncio.Future[None] | None] | None = None
    # Decides what a timeout or an exception means. A connector that can prove that nothing has left
    # yet clears it, and calls `leaving` before anything does.
    may_have_left: bool = True
    # Small facts for the trace, such as the upstream's status. Never a secret.
    facts: dict[str, Any] = field(default_factory=dict)
    # Forms in which the connector sent a credential and which only it knows. They are scrubbed too.
    disguises: tuple[str, ...] = ()
    # Work that `call` began and could not stop, in a thread or a child process. Until each of these is
    # done the request may still leave, so "not there" does not settle its task.
    lingering: tuple[asyncio.Future[Any], ...] = ()
    # The caller's, to be sent on beside `traceparent`.
    tracestate: str | None = None
    # What the action's `error_when` will make of a result, if it has one. A kind that can still take its
    # write back asks before it commits.
    judge: Callable[[Success], Outcome] | None = None
    # Waits until there is memory for a large answer, given how much of it has come and its whole size if
    # that is known. Gives how much may be read before asking again. A write's time stands still meanwhile.
    make_room: Callable[[int, int | None], Awaitable[int]] = any_room
    # Of `params`, roughly, in bytes. Above `jsonio.MEDIUM_BYTES`, walking them would hold up the event loop.
    size: int = 0
    # What the system sent, as plain JSON or a `RawAnswer`, where the outcome does not hold all of it. The
    # trace keeps a scrubbed excerpt if the attempt fails or loses fields.
    answer: Any = None
    # An HTTP answer's status and headers, which a poll is judged by.
    head: tuple[int, Mapping[str, str]] | None = None
    # Only until `Connector.call` returns.
    files: Files = NO_FILES
    # Call it once the system has answered, if that is still to be stored. A write is then no longer timed out
    # or cancelled, which could only make it `unknown`. So bound what you do next yourself.
    answered: Callable[[], None] = no_timer
    # By credential, the user's own accounts that it is made under. What is kept for them serves nobody else.
    accounts: dict[str, str] | None = None
    # Of an MCP connector's call, until `Connector.call` returns.
    audience: Audience | None = None
    # Sentences for the reply, however this attempt and later ones end. They never quote the system.
    warnings: tuple[str, ...] = ()
    # False for a probe, a poll or an undo, whose reply its caller does not see.
    is_for_caller: bool = True
    # The answer met `auth.expired_when`, so the token is renewed whatever the outcome.
    token_expired: bool = False
    # False where that answer leaves it open whether a change was made.
    may_resend: bool = True
    # It gives way to other calls between its steps, as `net/crowd.py` explains.
    in_crowd: bool = False
    # For its span: the method, tool or prompt, protocol version and id of what an MCP server was sent.
    mcp_request: tuple[str, str | None, str | None, int] | None = None

    def trace_headers(self) -> dict[str, str]:
        if self.tracestate:
            return {"traceparent": self.traceparent, "tracestate": self.tracestate}
        return {"traceparent": self.traceparent}

    def leaving(self) -> None:
        """Call it in the step that hands over the bytes which make the request take effect, with no `await`
        between. Raises `TimeoutError`: after a freeze, that step can come before the timer that cancels it.
        """
        if time.monotonic() >= self.deadline:
            raise TimeoutError
        self.may_have_left = True


class Connector(Protocol):
    """One version of one connector, opened for one tenant. It serves many calls at once."""

    async def call(self, invocation: Invocation) -> Outcome | Unread: ...

    async def check(self, invocation: Invocation) -> Failure | None:
        """What is wrong with the system, if anything. It changes nothing there. The action is `CHECK`."""

    async def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Host:
    """What the gateway gives a connector that it opens."""

    tenant: str
    # Tells the operators of trouble that no call reports. Takes the alert's kind and its message.
    alert: Callable[[str, str], None] = lambda kind, message: None
    # Every child process holds a shared lock on this file. The gateway counts as dead only once it is free.
    node_lock: Path | None = None
    off_limits: OffLimits = field(kw_only=True)
    # None where no caller's call is made, as at registration.
    state: "StateKeeping | None" = None
    # Tells the connector from a deleted one of its name, where its programs keep data.
    first_id: str = "unregistered"


@dataclass(frozen=True, slots=True)
class Discovered:
    # The manifest again, as a document, with the contracts that the system described.
    document: dict[str, Any]
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of connector. `open` runs in the event loop, on first use, and does no I/O."""

    manifest: type[Manifest]
    open: Callable[[Any, Host], Connector]
    # Completes a manifest once, at registration, by asking its system. It gives None if nothing is
    # missing, and raises `InvalidConnector`. The invocation's action is `CHECK`.
    discover: Callable[[Any, Host, Invocation], Awaitable[Discovered | Failure | None]] | None = None
    # The request that `call` sends for this invocation, given the manifest. It does no I/O, borrows no
    # credential and may run on any thread. It raises `ValueError` for params that make no request.
    describe: Callable[[Any, Invocation], Outgoing] | None = None
    # Ends a session that was dropped from `Host.state`, given what was kept of it. False if it is not this
    # manifest's.
    end_session: Callable[[Any, Host, Invocation, dict[str, Any]], Awaitable[bool]] | None = None
    # Fetches what it runs, before `discover` and outside its time limit. Raises `InvalidConnector`.
    download: Callable[[Any, Host], Awaitable[None]] | None = None
    # What `call` makes of this answer, given the manifest. It does no I/O. Raises `UnusableAnswer`.
    read_saved: Callable[[Any, Invocation, SavedAnswer], Awaitable[Outcome | Unread]] | None = None
    # As much of `discover` as needs no system, for trying the action of this name. Its warnings say what
    # is left unknown. Raises `InvalidConnector`.
    discover_offline: Callable[[Any, str], Discovered] | None = None

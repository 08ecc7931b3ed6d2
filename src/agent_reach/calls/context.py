"""What the layers work on: a frozen `Request`, the frozen `Call` that is admitted for it, and its `Run`."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

import msgspec

from agent_reach.calls.circuit import Permit
from agent_reach.calls.listener import Listener
from agent_reach.calls.room import Room
from agent_reach.calls.stream import Stream
from agent_reach.calls.timers import Timer
from agent_reach.catalog.versions import Action
from agent_reach.connectors.base import Failure, Invocation, Outcome
from agent_reach.credentials.loan import Loan
from agent_reach.files.file import StoredFile
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.task import AGENT, Call, Origin, TaskRecord
from agent_reach.net.offload import in_turn
from agent_reach.observe.trace_rows import McpMessage
from agent_reach.policy.redaction import Redactor
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.jsonio import MEDIUM_BYTES
from agent_reach.protocol.replies import Reply
from agent_reach.protocol.requests import DEFAULT_WAIT, Caller, Metadata, Mode
from agent_reach.store.database import Transaction

T = TypeVar("T")

# For what only the layers of execution read, which run after it is set.
_NOT_YET: Any = None


class Request(msgspec.Struct, frozen=True):
    """What was asked, by whom and why."""

    principal: Principal
    # The action's name and the params, both exactly as they were sent.
    name: str
    sent: dict[str, Any] | str | None
    metadata: Metadata
    trace_id: str
    mode: Mode = "sync"
    traceparent: str | None = None
    # The key of a signed call that has none of its own.
    nonce: str | None = None
    # Roughly, in bytes.
    size: int = 0
    stream: Stream | None = None
    tracestate: str | None = None
    started_at: float = msgspec.field(default_factory=time.time)
    clock: float = msgspec.field(default_factory=time.monotonic)
    listener: Listener | None = None
    # False for a caller who would rather follow the task, once the system has taken a job.
    waits_for_job: bool = True
    # What an MCP client sent, if spans are exported.
    mcp: McpMessage | None = None

    # The rest is for the calls that the gateway makes itself.
    origin: Origin = AGENT
    # Chosen by a manifest and not by the app, so it needs none of the app's scopes.
    action: Action | None = None
    # Sensitive values of the call that this one was made from, which its own contract may not mark.
    inherited: tuple[str, ...] = ()
    # Those of the write that it asks about or undoes, by credential.
    accounts: dict[str, str] | None = None
    # A step's: those under which its workflow's other steps were made, by credential.
    earlier_accounts: dict[str, str] | None = None
    # The connector whose concurrency slots that call still holds.
    slots_of: str | None = None
    # Done in the transaction that stores its task. If it raises, there is no task.
    link: Callable[[Transaction, TaskRecord], object] | None = None
    # Gets its run as it ends. No trace entry is then made of it.
    trace_instead: "Callable[[Run], object] | None" = None

    @property
    def caller(self) -> Caller:
        app, user, about = self.principal.app, self.principal.user, self.metadata
        return Caller(app.tenant, app.id, app.name, about.user_id, about.session_id, about.agent_id, user)

    @property
    def session(self) -> str | None:
        """What per-session rules go by. With none, they go by the app."""
        return self.metadata.session_id or self.metadata.user_id

    @property
    def wait_left(self) -> float:
        """How much longer the caller waits for the end before it is answered `accepted`."""
        if self.mode != "sync":
            return 0.0 if self.mode == "async" else math.inf
        wait = DEFAULT_WAIT if self.metadata.wait is None else self.metadata.wait
        return self.clock + wait - time.monotonic()


class FailedAttempt(msgspec.Struct):
    # Its place in `Run.attempts`.
    number: int
    failure: Failure
    invocation: Invocation
    loan: Loan | None


class Run(msgspec.Struct, eq=False):
    """One process's work on a request whose action it may call."""

    request: Request
    action: Action
    caller: Caller
    # The request's, or its result's if that is larger.
    size: int
    # Set by `prepare`, with a note of each repair.
    call: Call | None = None
    repairs: list[str] = []
    # Its own task, and one that its key already had.
    task: TaskRecord | None = None
    previous: TaskRecord | None = None
    # Its name among the task's senders.
    sender: str = ""

    # Its tenant and connector.
    lane: str = ""
    # It gives way to other calls between its steps.
    in_crowd: bool = False

    permit: Permit | None = None
    deadline: float = 0.0
    timer: Timer = _NOT_YET
    # The attempt under way, and the record of those that are over.
    invocation: Invocation = _NOT_YET
    attempts: list[dict[str, Any]] = []
    # For the trace: the credentials of the attempt under way, the data of one that succeeded, unless it is
    # large, and those that failed.
    loan: Loan | None = None
    data: Any = None
    failed: tuple[FailedAttempt, ...] = ()
    made_files: tuple[StoredFile, ...] = ()
    lingering: tuple[asyncio.Future[Any], ...] = ()
    # What its attempts' connector wants said, whatever the outcome.
    warnings: tuple[str, ...] = ()
    # It repeats a key, with a file that is gone.
    uncompared: bool = False
    # Some attempt may have taken effect; some attempt may have reached the system, whatever it answered.
    uncertain: bool = False
    reached: bool = False
    # Its system has asked for input, so what it answers is this caller's alone, and it is not begun again.
    asked: bool = False
    # A failure may be this process's own doing, as it was frozen or waited for its database.
    stalled: bool = False
    interrupted: Literal["cancelled", "stopping"] | None = None

    # The policy may redact its result, or note it in the session.
    guarded: bool = False
    # For what its system says before the result: chunks, progress, log and questions.
    redactor: Redactor | None = None

    # Set by its first answer that is read off the event loop.
    room: Room | None = None

    # Answers the caller while the run goes on. None once nobody waits.
    answer_early: Callable[[Reply], None] | None = None
    # Its outcome as it is stored and as it is told, and whether its trace entry went with it.
    presented: tuple[Reply, Reply] | None = None
    traced: bool = False
    _task_id: str | None = None

    @property
    def admitted(self) -> Call:
        assert self.call is not None
        return self.call

    @property
    def params(self) -> dict[str, Any]:
        return self.call.params if self.call else {}

    def __post_init__(self) -> None:
        self.use(self.action)

    def use(self, action: Action) -> None:
        self.action, self.lane = action, f"{self.caller.tenant}/{action.version.name}"

    @property
    def task_id(self) -> str:
        """A read gets a task only if it outlasts its caller, but may need the id before that."""
        if known := self.task or self.previous:
            return known.id
        self._task_id = self._task_id or new_id()
        return self._task_id

    @property
    def holders(self) -> tuple[str, ...]:
        """The tasks that may need its files: those that it serves, and its own."""
        served = self.request.origin.serves
        return (*served, self.task.id) if self.task else served

    @property
    def retries(self) -> int:
        """A poll's only retry is the next poll."""
        return 0 if self.request.origin.kind == "poll" else self.action.retries

    def as_told(self, outcome: Reply | None) -> Reply | None:
        """What the caller is told of this outcome, if it has been presented already."""
        return self.presented[1] if self.presented and self.presented[0] is outcome else None

    def time_allowed(self, in_background: bool) -> float:
        limit = self.action.async_timeout if in_background else self.action.timeout
        return min(limit, self.request.metadata.timeout or limit)

    async def compute(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do pure work on the call's data: on a thread if there is much of it."""
        if self.size > MEDIUM_BYTES:
            return await in_turn(self.caller.tenant, self.size, work, *arguments)
        return work(*arguments)


# A layer that usually has nothing to do afterwards is a plain function, which saves every call a frame.
Handler = Callable[[Run], Awaitable[Reply]]
Layer = Callable[[Handler], Handler]
# Below `verdict` there is no reply yet, only what the system did.
Attempt = Callable[[Run], Awaitable[Outcome]]
AttemptLayer = Callable[[Attempt], Attempt]
Invoke = Callable[[Request], Awaitable[Reply]]


async def at_once(answer: T) -> T:
    return answer

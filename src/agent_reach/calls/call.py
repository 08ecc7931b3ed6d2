"""A call on its way through the layers, and the one shape that layers have."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agent_reach.calls.circuit import Circuit, RetryBudget
from agent_reach.calls.stream import Stream
from agent_reach.catalog.versions import Action
from agent_reach.connectors.base import Invocation, Outcome
from agent_reach.identity.apps import App
from agent_reach.ledger.runs import Place
from agent_reach.ledger.store import TaskRecord
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Reply
from agent_reach.protocol.requests import DEFAULT_WAIT, Caller, Metadata, Mode

T = TypeVar("T")

# Work on a value above this many bytes takes long enough to hold up other calls.
BULKY = 128 * 1024


@dataclass(slots=True)
class Permit:
    """A breaker's leave for one call."""

    circuit: Circuit
    retries: RetryBudget


@dataclass(slots=True)
class Call:
    """What was asked, and what each layer has learnt so far."""

    app: App
    # The action's name and the params, both exactly as they were sent.
    name: str
    sent: dict[str, Any] | str | None
    metadata: Metadata
    trace_id: str
    mode: Mode = "sync"
    # The key of a signed call that has none of its own.
    nonce: str | None = None
    # The client's, for a call that came in by the agents' port.
    address: str | None = None
    # The caller's, if it sent a valid one.
    traceparent: str | None = None
    # Roughly the bytes of the request, and later of the result if that is larger.
    size: int = 0
    started_at: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.monotonic)
    caller: Caller = field(init=False)

    # Set by `authorize`, with `version`, which says whether it got that far.
    action: Action = field(init=False)
    version: str | None = None
    # Its tenant and connector.
    lane: str = field(init=False)
    # Its action is no longer served, so it may be told its task's outcome but may not run.
    replay_only: bool = False
    # If its key has a task, that is the answer, even where running it again would be safe.
    once: bool = False
    params: dict[str, Any] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)
    # Sensitive values of the call that this one was made from, which its own contract may not mark.
    inherited: tuple[str, ...] = ()
    # An ended task under the same key, which this call runs again.
    previous: TaskRecord | None = None
    task: TaskRecord | None = None
    # The seconds that it has, where that is not what its action and metadata say.
    budget: float | None = None
    deadline: float = 0.0
    # The attempt under way, and the record of those that are over.
    invocation: Invocation = field(init=False)
    attempts: list[dict[str, Any]] = field(default_factory=list)
    retries_left: int = 0
    # Some attempt may have taken effect.
    uncertain: bool = False
    # Some attempt may have reached the system, whatever it answered.
    reached: bool = False
    # Its trace entry was committed with the task's outcome.
    traced: bool = False
    # Where chunks go while the caller is streaming.
    stream: Stream | None = None
    cancelled: bool = False
    # Set while cancelling it would interrupt its attempts, and nothing else.
    executing: asyncio.Task[Any] | None = None
    # It may not run until a person approves it.
    held: bool = False
    # Set as it is admitted, if it is a workflow's step or undo.
    place: Place | None = None
    permit: Permit | None = None
    # An open breaker keeps it from its system.
    barred: bool = False
    # If it is another call's fallback, the tenant that owns that call's connector.
    stands_in: str | None = None
    # The connector whose concurrency slots that other call still holds.
    slots_of: str | None = None
    # Its fallback's reply, where that is `accepted` or `unknown`.
    handed_over: Reply | None = None
    # The runner's latest work for it, which may outlast its reply.
    running: asyncio.Task[Reply] | None = None
    _task_id: str | None = None

    def __post_init__(self) -> None:
        app, about = self.app, self.metadata
        self.caller = Caller(app.tenant, app.id, app.name, about.user_id, about.session_id, about.agent_id)

    def use(self, action: Action) -> None:
        self.action, self.name, self.version = action, action.name, action.version.number
        self.lane = f"{self.app.tenant}/{action.version.name}"

    @property
    def task_id(self) -> str:
        """A read gets a task only if it outlasts its caller, but may need the id before that."""
        if self._task_id is None:
            known = self.task or self.previous
            self._task_id = known.id if known else new_id()
        return self._task_id

    @property
    def session(self) -> str | None:
        """What per-session rules go by. With none, they go by the app."""
        return self.caller.session_id or self.caller.user_id

    @property
    def parent(self) -> dict[str, Any] | None:
        """The run that it belongs to, as its task and its traces name it."""
        if (place := self.place) is not None:
            return {"task_id": place.run.id, "step": place.name, "undo": place.undo > 0, "depth": place.depth}
        return self.task.request.get("parent") if self.task else None

    @property
    def patience(self) -> float:
        """How much longer the caller waits for the end before it is answered `accepted`."""
        if self.mode != "sync":
            return 0.0 if self.mode == "async" else math.inf
        wait = DEFAULT_WAIT if self.metadata.wait is None else self.metadata.wait
        return self.clock + wait - time.monotonic()

    def time_allowed(self, in_background: bool) -> float:
        limit = self.action.async_timeout if in_background else self.action.timeout
        return min(limit, self.metadata.timeout or limit)

    def cancel(self) -> None:
        if self.executing is not None and not self.cancelled:
            self.executing.cancel()
        self.cancelled = True

    async def compute(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do pure work on the call's data: on a thread if there is much of it."""
        return await asyncio.to_thread(work, *arguments) if self.size > BULKY else work(*arguments)


# A layer that usually has nothing to do afterwards is a plain function, which saves every call a frame.
Handler = Callable[[Call], Awaitable[Reply]]
Layer = Callable[[Handler], Handler]
# Below `verdict` there is no reply yet, only what the system did.
Attempt = Callable[[Call], Awaitable[Outcome]]
AttemptLayer = Callable[[Attempt], Attempt]


async def at_once(answer: T) -> T:
    return answer

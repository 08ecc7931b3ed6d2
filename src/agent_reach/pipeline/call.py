"""A call on its way through the layers, and the one shape that layers have."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agent_reach.access.apps import App
from agent_reach.catalog.versions import Action
from agent_reach.connectors.base import Invocation, Outcome
from agent_reach.protocol.replies import Reply
from agent_reach.protocol.requests import Caller, Metadata, Mode
from agent_reach.store.ledger import TaskRecord

T = TypeVar("T")

# Work on a value above this many bytes takes long enough to hold up other calls.
BULKY = 128 * 1024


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
    # Roughly the bytes of the request, and later of the result if that is larger.
    size: int = 0
    started_at: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.monotonic)
    caller: Caller = field(init=False)

    # Set by `authorize`, with `version`, which says whether it got that far.
    action: Action = field(init=False)
    version: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)
    # An ended task under the same key, which this call runs again.
    previous: TaskRecord | None = None
    task: TaskRecord | None = None
    deadline: float = 0.0
    # The attempt under way, and the record of those that are over.
    invocation: Invocation = field(init=False)
    attempts: list[dict[str, Any]] = field(default_factory=list)
    retries_left: int = 0
    # Some attempt may have taken effect.
    uncertain: bool = False
    # Its trace entry was committed with the task's outcome.
    traced: bool = False

    def __post_init__(self) -> None:
        app, about = self.app, self.metadata
        self.caller = Caller(app.tenant, app.id, app.name, about.user_id, about.session_id, about.agent_id)

    def use(self, action: Action) -> None:
        self.action, self.name, self.version = action, action.name, action.version.number

    async def compute(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do pure work on the call's data: on a thread if there is much of it."""
        return await asyncio.to_thread(work, *arguments) if self.size > BULKY else work(*arguments)


Handler = Callable[[Call], Awaitable[Reply]]
Layer = Callable[[Handler], Handler]
# Below `verdict` there is no reply yet, only what the system did.
Attempt = Callable[[Call], Awaitable[Outcome]]
AttemptLayer = Callable[[Attempt], Attempt]

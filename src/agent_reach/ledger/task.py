"""A task as the ledger has it. These values are frozen: `transitions.decide` makes the next one."""

from typing import Any, Literal

from msgspec import Struct, convert

from agent_reach.catalog.lending import Lent
from agent_reach.files.file import Owner, StoredFile
from agent_reach.protocol.jsonio import unpacked
from agent_reach.protocol.replies import Reply, TaskState
from agent_reach.protocol.requests import Caller, Metadata, Mode, User

UNFINISHED: tuple[TaskState, ...] = ("AWAITING_APPROVAL", "PENDING", "EXECUTING", "WAITING")
# Too short, and a busy process is taken for lost. Too long, and a lost one stays unnoticed that long.
LEASE = 8.0
FOREVER = 1e12

OriginKind = Literal["agent", "schedule", "step", "fallback", "undo", "probe", "poll", "notify", "lookup"]
FOR_CALLER = ("agent", "schedule", "step", "fallback")
# The gateway's own questions to a system. Their answers are for it alone, and never get a task.
QUESTIONS = ("probe", "poll", "lookup")
# In what a polled task keeps while it waits, the key of its system's first answer.
JOB = "$job"
# In the `meta` of what a running task keeps, the key of its `Round`.
ROUND = "round"
# In `approvers`: the requesting user, and the start of a group. Any other entry is an email, in lower case.
CALLER, GROUP = "caller", "group:"
_BROKEN_OFF = ("interrupted", "timeout", "cancelled", "input_required", "upstream_disconnected")


class Parent(Struct, frozen=True):
    """Where a call stands in a workflow's run."""

    task_id: str
    step: str
    undo: bool
    # 1 in a workflow that no workflow called.
    depth: int


class Origin(Struct, frozen=True, omit_defaults=True):
    """Why a call is made."""

    kind: OriginKind = "agent"
    parent: Parent | None = None
    # The task that an undo takes back, or that a probe or a poll asks about, or that a notice tells of.
    task_id: str | None = None
    # A fallback's, or a shared workflow's step's: the tenant that owns the connector which names it.
    owner: str | None = None
    # A step's: its run is a fallback or an undo.
    no_fallback: bool = False
    # The tasks that it serves, outermost first. Its files last until all of these have ended.
    serves: tuple[str, ...] = ()
    # A notice's: the key of the user whose call it quotes. Its rows are filed under them, to be erased too.
    quotes: str | None = None
    # A step's: its run is an undo, or a step of one.
    undoing: bool = False
    # It is made inside a workflow that has `scopes: own`.
    lent: Lent | None = None
    # It is, or serves, a step that was sent what the policy hides, and that may quote it in any form.
    private: bool = False

    def companion(self, kind: OriginKind, **more: Any) -> "Origin":
        """That of a call which is made for this one."""
        return Origin(kind, lent=self.lent, private=self.private, **more)

    @property
    def is_private(self) -> bool:
        """Its app sees neither its task nor its trace."""
        return self.private or self.lent is not None

    @property
    def is_for_caller(self) -> bool:
        """Otherwise the gateway makes it to find out what happened, or to set that right."""
        return self.kind in FOR_CALLER and not self.undoing

    @property
    def may_fall_back(self) -> bool:
        """Not a fallback, so that no chain can grow, nor an undo, nor a step of either."""
        return self.kind in ("agent", "schedule", "step") and not self.no_fallback


AGENT = Origin()


class Notify(Struct, frozen=True):
    action: str
    # An expression over `approval` and `params`.
    params: str | None = None


class RequiredApproval(Struct, frozen=True, omit_defaults=True):
    """One rule's demand on a held call. The call runs once all of them are met."""

    # The rule's, which for an action's own rule is the action's.
    name: str
    # Why the rule holds this call. None: it holds every call.
    why: str | None = None
    # With none, operators decide.
    approvers: tuple[str, ...] = ()
    count: int = 1
    # Of the idp whose groups and emails `approvers` names.
    issuer: str | None = None
    notify: Notify | None = None
    # Seconds. The call waits as long as the least of them.
    expires_after: float = 86400.0
    # Those that `why` speaks of, masked. An agent chose them.
    values: tuple[str, ...] = ()

    @property
    def explained(self) -> str | None:
        return f"{self.why}: {', '.join(self.values)}" if self.values else self.why

    @property
    def awaited(self) -> str:
        names = ["the user who asked" if each == CALLER else each for each in self.approvers]
        if self.count > 1:
            return f"{self.count} of {', '.join(names)}" if names else f"{self.count} operators"
        return " or ".join(names) or "an operator"


class Charge(Struct, frozen=True):
    """What a write adds to one of a policy's totals. Numbers are decimal text."""

    rule: str
    sum_id: str
    amount: str
    # None once the call is held for passing it, so that it is people who decide.
    max: str | None
    window: float


class Job(Struct, frozen=True):
    """What a system made of a call, and a sender follows to its end."""

    id: str
    # The task's, which began it.
    attempt: int
    # Any node can ask about it.
    lasting: bool


class Call(Struct, frozen=True, omit_defaults=True):
    """A call that was admitted: all that is needed to run it, on any node and at any later time."""

    action: str
    # Repaired, validated and bound.
    params: dict[str, Any]
    origin: Origin
    app: str
    mode: Mode
    metadata: Metadata
    traceparent: str | None = None
    # It may not run until a person approves it.
    needs_approval: bool = False
    # A hash of the params as they were sent, where those differ.
    sent: str | None = None
    # A signed request's, from which its fallback's key is made.
    nonce: str | None = None
    # These values of the call that it came from are masked too.
    sensitive: tuple[str, ...] = ()
    tracestate: str | None = None
    # Those that its params name.
    files: tuple[StoredFile, ...] = ()
    # As they were proven when it was admitted.
    user: User | None = None
    # Once its user is erased: a hash of its params with no file references, which a repeated key must match.
    erased: str | None = None
    # What a held call needs, and the address below which its page is.
    approvals: tuple[RequiredApproval, ...] = ()
    approval_pages: str | None = None
    # By credential, the user's own accounts under which it is sent.
    accounts: dict[str, str] = {}
    # A step's: those of its run before it, to which its fallback is held.
    earlier_accounts: dict[str, str] = {}
    # The kinds of question that its caller can answer.
    answers: tuple[str, ...] = ()
    job: Job | None = None
    # Those that it was given before the policy asked for more.
    approved: tuple[RequiredApproval, ...] = ()
    totals: tuple[Charge, ...] = ()

    @property
    def required(self) -> tuple[RequiredApproval, ...]:
        """A call that release 0.1.0 held lists none, and needs one operator."""
        return self.approvals or (RequiredApproval(self.action),)

    @property
    def requester_names(self) -> set[str]:
        """All that the requesting user is called, proven or not, in lower case."""
        operator = self.app.removeprefix("operator:") if self.app.startswith("operator:") else None
        names = (operator, self.metadata.user_id, *((self.user.id, self.user.email) if self.user else ()))
        return {each.strip().lower() for each in names if each}


class Round(Struct, frozen=True, omit_defaults=True):
    """The latest questions that a running task's system has put to its caller, and their answers by key."""

    id: str
    number: int
    questions: dict[str, Any]
    answers: dict[str, Any] = {}
    # Nobody waits for the answers any more.
    withdrawn: bool = False
    # Whoever answered wants the system's later progress, and this is its newest report.
    relays_progress: bool = False
    progress: dict[str, Any] | None = None


class TaskRecord(Struct, frozen=True):
    """Times are on the database's clock."""

    id: str
    tenant: str
    app_id: str
    action: str
    version_id: str
    effect: str
    trace_id: str
    # The tenant and connector. Workers share their capacity between lanes.
    lane: str
    # Minus its priority: the lowest runs first.
    rank: int
    # The seconds that one run of it may take.
    budget: float
    duplicate_window: float
    call: Call
    # Hashes: of the app and its idempotency key; of what makes two writes identical; of what its probe asks.
    key: str | None = None
    fingerprint: str | None = None
    question: str | None = None
    created_at: float = 0.0

    state: TaskState = "PENDING"
    # The reply before shaping, which still has the fields that the output schema hides.
    result: Reply | None = None
    # Counts its runs.
    attempt: int = 1
    # The run whose completion URL the system holds. One that repeats a run in doubt keeps it.
    round: int = 1
    # An earlier run may have taken effect, so no later failure proves that nothing did.
    uncertain: bool = False
    # Its request may have reached the system, whatever the answer was.
    reached: bool = False
    cancel_requested: bool = False
    # It was read from a copy of the database, since which anything may have become of it.
    restored: bool = False
    # The runs that may still send it, the newest last. Each is `node:number`.
    senders: tuple[str, ...] = ()
    # While `EXECUTING`: when its sender is taken for lost, unless it renews this.
    lease_until: float | None = None
    # When its latest run's time is up.
    deadline: float | None = None
    # While it waits for a person or a job: when that is given up.
    expires_at: float | None = None
    # The last moment at which a former sender can have sent it, or a job of it can have ended.
    # `FOREVER` once the system has taken a job, and until it is known how that ended.
    quiet_at: float | None = None
    # When to ask the system what really happened.
    check_at: float | None = None
    # Until then, an identical write is a duplicate. None if it has had no effect, and will have none.
    blocks_until: float | None = None
    updated_at: float = 0.0

    @property
    def user_key(self) -> str | None:
        return self.call.user.key if self.call.user else None

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant, self.app_id, self.user_key)

    @property
    def caller(self) -> Caller:
        about = self.call.metadata
        return Caller(
            self.tenant,
            self.app_id,
            self.call.app,
            about.user_id,
            about.session_id,
            about.agent_id,
            self.call.user,
        )

    @property
    def data(self) -> Any:
        """Its result's. An unknown task may hold what the system said as it took the job, for its probe."""
        data = unpacked(self.result.data) if self.result else None
        if self.state in ("WAITING", "UNKNOWN") and isinstance(data, dict) and JOB in data:
            return data.get("data")
        return data

    @property
    def last_round(self) -> Round | None:
        """It stands in the place of the result, so it is sealed, and gone once there is one."""
        meta = self.result.meta if self.state == "EXECUTING" and self.result else None
        return convert(meta[ROUND], Round) if meta else None

    @property
    def open_questions(self) -> dict[str, Any]:
        if (last := self.last_round) is None or last.withdrawn or self.cancel_requested or self.restored:
            return {}
        return {key: each for key, each in last.questions.items() if key not in last.answers}

    @property
    def job(self) -> Job | None:
        """Its latest run's."""
        job = self.call.job
        return job if job and job.attempt == self.attempt else None

    @property
    def has_lost_job(self) -> bool:
        """Its sender stopped following a job, which may go on."""
        return self.state == "UNKNOWN" and self.job is not None and self.code in _BROKEN_OFF

    @property
    def approval_url(self) -> str:
        return f"{self.call.approval_pages}/{self.id}"

    @property
    def code(self) -> str | None:
        return self.result.error.code if self.result and self.result.error else None


# What a workflow's run waits for: a step that needs approval, or the details of a link to connect an account.
Held = TaskRecord | dict[str, str] | None


def node_of(sender: str) -> str:
    return sender.partition(":")[0]

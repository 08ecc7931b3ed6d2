"""All that can happen to a task, and what the state machine needs to know of its action."""

from typing import Any, Literal

from msgspec import Struct

from agent_reach.ledger.task import Charge, RequiredApproval, TaskRecord
from agent_reach.protocol.replies import Reply


class Terms(Struct, frozen=True):
    """What the task's action says."""

    workflow: bool = False
    # The system takes a job at once, and reports its end later.
    deferred: bool = False
    # The seconds, from the start of its run, that such a job may take.
    job_time: float = 0.0
    # None: it has no probe.
    settle_after: float | None = None
    on_mismatch: Literal["alert", "retry", "compensate"] = "alert"
    # For the alert of an unknown write: how its manifest could settle the next one.
    advice: str = ""
    # Only its system says what its effect is, which is not enough to send it again.
    hinted: bool = False
    # The seconds before its job is first polled. None: it is not.
    first_poll: float | None = None


class Event(Struct, frozen=True):
    pass


class Admitted(Event, frozen=True):
    """A call is to be stored: as a new task, or in place of an ended one under the same key."""

    task: TaskRecord
    # The run that sends it at once. With none, it is queued.
    sender: str | None = None
    # How long it waits for a person, if it must.
    approval_time: float = 0.0


class Claimed(Event, frozen=True):
    """A worker takes it from the queue."""

    sender: str


class Returned(Event, frozen=True):
    """Its sender has sent nothing, and leaves it to another."""

    sender: str


class Interrupted(Event, frozen=True):
    """Its sender's own process stalled or is stopping, so `reply` says nothing of the system."""

    sender: str
    reply: Reply
    reached: bool


class Answered(Event, frozen=True):
    """A run has ended."""

    sender: str
    attempt: int
    reply: Reply
    reached: bool
    # False while work that it could not stop may still send.
    finished: bool = True
    cancelled: bool = False
    # Each attempt of this run certainly did nothing, whatever an earlier run did.
    idle: bool = False
    # An attempt before its last may have taken effect.
    uncertain: bool = False


class Asked(Event, frozen=True):
    """Its system has questions for its caller. With none, it only wants the call made again."""

    sender: str
    round_id: str
    questions: dict[str, Any]


class Replied(Event, frozen=True):
    """Its caller answers some of them. `sensitive` are the values that were entered."""

    round_id: str
    answers: dict[str, Any]
    sensitive: tuple[str, ...] = ()
    relays_progress: bool = False


class Withdrawn(Event, frozen=True):
    """They will get no answer, or need none any more."""

    round_id: str


class Progressed(Event, frozen=True):
    """Its system reports progress, for a caller who waits in another process."""

    sender: str
    report: dict[str, Any]


class JobTaken(Event, frozen=True):
    """Its system took it as a job, which its sender follows."""

    sender: str
    job_id: str
    lasting: bool


class LeaseLapsed(Event, frozen=True):
    """Its sender has fallen silent. That does not say that it is dead."""


class SenderFinished(Event, frozen=True):
    """That run can send nothing more: it says so itself, or its node is proven dead."""

    sender: str


class Expired(Event, frozen=True):
    """The person or the job's end that it waits for has not come."""


class Noticed(Event, frozen=True):
    """The system reports the end of a deferred job."""

    round: int
    reply: Reply


class Polled(Event, frozen=True):
    """A poll finds that the job which this run started has ended."""

    attempt: int
    reply: Reply
    # The values of the poll's answer that its result may hold.
    sensitive: tuple[str, ...] = ()


class Probed(Event, frozen=True):
    """The system was asked whether the write took effect."""

    # The task as it was when the question was put, and the time just before.
    seen: TaskRecord
    asked_at: float
    # For how long this process had seen the database's clock run true.
    steady_for: float
    # None: the answer settles nothing.
    found: bool | None
    # The success that would stand for its lost result.
    reply: Reply
    # Another write that would explain what was found, and whether it is identical.
    rival: str | None = None
    rival_is_identical: bool = False
    # Its workflow has begun to undo it.
    taken_back: bool = False
    # Why an undo that its policy asks for cannot be made.
    undo_problem: str | None = None


class Compensated(Event, frozen=True):
    """A write that was reported as failed was found, and its undo is being stored."""

    seen: TaskRecord
    undo_id: str


class Undone(Event, frozen=True):
    """A later write took it back, so it no longer makes an identical one a duplicate."""


class Cancelled(Event, frozen=True):
    # Only where that leaves no doubt.
    if_unsent: bool = False


class Approved(Event, frozen=True):
    """It has all the approvals that it was held for."""

    # Those that the policy has come to ask for since.
    more: tuple[RequiredApproval, ...] = ()
    # What it adds to the totals of today's policy. None: as when it was held.
    totals: tuple[Charge, ...] | None = None


class Denied(Event, frozen=True):
    """The policy has come to refuse it while it was held."""

    rule: str
    message: str


class Rejected(Event, frozen=True):
    reason: str | None = None


class Resolved(Event, frozen=True):
    """A person has looked in the system. `success` is None if the write is not there."""

    success: Reply | None
    # Its own user, and not an operator.
    by_user: bool = False


class Erased(Event, frozen=True):
    """Its user is erased. `params` is the hash that `Call.erased` keeps, and `sent` that of `Call.sent`."""

    params: str
    sent: str


class RunEnded(Event, frozen=True):
    """A workflow's run is over. `sensitive` are the values of its steps that its result may hold."""

    attempt: int
    reply: Reply
    sensitive: tuple[str, ...] = ()


class StepTookEffect(Event, frozen=True):
    """A step of this workflow's run succeeded after the run had stopped without it."""

    attempt: int


class Restored(Event, frozen=True):
    """It is unfinished in a copy of the database, whose original may have gone on."""

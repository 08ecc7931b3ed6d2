"""Compares what the ledger and the replies say with what the system really did.

docs/simulation.md says what each check means.
"""

import hashlib
import math
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from tests.simulation.clock import scheduler
from tests.simulation.system import UNDOS

NOT_DONE = ("FAILED", "TIMEOUT", "CANCELLED")
UNFINISHED = ("AWAITING_APPROVAL", "PENDING", "EXECUTING", "WAITING")
WORKFLOW = "checkout.run"
# Each write of these adds so much to one total.
COUNTED, AMOUNT = ["stock.reserve", "report.build", "refund.pay"], Decimal("0.1")
# The most lines of one history.
_TOLD = 150


@dataclass(slots=True)
class Submission:
    """One time that an agent sent its call, or asked about its task."""

    start: float
    # Until then it may have started a run, even if its agent has stopped waiting.
    end: float = math.inf


@dataclass(slots=True)
class Call:
    """One thing that an agent wants done, however often it asks."""

    name: str
    action: str
    params: dict
    # What it changes. A read changes nothing.
    items: tuple
    calm: bool = False
    approved: bool = False
    # Its agent cancelled it, or a person rejected it.
    called_off: bool = False
    # A job of it ran past `async_timeout`, so "not there" may be wrong until its notice has been taken.
    overdue: bool = False
    notice_owed: object = None
    # Its key was repeated meanwhile. The system broke its manifest, and the gateway could not know.
    misled: bool = False
    submissions: list = field(default_factory=list)
    # The replies that said that nothing is in place: the check, when, and the submission that each answered.
    denials: list = field(default_factory=list)
    # When the connector was called, for each request that took effect.
    effects: list = field(default_factory=list)
    outcome: str | None = None

    @property
    def invalid(self):
        return "invalid" in self.params.get("payment", self.params)


@dataclass(slots=True)
class TaskFacts:
    action: str = ""
    state: str = ""
    call: Call | None = None
    took_effect: bool = False
    # When its connector was last called.
    began_at: float = -math.inf
    # Another task of its action has changed the same item, in an earlier run of their workflow.
    has_forerunner: bool = False
    # The node to which the system last said yes.
    answered: object = None
    # When the ledger last said that it did nothing.
    denied_at: float = -1.0


class Checker:
    def __init__(self):
        self.calls = {}
        self.tasks = defaultdict(TaskFacts)
        self.in_place = Counter()
        self._first_to_change = {}
        # The check, the call's name and what was seen.
        self.violations = []
        # When, the name of a call or the id of a task (None: the whole world), and what.
        self._history = []

    def note(self, about, what):
        self._history.append((scheduler.now, about, what))

    def fail(self, check, call, what):
        name = call.name if call else None
        self.note(name, f"VIOLATION of {check}: {what}")
        self.violations.append((check, name, what))

    def crashed(self, message, error):
        self.fail("crash", None, f"{message}\n{''.join(traceback.format_exception(error)) if error else ''}")

    # What the system sees.

    def began(self, request, node):
        call, task = self.call_of(request), self.tasks[request.task_id]
        task.call, task.began_at = call, scheduler.now
        self.note(call.name, f"{node.name} begins {request.action} for task {request.task_id[-6:]}")
        if request.action == "refund.pay" and not call.approved:
            self.fail("unapproved", call, "it is being sent")

    def took_effect(self, request, change):
        call, task, item = self.call_of(request), self.tasks[request.task_id], request.params["item"]
        self.in_place[item] += change
        self.note(call.name, f"EFFECT of {request.action} on {item}")
        if self.in_place[item] not in (0, 1) and not call.misled:
            self.fail("twice", call, f"{item} is in place {self.in_place[item]} times")
        if request.began < task.denied_at and not call.overdue:
            self.fail("false-failure", call, "a request took effect after its task was recorded as not done")
        first = self._first_to_change.setdefault((request.action, item), task)
        task.took_effect, task.has_forerunner = True, first is not task
        call.effects.append(request.began)

    def answered(self, request, node):
        self.tasks[request.task_id].answered = node

    def overdue(self, request):
        call = self.call_of(request)
        call.overdue, call.notice_owed = True, request

    def notice_taken(self, request):
        call = self.call_of(request)
        if call.notice_owed is request:
            call.notice_owed = None
        self.note(call.name, "its notice is answered 200")

    def call_of(self, request):
        return self.calls[request.params["item"].partition("/")[0]]

    # What the ledger says.

    def moved(self, task_id, action, state):
        task = self.tasks[task_id]
        if task.state in NOT_DONE and state in UNFINISHED and task.call and task.call.notice_owed:
            task.call.misled = True
        task.action, task.state = action, state
        self.note(task_id, f"task {task_id[-6:]} of {action} is {state}")
        if action in (WORKFLOW, "order.find"):
            return
        if state == "SUCCEEDED" and not task.took_effect:
            self.fail("false-success", task.call, f"task {task_id[-6:]} is SUCCEEDED, and took no effect")
        elif state in NOT_DONE:
            task.denied_at = scheduler.now
            if task.took_effect and not task.call.overdue:
                self.fail("false-failure", task.call, f"task {task_id[-6:]} is {state}, and took effect")

    # What the agent is told.

    def replied(self, call, submission, reply):
        error = reply.error
        self.note(call.name, f"reply: {reply.status} {error.code if error else ''}")
        if reply.task_id and not (error and error.code == "duplicate_write"):
            self.tasks[reply.task_id].call = call
        in_place = [self.in_place[item] for item in call.items]
        if error and error.code == "internal_error":
            self.fail("crash", call, error.message)
        if not call.items:
            if reply.ok and reply.data["ref"] != call.params["ref"]:
                self.fail("false-success", call, f"it got another's answer: {reply.data}")
        elif reply.ok:
            if not all(in_place):
                self.fail("false-success", call, f"the reply is success, and in place are {in_place}")
        elif reply.status == "partial":
            left = len(error.details["left"])
            if left != sum(in_place):
                self.fail("false-failure", call, f"{left} steps are said to be left, of {in_place}")
        elif reply.status in ("business_error", "system_error"):
            if call.action != WORKFLOW:
                call.denials.append(("false-failure", scheduler.now, submission))
            elif any(in_place) and _rerun_from(call, submission) > scheduler.now:
                self.fail("false-failure", call, f"nothing is said to be left, and in place are {in_place}")
        elif reply.status == "rejected" and call.action != WORKFLOW and error.code != "duplicate_write":
            # Without its database the gateway can speak only of this submission, and not of earlier ones.
            blind = error.code == "unavailable" and not error.details
            if not blind or submission is call.submissions[0]:
                call.denials.append(("false-refusal", scheduler.now, submission))

    # When all is over.

    def close(self, weather, alerts):
        for call in self.calls.values():
            for check, at, submission in () if call.overdue else call.denials:
                if any(began < _rerun_from(call, submission) for began in call.effects):
                    self.fail(check, call, f"the reply at {at:.3f} said that it was not done")
            self._check_outcome(call)
        for task_id, task in self.tasks.items():
            if task.state in (*UNFINISHED, "UNKNOWN"):
                self.fail("stuck", task.call, f"task {task_id[-6:]} of {task.action} is still {task.state}")
            elif task.state in NOT_DONE and task.took_effect:
                self.fail(
                    "false-failure", task.call, f"task {task_id[-6:]} ends {task.state}, and took effect"
                )
        if weather.system_is_healthy and "breaker_open" in alerts:
            self.fail("blamed", None, "there is a breaker_open alert")

    def check_total(self, total):
        done = sum(task.action in COUNTED and task.took_effect for task in self.tasks.values())
        if total != done * AMOUNT:
            self.fail("total", None, f"the total is {total}, and {done} writes of {AMOUNT} took effect")

    def _check_outcome(self, call):
        in_place = [self.in_place[item] for item in call.items]
        if call.outcome == "success" and not all(in_place):
            self.fail("false-success", call, f"it ended as a success, and in place are {in_place}")
        if call.outcome in ("business_error", "system_error") and any(in_place):
            self.fail("false-failure", call, f"it ended as {call.outcome}, and in place are {in_place}")
        expected = {"business_error" if call.invalid else "success"}
        if call.called_off:
            expected |= {"business_error", "system_error"}
        if call.outcome == "partial" and any(
            task.call is call and task.action in UNDOS and task.state in NOT_DONE
            for task in self.tasks.values()
        ):
            # An undo is tried only a few times.
            expected.add("partial")
        if call.outcome not in expected:
            self.fail("stuck", call, f"its outcome is {call.outcome}")
        elif call.calm and len(call.submissions) > 1:
            self.fail("calm", call, f"it had to be sent {len(call.submissions)} times")

    def digest(self):
        return hashlib.sha256(repr(self._history).encode()).hexdigest()[:16]

    def story(self, name):
        """All that happened to this call and its rival, among the faults of that time."""
        stem = name and name.removesuffix("-rival")

        def concerns(about):
            owner = self.tasks[about].call if about in self.tasks else None
            return (owner.name if owner else about).partition("/")[0].removesuffix("-rival") == stem

        events = [event for event in self._history if event[1] is None or concerns(event[1])]
        last = max((at for at, about, _ in events if about), default=math.inf)
        lines = [
            f"{at:9.3f}  {'*' if about is None else '' if about in self.tasks else about:14} {what}"
            for at, about, what in events
            if at <= last
        ]
        return lines if len(lines) <= _TOLD else [*lines[: _TOLD - 10], "      ...", *lines[-10:]]


def _rerun_from(call, submission):
    """From when another submission may have run the call again, which the reply to this one cannot know."""
    others = (
        each.start for each in call.submissions if each is not submission and each.end > submission.start
    )
    return min(others, default=math.inf)

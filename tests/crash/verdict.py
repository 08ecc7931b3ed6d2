"""The promises, held against the story of one call. Times are of the machine's wall clock."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import groupby
from math import inf
from typing import NamedTuple

from tests.crash.plan import Planned, parts_of

UNSETTLED = ("PENDING", "EXECUTING", "WAITING", "UNKNOWN")
_NOT_DONE = ("FAILED", "TIMEOUT", "CANCELLED")
_NO = ("business_error", "system_error")


class Change(NamedTuple):
    """A system did a write (+1), or undid it (-1)."""

    at: float
    ref: str
    by: int


@dataclass(eq=False)
class Exchange:
    """A call or a poll. With no reply it was cut off, or is still open, and may yet take effect."""

    kind: str
    sent: float
    answered: float = inf
    reply: dict | None = None

    @property
    def status(self):
        return self.reply and self.reply["status"]

    @property
    def code(self):
        return self.reply and (self.reply["error"] or {}).get("code")

    @property
    def task_id(self):
        return self.reply and self.reply["task_id"]


@dataclass
class Callback:
    at: float
    id: str
    task_id: str
    state: str
    taken: bool = False


@dataclass
class Story:
    call: Planned
    exchanges: list[Exchange] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    callbacks: list[Callback] = field(default_factory=list)
    # The status at which the agent stopped.
    ending: str | None = None
    # At the last look, by task id. None: the gateway named this task, and does not have it.
    states: dict[str, str | None] = field(default_factory=dict)

    def in_place(self, at=inf):
        return {ref for ref, count in self._counts(at).items() if count > 0}

    def done(self, at=inf):
        return len(self.in_place(at)) == len(parts_of(self.call))

    def twice(self):
        """Whether a write was done while in place, or undone while not."""
        return any(self._counts(each.at)[each.ref] not in (0, 1) for each in self.changes)

    def requests(self):
        return [each for each in self.exchanges if each.kind == "call"]

    def as_of(self, at):
        """Without what was heard later."""
        exchanges = [
            each if each.answered <= at else Exchange(each.kind, each.sent) for each in self.exchanges
        ]
        return replace(
            self, exchanges=exchanges, callbacks=[each for each in self.callbacks if each.at <= at]
        )

    def timeline(self):
        """Lines for someone who has to find out what went wrong."""
        events = [
            (each.at, f"the system {'did' if each.by > 0 else 'undid'} {each.ref}") for each in self.changes
        ]
        events += [(each.at, f"callback: {each.state} {each.task_id}") for each in self.callbacks]
        for each in self.exchanges:
            if each.kind == "call":
                events.append((each.sent, "call sent"))
            if each.reply:
                error = each.reply["error"]
                why = f" {error['code']}: {error['message']}" if error else ""
                events.append((each.answered, f"{each.kind}: {each.status} {each.task_id}{why}"))
        runs = (next(same) for _, same in groupby(sorted(events), lambda event: event[1]))
        return [str(self.call), *(f"  {datetime.fromtimestamp(at, UTC):%T.%f} {what}" for at, what in runs)]

    def _counts(self, at):
        counts = Counter()
        for each in self.changes:
            counts[each.ref] += each.by if each.at <= at else 0
        return counts


def harm(story):
    """Breaches of safety, which no wait can mend."""
    if story.twice():
        yield "it was done twice"
    for each in story.exchanges:
        yield from _false_in(each, story)
    if story.call.action == "read":
        return
    requests = story.requests()
    if story.changes and all(
        each.status == "rejected" for each in requests if each.sent < min(story.changes).at
    ):
        yield "it happened, though every request so far was rejected"
    if any(each.state == "SUCCEEDED" and not story.done(each.at) for each in story.callbacks):
        yield "a callback said that it was done, and it was not"
    # A callback may come late, so one about an earlier run can be true. Each request starts one run at most.
    denials = {each.id for each in story.callbacks if each.state in _NOT_DONE}
    if story.ending == "success" and len(denials) >= sum(each.status != "rejected" for each in requests):
        yield "a callback said that nothing was changed, and something was"


def _false_in(exchange, story):
    said, status = f"a {exchange.kind}'s reply said", exchange.status
    if status == "rejected" and not _is_fair_refusal(exchange, story):
        yield f"a {exchange.kind} was rejected as {exchange.code}"
    data = exchange.reply["data"] if status == "success" else None
    if isinstance(data, dict) and data.get("ref", story.call.ref) != story.call.ref:
        yield "it got another call's result"
    if status == "business_error" and not story.call.refused:
        yield f"{said} that the system refused, and it did not"
    if story.call.action == "read":
        return
    if exchange.code == "duplicate_write" and exchange.reply["error"]["details"]["state"] == "SUCCEEDED":
        status = "success"
    if status == "success" and not story.done(exchange.answered):
        yield f"{said} that it was done, and it was not"
    if status in _NO and any(map(story.in_place, _moments_denied(exchange, story))):
        yield f"{said} that nothing was changed ({exchange.code}), and something was"


def _is_fair_refusal(exchange, story):
    if exchange.code == "not_found":
        return exchange.kind == "poll"
    return exchange.code == "unavailable" or (
        exchange.code == "duplicate_write" and len(story.requests()) > 1
    )


def _moments_denied(denial, story):
    """A "no" holds until another request may have started the write anew, and for good if none did."""
    since = denial.sent
    if not story.call.keyed:
        # It speaks for its own task alone, and any request since may have made another.
        since = min(each.sent for each in story.exchanges if each.task_id == denial.task_id)
    others = [each for each in story.requests() if each is not denial and each.status != "rejected"]
    # An `unknown` may be about a commit that is still to land.
    rivals = [each for each in others if each.answered > since or each.code == "interrupted"]
    if not story.call.keyed:
        rivals = [each for each in rivals if each.task_id != denial.task_id]
    until = min((each.sent for each in rivals), default=inf)
    moments = [
        at for at in (denial.answered, *(each.at for each in story.changes)) if denial.answered <= at < until
    ]
    # A workflow may have undone its steps between the question and the answer.
    return moments if story.call.action == "workflow" else [since, *moments]


def unfinished(story):
    """Breaches of progress, once the run's patience is spent."""
    call = story.call
    due = "business_error" if call.refused else "success"
    if story.ending != due:
        last = next((each for each in reversed(story.exchanges) if each.reply), None)
        heard = f"{last.status} ({last.code})" if last else "nothing"
        yield f"it did not end in {due}; its agent last heard {heard}"
    elif call.refused and story.in_place():
        yield f"it left {', '.join(sorted(story.in_place()))} in place"
    elif call.action != "read" and not call.refused:
        if not story.done():
            yield "it is no longer in place"
        if (count := list(story.states.values()).count("SUCCEEDED")) != 1:
            yield f"{count} of its tasks are SUCCEEDED"
    taken = {(each.task_id, each.state) for each in story.callbacks if each.taken}
    for task_id, state in story.states.items():
        if state is None:
            if not _maybe_never_stored(story, task_id):
                yield "its task was lost"
        elif state in UNSETTLED:
            yield f"its task is still {state}"
        elif call.callback and (task_id, state) not in taken:
            yield f"no callback said {state}"


def _maybe_never_stored(story, task_id):
    """The answer is `unknown` if the database was lost in the very commit that would have stored it."""
    naming = [each for each in story.exchanges if each.task_id == task_id]
    return len(naming) == 1 and (naming[0].kind, naming[0].status) == ("call", "unknown")

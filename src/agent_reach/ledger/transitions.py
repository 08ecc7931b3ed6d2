"""The state machine. `decide` is pure, and nothing else changes a task's state.

Three rules keep a write from being done twice or misreported:

1. A write goes back to the queue only on its sender's own word that it sent nothing.
2. Once a run may have taken effect (`uncertain`), no later failure proves that nothing did.
3. "Not there" counts only once no sender is left, and `settle_after` has passed since the last one.
   It never counts for a job that the system has taken, which may run for longer than anyone said.
"""

import dataclasses
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from agent_reach.ledger import events as on
from agent_reach.ledger import wording
from agent_reach.ledger.blanks import blank_call, blank_reply
from agent_reach.ledger.events import Event, Terms
from agent_reach.ledger.task import FOREVER, LEASE, ROUND, Job, RequiredApproval, Round, TaskRecord
from agent_reach.observe.alerts import Alert
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply, ReplyError, TaskState

FIRST_CHECK = 1.0
HOUR = 3600.0
# How long after its end a finished write is still worth checking.
RECENT = 24 * HOUR
# Past this many runs the gateway grants no more by itself, so that neither a wrong probe nor a task that
# kills its process can loop for ever.
MAX_RUNS = 5
# Of questions in one run. The official clients give up after as many.
MAX_ROUNDS = 10
_STOPPED = ("FAILED", "TIMEOUT", "CANCELLED")
_STATE_BY_CODE: dict[str, TaskState] = {
    "timeout": "TIMEOUT",
    "cancelled": "CANCELLED",
    "approval_rejected": "CANCELLED",
    "approval_expired": "CANCELLED",
}


class Transition(Struct, frozen=True):
    task: TaskRecord
    # What its trace is to say and, if it has ended, its callback. None where nobody need be told.
    reply: Reply | None = None
    alerts: tuple[Alert, ...] = ()


# How a refusal's details say that the record is there already.
_EXISTS = {
    "status": (409,),
    "grpc_status": ("ALREADY_EXISTS",),
    "sqlstate": ("23505", "23P01"),
}


def decide(task: TaskRecord | None, event: Event, terms: Terms, now: float) -> Transition | None:
    """What the event makes of the task, or None if it changes nothing. `task` is None before it is stored."""
    if isinstance(event, on.Admitted):
        return _admitted(task, event, terms, now)
    assert task is not None
    match task.state, event:
        # What its sender says.
        case _, on.Answered():
            return _answered(task, event, terms, now)
        case "EXECUTING" | "UNKNOWN", on.Returned(sender) if _is_latest(task, sender):
            unsent = replace(_without(task, sender, terms, now, sent=False), reached=task.uncertain)
            return _requeued(unsent, terms, now)
        case "EXECUTING" | "UNKNOWN", on.Interrupted(sender, reply, reached) if _is_latest(task, sender):
            task = _without(replace(task, reached=task.uncertain), sender, terms, now, sent=reached)
            once = task.last_round or (reached and terms.hinted)
            if (reply.status == "unknown") if task.effect == "write" else once:
                return _ended(task, reply, terms, now) if task.state == "EXECUTING" else Transition(task)
            return _run_again(task, terms, now, uncertain=task.uncertain or reply.status == "unknown")
        case _, on.SenderFinished(sender) | on.Returned(sender) | on.Interrupted(sender):
            if sender not in task.senders or (task.state == "EXECUTING" and sender == task.senders[-1]):
                return None
            return Transition(_without(task, sender, terms, now, sent=True))

        # What its system asks, and its caller answers. Its sender waits meanwhile, and keeps its lease.
        case "EXECUTING", on.Asked() | on.Replied() | on.Withdrawn() | on.Progressed() if not task.restored:
            return _in_round(task, event, now)
        case "EXECUTING", on.JobTaken(sender, job_id, lasting) if _is_latest(task, sender):
            call = replace(task.call, job=Job(job_id, task.attempt, lasting))
            return Transition(replace(task, call=call, updated_at=max(now, task.updated_at + 0.001)))

        # Its user is erased. With no params, nothing may be asked, undone or sent for it again.
        case "SUCCEEDED" | "FAILED" | "TIMEOUT" | "CANCELLED", on.Erased(params, as_sent) if not (
            task.senders or task.call.erased
        ):
            call, result = blank_call(task.call, params, as_sent), task.result and blank_reply(task.result)
            return Transition(replace(task, call=call, result=result, check_at=None))
        case _, on.Probed() | on.Compensated() | on.StepTookEffect() | on.Polled() if task.call.erased:
            return None

        # The passing of time.
        case "PENDING", on.Claimed(sender) if not task.restored:
            return Transition(_started(task, sender, now))
        case "EXECUTING", on.LeaseLapsed() if (task.lease_until or 0.0) < now and not task.restored:
            return _lapsed(task, terms, now)
        case "AWAITING_APPROVAL", on.Expired() if _is_past(task.expires_at, now) and not task.restored:
            return _failed(task, wording.EXPIRED, terms, now)
        case "WAITING", on.Expired() if _is_past(task.expires_at, now) and not terms.workflow:
            return _failed(replace(task, quiet_at=FOREVER), wording.NO_NOTICE, terms, now)
        case state, on.Restored() if task.restored and is_doubted_by_restore(state, terms):
            # As a `write` whatever its effect: its system may have forgotten an idempotency key by now.
            quiet = replace(task, quiet_at=now + (terms.job_time if terms.deferred else 0.0))
            return _ended(quiet, reply_for(wording.RESTORED, "write"), terms, now)

        # What its system says.
        case _, on.Noticed():
            return _noticed(task, event, terms, now)
        case _, on.Polled(task.attempt) if terms.first_poll is not None or task.job:
            return _polled(task, event, terms, now)
        case _, on.Probed(seen) if _is_as_seen(task, seen) and task.state in (
            "UNKNOWN",
            "SUCCEEDED",
            *_STOPPED,
        ):
            return _found(task, event, terms, now) if event.found else _not_found(task, event, terms, now)
        case "FAILED" | "TIMEOUT" | "CANCELLED", on.Compensated(seen, undo_id) if _is_as_seen(task, seen):
            reply = reply_for(wording.compensation(undo_id), "read")
            alert = wording.alert("compensated", task, f"failed but took effect. Task {undo_id} undoes it.")
            return _ended(replace(task, attempt=task.attempt + 1), reply, terms, now, alert, check_at=None)
        case "SUCCEEDED" | "FAILED", on.Undone() if (task.blocks_until or 0.0) > now:
            return Transition(replace(task, blocks_until=now))

        # What people say.
        case "AWAITING_APPROVAL", on.Approved(more, totals) if not _is_past(task.expires_at, now):
            if totals is not None and totals != task.call.totals:
                task = replace(task, call=replace(task.call, totals=totals))
            if more:
                return _held_anew(task, more, now)
            approved = Reply("accepted", warnings=[wording.APPROVED])
            return Transition(_queued(task, terms, now), approved)
        case "AWAITING_APPROVAL", on.Denied(rule, message) if not task.restored:
            return _failed(task, Failure("business", "denied", message, details={"rule": rule}), terms, now)
        case "AWAITING_APPROVAL", on.Rejected(reason) if not task.restored:
            return _failed(task, wording.rejection(reason), terms, now)
        case "AWAITING_APPROVAL" | "PENDING", on.Cancelled(if_unsent) if not task.restored:
            if if_unsent and task.uncertain:
                return None
            return _failed(replace(task, cancel_requested=True), wording.CANCELLED, terms, now)
        case "EXECUTING", on.Cancelled(False) if not task.cancel_requested:
            return Transition(replace(task, cancel_requested=True))
        case "WAITING", on.Cancelled(False) if not terms.workflow:
            # The system knows nothing of this, and goes on.
            sent = replace(task, cancel_requested=True, uncertain=True, quiet_at=FOREVER)
            return _failed(sent, wording.CANCELLED, terms, now)
        case "UNKNOWN", on.Resolved(Reply() as success):
            return _ended(task, success, terms, now)
        case "UNKNOWN", on.Resolved(None, by_user) if not task.senders:
            finding = wording.NOT_APPLIED_BY_USER if by_user else wording.NOT_APPLIED_BY_HAND
            return _ended(task, reply_for(finding, task.effect), terms, now)

        # What a workflow's run says.
        case "WAITING", on.RunEnded(task.attempt, reply, sensitive) if terms.workflow and not task.restored:
            if sensitive:
                task = replace(task, call=replace(task.call, sensitive=sensitive))
            return _ended(task, reply, terms, now)
        case "FAILED" | "TIMEOUT" | "CANCELLED", on.StepTookEffect(task.attempt) if terms.workflow:
            return Transition(replace(task, state="WAITING", blocks_until=FOREVER, updated_at=now))
    return None


def may_run_again(task: TaskRecord) -> bool:
    """Whether a repeat of its key runs it again: it certainly did nothing, or it is safe to repeat."""
    if task.state not in ("UNKNOWN", *_STOPPED) or task.result is None or task.result.error is None:
        return False
    if task.call.erased:
        return False
    return task.result.error.retryable if task.state == "UNKNOWN" else task.result.status == "system_error"


def is_doubted_by_restore(state: TaskState, terms: Terms) -> bool:
    """A deferred write is left to wait: it is never sent again, and its job's end may still be heard."""
    return state in ("AWAITING_APPROVAL", "PENDING", "EXECUTING") or (state == "WAITING" and terms.workflow)


def calls_for_undo(task: TaskRecord, probe: on.Probed, terms: Terms) -> bool:
    """After a 409, or another kind's word for it, a probe finds the record that was in the way."""
    details = task.result.error.details if task.result and task.result.error else None
    in_the_way = isinstance(details, dict) and any(details.get(key) in said for key, said in _EXISTS.items())
    is_its_own = bool(probe.found) and _failed_after_sending(task) and probe.rival is None
    return is_its_own and terms.on_mismatch == "compensate" and not in_the_way


def _admitted(former: TaskRecord | None, event: on.Admitted, terms: Terms, now: float) -> Transition | None:
    task = event.task
    if former is not None:
        if not may_run_again(former):
            return None
        in_doubt = former.state == "UNKNOWN"
        task = replace(
            task,
            attempt=former.attempt + 1,
            round=former.round if in_doubt else former.attempt + 1,
            uncertain=in_doubt,
            reached=in_doubt,
            senders=former.senders,
            quiet_at=former.quiet_at,
        )
    blocks_until = FOREVER if task.fingerprint else None
    task = replace(task, created_at=former.created_at if former else now, blocks_until=blocks_until)
    if task.call.needs_approval:
        held = replace(task, state="AWAITING_APPROVAL", expires_at=now + event.approval_time, updated_at=now)
        return Transition(held, alerts=(wording.approval_request(held),))
    return Transition(_started(task, event.sender, now) if event.sender else _queued(task, terms, now))


def _held_anew(task: TaskRecord, more: tuple[RequiredApproval, ...], now: float) -> Transition:
    """A vote is for one attempt, so none that was cast counts for what its voter was not shown."""
    call = replace(task.call, approvals=more, approved=(*task.call.approved, *task.call.required))
    expires_at = now + min(each.expires_after for each in more)
    held = replace(task, call=call, attempt=task.attempt + 1, expires_at=expires_at, updated_at=now)
    return Transition(
        held, Reply("accepted", warnings=[wording.HELD_ANEW]), (wording.approval_request(held),)
    )


def _answered(task: TaskRecord, event: on.Answered, terms: Terms, now: float) -> Transition | None:
    reply, listed = event.reply, event.sender in task.senders
    current = event.attempt == task.attempt and _is_latest(task, event.sender)
    # A repeat that did nothing adds nothing to wait for, or repeats could keep it unknown for ever.
    idle = event.idle and event.finished and task.uncertain and task.quiet_at is not None
    if listed and event.finished:
        task = _without(task, event.sender, terms, now, sent=event.reached and not idle)
    if current:
        # It knows better than a lapse whether it sent.
        cancelled = task.cancel_requested or event.cancelled
        task = replace(task, reached=event.reached or task.uncertain, cancel_requested=cancelled)
        if event.uncertain and reply.status == "accepted" and terms.first_poll is not None:
            task = replace(task, uncertain=task.effect != "read")
    match task.state:
        case "EXECUTING" if current and idle and reply.status == "unknown":
            ended = _ended(task, reply, terms, now)
            check_at = ended.task.check_at and now
            return replace(ended, task=replace(ended.task, quiet_at=task.quiet_at, check_at=check_at))
        case "EXECUTING" if current:
            return _ended(task, reply, terms, now)
        case "UNKNOWN" if current and reply.status != "unknown":
            return _ended(task, reply, terms, now)
        # The system's own yes outweighs a lapse, a repeat, and whoever found nothing before it came.
        case "PENDING" | "UNKNOWN" if reply.acted and (listed or event.attempt == task.attempt):
            return _ended(task, reply, terms, now)
        case "FAILED" if reply.acted and task.code == "not_applied" and event.attempt == task.attempt:
            what = wording.LATE_SUCCESS if reply.ok else wording.LATE_PART
            return _ended(task, reply, terms, now, wording.alert("mismatch", task, what))
    return Transition(task) if listed and event.finished else None


def _in_round(task: TaskRecord, event: Event, now: float) -> Transition | None:
    """Each question takes one answer, which is stored before its sender can see it."""
    last, waiting = task.last_round, task.open_questions
    match event:
        case on.Asked(sender, round_id, questions) if _is_latest(task, sender) and not waiting:
            last = Round(round_id, last.number + 1 if last else 1, questions)
            if last.number > MAX_ROUNDS or task.cancel_requested:
                return None
        case on.Replied(round_id, answers, sensitive, relays) if last and last.id == round_id:
            if not answers or not answers.keys() <= waiting.keys():
                return None
            last = replace(last, answers=last.answers | answers, relays_progress=relays)
            if sensitive:
                masked = tuple(dict.fromkeys(task.call.sensitive + sensitive))
                task = replace(task, call=replace(task.call, sensitive=masked))
        case on.Withdrawn(round_id) if last and last.id == round_id and waiting:
            last = replace(last, withdrawn=True)
        case on.Progressed(sender, report) if last and _is_latest(task, sender):
            last = replace(last, progress=report)
        case _:
            return None
    # Other processes see a change by this time alone, so it must differ.
    updated_at = max(now, task.updated_at + 0.001)
    kept = Reply("accepted", meta={ROUND: asdict(last)})
    return Transition(replace(task, result=kept, reached=True, updated_at=updated_at))


def _lapsed(task: TaskRecord, terms: Terms, now: float) -> Transition:
    """Its sender stays listed, since it may only be frozen."""
    if not task.senders:
        return _run_again(task, terms, now, uncertain=task.uncertain)
    task = replace(task, reached=True, quiet_at=_quiet_at(task, terms, now))
    if task.effect == "write" or terms.hinted or task.last_round:
        return _failed(task, wording.INTERRUPTED, terms, now)
    return _run_again(task, terms, now, uncertain=task.effect != "read")


def _noticed(task: TaskRecord, notice: on.Noticed, terms: Terms, now: float) -> Transition | None:
    """The system's word on the whole job ends any doubt about its attempts."""
    reply, reached = notice.reply, replace(task, reached=True)
    if notice.round != task.round:
        if not reply.ok or task.effect != "write":
            return None
        if task.state in ("AWAITING_APPROVAL", "PENDING", *_STOPPED):
            return _ended(reached, reply, terms, now, wording.alert("mismatch", task, wording.LATE_SUCCESS))
        return Transition(task, alerts=(wording.alert("mismatch", task, wording.EARLIER_SUCCESS),))
    if task.state in ("WAITING", "UNKNOWN", "PENDING") and not terms.workflow:
        # A job that failed says nothing of a run that may yet start another.
        return (
            _ended(reached, reply, terms, now)
            if reply.ok or task.effect == "write" or not task.senders
            else None
        )
    if reply.ok and task.state == "FAILED" and task.code == "not_applied":
        return _ended(reached, reply, terms, now, wording.alert("mismatch", task, wording.LATE_SUCCESS))
    return None


def _polled(task: TaskRecord, poll: on.Polled, terms: Terms, now: float) -> Transition | None:
    """As a notice, but it speaks for one job alone, where an earlier attempt may have started another."""
    if poll.sensitive:
        sensitive = tuple(dict.fromkeys(task.call.sensitive + poll.sensitive))
        task = replace(task, call=replace(task.call, sensitive=sensitive))
    if poll.reply.ok or task.effect != "idempotent" or not (task.uncertain or task.senders):
        return _noticed(task, on.Noticed(task.round, poll.reply), terms, now)
    if task.state not in ("WAITING", "UNKNOWN"):
        return None
    return _ended(task, reply_for(wording.ONE_JOB_FAILED, task.effect), terms, now)


def _found(task: TaskRecord, probe: on.Probed, terms: Terms, now: float) -> Transition:
    if task.state == "UNKNOWN":
        if probe.rival is None:
            return _ended(task, probe.reply, terms, now, check_at=None)
        alert = wording.alert("unknown_write", task, wording.rivalled(task, probe.rival))
        return _checked(task, _next_check(task, now, now), alert)
    if not _failed_after_sending(task) or probe.rival_is_identical:
        return _checked(task, None)
    if probe.rival:
        what = wording.rivalled(task, probe.rival)
    elif probe.undo_problem:
        what = f"failed but took effect, and cannot be undone: {probe.undo_problem}"
    elif task.result and task.result.status == "system_error":
        # Left as it is, the record would let a repeat of the key do the write again.
        alert = wording.alert("mismatch", task, wording.CORRECTED)
        return _ended(task, probe.reply, terms, now, alert, check_at=None)
    else:
        what = wording.REFUSED_BUT_THERE
    return _checked(task, None, wording.alert("mismatch", task, what))


def _not_found(task: TaskRecord, probe: on.Probed, terms: Terms, now: float) -> Transition:
    unknown, settled_at = task.state == "UNKNOWN", _settled_at(task, probe, terms)
    if probe.asked_at < settled_at:
        has_job = unknown and task.quiet_at == FOREVER
        alerts = [wording.alert("unknown_write", task, wording.JOB_UNHEARD)] if has_job else []
        return _checked(task, _next_check(task, now, settled_at), *alerts)
    if probe.found is None or task.senders or probe.seen.senders:
        what = wording.still_sending(task) if task.senders else wording.INCONCLUSIVE
        alerts = [wording.alert("unknown_write", task, what)] if unknown else []
        return _checked(task, _next_check(task, now, settled_at), *alerts)
    if probe.taken_back or task.state in _STOPPED:
        return _checked(task, None)
    if (
        terms.on_mismatch == "retry"
        and task.attempt < MAX_RUNS
        and not (task.cancel_requested or task.restored)
    ):
        again = replace(task, attempt=task.attempt + 1, uncertain=False, deadline=None)
        return Transition(_queued(again, terms, now), _still_going(wording.NOT_APPLIED))
    if not unknown:
        # The system said yes, and the record may since have been deleted, so this one is for a person.
        return _checked(task, None, wording.alert("mismatch", task, wording.MISSING))
    # One more look, in case the request was slower than the settling time.
    reply, alert = (
        reply_for(wording.NOT_APPLIED, task.effect),
        wording.alert("not_applied", task, wording.LOST),
    )
    return _ended(task, reply, terms, now, alert, check_at=now + HOUR)


def _settled_at(task: TaskRecord, probe: on.Probed, terms: Terms) -> float:
    """A clock that was stepped makes old times seem older, so this process must have seen the time pass."""
    settle_after = terms.settle_after or 0.0
    to_be_seen = min(settle_after + (terms.job_time if terms.deferred else 0.0), HOUR)
    by_the_clock = (task.quiet_at or task.updated_at) + settle_after
    return max(by_the_clock, probe.asked_at + to_be_seen - probe.steady_for)


def _next_check(task: TaskRecord, now: float, settled_at: float) -> float | None:
    """After a check that decided nothing: soon at first, then at growing gaps, then hourly."""
    age = now - task.updated_at
    if task.state != "UNKNOWN":
        return settled_at if now < settled_at else now + HOUR if age < RECENT else None
    again = now + min(max(age, 2.0), HOUR)
    return min(again, settled_at) if now < settled_at else again


def _checked(task: TaskRecord, again_at: float | None, *alerts: Alert) -> Transition:
    return Transition(replace(task, check_at=again_at), alerts=alerts)


def _started(task: TaskRecord, sender: str, now: float) -> TaskRecord:
    return replace(
        task,
        state="EXECUTING",
        senders=(*task.senders, sender),
        lease_until=now + LEASE,
        deadline=task.deadline or now + task.budget,
        updated_at=now,
    )


def _queued(task: TaskRecord, terms: Terms, now: float) -> TaskRecord:
    return replace(
        task,
        state="WAITING" if terms.workflow else "PENDING",
        result=None,
        lease_until=None,
        expires_at=None,
        check_at=None,
        blocks_until=FOREVER if task.fingerprint else None,
        updated_at=now,
    )


def _requeued(task: TaskRecord, terms: Terms, now: float, reply: Reply | None = None) -> Transition:
    if task.restored:
        return _ended(task, reply_for(wording.RESTORED, "write"), terms, now)
    if task.cancel_requested:
        return _failed(task, wording.CANCELLED, terms, now)
    # The gateway's own trouble does not use up its time, unless that keeps happening.
    deadline = None if task.attempt <= MAX_RUNS else task.deadline
    return Transition(_queued(replace(task, deadline=deadline), terms, now), reply)


def _run_again(task: TaskRecord, terms: Terms, now: float, *, uncertain: bool) -> Transition:
    again = replace(task, attempt=task.attempt + (not task.cancel_requested), uncertain=uncertain)
    return _requeued(again, terms, now, _still_going(wording.INTERRUPTED))


def _failed(task: TaskRecord, failure: Failure, terms: Terms, now: float) -> Transition:
    return _ended(task, reply_for(failure, task.effect, uncertain=task.uncertain), terms, now)


def _ended(
    task: TaskRecord, reply: Reply, terms: Terms, now: float, *alerts: Alert, **override: Any
) -> Transition:
    """Gives the task an outcome, or the wait for one, with all that follows from it."""
    if task.call.erased:
        # Late news still corrects its status.
        reply, override = blank_reply(reply), {"check_at": None}
    state, stored = _state_for(reply), reply
    if state == "WAITING":
        waiting = replace(task, state=state, result=reply, reached=True, lease_until=None, check_at=None)
        return Transition(replace(waiting, expires_at=_job_end(task, terms, now), updated_at=now), reply)
    if state == "UNKNOWN" and task.result and task.result.data is not None:
        # What the system said as it took the job may be what a probe needs.
        stored = dataclasses.replace(reply, data=task.result.data)
    reached = task.reached or state in ("SUCCEEDED", "UNKNOWN")
    # Where a fallback answered, the action itself was not done: nothing to check, and no duplicate.
    own = terms.workflow or not reply.degraded
    blocks_until = check_at = None
    if task.fingerprint and own and reply.status in ("success", "partial", "unknown"):
        blocks_until = FOREVER if state == "UNKNOWN" else now + task.duplicate_window
    # A request that never left needs no check, and one could only find somebody else's work.
    # Nor can a probe's yes or no add to the system's own account of each item.
    if terms.settle_after is not None and own and reached and reply.status != "partial":
        check_at = now + (FIRST_CHECK if state == "UNKNOWN" else terms.settle_after)
    task = replace(
        task,
        state=state,
        result=stored,
        reached=reached,
        lease_until=None,
        expires_at=None,
        quiet_at=max(task.quiet_at or now, now) if state == "UNKNOWN" else now,
        check_at=override.get("check_at", check_at),
        blocks_until=blocks_until,
        updated_at=now,
    )
    if task.call.job and task.has_lost_job:
        task = replace(task, quiet_at=FOREVER)
    if reply.error is not None:
        if reply.status == "partial" and terms.workflow:
            alerts += (wording.partial_run(task),)
        elif reply.error.code == "timeout":
            alerts += (wording.overdue(task),)
        if state == "UNKNOWN" and terms.settle_after is None:
            alerts += (wording.unprobed(task, terms.advice),)
    return Transition(task, reply, alerts)


def _state_for(reply: Reply) -> TaskState:
    if reply.error is None:
        return "SUCCEEDED" if reply.ok else "WAITING"
    if reply.status == "unknown":
        return "UNKNOWN"
    return "FAILED" if reply.status == "partial" else _STATE_BY_CODE.get(reply.error.code, "FAILED")


def _without(task: TaskRecord, sender: str, terms: Terms, now: float, *, sent: bool) -> TaskRecord:
    """`settle_after` runs from now."""
    senders = tuple([each for each in task.senders if each != sender])
    if not sent:
        return replace(task, senders=senders)
    check_at = task.check_at and min(task.check_at, now + (terms.settle_after or 0.0))
    return replace(
        task, senders=senders, reached=True, quiet_at=_quiet_at(task, terms, now), check_at=check_at
    )


def _quiet_at(task: TaskRecord, terms: Terms, now: float) -> float:
    """A job has its whole time from the last moment at which it can have been sent, however late that was."""
    return max(task.quiet_at or now, now + (terms.job_time if terms.deferred else 0.0))


def _job_end(task: TaskRecord, terms: Terms, now: float) -> float:
    return (task.deadline - task.budget if task.deadline else now) + terms.job_time


def _is_latest(task: TaskRecord, sender: str) -> bool:
    """Whether the task's fate hangs on this sender. Once it is in doubt, only if no other run had it."""
    if task.state == "EXECUTING":
        return task.senders[-1:] == (sender,)
    return task.senders == (sender,) and task.code == "interrupted" and not task.uncertain


def _is_as_seen(task: TaskRecord, seen: TaskRecord) -> bool:
    return (task.state, task.attempt, task.code) == (seen.state, seen.attempt, seen.code)


def _is_past(moment: float | None, now: float) -> bool:
    return moment is not None and moment < now


def _failed_after_sending(task: TaskRecord) -> bool:
    """A probe of a task that was never sent, or is already undone, can only find others' work."""
    return task.state in _STOPPED and task.reached and task.code not in ("compensated", "upstream_partial")


def _still_going(why: Failure) -> Reply:
    return Reply("accepted", error=ReplyError(why.code, why.message))

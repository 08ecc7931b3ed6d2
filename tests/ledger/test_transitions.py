"""Every cell of state, event and effect, against a table written by hand and against the promise's rules."""

import itertools
import re
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import replace

from agent_reach.ledger import events as on
from agent_reach.ledger import wording
from agent_reach.ledger.events import Terms
from agent_reach.ledger.task import FOREVER, UNFINISHED, RequiredApproval
from agent_reach.ledger.transitions import MAX_ROUNDS, MAX_RUNS, calls_for_undo, decide
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply, ReplyError, TaskState
from agent_reach.sdk.connector import ActionResult
from agent_reach.sdk.running import failure_of_result
from tests.support.ledger import task_record

ROOT = Path(__file__).parents[2]
NOW, LONG_AGO, SENDER = 10_000.0, 1000.0, "a:1"
STATES, EFFECTS = get_args(TaskState), ("read", "idempotent", "write")
PROBED = Terms(job_time=600, settle_after=60, first_poll=2)
SUCCESS, ACCEPTED = Reply("success", {"id": 1}), Reply("accepted", {"job": 1})
PARTIAL = Reply("partial", [{"ok": True}, {"ok": False}], ReplyError("upstream_partial", "Some."))
BUSY = Failure("not_done", "upstream_error", "Busy.", True)
REFUSED = Failure("business", "upstream_rejected", "No.")
SILENCE = Failure("maybe_done", "timeout", "Silence.", True)
ASKED, REPLIED = (
    on.Asked(SENDER, "r", {"sure": {}}),
    on.Replied("r", {"sure": {"action": "accept"}}, ("yes",)),
)
RESULTS = {
    "WAITING": lambda _: ACCEPTED,
    "SUCCEEDED": lambda _: SUCCESS,
    "FAILED": lambda effect: reply_for(wording.NOT_APPLIED, effect),
    "TIMEOUT": lambda effect: reply_for(Failure("not_done", "timeout", "Late.", True), effect),
    "CANCELLED": lambda effect: reply_for(wording.CANCELLED, effect),
    "UNKNOWN": lambda effect: reply_for(wording.INTERRUPTED, effect),
}


def task_in(state, effect, **columns):
    """With all its times long past."""
    usual = {
        "state": state,
        "result": RESULTS.get(state, lambda _: None)(effect),
        "fingerprint": None if effect == "read" else "f",
        "senders": (SENDER,) if state == "EXECUTING" else (),
        "reached": state not in ("AWAITING_APPROVAL", "PENDING", "EXECUTING", "CANCELLED"),
        "lease_until": LONG_AGO if state == "EXECUTING" else None,
        "expires_at": LONG_AGO if state in ("AWAITING_APPROVAL", "WAITING") else None,
        "blocks_until": FOREVER,
        "quiet_at": LONG_AGO,
        "updated_at": LONG_AGO,
    }
    return task_record(effect, **usual | columns)


def probed(task, found, **more):
    return replace(on.Probed(task, NOW, 1e6, found, SUCCESS), **more)


def answered(task, failure):
    return on.Answered(SENDER, 1, reply_for(failure, task.effect, uncertain=task.uncertain), reached=True)


def interrupted(task, sent):
    reply = reply_for(SILENCE if sent else BUSY, task.effect, uncertain=task.uncertain)
    return on.Interrupted(SENDER, reply, reached=sent)


EVENTS = {
    "key repeated": lambda task: on.Admitted(task_record(task.effect), "b:1"),
    "key repeated, async": lambda task: on.Admitted(task_record(task.effect)),
    "key repeated, held": lambda task: on.Admitted(task_record(task.effect, needs_approval=True)),
    "claimed": lambda _: on.Claimed("b:1"),
    "returned": lambda _: on.Returned(SENDER),
    "interrupted unsent": lambda task: interrupted(task, sent=False),
    "interrupted sent": lambda task: interrupted(task, sent=True),
    "answered yes": lambda _: on.Answered(SENDER, 1, SUCCESS, reached=True),
    "answered later": lambda _: on.Answered(SENDER, 1, ACCEPTED, reached=True),
    "answered no": lambda task: answered(task, BUSY),
    "answered nothing": lambda task: answered(task, SILENCE),
    "asked": lambda _: ASKED,
    "replied": lambda _: REPLIED,
    "question withdrawn": lambda _: on.Withdrawn("r"),
    "job taken": lambda _: on.JobTaken(SENDER, "job-1", True),
    "progressed": lambda _: on.Progressed(SENDER, {"progress": 1}),
    "lease lapsed": lambda _: on.LeaseLapsed(),
    "sender finished": lambda _: on.SenderFinished(SENDER),
    "expired": lambda _: on.Expired(),
    "notice of success": lambda _: on.Noticed(1, SUCCESS),
    "notice of failure": lambda task: on.Noticed(1, reply_for(BUSY, task.effect)),
    "job done": lambda _: on.Polled(1, SUCCESS),
    "job failed": lambda task: on.Polled(1, reply_for(REFUSED, task.effect)),
    "another run's job failed": lambda task: on.Polled(2, reply_for(REFUSED, task.effect)),
    "there": lambda task: probed(task, True),
    "there, with a rival": lambda task: probed(task, True, rival="other"),
    "not there": lambda task: probed(task, False),
    "inconclusive": lambda task: probed(task, None),
    "compensated": lambda task: on.Compensated(task, "undo"),
    "undone": lambda _: on.Undone(),
    "cancelled": lambda _: on.Cancelled(),
    "withdrawn": lambda _: on.Cancelled(if_unsent=True),
    "approved": lambda _: on.Approved(),
    "approved, and held anew": lambda _: on.Approved((RequiredApproval("new"),)),
    "denied": lambda _: on.Denied("rule", "No."),
    "rejected": lambda _: on.Rejected(),
    "resolved as done": lambda _: on.Resolved(SUCCESS),
    "resolved as not done": lambda _: on.Resolved(None),
    "run ended": lambda _: on.RunEnded(1, SUCCESS),
    "step took effect": lambda _: on.StepTookEffect(1),
    "restored": lambda _: on.Restored(),
    "erased": lambda _: on.Erased("params", "sent"),
}
REPEATS = {
    "key repeated": "EXECUTING",
    "key repeated, async": "PENDING",
    "key repeated, held": "AWAITING_APPROVAL",
}
# The next state, or one each for a read, an idempotent call and a write. Any other cell keeps its state.
TABLE = {
    "AWAITING_APPROVAL": {
        **dict.fromkeys(("expired", "cancelled", "withdrawn", "rejected"), "CANCELLED"),
        "denied": "FAILED",
    },
    "PENDING": {
        "claimed": "EXECUTING",
        **dict.fromkeys(("answered yes", "notice of success", "job done"), "SUCCEEDED"),
        **dict.fromkeys(("notice of failure", "job failed"), "FAILED"),
        **dict.fromkeys(("cancelled", "withdrawn"), "CANCELLED"),
    },
    "EXECUTING": {
        **dict.fromkeys(("returned", "interrupted unsent"), "PENDING"),
        **dict.fromkeys(("interrupted sent", "lease lapsed"), ("PENDING", "PENDING", "UNKNOWN")),
        "answered yes": "SUCCEEDED",
        "answered later": "WAITING",
        "answered no": "FAILED",
        "answered nothing": ("TIMEOUT", "UNKNOWN", "UNKNOWN"),
    },
    "WAITING": {
        "expired": ("TIMEOUT", "UNKNOWN", "UNKNOWN"),
        **dict.fromkeys(("notice of success", "job done"), "SUCCEEDED"),
        **dict.fromkeys(("notice of failure", "job failed"), "FAILED"),
        "cancelled": ("CANCELLED", "UNKNOWN", "UNKNOWN"),
    },
    "UNKNOWN": {
        **{name: ("UNKNOWN", state, "UNKNOWN") for name, state in REPEATS.items()},
        **dict.fromkeys(
            ("answered yes", "notice of success", "job done", "there", "resolved as done"), "SUCCEEDED"
        ),
        **dict.fromkeys(("notice of failure", "job failed", "not there", "resolved as not done"), "FAILED"),
    },
    "SUCCEEDED": {},
    "FAILED": {
        **REPEATS,
        **dict.fromkeys(("answered yes", "notice of success", "job done", "there"), "SUCCEEDED"),
    },
    "TIMEOUT": {**REPEATS, "there": "SUCCEEDED", "compensated": "FAILED"},
    "CANCELLED": {"compensated": "FAILED"},
}


def can_be(state, effect):
    return (state, effect) != ("UNKNOWN", "read")


def every_cell():
    """With each of the flags that a rule may turn on."""
    all_terms = (
        PROBED,
        replace(PROBED, on_mismatch="retry"),
        replace(PROBED, deferred=True),
        Terms(workflow=True),
    )
    flags = itertools.product((False, True), repeat=5)
    for state, effect, terms, (uncertain, frozen, cancel, restored, in_time) in itertools.product(
        STATES, EFFECTS, all_terms, flags
    ):
        # A write is never run again while in doubt, and its manifest cannot say `retry`.
        impossible = effect != "idempotent" and (uncertain or terms.on_mismatch == "retry")
        if impossible or not can_be(state, effect) or (effect == "read" and restored):
            continue
        task = task_in(state, effect, uncertain=uncertain, cancel_requested=cancel, restored=restored)
        if frozen and state != "EXECUTING":
            task = replace(task, senders=(SENDER,))
        if in_time and not restored:
            task = replace(task, expires_at=task.expires_at and NOW + 1)
        for name, event in EVENTS.items():
            yield task, name, terms, decide(task, event(task), terms, NOW)


def test_the_table_has_every_kind_of_event():
    kinds = {type(event(task_in("PENDING", "write"))) for event in EVENTS.values()}
    assert kinds == set(on.Event.__subclasses__())


@pytest.mark.parametrize(
    ("state", "effect"), [cell for cell in itertools.product(STATES, EFFECTS) if can_be(*cell)]
)
def test_each_cell_gives_the_state_that_the_table_says(state, effect):
    found, expected = {}, {}
    for name, event in EVENTS.items():
        task = task_in(state, effect)
        made = decide(task, event(task), PROBED, NOW)
        found[name] = made.task.state if made else state
        cell = TABLE[state].get(name, state)
        expected[name] = cell if isinstance(cell, str) else cell[EFFECTS.index(effect)]

    assert found == expected


def test_no_cell_lets_a_write_be_sent_twice_or_misreported():
    moves = 0
    for task, name, terms, made in every_cell():
        if made is None or task.effect == "read" or made.task.state == task.state:
            continue
        after, cell, moves = made.task, (task.state, task.effect, name, terms), moves + 1
        if task.effect == "write" and after.state in ("PENDING", "EXECUTING", "AWAITING_APPROVAL"):
            # It is known to be unsent: it was queued, its sender says so, or it certainly failed.
            unsent = task.state in ("PENDING", "AWAITING_APPROVAL") or name in (
                "returned",
                "interrupted unsent",
            )
            assert unsent or (name in REPEATS and task.result.status == "system_error"), cell
        if (after.state, after.code) == ("FAILED", "not_applied"):
            assert not task.senders, cell
        if after.state in ("FAILED", "TIMEOUT", "CANCELLED") and task.uncertain:
            assert name in ("notice of failure", "not there", "resolved as not done", "compensated"), cell
        if after.state == "SUCCEEDED":
            assert name in (
                "answered yes",
                "notice of success",
                "job done",
                "there",
                "resolved as done",
                "run ended",
            ), cell
        if task.state == "SUCCEEDED":
            assert (name, terms.on_mismatch) == ("not there", "retry"), cell
        if task.restored and after.state in ("PENDING", "EXECUTING"):
            assert name in REPEATS, cell
        if after.state in (*UNFINISHED, "UNKNOWN") and name not in REPEATS:
            assert after.blocks_until == FOREVER, cell
        assert (after.lease_until is not None) == (after.state == "EXECUTING"), cell
    assert moves > 2000


def test_only_an_ended_task_is_erased_and_no_event_then_runs_it_or_gives_it_data():
    corrected = 0
    for task, name, terms, made in every_cell():
        if name != "erased":
            continue
        assert (made is not None) == (task.state not in (*UNFINISHED, "UNKNOWN") and not task.senders)
        if made is None:
            continue
        erased = made.task
        assert (erased.state, erased.code, erased.blocks_until) == (task.state, task.code, task.blocks_until)
        for later in filter(None, (decide(erased, each(erased), terms, NOW) for each in EVENTS.values())):
            after, corrected = later.task, corrected + (later.task.state != task.state)
            assert after.state in (task.state, "SUCCEEDED")
            assert (after.call, after.result.data, after.check_at) == (erased.call, None, None)
            assert later.reply is None or later.reply.data is None
    assert corrected


def after(task, *events):
    for event in events:
        if (made := decide(task, event, PROBED, NOW)) is None:
            return None
        task = made.task
    return task


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("so_far", [[ASKED], [ASKED, REPLIED]])
def test_no_event_queues_a_task_whose_system_has_asked_or_keeps_its_round_past_its_end(effect, so_far):
    task = after(task_in("EXECUTING", effect), *so_far)
    # Its sender never says that it sent nothing.
    for name in EVENTS.keys() - {"returned", "interrupted unsent"}:
        later = after(task, EVENTS[name](task)) or task
        assert later.state != "PENDING", name
        assert later.state == "EXECUTING" or later.result.meta is None, name
    assert after(task, on.LeaseLapsed()).state == ("FAILED" if effect == "read" else "UNKNOWN")


def test_a_question_takes_one_answer_while_its_sender_waits():
    asking = after(running := task_in("EXECUTING", "write"), ASKED)
    answered = after(asking, REPLIED)
    assert (asking.open_questions, answered.open_questions) == (ASKED.questions, {})
    assert (answered.last_round.answers, answered.call.sensitive) == (REPLIED.answers, ("yes",))
    assert running.updated_at < asking.updated_at < answered.updated_at
    for first in (REPLIED, on.Withdrawn("r"), on.Cancelled(), on.LeaseLapsed()):
        assert after(asking, first) is not None
        assert after(asking, first, REPLIED) is None
    for stray in (ASKED, replace(REPLIED, round_id="other"), replace(REPLIED, answers={"other": {}})):
        assert after(asking, stray) is None
    assert after(answered, on.Withdrawn("r")) is after(running, replace(ASKED, sender="b:1")) is None
    assert after(replace(asking, restored=True), REPLIED) is None
    assert after(after(running, *[ASKED, REPLIED] * MAX_ROUNDS), ASKED) is None


def test_the_diagram_in_the_docs_has_exactly_the_machines_arrows():
    def node(state):
        return "settled" if state in ("SUCCEEDED", "FAILED", "TIMEOUT", "CANCELLED") else state

    def first(terms, sender=None, held=False):
        return decide(None, on.Admitted(task_record(needs_approval=held), sender), terms, NOW).task.state

    starts = (first(PROBED), first(PROBED, SENDER), first(PROBED, held=True), first(Terms(workflow=True)))
    arrows = {("[*]", state) for state in starts} | {
        (node(task.state), node(made.task.state))
        for task, name, _, made in every_cell()
        # A repeated key starts it again from the top, as the page says.
        if made and made.task.state != task.state and name not in REPEATS
    }
    drawn = re.findall(r"^    (\S+) --> (\w+)", (ROOT / "docs/reference/tasks.md").read_text(), re.MULTILINE)

    assert set(drawn) == arrows


@pytest.mark.parametrize(
    ("columns", "probe", "state"),
    [
        ({}, {}, "FAILED"),
        ({"senders": (SENDER,)}, {}, "UNKNOWN"),
        ({"quiet_at": NOW - 59}, {}, "UNKNOWN"),
        ({}, {"steady_for": 59}, "UNKNOWN"),
        ({}, {"asked_at": LONG_AGO + 59}, "UNKNOWN"),
    ],
)
def test_not_there_counts_only_once_nothing_can_be_on_its_way(columns, probe, state):
    task = task_in("UNKNOWN", "write", **columns)
    made = decide(task, probed(task, False, **probe), PROBED, NOW)

    assert (made.task.state, made.task.check_at > NOW) == (state, True)


def test_the_settling_time_runs_from_the_end_of_the_last_sender():
    frozen = decide(task_in("EXECUTING", "write"), on.LeaseLapsed(), PROBED, NOW).task
    stuck = decide(frozen, probed(frozen, False, asked_at=NOW + 900), PROBED, NOW + 900)
    assert "node retire a" in stuck.alerts[0].message

    quiet = decide(stuck.task, on.SenderFinished(SENDER), PROBED, NOW + 1000).task
    states = [
        decide(quiet, probed(quiet, False, asked_at=NOW + later), PROBED, NOW + 2000).task.state
        for later in (1059, 1060)
    ]

    assert states == ["UNKNOWN", "FAILED"]


@pytest.mark.parametrize("ending", [on.Expired(), on.Cancelled()])
def test_not_there_never_counts_for_a_job_that_the_system_took(ending):
    terms = replace(PROBED, deferred=True)
    frozen = task_in("EXECUTING", "write", deadline=LONG_AGO)
    waiting = decide(frozen, on.Answered(SENDER, 1, ACCEPTED, reached=True), terms, NOW).task
    unknown = decide(waiting, ending, terms, NOW + 1).task
    states = [
        decide(unknown, probed(unknown, False, asked_at=NOW + later), terms, NOW + 2000).task.state
        for later in (660, 1e8)
    ]

    assert states == ["UNKNOWN", "UNKNOWN"]


@pytest.mark.parametrize(("uncertain", "state"), [(False, "FAILED"), (True, "UNKNOWN")])
def test_a_failed_job_says_nothing_of_one_that_an_earlier_attempt_may_have_started(uncertain, state):
    taken = on.Answered(SENDER, 1, ACCEPTED, reached=True, uncertain=uncertain)
    waiting = decide(task_in("EXECUTING", "idempotent"), taken, PROBED, NOW).task

    assert decide(waiting, EVENTS["job failed"](waiting), PROBED, NOW).task.state == state


@pytest.mark.parametrize(
    ("run", "state"),
    [({"idle": True}, "FAILED"), ({}, "UNKNOWN"), ({"idle": True, "finished": False}, "UNKNOWN")],
)
def test_only_a_repeat_that_may_have_acted_starts_the_settling_time_anew(run, state):
    repeat = task_in("EXECUTING", "idempotent", uncertain=True)
    unknown = decide(repeat, replace(answered(repeat, BUSY), **run), PROBED, NOW - 1).task

    assert (unknown.state, decide(unknown, probed(unknown, False), PROBED, NOW).task.state) == (
        "UNKNOWN",
        state,
    )


@pytest.mark.parametrize(("effect", "lapsed_to"), [("write", "UNKNOWN"), ("idempotent", "PENDING")])
def test_a_late_answer_for_each_item_ends_a_lapsed_task_and_blocks_its_repeats(effect, lapsed_to):
    lapsed = decide(task_in("EXECUTING", effect, duplicate_window=60), on.LeaseLapsed(), PROBED, NOW).task
    made = decide(lapsed, on.Answered(SENDER, 1, PARTIAL, reached=True), PROBED, NOW + 1)
    task = made.task

    assert (lapsed.state, task.state, task.result, made.reply) == (lapsed_to, "FAILED", PARTIAL, PARTIAL)
    assert (task.senders, task.check_at, task.blocks_until) == ((), None, NOW + 61)
    assert [decide(task, EVENTS[name](task), PROBED, NOW + 2) for name in REPEATS] == [None] * 3


def test_it_corrects_a_write_that_was_settled_as_not_done():
    made = decide(task_in("FAILED", "write"), on.Answered(SENDER, 1, PARTIAL, reached=True), PROBED, NOW)

    assert made.task.result is PARTIAL
    assert [wording.LATE_PART in alert.message for alert in made.alerts] == [True]


@pytest.mark.parametrize(
    ("event", "state"),
    [
        ("lease lapsed", "FAILED"),
        ("interrupted sent", "TIMEOUT"),
        ("interrupted unsent", "PENDING"),
        ("returned", "PENDING"),
    ],
)
def test_a_read_by_a_hint_is_queued_again_only_if_it_was_not_sent(event, state):
    task = task_in("EXECUTING", "read")
    assert decide(task, EVENTS[event](task), Terms(hinted=True), NOW).task.state == state


def test_a_task_that_keeps_losing_its_process_runs_out_of_fresh_time():
    task, deadlines = task_in("PENDING", "read"), []
    for number in range(MAX_RUNS + 2):
        task = decide(task, on.Claimed(f"a:{number}"), PROBED, NOW + 100 * number).task
        deadlines.append(task.deadline)
        task = decide(task, on.LeaseLapsed(), PROBED, NOW + 100 * number + 50).task

    assert len(set(deadlines)) == MAX_RUNS


def test_nothing_but_the_state_machine_sets_a_tasks_state():
    setters = re.compile(r"""\bstate=["'][A-Z_]+["']|SET state\b|["']state["']: ["'][A-Z]{2}""")
    source = ROOT / "src/agent_reach"
    found = {
        str(file.relative_to(source))
        for file in source.rglob("*.py")
        # The console reaches tasks only through the admin routes.
        if "console" not in file.parts
        for line in file.read_text().splitlines()
        if setters.search(line) and "matching(" not in line
    }

    assert found == {"ledger/transitions.py"}


@pytest.mark.parametrize(
    ("details", "undone"),
    [
        ({"status": 400}, True),
        ({"status": 409}, False),
        ({"sqlstate": "23505"}, False),
        ({"grpc_status": "ALREADY_EXISTS"}, False),
        (failure_of_result(ActionResult.fail(409), ()).details, False),
        (failure_of_result(ActionResult.fail(422), ()).details, True),
    ],
)
def test_what_may_have_been_in_a_refused_writes_way_is_not_undone(details, undone):
    refusal = Reply("business_error", error=ReplyError("upstream_rejected", "No.", details=details))
    task = task_record(state="FAILED", reached=True, result=refusal)
    found = on.Probed(task, NOW, NOW, True, SUCCESS)
    assert calls_for_undo(task, found, replace(PROBED, on_mismatch="compensate")) is undone


def test_no_probe_fails_a_write_whose_job_was_lost_sight_of():
    def after(task, *events):
        for event in events:
            task = decide(task, event(task), PROBED, NOW).task
        return task

    def timed_out(task):
        return on.Answered(SENDER, 1, reply_for(Failure("maybe_done", "timeout", "Late."), "write"), True)

    def asked_much_later(task):
        probe = replace(probed(task, False), asked_at=NOW + 1e6, steady_for=1e6)
        return decide(task, probe, PROBED, NOW + 1e6).task.state

    running = task_in("EXECUTING", "write")
    lost = after(running, EVENTS["job taken"], timed_out)
    assert (asked_much_later(after(running, timed_out)), asked_much_later(lost)) == ("FAILED", "UNKNOWN")
    assert decide(lost, on.Polled(1, Reply("success")), PROBED, NOW).task.state == "SUCCEEDED"

"""Passes on what a system says during a call: its progress, its log, and its questions for the caller."""

import asyncio
import math
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from agent_reach.calls.chunk_feed import ChunkFeed
from agent_reach.calls.context import Attempt, AttemptLayer, Run
from agent_reach.calls.listener import Listener
from agent_reach.calls.masking import Masker
from agent_reach.calls.present import outcome_of
from agent_reach.calls.questions import MAX_AT_ONCE, MAX_BYTES, Questions, question_in
from agent_reach.calls.redacted import UNCHECKED
from agent_reach.calls.runner import Runner
from agent_reach.calls.stream import Stream
from agent_reach.connectors.base import Failure, Outcome, Unanswered
from agent_reach.ledger.events import Asked, JobTaken, Progressed, Withdrawn
from agent_reach.ledger.task import QUESTIONS, TaskRecord
from agent_reach.ledger.transitions import MAX_ROUNDS
from agent_reach.protocol import jsonio
from agent_reach.protocol.ids import new_id
from agent_reach.schema.budget import OverBudget
from agent_reach.schema.faults import clip
from agent_reach.store.database import StoreUnavailable

MAX_MESSAGE = 1000
# A call passes on this many reports and log entries, and so many more for each second that it has run.
_AT_FIRST, _PER_SECOND = 1000, 50
# Between two reports that go through the ledger, each of which is a commit.
_RELAY_GAP = 0.5
# What a system gets to end its call, once there is no answer for it.
_LAST_WORDS = 5.0


def audience(runner: Runner, questions: Questions, masker: Masker) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        async def handle(run: Run) -> Outcome:
            invocation = run.invocation
            hearing = invocation.audience = _Audience(run, runner, questions, masker)
            try:
                outcome = await inner(run)
            except TimeoutError:
                if hearing.unanswered is None:
                    raise
                outcome = hearing.unanswered
            finally:
                invocation.audience = None
                invocation.may_have_left |= run.asked
                hearing.close()
            if hearing.unanswered:
                # Many tools end with a polite result then, which says nothing of what they have done.
                return hearing.unanswered
            if run.asked and isinstance(outcome, Failure) and outcome.certainty == "not_done":
                # That is true of its last round alone.
                outcome.certainty = "maybe_done"
            return outcome

        return handle

    return layer


class _Audience:
    def __init__(self, run: Run, runner: Runner, questions: Questions, masker: Masker) -> None:
        self._run, self._runner, self._questions, self._masker = run, runner, questions, masker
        self._listener = listener = run.request.listener
        self.answers = listener.answers if listener else run.admitted.answers
        self.log_level = listener.log_level if listener else None
        self.unanswered: Failure | None = None
        self._passed_on = 0
        self._wordless = False
        # The caller now waits at another request, perhaps in another process.
        self._relayed = False
        self._report: dict[str, Any] | None = None
        self._relaying: asyncio.Task[None] | None = None

    @property
    def wants_progress(self) -> bool:
        return self._relayed or bool(self._listener and self._listener.wants_progress) or self._earns_time()

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        run = self._run
        due = min(time.monotonic() + run.action.timeout, self._ceiling())
        if self._earns_time() and due > run.invocation.deadline + 1:
            self._move_deadline(due)
        listener = self._present()
        if not (self._relayed or (listener and listener.wants_progress)) or not self._may_pass_on():
            return
        report: dict[str, Any] = {"progress": progress} | ({} if total is None else {"total": total})
        if message is not None and not self._wordless:
            report["message"] = clip(self._shown(message), MAX_MESSAGE)
        if listener:
            listener.progress(report)
        else:
            self._report = report
            self._relaying = self._relaying or asyncio.create_task(self._relay())

    def log(self, entry: dict[str, Any]) -> None:
        if (listener := self._present()) and self.log_level and self._may_pass_on():
            listener.log({key: each if key == "level" else self._shown(each) for key, each in entry.items()})

    def withhold_words(self) -> None:
        self._wordless, self.log_level = True, None

    async def ask(self, asked: dict[str, Any]) -> dict[str, Any]:
        run = self._run
        run.asked = True
        questions = self._checked(asked)
        left = run.invocation.deadline - time.monotonic()
        # A person's time is not the system's.
        give_up = max(self._ceiling(), run.invocation.deadline)
        self._move_deadline(give_up + _LAST_WORDS)
        try:
            answers = await self._round(questions, give_up)
        except StoreUnavailable:
            self._fail(questions, "The gateway's database is unavailable.")
        finally:
            self._move_deadline(min(time.monotonic() + max(left, _LAST_WORDS), give_up + _LAST_WORDS))
        self._note(questions, answers)
        return answers

    async def job_taken(self, job_id: str, lasting: bool) -> None:
        run = self._run
        wanted = run.answer_early is not None and not run.request.waits_for_job
        if run.task is None and not wanted:
            return
        # Without this record the job is followed all the same, but not past a crash.
        with suppress(StoreUnavailable):
            task = await self._runner.task_of(run)
            taken = JobTaken(run.sender, job_id, lasting and not run.action.spec.deferred)
            run.task = (await self._questions.apply(task, taken)).task
            if wanted and run.answer_early:
                run.answer_early(outcome_of(task))

    @property
    def abandons_job(self) -> bool:
        run = self._run
        return run.action.effect == "read" or run.interrupted == "cancelled" or self.unanswered is not None

    def cut_short(self) -> None:
        self._move_deadline(min(time.monotonic() + _LAST_WORDS, self._run.invocation.deadline))

    def close(self) -> None:
        if self._relaying:
            self._relaying.cancel()

    def _checked(self, asked: dict[str, Any]) -> dict[str, Any]:
        if self.unanswered:
            raise Unanswered
        try:
            jsonio.check_depth(asked)
        except jsonio.TooDeep:
            self._fail({}, "It is nested too deeply.")
        if len(asked) > MAX_AT_ONCE or len(jsonio.dumps(asked)) > MAX_BYTES:
            self._fail({}, f"It is over {MAX_AT_ONCE} questions or {MAX_BYTES:,} bytes.")
        questions = {key: self._clean(each) for key, params in asked.items() if (each := question_in(params))}
        if len(questions) < len(asked) or self._clean(list(asked)) != list(asked):
            self._fail(questions, f"Only forms and web links of up to {MAX_BYTES:,} bytes are passed on.")
        if redactor := self._run.redactor:
            # A form's own keys and properties hold no values, so `fields` would only break it.
            try:
                questions = {
                    key: replace(redactor, fields=frozenset()).value(each)
                    | {"message": redactor.value(each["message"])}
                    for key, each in questions.items()
                }
            except OverBudget:
                self._fail({}, UNCHECKED)
        if any(each["mode"] not in self.answers for each in questions.values()):
            self._fail(questions, "This caller cannot be asked: that takes an MCP client with elicitation.")
        if self._run.request.origin.kind in QUESTIONS:
            self._fail(questions, "A probe or a poll has only one round.")
        return questions

    async def _round(self, questions: dict[str, Any], give_up: float) -> dict[str, Any]:
        run, round_id = self._run, new_id()
        asked = await self._runner.task_of(run), Asked(run.sender, round_id, questions)
        try:
            applied = await self._questions.apply(*asked)
            if applied.transition is None:
                full = (last := applied.task.last_round) and last.number >= MAX_ROUNDS
                self._fail(questions, f"It has asked {MAX_ROUNDS} times." if full else "Its task is over.")
            task = run.task = applied.task
            if questions and (listener := self._present()) and listener.ask(task) and run.answer_early:
                run.answer_early(outcome_of(task))
            with suppress(TimeoutError):
                async with asyncio.timeout(give_up - time.monotonic()):
                    while task.open_questions:
                        with self._questions.watching(task) as changed:
                            await changed
                        task = await self._questions.latest(task)
            if late := bool(task.open_questions):
                task = (await self._questions.apply(task, Withdrawn(round_id))).task
        except asyncio.CancelledError:
            with suppress(StoreUnavailable):
                await self._questions.apply(asked[0], Withdrawn(round_id))
            raise
        return self._answers_in(task, questions, late)

    def _answers_in(self, task: TaskRecord, questions: dict[str, Any], late: bool) -> dict[str, Any]:
        last = task.last_round
        if last is None or task.senders[-1:] != (self._run.sender,) or task.cancel_requested:
            self._fail(questions, "Its task is over.")
        # It now lists the answers' values, which its trace masks.
        self._run.task = task
        if last.withdrawn:
            self._fail(questions, "No answer came in time." if late else "The client could not answer.")
        self._relayed = last.relays_progress
        return last.answers

    def _fail(self, questions: dict[str, Any], why: str) -> NoReturn:
        self._note(questions, {})
        quoted = [
            f'"{clip(each["message"], 300)}" {each.get("url", "")}'.strip() for each in questions.values()
        ]
        what = clip(", ".join(quoted), 600) or "for input"
        self.unanswered = Failure(
            "business" if self._run.action.effect == "read" else "maybe_done",
            "input_required",
            f"The tool asked {what}, and got no answer. {why}",
        )
        raise Unanswered

    def _note(self, questions: dict[str, Any], answers: dict[str, Any]) -> None:
        """For the trace, which gets nothing of what a person entered."""
        clean = self._masker.of(self._run).clean
        self._run.invocation.facts.setdefault("questions", []).extend(
            {"message": clip(clean(each["message"]), 200), "answer": answers.get(key, {}).get("action")}
            for key, each in questions.items()
        )

    async def _relay(self) -> None:
        run = self._run
        while (report := self._report) and run.task:
            self._report = None
            with suppress(StoreUnavailable):
                await self._questions.apply(run.task, Progressed(run.sender, report))
            await asyncio.sleep(_RELAY_GAP)
        self._relaying = None

    def _present(self) -> Listener | None:
        return self._listener if self._run.answer_early else None

    def _may_pass_on(self) -> bool:
        request = self._run.request
        if self._passed_on >= _AT_FIRST + _PER_SECOND * (time.monotonic() - request.clock):
            return False
        self._passed_on += 1
        return request.principal.refusal(self._run.action.scopes) is None

    def _clean(self, value: Any) -> Any:
        assert self._run.loan is not None
        return self._run.loan.scrubber(self._run.invocation.disguises).clean(value)

    def _shown(self, value: Any) -> Any:
        value, redactor = self._clean(value), self._run.redactor
        try:
            return redactor.value(value) if redactor else value
        except OverBudget:
            self.withhold_words()
            return UNCHECKED

    def _earns_time(self) -> bool:
        """A timeout that somebody chose is kept."""
        action = self._run.action
        usual = action.waits_for_files and self._run.request.origin.kind not in QUESTIONS
        return usual and action.timeout < self._run.time_allowed(True)

    def _ceiling(self) -> float:
        return self._run.request.clock + self._run.time_allowed(True)

    def _move_deadline(self, deadline: float) -> None:
        run = self._run
        # Not once it has struck, or the answer is in.
        if run.timer.lift() < math.inf:
            run.timer.limit(time.monotonic(), deadline)
            run.invocation.deadline, run.deadline = deadline, max(run.deadline, deadline)


def chunks_as_progress(inner: Attempt) -> Attempt:
    async def reporting(run: Run, listener: Listener) -> Outcome:
        invocation, loan = run.invocation, run.loan
        feed: ChunkFeed | None = None

        def emit(chunk: bytes | None) -> asyncio.Future[None] | None:
            nonlocal feed
            assert loan is not None
            feed = feed or ChunkFeed(
                _Reports(run, listener),
                run.caller.tenant,
                run.action,
                lambda: loan.lasting_scrubber(invocation.disguises),
                lambda: loan.lent(invocation.disguises),
                run.redactor,
            )
            return feed.put(chunk)

        invocation.emit, outcome = emit, None
        try:
            outcome = await inner(run)
        finally:
            invocation.emit = None
            if feed:
                await feed.close(complete=outcome is not None and not isinstance(outcome, Failure))
        return outcome

    def handle(run: Run) -> Awaitable[Outcome]:
        listener = run.request.listener
        return reporting(run, listener) if listener and listener.wants_progress else inner(run)

    return handle


class _Reports(Stream):
    def __init__(self, run: Run, listener: Listener) -> None:
        super().__init__()
        self._from, self._listener, self._count = run, listener, 0

    def put(self, chunk: bytes, warning: str | None) -> None:
        self._count += 1
        if self._from.request.principal.refusal(self._from.action.scopes) is None:
            text = jsonio.trusted_loads(chunk) if chunk.startswith(b'"') else chunk.decode()
            self._listener.progress({"progress": self._count, "message": clip(text, MAX_MESSAGE)})

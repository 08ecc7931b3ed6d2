"""Asks a system about each job that `deferred.poll` watches. `ledger/transitions.py` says what follows."""

import asyncio
import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace
from multidict import CIMultiDict
from sqlalchemy import RowMapping

from agent_reach.calls.context import Invoke, Request, Run
from agent_reach.calls.first_answer import job_of
from agent_reach.calls.layers.accounts import is_users_own
from agent_reach.calls.layers.credentials import scrubbed_large
from agent_reach.calls.layers.verdict import reply_to
from agent_reach.calls.present import present_to_steps
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for
from agent_reach.calls.stack import Parts
from agent_reach.catalog.guards import broken_guard
from agent_reach.connectors.base import Failure, Outcome, Success
from agent_reach.ledger import evidence, polls
from agent_reach.ledger.events import Expired, Polled
from agent_reach.ledger.polls import PolledJob
from agent_reach.ledger.queues import CHECK_LEASE
from agent_reach.ledger.task import TaskRecord
from agent_reach.manifest.interpreter import answer_head
from agent_reach.manifest.models import Poll
from agent_reach.net.offload import OffloadFailed, offload
from agent_reach.protocol.jsonio import Packed
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.schema.results import cut_to_size
from agent_reach.store.database import Database, Transaction
from agent_reach.tasks.companions import LOST_JOB, PROBE_TIMEOUT, Companions
from agent_reach.tasks.poll_reading import Reading, read_poll
from agent_reach.tasks.recovery import has_no_notice

POLLS_PER_CONNECTOR = 8
# A poll leaves a record only if it finds something new, and a system may change its mind for ever.
_MOST_RECORDED = 20
_MAX_EVIDENCE_BYTES = 4096
# While a system keeps failing, each poll keeps its place for this much longer, which slows all of its lane.
_PAUSE_PER_FAILURE = 0.1
_LONGEST_PAUSE = 5.0
_FAILED = "The system reports that the job failed."


@dataclass(slots=True)
class Asked:
    """One poll. One that could not be sent has only its reading."""

    reading: Reading
    run: Run | None = None
    reply: Reply | None = None
    retry_after: float = 0.0

    @property
    def code(self) -> str | None:
        if self.reading.finding != "inconclusive":
            return None
        if self.reply is None:
            return "not_runnable"
        return self.reply.error.code if self.reply.error else "invalid_result"


class JobPoller:
    def __init__(
        self,
        database: Database,
        parts: Parts,
        companions: Companions,
        recorder: OutcomeRecorder,
        invoke: Invoke,
    ) -> None:
        self._database = database
        self._parts = parts
        self._companions = companions
        self._recorder = recorder
        self._invoke = invoke
        # By lane, how many polls in a row its system has failed.
        self._failures = Counter[str]()

    async def turn(self, row: RowMapping, _claimed_at: float) -> None:
        job, now = PolledJob(**row), row["due_at"] - CHECK_LEASE
        task = await self._parts.ledger.by_id(job.id)
        run = await run_for(task, self._parts.catalog) if task and polls.is_wanted(job, task, now) else None
        rule = (run.action.spec.poll if run else None) or (LOST_JOB if task and task.job else None)
        if task is None or run is None or rule is None:
            await self._database.transact(partial(polls.drop, job=job))
            return
        if not job.polls and (wait := _retry_after(job_of(task)[1])):
            job = replace(job, not_before=job.started_at + wait)
        if now < job.not_before:
            await self._wait_on(run, task, rule, job, now)
            return
        asked = await self._ask(run, task, rule, job)
        ended = asked.reading.finding in ("job_done", "job_failed")
        is_news = (not job.polls or asked.code != job.last_code) and job.changes < _MOST_RECORDED
        detail = await self._recorded(task, rule, asked) if ended or is_news else None
        if ended:
            await self._end(run, job, asked, detail or {})
            return
        job = replace(
            job,
            polls=job.polls + 1,
            failures=job.failures + 1 if asked.code else 0,
            changes=job.changes + is_news,
            last_at=now,
            last_code=asked.code,
        )
        await self._wait_on(run, task, rule, job, now, asked, detail)
        await self._spare(job.lane, asked)

    async def _ask(self, run: Run, task: TaskRecord, rule: Poll, job: PolledJob) -> Asked:
        first, head = ({"taskId": task.job.id}, None) if rule is LOST_JOB and task.job else job_of(task)
        token = answer_head.set(head)
        try:
            request = self._companions.request(run, rule, first)
        except Refusal as refusal:
            return Asked(Reading("inconclusive", problem=str(refusal)))
        finally:
            answer_head.reset(token)
        assert request.action is not None
        if rule is not LOST_JOB and (broken := broken_guard(run.action, "poll", request.action)):
            return Asked(Reading("inconclusive", problem=broken))
        # An answer may be a large file.
        if (longer := request.action.timeout - PROBE_TIMEOUT) > 0:
            await self._database.transact(partial(polls.hold, job=job, seconds=CHECK_LEASE + longer))
        facts = {"job": first, "params": run.params, "task": {"id": task.id}}
        return await self._send(request, rule, facts)

    async def _send(self, request: Request, rule: Poll, facts: dict[str, Any]) -> Asked:
        runs: list[Run] = []
        reply = await self._invoke(replace(request, trace_instead=runs.append))
        run = runs.pop() if runs else None
        head = run.invocation.head if run and run.attempts else None
        retry_after = (reply.error.retry_after if reply.error else None) or _retry_after(head)
        if run is None or not reply.ok:
            return Asked(Reading("inconclusive"), run, reply, retry_after)
        arguments = rule, facts | {"data": reply.data}, head and (head[0], CIMultiDict(head[1]))
        try:
            if isinstance(reply.data, Packed):
                reading = await offload(run.caller.tenant, len(reply.data.json), read_poll, *arguments)
            else:
                reading = await run.compute(read_poll, *arguments)
        except OffloadFailed as failure:
            reading = Reading("inconclusive", problem=f"Its answer is unread: {failure}.")
        return Asked(reading, run, Reply("success", reading.answer), retry_after)

    async def _recorded(self, task: TaskRecord, rule: Poll, asked: Asked) -> dict[str, Any]:
        """Puts the poll in the task's trace, and gives what operators see of it among the task's checks."""
        detail: dict[str, Any] = {"recorded": task.state, "poll": rule.action}
        problem = asked.reading.problem
        if asked.run and asked.reply:
            await self._parts.tracer.trace(asked.run.request, asked.run, asked.reply)
            mask = await asked.run.compute(self._parts.tracer.masker.of, asked.run, asked.reply)
            shown = mask.reply.to_dict()
            seen = {"params": mask.sent, "data": shown["data"], "error": shown["error"]}
            detail |= {"status": asked.reply.status, **cut_to_size(seen, _MAX_EVIDENCE_BYTES)[0]}
            problem = mask.clean(problem)
        return detail | ({"problem": problem} if problem else {})

    async def _end(self, run: Run, job: PolledJob, asked: Asked, detail: dict[str, Any]) -> None:
        reading, poll, masker = asked.reading, asked.run, self._parts.tracer.masker
        assert poll is not None and asked.reply is not None
        outcome: Outcome = Success(reading.result, reading.problem)
        if reading.finding == "job_failed":
            said = await poll.compute(present_to_steps, asked.reply, poll.action)
            outcome = Failure("business", "upstream_rejected", _FAILED, details=said)
        elif poll.loan:
            # The answer's body is scrubbed already, but `result` may read its headers.
            outcome = await scrubbed_large(
                poll, outcome, poll.loan.lasting_scrubber(poll.invocation.disguises)
            )
        # The state machine knows whether an earlier attempt leaves a doubt.
        run.uncertain, run.size = False, max(run.size, poll.size)
        # The result is made of the poll's answer, whose sensitive fields the task's own schema may not mark.
        sensitive = (await poll.compute(masker.of, poll, asked.reply)).values
        run.request = replace(run.request, inherited=sensitive)
        reply = await self._recorder.shaped(run, reply_to(run, outcome))

        def keep(tx: Transaction, *_: object) -> None:
            evidence.keep(tx, job.id, reading.finding, detail)
            polls.drop(tx, job)

        await self._recorder.record(run, Polled(job.attempt, reply, sensitive), also=keep)

    async def _wait_on(
        self,
        run: Run,
        task: TaskRecord,
        rule: Poll,
        job: PolledJob,
        began: float,
        asked: Asked | None = None,
        detail: dict[str, Any] | None = None,
    ) -> None:
        """Sets its next turn. One that `began` after the task's time ran out was the last chance."""
        if task.expires_at is not None and task.expires_at <= began:
            task = (
                await self._recorder.record(run, Expired(), provided=partial(has_no_notice, task.id))
            ).task

        def release(tx: Transaction) -> None:
            if asked is None:
                polls.release(tx, job, min(job.not_before, task.expires_at or job.not_before))
                return
            if detail:
                evidence.keep(tx, job.id, asked.reading.finding, detail)
            told = replace(job, not_before=tx.now + asked.retry_after if asked.retry_after else 0.0)
            polls.release(tx, told, polls.next_at(told, task, rule.interval, tx.now, random.random()))

        await self._database.transact(release)

    async def _spare(self, lane: str, asked: Asked) -> None:
        """Each job's own backoff would still let thousands of them flood a system that is down.

        The breaker is no help here: a few broken jobs would shut out its calls and its other jobs.
        """
        if (
            asked.run is None
            or asked.reply is None
            or asked.code == "disabled"
            or is_users_own(asked.run, asked.code or "")
        ):
            return
        if asked.reply.status != "system_error":
            self._failures.pop(lane, None)
            return
        self._failures[lane] += 1
        if (beyond := self._failures[lane] - POLLS_PER_CONNECTOR) > 0:
            await asyncio.sleep(min(beyond * _PAUSE_PER_FAILURE, _LONGEST_PAUSE))


def _retry_after(head: tuple[int, Mapping[str, str]] | None) -> float:
    if head is None or "Retry-After" not in head[1]:
        return 0.0
    from agent_reach.net.retry_after import retry_after_of

    return retry_after_of(head[1]["Retry-After"]) or 0.0

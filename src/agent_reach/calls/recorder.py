"""Applies an event to a task, with the trace entry, callback and wake-ups that go with it."""

import asyncio
from collections.abc import Callable

from msgspec import structs

from agent_reach.calls.context import Run
from agent_reach.calls.layers.cache import ReadCache
from agent_reach.calls.manifest_advice import redirect_advice, refusal_advice
from agent_reach.calls.present import present, present_redacted, stored_and_told, to_store
from agent_reach.calls.records import terms_of
from agent_reach.calls.settling_links import SettlingLinks
from agent_reach.calls.tracing import Tracer
from agent_reach.calls.whole_results import WholeResults
from agent_reach.identity.origins import origin_of
from agent_reach.ledger import wording
from agent_reach.ledger.events import Answered, Event, Terms
from agent_reach.ledger.store import Applied, Change, Ledger
from agent_reach.ledger.task import UNFINISHED, TaskRecord
from agent_reach.ledger.transitions import Transition
from agent_reach.ledger.watcher import Watcher
from agent_reach.observe import outbox
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.trace_rows import TraceEntry
from agent_reach.protocol import jsonio
from agent_reach.protocol.jsonio import Packed
from agent_reach.protocol.replies import Reply, Task
from agent_reach.store.database import Transaction

# Further work in the transaction of a transition, given the task as it was.
Also = Callable[[Transaction, TaskRecord, Transition], object]


class OutcomeRecorder:
    def __init__(
        self,
        ledger: Ledger,
        watcher: Watcher,
        alerts: Alerts,
        tracer: Tracer,
        cache: ReadCache,
        whole_results: WholeResults,
        links: SettlingLinks,
    ) -> None:
        self._links = links
        self.whole_results = whole_results
        self._cache = cache
        self._ledger = ledger
        self._watcher = watcher
        self._alerts = alerts
        self._tracer = tracer
        # Set when there is new work of that kind, so that it need not wait for a poll.
        self.queued = asyncio.Event()
        self.run_due = asyncio.Event()
        self.deferred = asyncio.Event()
        self.callback_owed = asyncio.Event()

    def storable(self, run: Run, outcome: Reply) -> Reply:
        """What is kept of it. `run.presented` then has what is told, too."""
        if told := run.as_told(outcome):
            _stamp(run, outcome)
            _stamp(run, told)
            return outcome
        told = self._told(run, outcome)
        run.presented = to_store(outcome, told, run.action), told
        return run.presented[0]

    async def shaped(self, run: Run, outcome: Reply) -> Reply:
        """`storable`, away from the event loop if it is large, and with any file that cannot wait."""
        if isinstance(outcome.data, Packed):
            fields = run.request.metadata.fields
            run.presented = await stored_and_told(run.caller.tenant, outcome, run.action, fields)
            outcome = run.presented[0]
        outcome = await run.compute(self.storable, run, outcome)
        await self.whole_results.before_storing(run)
        return outcome

    def with_entry(self, run: Run, outcome: Reply, kind: str) -> tuple[Reply, TraceEntry]:
        """`storable`, and the trace entry of the run that gave it."""
        outcome = self.storable(run, outcome)
        assert run.presented is not None
        return outcome, self._tracer.entry(run, run.presented[1], kind)

    async def record(
        self,
        run: Run,
        event: Event,
        *,
        entry: TraceEntry | None = None,
        also: Also | None = None,
        provided: Callable[[Transaction], bool] | None = None,
    ) -> Applied:
        """`entry` is that of a run which took place, and is stored whatever becomes of the event."""
        assert run.task is not None

        def follow(tx: Transaction, before: TaskRecord, transition: Transition | None) -> TraceEntry | None:
            if transition and also:
                also(tx, before, transition)
            return self.follow(tx, run, transition, entry, shown)

        shown = await self._for_callback(run) if run.task.call.metadata.callback_url else None

        if not isinstance(event, Answered):
            # Before the commit, from which on any process can tell the task's caller.
            await self._cache.heard_of(run)
        applied = await self._ledger.apply(Change(run.task, event, self._terms(run, event), follow, provided))
        self._announce(applied)
        return applied

    def follow(
        self,
        tx: Transaction,
        run: Run,
        transition: Transition | None,
        entry: TraceEntry | None = None,
        shown: Reply | None = None,
    ) -> TraceEntry | None:
        """Stores what the task's app and the operators are owed, and gives the entry for its trace.

        `shown` is what a policy leaves of the run's own outcome, if that has been worked out.
        """
        outcome = transition.reply if transition else None
        told = run.as_told(outcome)
        if entry and told is None and entry.kind == "call":
            # Its caller is told what the ledger says instead.
            entry = entry._replace(kind="run")
        if transition is None or outcome is None:
            return entry
        task, shown, told = transition.task, shown if told else None, told or self._told(run, outcome)
        if task.state not in UNFINISHED:
            self._tell(tx, run, task, outcome, told, shown)
        return entry or self._tracer.entry(run, told, "settlement")

    def _terms(self, run: Run, event: Event) -> Terms:
        if not isinstance(event, Answered) or (error := event.reply.error) is None:
            return terms_of(run)
        if error.code == "tool_error":
            advice = refusal_advice(error, self._tracer.masker.of(run, event.reply))
        else:
            advice = redirect_advice(error)
        return structs.replace(terms_of(run), advice=advice)

    def _told(self, run: Run, outcome: Reply) -> Reply:
        _stamp(run, outcome)
        return present(outcome, run.action, run.request.metadata.fields)

    async def _for_callback(self, run: Run) -> Reply | None:
        """Ahead of the transaction, as it may be large and need a file."""
        if run.presented is None:
            return None
        outcome, request = run.presented[0], run.request
        if (redactor := self.whole_results.redactions.of_run(run, outcome.degraded)) is None:
            return None
        owner = request.principal.as_owner
        return await self.whole_results.redacted(
            outcome, owner, run.action, request.metadata.fields, redactor
        )

    def _tell(
        self, tx: Transaction, run: Run, task: TaskRecord, outcome: Reply, told: Reply, shown: Reply | None
    ) -> None:
        if url := task.call.metadata.callback_url:
            if shown is None and (redactor := self.whole_results.redactions.of_run(run, outcome.degraded)):
                shown = present_redacted(outcome, run.action, run.request.metadata.fields, redactor)
            linked = self._links.added(shown or told, run.action, run.caller, task.call.origin)
            body = jsonio.text(Task(task.id, task.state, task.action, task.trace_id, linked))
            about = {
                "tenant": task.tenant,
                "app_id": task.app_id,
                "task_id": task.id,
                "trace_id": task.trace_id,
                "traceparent": task.call.traceparent,
                "tracestate": task.call.tracestate,
            }
            lane = f"{task.tenant}/{origin_of(url)}"
            outbox.owe(tx, body, lane, url=url, **about)
        origin = task.call.origin
        if told.error and origin.kind == "undo" and origin.task_id:
            said = self._tracer.masker.of(run, told).clean(told.error.message)
            why = f"{task.action} did not undo task {origin.task_id}: {said}"
            self._alerts.store(tx, wording.undo_failed(task, origin.task_id, why))
        if told.error and origin.kind == "notify" and origin.task_id:
            said = self._tracer.masker.of(run, told).clean(told.error.message)
            self._alerts.store(tx, wording.notify_failed(task, origin.task_id, task.action, said))

    def _announce(self, applied: Applied) -> None:
        before, task = applied.before, applied.task
        ended = task.state not in UNFINISHED
        if applied.entry:
            first_end = ended and before.state in UNFINISHED
            self._tracer.traces.committed(
                applied.entry, task.updated_at - task.created_at if first_end else None
            )
        if applied.transition is None:
            return
        if ended:
            self._watcher.notice(task)
        if task.state == "PENDING":
            self.queued.set()
        if task.state == "WAITING":
            self.deferred.set()
        if task.state == "WAITING" or task.call.origin.parent:
            self.run_due.set()
        if applied.transition.alerts or (ended and task.call.metadata.callback_url):
            self.callback_owed.set()


def _stamp(run: Run, reply: Reply) -> None:
    reply.task_id, reply.trace_id, reply.version = (
        run.task_id,
        run.request.trace_id,
        run.action.version.number,
    )

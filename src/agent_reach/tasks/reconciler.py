"""Asks the system what became of a write. `ledger/transitions.py` says what follows from the answer."""

from functools import partial

from msgspec.structs import replace
from sqlalchemy import RowMapping

from agent_reach.calls.context import Invoke, Run
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for, terms_of
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger import evidence, runs
from agent_reach.ledger.clock import LedgerClock
from agent_reach.ledger.events import Compensated, Probed
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import UNFINISHED, TaskRecord
from agent_reach.ledger.transitions import RECENT, calls_for_undo
from agent_reach.observe.trace_rows import insert_entries
from agent_reach.protocol.jsonio import unpacked
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.store.database import Database, Transaction
from agent_reach.tasks.companions import Companions
from agent_reach.tasks.probe import Finding, Prober
from agent_reach.tasks.rivals import rival_of

CHECKS_PER_CONNECTOR = 8
_CONFIRMED = "A check with the system confirmed that the action was done. Its own result was lost."


class Reconciler:
    def __init__(
        self,
        database: Database,
        ledger: Ledger,
        clock: LedgerClock,
        catalog: Catalog,
        companions: Companions,
        prober: Prober,
        recorder: OutcomeRecorder,
        invoke: Invoke,
    ) -> None:
        self._database = database
        self._ledger = ledger
        self._clock = clock
        self._catalog = catalog
        self._companions = companions
        self._prober = prober
        self._recorder = recorder
        self._invoke = invoke

    async def check_due(self, row: RowMapping, _claimed_at: float) -> None:
        await self._check(self._ledger.codec.task(row))

    async def check_one(self, task: TaskRecord) -> None:
        if task.state in UNFINISHED:
            raise Refusal(
                "conflict", f"Task {task.id} is still {task.state}. Reconcile it once it has ended."
            )
        if task.call.erased:
            raise Refusal(
                "conflict", f"The user of task {task.id} was erased, so nothing is left to ask about."
            )
        if not await self._check(task):
            raise Refusal(
                "conflict", f"{task.action} has no `reconcile`. Settle the task with `task resolve`."
            )

    async def check_all(self, tenants: list[str] | None) -> int:
        """Make every unknown or recent write due for a check, and say how many that is."""
        versions = self._catalog.in_use()
        versions += [(tenant, draft.version) for (tenant, _), draft in self._catalog.drafts.items()]
        # An unknown write outlives its draft, and an action that a later version has dropped.
        for row in await self._database.rows(evidence.unknown_versions(tenants)):
            versions.append((row["tenant"], await self._catalog.version(row["version_id"])))
        actions = sorted(
            {
                (tenant, action.name)
                for tenant, version in versions
                if (tenants is None or tenant in tenants) and not self._catalog.is_disabled(version)
                for action in version.offered
                if action.spec.reconcile
            }
        )
        return await self._database.transact(lambda tx: evidence.check_now(tx, actions, tx.now - RECENT))

    async def _check(self, task: TaskRecord) -> bool:
        run = await run_for(task, self._catalog)
        rule = run.action.spec.reconcile
        # A fallback's success is not the write's.
        if rule is None or task.call.erased or (task.result and task.result.degraded):
            await self._database.transact(
                partial(evidence.check_never, task_id=task.id, attempt=task.attempt)
            )
            return False
        # Read before asking: "not there" counts only if the question itself came after the settling time.
        asked_at, steady_for = await self._clock.now(), self._clock.steady_for
        finding = await self._prober.ask(run, rule, task.data)
        # The app may have no right to the probe's data, beyond what the write itself declares.
        data = finding.data if rule.result or run.action.spec.output_schema else None
        success = await self._recorder.shaped(run, Reply("success", data, warnings=[_CONFIRMED]))
        probe = Probed(task, asked_at, steady_for, finding.applied, success)
        if finding.applied and task.state != "SUCCEEDED":
            if rival := await rival_of(self._ledger, run, rule, finding):
                identical = rival.fingerprint == task.fingerprint and rival.blocks_until is not None
                probe = replace(probe, rival=rival.id, rival_is_identical=identical)
        elif finding.applied is False and task.call.origin.parent:
            probe = replace(probe, taken_back=await runs.is_taken_back(self._database, task.id))
        if calls_for_undo(task, probe, terms_of(run)):
            try:
                await self._undo(run, task, finding)
            except Refusal as refusal:
                probe = replace(probe, undo_problem=str(refusal))
            else:
                return True
        await self._recorder.record(run, probe, also=lambda tx, *_: _keep(tx, task, finding))
        return True

    async def _undo(self, run: Run, task: TaskRecord, finding: Finding) -> None:
        """If the undo cannot be stored now, the check is made again. Raises `Refusal` if it never can."""
        assert run.action.spec.compensate is not None
        request = self._companions.request(run, run.action.spec.compensate, unpacked(finding.data))

        def link(tx: Transaction, undo: TaskRecord) -> None:
            current = self._ledger.locked(tx, task.id)
            event = Compensated(task, undo.id)
            made = self._ledger.apply_in(tx, current, event, terms_of(run)) if current else None
            if made is None:
                raise Refusal("conflict", f"Task {task.id} has changed, and is not undone.")
            _keep(tx, task, finding)
            insert_entries(tx, list(filter(None, [self._recorder.follow(tx, run, made)])))

        await self._invoke(replace(request, link=link))


def _keep(tx: Transaction, task: TaskRecord, finding: Finding) -> None:
    evidence.keep(tx, task.id, finding.name, {"recorded": task.state, **finding.detail})

"""Compares what the ledger says of a write with what the system has, and acts on the difference."""

from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import RowMapping

from agent_reach.calls.call import Call
from agent_reach.calls.endings import Endings
from agent_reach.calls.masking import Mask
from agent_reach.calls.records import call_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger import evidence, runs
from agent_reach.ledger.store import UNFINISHED, Ledger, Move, TaskRecord, open_tasks
from agent_reach.manifest.models import Reconcile
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Refusal, Reply, ReplyError
from agent_reach.store.database import Database, Transaction
from agent_reach.tasks.probe import Finding, Prober, companion_call, opening_to_undo
from agent_reach.tasks.recovery import requeued
from agent_reach.tasks.rivals import rival_of

HOUR = 3600.0
# How long after its end a finished write is still worth checking.
RECENT = 24 * HOUR
CHECKS_PER_CONNECTOR = 8
# A task that has run this often is not run again by a policy, so a wrong probe cannot loop for ever.
MAX_RUNS = 5

_NOT_APPLIED = Failure(
    "not_done", "not_applied", "A check with the system found that this did not happen.", True
)
_UNDONE = Failure(
    "business", "compensated", "This was reported as failed but had taken effect, so it is being undone."
)
_CONFIRMED = "A check with the system confirmed that the action was done. Its own result was lost."


def next_check(task: TaskRecord, now: float, settled_at: float) -> float | None:
    """After a check that decided nothing: soon at first, then at growing gaps, then hourly."""
    age = now - task.updated_at
    if task.state != "UNKNOWN":
        return settled_at if now < settled_at else now + HOUR if age < RECENT else None
    again = now + min(max(age, 2.0), HOUR)
    return min(again, settled_at) if now < settled_at else again


@dataclass(frozen=True, slots=True)
class _Check:
    task: TaskRecord
    call: Call
    rule: Reconcile
    finding: Finding

    def alert(self, kind: str, message: str) -> Alert:
        task = self.task
        subject = task.id if kind == "mismatch" else task.action
        details = {"task_id": task.id, "trace_id": task.trace_id}
        return Alert(kind, task.tenant, subject, f"Task {task.id} of {task.action} {message}", details)

    def keep(self, tx: Transaction) -> None:
        evidence.keep(
            tx, self.task.id, self.finding.name, {"recorded": self.task.state, **self.finding.detail}
        )


class Reconciler:
    def __init__(
        self,
        database: Database,
        ledger: Ledger,
        catalog: Catalog,
        prober: Prober,
        endings: Endings,
        alerts: Alerts,
    ) -> None:
        self._database = database
        self._ledger = ledger
        self._catalog = catalog
        self._prober = prober
        self._endings = endings
        self._alerts = alerts

    async def check_due(self, row: RowMapping, _claimed_at: float) -> None:
        await self._check(TaskRecord.of(row))

    async def check_one(self, task: TaskRecord) -> None:
        if task.state in UNFINISHED:
            raise Refusal(
                "conflict", f"Task {task.id} is still {task.state}. Reconcile it once it has ended."
            )
        if not await self._check(task):
            raise Refusal(
                "conflict", f"{task.action} has no `reconcile`. Settle the task with `task resolve`."
            )

    async def check_all(self, tenants: list[str] | None) -> int:
        """Make every unknown or recent write due for a check, and say how many that is."""
        actions = [
            (tenant, action.name)
            for tenant, version in self._catalog.in_use()
            for action in version.offered
            if action.spec.reconcile and (tenants is None or tenant in tenants)
        ]
        return await self._database.transact(lambda tx: evidence.check_now(tx, actions, tx.now - RECENT))

    async def _check(self, task: TaskRecord) -> bool:
        call = await call_for(task, self._catalog)
        rule = call.action.spec.reconcile
        # A fallback's success is not the write's.
        if rule is None or (task.result or {}).get("degraded"):
            await self._database.transact(lambda tx: evidence.check_again(tx, task, None))
            return False
        # Read before asking: "not there" counts only if the question itself came after the settling time.
        now = await self._database.now()
        settled_at = (task.deadline or task.updated_at) + rule.settle_after
        check = _Check(task, call, rule, await self._prober.ask(call, rule, (task.result or {}).get("data")))
        if check.finding.applied:
            await self._found(check)
        elif check.finding.applied is False and now >= settled_at:
            await self._not_there(check)
        else:
            stuck = task.state == "UNKNOWN" and now >= settled_at
            message = (
                "is still unknown, as its probe settles nothing. See `task show`, and use `task resolve`."
            )
            await self._note(
                check,
                check.alert("unknown_write", message) if stuck else None,
                next_check(task, now, settled_at),
            )
        return True

    async def _found(self, check: _Check) -> None:
        task = check.task
        if task.state == "UNKNOWN":
            await self._commit(check, await self._confirmed(check))
        elif task.state == "SUCCEEDED" or not _may_have_arrived(task) or await self._ledger.has_twin(task):
            # With an identical write in the ledger, what the probe found is most likely that one's work.
            await self._note(check)
        elif rival := await rival_of(
            self._database, task, check.rule, check.finding, task.created_at - RECENT
        ):
            message = f"failed, and what the system has may be the work of task {rival}. Nothing was changed."
            await self._note(check, check.alert("mismatch", message))
        elif check.rule.on_mismatch == "compensate" and not _refused_as_existing(task):
            await self._undo(check)
        elif task.result and task.result["status"] == "system_error":
            # Left as it is, the record would let a repeat of the key do the write again.
            message = "was recorded as failed, but took effect. Its record is corrected to SUCCEEDED."
            await self._commit(check, await self._confirmed(check), check.alert("mismatch", message))
        else:
            await self._note(
                check, check.alert("mismatch", "was refused, but the system has what it asked for.")
            )

    async def _not_there(self, check: _Check) -> None:
        task = check.task
        undone = "parent" in task.request and await runs.is_taken_back(self._database, task.id)
        if undone or task.state not in ("UNKNOWN", "SUCCEEDED"):
            await self._note(check)
        elif check.rule.on_mismatch == "retry" and task.attempt < MAX_RUNS and not task.cancel_requested:
            move = requeued(check.call, task, ReplyError(_NOT_APPLIED.code, _NOT_APPLIED.message))
            move.columns |= {"uncertain": False, "deadline": None}
            await self._commit(check, move)
        elif task.state == "SUCCEEDED":
            # The system said yes, and the record may since have been deleted, so this one is for a person.
            await self._note(check, check.alert("mismatch", "succeeded, but the system does not have it."))
        else:
            move = await self._plan(check, reply_for(_NOT_APPLIED, task.effect))
            # One more look, in case the request was slower than the settling time.
            move.check_in = HOUR
            await self._commit(
                check, move, check.alert("not_applied", "was lost on its way, and is now FAILED.")
            )

    async def _undo(self, check: _Check) -> None:
        rule = check.call.action.spec.compensate
        assert rule is not None
        try:
            call = companion_call(self._catalog, check.call, rule, check.finding.data, "async")
        except Refusal as refusal:
            why = Mask(check.call, Reply("success", check.finding.data)).clean(str(refusal))
            await self._note(
                check, check.alert("mismatch", f"failed but took effect, and cannot be undone: {why}")
            )
            return
        undo = opening_to_undo(call, check.task, self._alerts)
        move = await self._plan(check, reply_for(replace(_UNDONE, details={"task_id": undo.task.id}), "read"))
        move.supersede, move.check_in = True, None
        move.also.append(partial(open_tasks, openings=[undo]))
        await self._commit(
            check, move, check.alert("compensated", f"failed but took effect. Task {undo.task.id} undoes it.")
        )

    async def _confirmed(self, check: _Check) -> Move:
        # The app may have no right to the probe's data, beyond what the write itself declares.
        declared = check.rule.result or check.call.action.spec.output_schema
        move = await self._plan(
            check, Reply("success", check.finding.data if declared else None, warnings=[_CONFIRMED])
        )
        move.check_in = None
        return move

    async def _plan(self, check: _Check, reply: Reply) -> Move:
        return await self._endings.plan(check.call, reply, [check.task.state], "settlement")

    async def _commit(self, check: _Check, move: Move, alert: Alert | None = None) -> None:
        move.also.append(check.keep)
        if alert:
            self._endings.add_alert(move, alert)
        await self._endings.commit(move)

    async def _note(self, check: _Check, alert: Alert | None = None, again_at: float | None = None) -> None:
        """Keep the evidence, and leave the task as it is."""

        def note(tx: Transaction) -> None:
            check.keep(tx)
            if evidence.check_again(tx, check.task, again_at) and alert:
                self._alerts.store(tx, alert)

        await self._database.transact(note)


def _refused_as_existing(task: TaskRecord) -> bool:
    """After a 409, the record that a probe finds is the one that was in the way."""
    details = ((task.result or {}).get("error") or {}).get("details")
    return isinstance(details, dict) and details.get("status") == 409


def _may_have_arrived(task: TaskRecord) -> bool:
    """False for a task that was never sent or is already undone, whose probe can only find others' work."""
    error = (task.result or {}).get("error") or {}
    return task.reached and error.get("code") != _UNDONE.code

"""An operator's answer to a call that awaits approval."""

from functools import partial

from agent_reach.calls.approval import request_for
from agent_reach.calls.endings import Endings
from agent_reach.calls.records import call_for
from agent_reach.calls.runner import Runner
from agent_reach.calls.trace import entry_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger import evidence, runs
from agent_reach.ledger.store import Move, TaskRecord
from agent_reach.observe.alerts import withdraw
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction

_ADVICE = "Do not send it again: tell the user."
EXPIRED = Failure(
    "business", "approval_expired", f"Nobody approved this in time, so it was not done. {_ADVICE}"
)


class Approvals:
    def __init__(self, catalog: Catalog, endings: Endings, runner: Runner) -> None:
        self._catalog = catalog
        self._endings = endings
        self._runner = runner

    async def approve(self, task: TaskRecord, operator: str, reason: str | None) -> None:
        """The task holds its params and its version, so this covers exactly those, and one run of them."""
        call = await call_for(task, self._catalog)
        entry = entry_for(
            call, Reply("accepted", task_id=task.id, warnings=["An operator approved it."]), "settlement"
        )
        is_workflow = bool(call.action.spec.calls)
        move = Move(
            task,
            ["AWAITING_APPROVAL"],
            "WAITING" if is_workflow else "PENDING",
            None,
            entry,
            deadline_in=None,
        )
        move.also += [partial(_require_in_time, task), partial(withdraw, alert=request_for(task))]
        if is_workflow:
            move.also.append(partial(runs.start, record=task))
        await self._commit("approve", move, operator, reason)
        self._runner.queued.set()

    async def reject(self, task: TaskRecord, operator: str, reason: str | None) -> None:
        why = f" Their reason: {reason.rstrip('.。')}." if reason else ""
        message = f"An operator rejected this, so it was not done.{why} {_ADVICE}"
        reply = reply_for(
            Failure("business", "approval_rejected", message), task.effect, uncertain=task.uncertain
        )
        move = await self._endings.plan(
            await call_for(task, self._catalog), reply, ["AWAITING_APPROVAL"], "settlement"
        )
        await self._commit("reject", move, operator, reason)

    async def _commit(self, verb: str, move: Move, operator: str, reason: str | None) -> None:
        task, finding = move.task, "approved" if verb == "approve" else "rejected"
        after = {"state": move.state, "action": task.action, "version": move.trace.version, "reason": reason}
        audit = Audit(f"approval.{verb}", task.tenant, task.id, operator)
        move.also += [
            partial(
                evidence.keep,
                task_id=task.id,
                finding=finding,
                detail={"operator": operator, "reason": reason},
            ),
            partial(audit.keep, before={"state": task.state}, after=after),
        ]
        if task.state != "AWAITING_APPROVAL" or not await self._endings.commit(move):
            raise Refusal("conflict", f"Task {task.id} does not await approval. See `task show`.")


def _require_in_time(task: TaskRecord, tx: Transaction) -> None:
    if task.lease_until is not None and task.lease_until < tx.now:
        raise Refusal("conflict", f"The request of task {task.id} has expired. The app has to ask again.")

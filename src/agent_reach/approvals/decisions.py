"""An operator's answer to a call that awaits approval."""

from functools import partial
from typing import Any

from agent_reach.calls.masking import Masker
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger import evidence
from agent_reach.ledger.events import Approved, Rejected
from agent_reach.ledger.task import TaskRecord
from agent_reach.ledger.transitions import Transition
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction


class Approvals:
    def __init__(
        self, database: Database, catalog: Catalog, recorder: OutcomeRecorder, masker: Masker
    ) -> None:
        self._database = database
        self._masker = masker
        self._catalog = catalog
        self._recorder = recorder

    async def reveal(self, task: TaskRecord) -> dict[str, Any]:
        """The params as they would be sent, but for a credential that somebody pasted into them."""
        if task.state != "AWAITING_APPROVAL":
            raise Refusal("conflict", f"Task {task.id} does not await approval. See `task show`.")
        audit = Audit(task.tenant, task.id)
        await self._database.transact(partial(audit.keep, after={"action": task.action}))
        run = await run_for(task, self._catalog)
        return self._masker.credentials(run).clean(run.params)

    async def decide(self, task: TaskRecord, operator: str, reason: str | None, *, approve: bool) -> None:
        """The task holds its params and its version, so an approval covers one run of exactly those."""
        run = await run_for(task, self._catalog)
        audit = Audit(task.tenant, task.id)
        about = {"action": task.action, "version": run.action.version.number, "reason": reason}

        def keep(tx: Transaction, before: TaskRecord, made: Transition) -> None:
            if before.attempt != task.attempt:
                raise Refusal("conflict", f"Task {task.id} has been asked for anew. See `task show`.")
            detail = {"operator": operator, "reason": reason}
            evidence.keep(tx, task.id, "approved" if approve else "rejected", detail)
            audit.keep(tx, {"state": before.state}, {"state": made.task.state} | about)

        result = await self._recorder.record(run, Approved() if approve else Rejected(reason), also=keep)
        if result.transition:
            return
        if result.task.state == "AWAITING_APPROVAL":
            raise Refusal("conflict", f"The request of task {task.id} has expired. The app has to ask again.")
        raise Refusal("conflict", f"Task {task.id} does not await approval. See `task show`.")

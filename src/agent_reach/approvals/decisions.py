"""An operator's answer to a call that awaits approval."""

from functools import partial
from typing import Any, Literal

from agent_reach.calls.masking import Masker
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.identity.app_store import AppStore, is_operator_app
from agent_reach.ledger import evidence
from agent_reach.ledger.events import Approved, Rejected
from agent_reach.ledger.task import TaskRecord
from agent_reach.ledger.transitions import Transition
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction

Obstacle = Literal["app_gone", "app_disabled", "app_expired", "scope_missing", "connector_disabled"]
_OBSTACLES: dict[Obstacle, str] = {
    "app_gone": "its app no longer exists. Reject it",
    "app_disabled": "its app is disabled. Use `app enable` first, or reject it",
    "app_expired": "its app has expired. Use `app set` first, or reject it",
    "scope_missing": "its app may no longer call that action. Use `app grant` first, or reject it",
    "connector_disabled": "its connector is disabled. Use `connector enable` first, or reject it",
}


class Approvals:
    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        app_store: AppStore,
        recorder: OutcomeRecorder,
        masker: Masker,
    ) -> None:
        self._database = database
        self._masker = masker
        self._catalog = catalog
        self._app_store = app_store
        self._recorder = recorder

    async def obstacle(self, task: TaskRecord) -> Obstacle | None:
        """Why it would fail unsent if it were approved now. The worker checks again when its turn comes."""
        action = await self._catalog.action_of(task.version_id, task.action)
        if self._catalog.is_disabled(action.version):
            return "connector_disabled"
        if is_operator_app(task.app_id) or task.call.origin.kind == "undo":
            return None
        if (app := self._app_store.app_by_id(task.app_id)) is None:
            return "app_gone"
        if app.disabled or app.expired:
            return "app_disabled" if app.disabled else "app_expired"
        return "scope_missing" if app.lacks(action.scopes) else None

    async def reveal(self, task: TaskRecord) -> dict[str, Any]:
        """The params as they would be sent, but for a credential that somebody pasted into them."""
        if task.state != "AWAITING_APPROVAL":
            raise Refusal("conflict", f"Task {task.id} does not await approval. See `task show`.")
        audit = Audit(task.tenant, task.id)
        await self._database.transact(partial(audit.keep, after={"action": task.action}))
        run = await run_for(task, self._catalog)
        return self._masker.credentials(run).clean(run.params)

    async def decide(
        self,
        task: TaskRecord,
        operator: str,
        reason: str | None,
        *,
        approve: bool,
        attempt: int | None = None,
    ) -> None:
        """The task holds its params and its version, so an approval covers one run of exactly those.

        `attempt` is the one that the operator was shown.
        """
        obstacle = await self.obstacle(task) if approve and task.state == "AWAITING_APPROVAL" else None
        if obstacle:
            message = f"Task {task.id} was not approved and is still held, as {_OBSTACLES[obstacle]}."
            raise Refusal("conflict", message, details={"obstacle": obstacle})
        run = await run_for(task, self._catalog)
        audit = Audit(task.tenant, task.id)
        about = {"action": task.action, "version": run.action.version.number, "reason": reason}

        def keep(tx: Transaction, before: TaskRecord, made: Transition) -> None:
            if before.attempt != (attempt or task.attempt):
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

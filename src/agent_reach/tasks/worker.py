"""Runs queued tasks."""

import time

from sqlalchemy import RowMapping

from agent_reach.calls.breaker import Breakers, give_back
from agent_reach.calls.call import Call
from agent_reach.calls.canary import CanaryObserver
from agent_reach.calls.endings import Endings
from agent_reach.calls.records import call_for
from agent_reach.calls.runner import Runner
from agent_reach.catalog.catalog import Catalog, require_permission
from agent_reach.identity.app_store import AppStore, is_operator_app
from agent_reach.ledger.queues import Queue
from agent_reach.ledger.store import TaskRecord
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Refusal
from agent_reach.store.revision import Revision

MAX_QUEUED_PER_LANE = 1_000_000
# A write sent with less time than this would only end as unknown.
_LAST_MOMENT = 1.0


class Worker:
    def __init__(
        self,
        queue: Queue,
        revision: Revision,
        app_store: AppStore,
        catalog: Catalog,
        runner: Runner,
        endings: Endings,
        breakers: Breakers,
        observer: CanaryObserver,
    ) -> None:
        self._queue = queue
        self._revision = revision
        self._app_store = app_store
        self._catalog = catalog
        self._runner = runner
        self._endings = endings
        self._breakers = breakers
        self._observer = observer

    async def run(self, row: RowMapping, claimed_at: float) -> None:
        task = TaskRecord.of(row)
        call = await call_for(task, self._catalog)
        assert task.deadline is not None
        call.clock, call.budget, call.cancelled = (
            claimed_at,
            task.deadline - task.updated_at,
            task.cancel_requested,
        )
        try:
            if self._breakers.admit(call) or await self._wait_for_breaker(call):
                await self._run_if_allowed(call, task)
        finally:
            give_back(call)

    async def _wait_for_breaker(self, call: Call) -> bool:
        """Whether the task is still ours. If it gives up it stays `barred`, and fails unsent."""
        assert call.budget is not None
        deadline = call.clock + call.budget
        give_up = deadline - min(_LAST_MOMENT, call.budget / 10)
        self._observer.hear(call, "refused")

        def ready() -> bool:
            # Waiting for a version that was taken back would keep its places from the one that is served.
            hopeless = time.monotonic() >= give_up or self._catalog.is_stopped(call.action.version)
            return hopeless or self._breakers.admit(call)

        ours = await self._runner.hold(call, ready)
        call.started_at, call.clock = time.time(), time.monotonic()
        call.budget = deadline - call.clock
        return ours

    async def _run_if_allowed(self, call: Call, task: TaskRecord) -> None:
        if self._refusal(call, task) is not None:
            # Another process may have admitted the task under a grant that this one has not loaded yet.
            await self._revision.refresh()
        if (refusal := self._refusal(call, task)) is None:
            await self._runner.run_unattended(call)
        else:
            failure = Failure("business", "forbidden", f"The task was not run. {refusal}")
            await self._endings.settle(
                call, reply_for(failure, task.effect, uncertain=task.uncertain), "EXECUTING"
            )

    async def measure_queues(self) -> None:
        depths = await self._queue.depths()
        self._runner.full_lanes = {lane for lane, depth in depths.items() if depth >= MAX_QUEUED_PER_LANE}

    def _refusal(self, call: Call, task: TaskRecord) -> str | None:
        # An operator's own call has every scope, and an undo is the manifest's decision and not the app's.
        if is_operator_app(task.app_id) or "undoes" in task.request:
            return None
        app = self._app_store.app_by_id(task.app_id)
        if app is None:
            return "Its app no longer exists."
        try:
            require_permission(app, call.action)
        except Refusal as refusal:
            return str(refusal)
        return None

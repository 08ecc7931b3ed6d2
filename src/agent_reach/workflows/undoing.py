"""Taking back a stopped run's writes, the last one first."""

import math
from functools import partial

from agent_reach.calls.masking import Mask
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger import runs
from agent_reach.ledger.runs import Place, Run
from agent_reach.ledger.store import Ledger
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.protocol.replies import Refusal
from agent_reach.store.database import Database, Transaction
from agent_reach.tasks.control import Control
from agent_reach.tasks.probe import companion_call, opening_to_undo
from agent_reach.workflows.steps import Begun, Steps

# Before each further try of an undo that certainly did not happen.
PAUSES = (1.0, 5.0)
# A step that a worker has just taken may turn out to wait for a breaker, and can then be withdrawn.
_LOOK_AGAIN = 2.0


class Undoing:
    def __init__(
        self, database: Database, ledger: Ledger, catalog: Catalog, control: Control, alerts: Alerts
    ) -> None:
        self._database = database
        self._ledger = ledger
        self._catalog = catalog
        self._control = control
        self._alerts = alerts

    async def advance(self, run: Run, steps: Steps, depth: int, now: float) -> float | None:
        """None once all that can be undone is. Else how long the run may rest, if no step ends sooner."""
        if unsettled := [each for each in steps.forward.values() if not each.settled]:
            # A write that was sent is left to end, as cutting it short would only make it unknown.
            for step in unsettled:
                await self._control.withdraw(step.task)
            return (
                _LOOK_AGAIN
                if any(each.task.state in ("PENDING", "EXECUTING") for each in unsettled)
                else math.inf
            )
        not_undone = run.progress.setdefault("not_undone", {})
        for step in reversed(steps.forward.values()):
            if not step.took_effect or step.place in not_undone:
                continue
            if undo := steps.undos.get(step.place):
                if not undo.settled:
                    return math.inf
                if undo.undo > len(PAUSES) or not (undo.reply.error and undo.reply.error.retryable):
                    continue
                if (wait := undo.task.updated_at + PAUSES[undo.undo - 1] - now) > 0:
                    return wait
            place = Place(run, step.place, undo.undo + 1 if undo else 1, depth)
            if (reason := await self._begin(step, place)) is None:
                return math.inf
            not_undone[step.place] = reason
        return None

    async def _begin(self, step: Begun, place: Place) -> str | None:
        """Why it cannot be undone, if it cannot."""
        rule = step.call.action.spec.compensate
        if step.fell_back:
            return "A fallback was called in its place."
        if not step.reply.ok:
            return "It is a workflow that left some of its own steps."
        if rule is None:
            return f"{step.task.action} has no `compensate`."
        try:
            call = companion_call(self._catalog, step.call, rule, step.reply.data, "async")
            call.place = place
            opening = opening_to_undo(call, step.task, self._alerts)
        except (Refusal, TypeError, ValueError) as refusal:
            # The last two: its `params` gave something that is not JSON.
            reason = f"Its undo cannot be made: {Mask(step.call, step.reply).clean(str(refusal))}"
            await self._database.transact(partial(self._raise_alert, step, place.run, reason))
            return reason
        await self._ledger.open(opening)
        return None

    def _raise_alert(self, step: Begun, run: Run, reason: str, tx: Transaction) -> None:
        runs.keep(tx, run)
        task = step.task
        message = f"Task {task.id} of {task.action} was not undone. {reason}"
        details = {"task_id": task.id, "trace_id": task.trace_id}
        self._alerts.store(tx, Alert("compensation_failed", task.tenant, task.id, message, details))

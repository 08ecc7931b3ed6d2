"""Stops an action whose `bind`, response rule or policy names nothing, as its calls cannot be judged."""

from agent_reach.calls.context import Attempt, AttemptLayer, Handler, Layer, Run
from agent_reach.catalog.guards import broken_guard, guard_alert
from agent_reach.catalog.versions import Action
from agent_reach.connectors.base import Failure, Outcome
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.protocol.replies import Refusal, Reply

_BROKEN = "A rule in this action's manifest names something that does not exist."
UNGUARDED = (
    "This action has changed, and the policy cannot judge its calls. An operator must mend that. "
    "Do not try to work round it; tell the user."
)


def broken_rule(action: Action) -> str | None:
    spec = action.spec
    return broken_guard(action, "call") if spec.bind or spec.response or spec.deferred else None


def refuse_broken(alerts: Alerts) -> Layer:
    async def handle(run: Run) -> Reply:
        alerts.note(guard_alert(run.action, broken_rule(run.action) or _BROKEN))
        raise Refusal(
            "invalid_request", f"{_BROKEN} An operator must mend it; changing the params will not help."
        )

    def layer(inner: Handler) -> Handler:
        return handle

    return layer


def refuse_unguarded(alerts: Alerts, why: str) -> Layer:
    """The alert is the calling tenant's, so the owner of a shared connector learns nothing of its policy."""

    async def handle(run: Run) -> Reply:
        alerts.note(Alert("broken_policy", run.caller.tenant, run.action.name, why))
        raise Refusal("denied", UNGUARDED)

    def layer(inner: Handler) -> Handler:
        return handle

    return layer


def fail_broken(alerts: Alerts) -> AttemptLayer:
    """For a task that an earlier release admitted."""

    async def handle(run: Run) -> Outcome:
        alerts.note(guard_alert(run.action, broken_rule(run.action) or _BROKEN))
        return Failure("not_done", "not_runnable", _BROKEN)

    def layer(inner: Attempt) -> Attempt:
        return handle

    return layer

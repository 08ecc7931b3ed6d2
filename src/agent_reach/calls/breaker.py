"""Keeps calls from a failing system: a breaker and a retry budget for each tenant and connector version.

`breaker` admits a call before the ledger, so that a refusal is never stored. `tally` counts its attempts.
Reconciliation's probes enter below the first, so they are neither refused nor counted.
"""

import asyncio
import math
import time
from dataclasses import replace
from typing import Any

from agent_reach.calls.call import Attempt, AttemptLayer, Call, Handler, Layer, Permit
from agent_reach.calls.canary import CanaryObserver
from agent_reach.calls.circuit import Circuit, RetryBudget
from agent_reach.calls.records import current_reply
from agent_reach.catalog.versions import Version
from agent_reach.connectors.base import Failure, Outcome
from agent_reach.manifest.models import Breaker
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.protocol.replies import Reply, rejected

BREAKER_OPEN = {"reason": "breaker_open"}
_MAX_KEPT = 20_000


class Breakers:
    """This process's own. Other processes find out for themselves."""

    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts
        self._kept: dict[tuple[str, str], tuple[Circuit, RetryBudget]] = {}

    def admit(self, call: Call) -> bool:
        """Give the call its permit, unless the breaker is open."""
        key, now = (call.caller.tenant, call.action.version.id), time.monotonic()
        circuit, budget = self._kept.get(key) or self._add(key, call.action.version, now)
        permit = Permit(circuit, budget)
        call.barred = not circuit.admit(permit, now, call.action.timeout)
        if call.barred:
            return False
        budget.earn()
        call.permit = permit
        return True

    def describe(self, tenant: str, version: Version) -> dict[str, Any]:
        """`state` is `closed`, `open`, `half_open` (a probe is out, or may go) or `off`."""
        kept = self._kept.get((tenant, version.id))
        if kept is None or version.manifest.breaker is False:
            state = "off" if version.manifest.breaker is False else "closed"
            return {"state": state, "failures": 0, "retry_after": None}
        circuit = kept[0]
        if circuit.closed:
            return {"state": "closed", "failures": circuit.failures, "retry_after": None}
        wait = circuit.retry_after(time.monotonic())
        return {
            "state": "open" if wait and circuit.probe is None else "half_open",
            "failures": circuit.failures,
            "retry_after": math.ceil(wait * 10) / 10,
        }

    def failed(self, call: Call, permit: Permit, failure: Failure) -> None:
        if not permit.circuit.failed(permit, time.monotonic()):
            return
        version, circuit = call.action.version, permit.circuit
        message = (
            f"{version.name} {version.number} failed {circuit.failures} times in a row, last with "
            f"{failure.code}. Its calls are refused, and one is let through every {circuit.cooldown:g} s."
        )
        details = {"version": version.number, "trace_id": call.trace_id}
        self._alerts.note(Alert("breaker_open", call.caller.tenant, version.name, message, details))

    def _add(self, key: tuple[str, str], version: Version, now: float) -> tuple[Circuit, RetryBudget]:
        if len(self._kept) >= _MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        setting = version.manifest.breaker
        rule = setting if isinstance(setting, Breaker) else Breaker()
        self._kept[key] = Circuit(rule.failures if setting else math.inf, rule.cooldown), RetryBudget(now)
        return self._kept[key]


def breaker(breakers: Breakers, observer: CanaryObserver) -> Layer:
    def layer(inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            if call.mode == "async" or call.action.calls:
                # Its worker asks, and waits, as do those of a workflow's steps.
                return await inner(call)
            if not breakers.admit(call):
                observer.hear(call, "refused")
                return _refusal(call, breakers.describe(call.caller.tenant, call.action.version))
            try:
                return await inner(call)
            finally:
                if call.task is None:
                    give_back(call)

        return handle

    return layer


def tally(breakers: Breakers) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        async def handle(call: Call) -> Outcome:
            if call.barred:
                message = "The system kept failing while this task waited, so it was not sent."
                return Failure("not_done", "timeout", message, True, details=dict(BREAKER_OPEN))
            if (permit := call.permit) is None:
                return await inner(call)
            try:
                outcome = await inner(call)
            except asyncio.CancelledError:
                give_back(call)
                raise
            if not isinstance(outcome, Failure) or outcome.certainty == "business":
                permit.circuit.answered(permit)
            elif outcome.code == "timeout" and _was_hurried(call):
                give_back(call)
            # A token that expires fails every call under way once, and the system is well.
            elif not (outcome.stale_credential and len(call.attempts) == 1):
                breakers.failed(call, permit, outcome)
            return outcome

        return handle

    return layer


def give_back(call: Call) -> None:
    """If the call is the probe and has shown nothing, let another be."""
    if call.permit is not None and call.permit.circuit.probe is call.permit:
        call.permit.circuit.withdraw(call.permit, time.monotonic())


def _was_hurried(call: Call) -> bool:
    """It had less time than the manifest allows the system, so its timeout says nothing of the system."""
    action = call.action
    if call.clock + call.attempts[-1]["offset_ms"] / 1000 >= call.deadline:
        # A database that hung, or a freeze of this process, used up all its time.
        return True
    due = min(action.timeout, action.async_timeout) if call.mode == "async" else action.timeout
    if action.attempt_timeout is not None and call.invocation.deadline < call.deadline:
        return False
    return call.deadline - call.clock < due - 0.001


def _refusal(call: Call, state: dict[str, Any]) -> Reply:
    if call.previous and call.previous.state == "UNKNOWN":
        # "Not run" would hide that an earlier run may have taken effect.
        return replace(current_reply(call.previous), replayed=True)
    wait = max(state["retry_after"], 0.1)
    message = (
        f"The system behind {call.name} keeps failing, so this call was not sent. "
        f"Try again in {math.ceil(wait)} s, or tell the user that it is unavailable."
    )
    return rejected("unavailable", message, retry_after=wait, details=dict(BREAKER_OPEN))

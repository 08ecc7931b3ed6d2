"""Tells the judge of canaries how calls end."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import replace

from agent_reach.calls.call import Call, Handler
from agent_reach.calls.masking import Mask
from agent_reach.calls.prepare import prepared
from agent_reach.calls.trace import entry_for
from agent_reach.catalog.catalog import require_permission
from agent_reach.catalog.releases.canary_monitor import CanaryMonitor
from agent_reach.catalog.releases.canary_stats import Result
from agent_reach.catalog.versions import Version
from agent_reach.observe.traces import Traces
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.protocol.requests import Metadata

_MAX_WAITING = 4
_COMPARISON_TIMEOUT = 10.0


class CanaryObserver:
    """Where only the canary is being called, it repeats a few of the failed reads on the stable version."""

    def __init__(self, monitor: CanaryMonitor, traces: Traces) -> None:
        self._monitor = monitor
        self._traces = traces
        self._waiting: deque[Call] = deque(maxlen=_MAX_WAITING)
        self.wake = asyncio.Event()

    def saw(self, call: Call, reply: Reply) -> None:
        # A task that waited for its breaker was heard as it began to.
        if not call.barred and (result := _result_of(call, reply)):
            self.hear(call, result)

    def hear(self, call: Call, result: Result) -> None:
        case = self._monitor.hear(call.action.version, result)
        if (
            case
            and result != "success"
            and call.action.version is case.canary
            and case.trial.lacks_comparison
        ):
            with suppress(Refusal):
                self._repeat_on(case.stable, call)

    async def compare(self, execute: Handler) -> None:
        async def one(call: Call) -> None:
            self._traces.add(entry_for(call, replace(await execute(call), data=None), "probe"))

        calls = [self._waiting.popleft() for _ in range(len(self._waiting))]
        await asyncio.gather(*map(one, calls))

    def _repeat_on(self, stable: Version, failed: Call) -> None:
        action, about = stable.by_any_name.get(failed.name), failed.metadata
        if action is None or action.effect != "read" or failed.mode == "async":
            return
        if action.spec.deferred or action.approval or action.calls:
            return
        require_permission(failed.app, action)
        metadata = Metadata(user_id=about.user_id, session_id=about.session_id, agent_id=about.agent_id)
        call = Call(failed.app, action.name, failed.sent, metadata, failed.trace_id)
        call.use(action)
        call.inherited = Mask(failed).values
        call.params, call.repairs = prepared(call, action)
        call.budget = min(action.timeout, _COMPARISON_TIMEOUT)
        if not action.spec.unsendable(call.params):
            self._waiting.append(call)
            self.wake.set()

    def layer(self, inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            reply = await inner(call)
            self.saw(call, reply)
            return reply

        return handle


def _result_of(call: Call, reply: Reply) -> Result | None:
    """None where the reply says nothing about the version."""
    if reply.error is None:
        return "success"
    code = reply.error.code
    impatient = code == "timeout" and call.time_allowed(False) < call.action.timeout
    if impatient or code in ("cancelled", "disabled", "approval_rejected", "approval_expired"):
        return None
    if reply.status == "rejected":
        return "refused"
    return "business_error" if reply.status == "business_error" else "system_error"

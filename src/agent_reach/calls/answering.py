"""From a call's outcome to its caller: the reply is presented, traced and sent."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from agent_reach.calls.context import Request, Run
from agent_reach.calls.present import as_refusal, for_principal, present
from agent_reach.calls.stack import Parts
from agent_reach.ledger.task import QUESTIONS
from agent_reach.net.crowd import give_way
from agent_reach.protocol.jsonio import Packed
from agent_reach.protocol.replies import Reply


class Answering:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    async def answer(
        self, request: Request, run: Run | None, outcome: Reply, respond: Callable[[Reply], Awaitable[None]]
    ) -> None:
        # A repeated key is answered above the layers, so none of them has looked at the policy.
        if run and (run.guarded or outcome.replayed):
            reply = await self._under_policy(request, run, outcome)
        else:
            reply = await self._traced(request, run, outcome)
        action = run.action if run else None
        if reply.error:
            if action and request.origin.kind == "agent":
                reply = as_refusal(reply, action)
            self._parts.tracer.log(request, run, reply)
            if run:
                reply = self._parts.settling_links.added(reply, run.action, run.caller, request.origin)
        if run and run.in_crowd:
            # Sending is a step of its own, as the kernel's work on it empties the caches.
            await give_way()
        await respond(for_principal(reply, action, request.principal))

    async def _under_policy(self, request: Request, run: Run, outcome: Reply) -> Reply:
        """The session hears of the outcome before its caller does. The trace keeps what is redacted."""
        outcome = await self._parts.tracker.answering(run, outcome)
        results, principal = self._parts.whole_results, request.principal
        for_agent = request.origin.kind == "agent" and principal.is_agent
        if not (for_agent and (redactor := results.redactions.of_run(run, outcome.degraded))):
            return await self._traced(request, run, outcome)
        true = await self._traced(request, run, outcome, keep_rest=False)
        outcome = replace(outcome, trace_id=true.trace_id, task_id=true.task_id, version=true.version)
        return await results.redacted(
            outcome, principal.as_owner, run.action, request.metadata.fields, redactor
        )

    async def _traced(
        self, request: Request, run: Run | None, outcome: Reply, keep_rest: bool = True
    ) -> Reply:
        """Presents the outcome, and traces that. `keep_rest`: a result that is cut gets its file."""
        reply = outcome
        if run and request.origin.kind not in QUESTIONS:
            told = run.as_told(outcome)
            if told is None and (outcome.truncated or isinstance(outcome.data, Packed)):
                owner, fields = request.principal.as_owner, request.metadata.fields
                reply = await self._parts.whole_results.told(outcome, owner, run.action, fields)
            else:
                reply = told or await run.compute(present, outcome, run.action, request.metadata.fields)
                if reply.truncated and keep_rest:
                    reply.trace_id = request.trace_id
                    await self._parts.whole_results.name_file(reply, request.principal.as_owner, run.action)
        reply.trace_id = request.trace_id
        reply.version = reply.version or (run.action.version.number if run else None)
        if request.trace_instead and run:
            request.trace_instead(run)
        elif run is None or not run.traced:
            if run and run.in_crowd:
                await give_way()
            regressed = None
            if reply.status == "rejected" and self._parts.catalog.with_canary:
                regressed = await self._parts.observer.regression(request, reply)
            await self._parts.tracer.trace(request, run, reply, regressed)
        return reply

"""Makes the reads that a policy's rules need in order to judge a call."""

import asyncio
from typing import Any

from agent_reach.calls.context import Invoke, Request, Run
from agent_reach.calls.masking import Masker
from agent_reach.catalog.catalog import Catalog
from agent_reach.net.offload import in_turn
from agent_reach.policy.document import Rule
from agent_reach.policy.judging import Case, Fault, lookup_params
from agent_reach.protocol import jsonio
from agent_reach.protocol.jsonio import Packed
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import Metadata

LOOKUP_TIMEOUT = 10.0
# A rule reads its lookup as a tree, in this process.
MAX_LOOKUP_BYTES = 4 * 1024 * 1024


class Lookups:
    def __init__(self, catalog: Catalog, masker: Masker, invoke: Invoke) -> None:
        self._catalog = catalog
        self._masker = masker
        self._invoke = invoke

    async def results(self, run: Run, case: Case, rules: list[Rule]) -> dict[str, Any]:
        """By rule, a result or a `Fault`. Equal lookups are made once."""
        results: dict[str, Any] = {}
        asked: dict[bytes, tuple[str, dict[str, Any], list[str]]] = {}
        for rule in rules:
            assert rule.lookup is not None
            if isinstance(params := await run.compute(lookup_params, rule, case), Fault):
                results[rule.name] = params
            else:
                question = rule.lookup.action, params
                asked.setdefault(jsonio.canonical(question), (*question, []))[2].append(rule.name)
        answers = await asyncio.gather(*(self._look_up(run, *each[:2]) for each in asked.values()))
        for (_, _, names), answer in zip(asked.values(), answers, strict=True):
            if isinstance(answer, Refusal):
                raise answer
            results |= dict.fromkeys(names, answer)
        return results

    async def _look_up(self, run: Run, name: str, params: dict[str, Any]) -> Any:
        """The whole result, a `Fault`, or the `Refusal` that asks the user to connect an account."""
        asked, about = run.request, run.request.metadata
        # A draft could make the lookup answer as its author likes.
        action = self._catalog.served_to(asked.principal.app, name, asked.session, drafts=False)
        if action is None or action.effect != "read" or action.calls or action.spec.deferred:
            return Fault("its lookup is not a read that is served and answers at once")
        request = Request(
            asked.principal,
            action.name,
            params,
            Metadata(None, about.session_id, about.user_id, about.agent_id, LOOKUP_TIMEOUT),
            asked.trace_id,
            traceparent=asked.traceparent,
            tracestate=asked.tracestate,
            size=run.size,
            origin=asked.origin.companion(
                "lookup", task_id=run.task.id if run.task else None, serves=run.holders
            ),
            action=action,
            inherited=self._masker.of(run).values,
            earlier_accounts=(asked.earlier_accounts or run.admitted.earlier_accounts)
            | run.admitted.accounts,
        )
        reply = await self._invoke(request)
        if (error := reply.error) and error.code == "connection_required":
            return Refusal(error.code, error.message, details=error.details)
        if not reply.ok:
            passing = reply.status == "system_error" or bool(error and error.retryable)
            return Fault(f"its lookup failed ({error.code if error else reply.status})", passing)
        if not isinstance(reply.data, Packed):
            return reply.data
        if (size := len(reply.data.json)) > MAX_LOOKUP_BYTES:
            return Fault("its lookup's result is too large")
        return await in_turn(run.caller.tenant, size, jsonio.unpacked, reply.data)

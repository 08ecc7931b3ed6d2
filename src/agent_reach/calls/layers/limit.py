"""Refuses a call that is over a limit of its tenant, or that comes before its action's `min_interval`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from agent_reach.calls.context import Handler, Run
from agent_reach.files.file import Owner
from agent_reach.limits.charges import Charge, Denial, interval_charge
from agent_reach.limits.limiter import Limiter
from agent_reach.limits.words import rate_limited
from agent_reach.net.crowd import give_way
from agent_reach.protocol.replies import Reply
from agent_reach.protocol.requests import Caller

_COMMIT_POLL = 0.01


class Limits:
    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        # The first of this process's limited calls under each caller's idempotency key.
        self._keyed: dict[tuple[Owner, str], Run] = {}

    def layer(self, inner: Handler) -> Handler:
        def handle(run: Run) -> Awaitable[Reply]:
            charges, caps = self._costs(run)
            if not charges and not caps:
                return inner(run)
            key = run.request.metadata.idempotency_key
            if not key or (run.action.effect == "read" and run.admitted.mode != "async"):
                return self._within(run, charges, caps, inner)
            return in_turn(run, (run.request.principal.as_owner, key), charges, caps)

        async def in_turn(
            run: Run, key: tuple[Owner, str], charges: Sequence[Charge], caps: Sequence[Charge]
        ) -> Reply:
            # A repeat that is refused is answered from the first call's task, so that must be stored by then.
            while (first := self._keyed.setdefault(key, run)) is not run and first.task is None:  # noqa: ASYNC110
                await asyncio.sleep(_COMMIT_POLL)
            try:
                return await self._within(run, charges, caps, inner)
            finally:
                if first is run:
                    del self._keyed[key]

        return handle

    async def own_tool(self, caller: Caller, name: str, answer: Callable[[], Awaitable[Reply]]) -> Reply:
        """A tool of the gateway's counts as an action of no connector. `answer` raises nothing."""
        limits = self._limiter.limit_store.by_tenant.get(caller.tenant)
        if not (charges := limits.charges(caller, "", name) if limits else []):
            return await answer()
        if isinstance(grant := await self._limiter.take(charges, ()), Denial):
            return rate_limited(grant, name)
        if (reply := await answer()).status == "rejected":
            await self._limiter.refund(charges)
        return reply

    def _costs(self, run: Run) -> tuple[Sequence[Charge], Sequence[Charge]]:
        caller, action = run.caller, run.action
        limits, interval = self._limiter.limit_store.by_tenant.get(caller.tenant), action.spec.min_interval
        charges = limits.charges(caller, action.version.name, action.name) if limits else []
        if interval:
            charges = [*charges, interval_charge(caller, action, interval)]
        # A queued task gets its slots when a worker takes it, as do a workflow's steps.
        if limits is None or run.admitted.mode == "async" or action.calls:
            return charges, ()
        caps = limits.caps(action.version.name)
        if held := run.request.slots_of:
            caps = [each for each in caps if each not in limits.caps(held)]
        return charges, caps

    async def _within(
        self, run: Run, charges: Sequence[Charge], caps: Sequence[Charge], inner: Handler
    ) -> Reply:
        grant = await self._limiter.take(charges, caps)
        if isinstance(grant, Denial):
            return rate_limited(grant, run.action.name)
        refused = False
        try:
            if run.in_crowd:
                await give_way()
            reply = await inner(run)
            refused = reply.status == "rejected"
            return reply
        except Exception:
            refused = run.task is None and not run.attempts
            raise
        finally:
            if (released := grant()) is not None:
                # Or the caller's next call, on another node, could find its own slot still taken.
                await released
            if refused and charges:
                await self._limiter.refund(charges)

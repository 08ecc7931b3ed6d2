"""Refuses a call that is over a limit of its tenant, or that comes before its action's `min_interval`."""

import asyncio
from collections.abc import Sequence

from agent_reach.calls.call import Call, Handler, Layer
from agent_reach.calls.records import key_of
from agent_reach.ledger.store import KeyTaken, Ledger
from agent_reach.limits.charges import Charge, Denial, interval_charge
from agent_reach.limits.limiter import Limiter
from agent_reach.limits.words import rate_limited
from agent_reach.protocol.replies import Reply

_COMMIT_POLL = 0.01


def limit(limiter: Limiter, tasks: Ledger) -> Layer:
    limit_store = limiter.limit_store
    # The first of this process's limited calls under each app's idempotency key.
    keyed: dict[tuple[str, str], Call] = {}

    def layer(inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            caller, action = call.caller, call.action
            tenant_limits, interval = limit_store.by_tenant.get(caller.tenant), action.spec.min_interval
            if tenant_limits is None and not interval:
                return await inner(call)
            charges = tenant_limits.charges(caller, action) if tenant_limits else []
            if interval:
                charges = [*charges, interval_charge(caller, action, interval)]
            # A queued task gets its slots when a worker takes it, as do a workflow's steps.
            caps = (
                tenant_limits.caps(action.version.name)
                if tenant_limits and call.mode != "async" and not action.calls
                else []
            )
            if tenant_limits and call.slots_of:
                caps = [each for each in caps if each not in tenant_limits.caps(call.slots_of)]
            if not charges and not caps:
                return await inner(call)
            if not (key := call.metadata.idempotency_key) or (
                action.effect == "read" and call.mode != "async"
            ):
                return await within(call, charges, caps)
            # A repeat that came too early for `replay` must not be told that a write under way was not run.
            while (first := keyed.setdefault((caller.app_id, key), call)) is not call:
                if first.task is not None:
                    raise KeyTaken
                await asyncio.sleep(_COMMIT_POLL)
            try:
                return await within(call, charges, caps)
            finally:
                del keyed[caller.app_id, key]

        async def within(call: Call, charges: Sequence[Charge], caps: Sequence[Charge]) -> Reply:
            grant = await limiter.take(charges, caps)
            if isinstance(grant, Denial):
                # Its twin may have been committed since `replay` looked, and be what used up the limit.
                task = await tasks.by_key(key) if (key := key_of(call)) else None
                if task is not None and (call.previous is None or task.attempt > call.previous.attempt):
                    raise KeyTaken
                return rate_limited(grant, call.name)
            refused = False
            try:
                reply = await inner(call)
                refused = reply.status == "rejected"
                return reply
            except Exception:
                refused = call.task is None and call.running is None
                raise
            finally:
                if call.running is not None and not call.running.done():
                    call.running.add_done_callback(lambda _: grant())
                elif (released := grant()) is not None:
                    # Or the caller's next call, on another node, could find its own slot still taken.
                    await released
                if refused and charges:
                    await limiter.refund(charges)

        return handle

    return layer

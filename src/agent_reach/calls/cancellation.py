"""Lets `Call.cancel` interrupt a call's attempts, and makes an outcome of that."""

import asyncio

from agent_reach.calls.call import Attempt, Call
from agent_reach.connectors.base import Failure, Outcome

CANCELLED = Failure("business", "cancelled", "The task was cancelled.")


def cancellation(inner: Attempt) -> Attempt:
    async def handle(call: Call) -> Outcome:
        if call.cancelled:
            return CANCELLED
        running = call.executing = asyncio.current_task()
        try:
            return await inner(call)
        except asyncio.CancelledError:
            # A second cancellation is the gateway's own, as it stops.
            if not call.cancelled or running is None or running.uncancel():
                raise
            return CANCELLED
        finally:
            call.executing = None

    return handle

"""Gives all the attempts of a call one budget of time."""

from collections.abc import Awaitable

from agent_reach.calls.call import Attempt, Call
from agent_reach.connectors.base import Outcome


def deadline(inner: Attempt) -> Attempt:
    def handle(call: Call) -> Awaitable[Outcome]:
        # Counted from before the ledger's commit, so a process that froze in between sends nothing late.
        call.deadline = call.clock + (call.time_allowed(False) if call.budget is None else call.budget)
        return inner(call)

    return handle

"""Gives all the attempts of a call one budget of time."""

from agent_reach.connectors.base import Outcome
from agent_reach.pipeline.call import Attempt, Call


def budget_of(call: Call) -> float:
    return min(call.action.timeout, call.metadata.timeout or call.action.timeout)


def deadline(inner: Attempt) -> Attempt:
    async def handle(call: Call) -> Outcome:
        # Counted from before the ledger's commit, so a process that froze in between sends nothing late.
        call.deadline = call.clock + budget_of(call)
        return await inner(call)

    return handle

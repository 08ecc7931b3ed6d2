"""Says truthfully what happened, given what the system did and the action's effect."""

from dataclasses import replace

from agent_reach.calls.call import Attempt, Call, Handler
from agent_reach.connectors.base import Failure, Outcome, Pending
from agent_reach.protocol.effects import reply_for
from agent_reach.protocol.replies import Reply
from agent_reach.schema.faults import clip
from agent_reach.schema.results import cut_to_size

MAX_MESSAGE = 1000
MAX_DETAILS_BYTES = 2048


def verdict(inner: Attempt) -> Handler:
    async def handle(call: Call) -> Reply:
        return reply_to(call, await inner(call))

    return handle


def reply_to(call: Call, outcome: Outcome) -> Reply:
    effect = call.action.effect
    if isinstance(outcome, Failure):
        # Cut only now that it is scrubbed, or half a secret could be left behind.
        details, _ = cut_to_size(outcome.details, MAX_DETAILS_BYTES)
        brief = replace(outcome, message=clip(outcome.message, MAX_MESSAGE), details=details)
        return reply_for(brief, effect, uncertain=call.uncertain)
    if isinstance(outcome, Pending):
        return Reply("accepted", outcome.data)
    if outcome.unreadable is None:
        return Reply("success", outcome.data)
    problem = f"The system's answer could not be used: {clip(outcome.unreadable, MAX_MESSAGE)}."
    if effect == "read":
        return reply_for(Failure("not_done", "invalid_result", problem), effect)
    return Reply("success", outcome.data, warnings=[f"The action was done. {problem}"])

"""Lends the connector its credentials for one attempt, and scrubs them from whatever comes back."""

from agent_reach.connectors.base import Failure, Outcome, Success
from agent_reach.credentials.keeper import Keeper
from agent_reach.credentials.providers import Provider
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.pipeline.call import Attempt, AttemptLayer, Call


def credentials(keeper: Keeper) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        async def handle(call: Call) -> Outcome:
            tenant, connector = call.caller.tenant, call.action.version.name
            lent: dict[str, Provider] = {}

            async def lend(name: str, scope: str | None) -> str:
                provider, value = await keeper.lend(tenant, connector, name, scope)
                lent[value] = provider
                return value

            call.invocation.get_credential = lend
            if (stream := call.stream) is not None:
                limit = call.action.max_response_bytes
                call.invocation.emit = lambda chunk: stream.put(
                    keeper.scrubber(tenant, connector, lent).clean(chunk), limit
                )
            outcome = await inner(call)
            if isinstance(outcome, Failure) and outcome.stale_credential:
                renewable = [provider.discard(value) for value, provider in lent.items()]
                outcome.stale_credential = any(renewable)
            return await call.compute(scrubbed, outcome, keeper.scrubber(tenant, connector, lent))

        return handle

    return layer


def scrubbed(outcome: Outcome, scrubber: Scrubber) -> Outcome:
    if isinstance(outcome, Failure):
        outcome.message, outcome.details = scrubber.clean(outcome.message), scrubber.clean(outcome.details)
    else:
        outcome.data = scrubber.clean(outcome.data)
    if isinstance(outcome, Success) and outcome.unreadable:
        outcome.unreadable = scrubber.clean(outcome.unreadable)
    return outcome

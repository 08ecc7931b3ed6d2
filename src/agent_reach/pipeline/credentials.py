"""Lends the connector its credentials for one attempt, and scrubs them from whatever comes back."""

from collections.abc import Callable
from typing import Any

from agent_reach.connectors.base import Failure, Outcome, Success
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.keeper import Keeper
from agent_reach.credentials.providers import Provider
from agent_reach.pipeline.call import Attempt, AttemptLayer, Call


def credentials(keeper: Keeper) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        async def handle(call: Call) -> Outcome:
            tenant, connector = call.caller.tenant, call.action.version.name
            lent: dict[str, Provider] = {}

            def clean(value: Any) -> Any:
                return keeper.scrubber(tenant, connector, lent).clean(value)

            async def lend(name: str, scope: str | None) -> str:
                try:
                    provider, value = await keeper.lend(tenant, connector, name, scope)
                except CredentialError as error:
                    raise CredentialError(clean(str(error)), transient=error.transient) from None
                lent[value] = provider
                return value

            call.invocation.get_credential = lend
            if emit := call.invocation.emit:
                call.invocation.emit = lambda chunk: emit(clean(chunk))
            outcome = await inner(call)
            if isinstance(outcome, Failure) and outcome.stale_credential:
                renewable = [provider.discard(value) for value, provider in lent.items()]
                outcome.stale_credential = any(renewable)
            return await call.compute(scrubbed, outcome, keeper.scrubber(tenant, connector, lent).clean)

        return handle

    return layer


def scrubbed(outcome: Outcome, clean: Callable[[Any], Any]) -> Outcome:
    if isinstance(outcome, Failure):
        outcome.message, outcome.details = clean(outcome.message), clean(outcome.details)
    else:
        outcome.data = clean(outcome.data)
    if isinstance(outcome, Success) and outcome.unreadable:
        outcome.unreadable = clean(outcome.unreadable)
    return outcome

"""Lends the connector its credentials for one attempt, and scrubs them from whatever comes back."""

from collections.abc import Callable
from typing import Any

from agent_reach.calls.context import BULKY, Attempt, AttemptLayer, Run
from agent_reach.connectors.base import Failure, Outcome, Pending, Success
from agent_reach.credentials.chunks import ChunkScrubber
from agent_reach.credentials.loan import Loan
from agent_reach.credentials.store import CredentialStore
from agent_reach.protocol.garbled import legible, legible_in


def credentials(credential_store: CredentialStore) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        async def handle(run: Run) -> Outcome:
            invocation, action = run.invocation, run.action
            loan = Loan(
                credential_store, run.caller.tenant, action.version.name, invocation.deadline, action.effect
            )
            invocation.get_credential = loan.lend
            chunks = None
            if emit := invocation.emit:
                chunks = ChunkScrubber(
                    emit, lambda: loan.scrubber(invocation.disguises), lambda: loan.lent(invocation.disguises)
                )
                invocation.emit = chunks.put
            try:
                with loan:
                    outcome = await inner(run)
            finally:
                if chunks:
                    chunks.close()
            if isinstance(outcome, Failure) and outcome.stale_credential:
                outcome.stale_credential = loan.discard()
            if run.size <= BULKY:
                return scrubbed(outcome, loan.scrubber(invocation.disguises).clean)
            return await run.compute(scrubbed, outcome, loan.cleaner(invocation.disguises))

        return handle

    return layer


def scrubbed(outcome: Outcome, clean: Callable[[Any], Any]) -> Outcome:
    if isinstance(outcome, Failure):
        outcome.message, outcome.details = clean(legible(outcome.message)), clean(legible_in(outcome.details))
    else:
        outcome.data = clean(outcome.data)
    if isinstance(outcome, Success) and outcome.unreadable:
        outcome.unreadable = clean(legible(outcome.unreadable))
    if not isinstance(outcome, Pending) and outcome.meta:
        outcome.meta = clean(outcome.meta)
    return outcome

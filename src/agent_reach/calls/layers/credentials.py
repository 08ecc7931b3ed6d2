"""Lends the connector its credentials for one attempt, and scrubs them from whatever comes back."""

from collections.abc import Callable
from typing import Any

from agent_reach.calls.chunk_feed import ChunkFeed
from agent_reach.calls.context import Attempt, AttemptLayer, Run
from agent_reach.calls.layers.accounts import connection_required
from agent_reach.connectors.base import Failure, Outcome, Pending, Success
from agent_reach.credentials.errors import NotConnected
from agent_reach.credentials.loan import Loan
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.credentials.store import CredentialStore
from agent_reach.net.offload import OffloadFailed, in_turn, offload
from agent_reach.protocol.garbled import legible, legible_in
from agent_reach.protocol.jsonio import MEDIUM_BYTES, Packed, packed, unpacked
from agent_reach.protocol.replies import SCRUBBED


def credentials(credential_store: CredentialStore) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        async def handle(run: Run) -> Outcome:
            invocation, action, accounts = run.invocation, run.action, run.admitted.accounts
            loan = run.loan = Loan(
                credential_store,
                run.caller.tenant,
                action.version.manifest,
                invocation.deadline,
                action.effect,
                run.caller.user,
                accounts,
            )
            invocation.accounts = accounts
            invocation.get_credential = loan.lend
            chunks = None
            if stream := run.request.stream:
                chunks = ChunkFeed(
                    stream,
                    run.caller.tenant,
                    action,
                    lambda: loan.lasting_scrubber(invocation.disguises),
                    lambda: loan.lent(invocation.disguises),
                    run.redactor,
                )
                invocation.emit = chunks.put
            outcome = None
            try:
                with loan:
                    outcome = await inner(run)
            except NotConnected as lack:
                outcome = await connection_required(credential_store, run, lack.credential)
                if invocation.may_have_left:
                    outcome.certainty, outcome.message = (
                        "maybe_done",
                        "The user's connection ended meanwhile.",
                    )
            finally:
                if chunks:
                    await chunks.close(complete=outcome is not None and not isinstance(outcome, Failure))
            if invocation.token_expired:
                in_doubt = not invocation.may_resend or (run.uncertain and action.effect != "read")
                renewable = loan.discard()
                if isinstance(outcome, Failure):
                    outcome.stale_credential &= renewable and not in_doubt
            elif not isinstance(outcome, Failure) or outcome.certainty == "business":
                loan.accepted()
            elif outcome.stale_credential:
                # A 401 that came after the system took the call is no reason to send that again.
                outcome.stale_credential = loan.discard() and outcome.certainty != "maybe_done"
            if run.request.origin.parent and isinstance(outcome, Success):
                return await _scrubbed_step(run, outcome, loan.lasting_scrubber(invocation.disguises))
            if run.size <= MEDIUM_BYTES and run.room is None:
                return scrubbed(outcome, loan.scrubber(invocation.disguises).clean)
            return await scrubbed_large(run, outcome, loan.lasting_scrubber(invocation.disguises))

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


async def scrubbed_large(run: Run, outcome: Outcome, scrubber: Scrubber) -> Outcome:
    """`scrubbed`, for one whose data may be `Packed`."""
    if isinstance(outcome, Failure) or not isinstance(data := outcome.data, Packed):
        return await run.compute(scrubbed, outcome, scrubber.clean)
    tenant, size, outcome.data = run.caller.tenant, len(data.json), None
    try:
        if found := await in_turn(tenant, size, scrubber.narrowed, data.json):
            data = await offload(tenant, size, _cleaned, data, found)
    except OffloadFailed as failure:
        data = None
        if isinstance(outcome, Success):
            outcome.unreadable = str(failure)
    scrubbed(outcome, scrubber.clean)
    outcome.data = data
    return outcome


async def _scrubbed_step(run: Run, outcome: Success, scrubber: Scrubber) -> Outcome:
    """Says if it held a credential, so that its workflow does not pass the marker on as the value."""
    true = outcome.data
    if run.size <= MEDIUM_BYTES and run.room is None:
        scrubbed(outcome, scrubber.clean)
    else:
        await scrubbed_large(run, outcome, scrubber)
    if outcome.data is not None and outcome.data != true:
        outcome.warnings += (SCRUBBED,)
    return outcome


def _cleaned(data: Packed, scrubber: Scrubber) -> Any:
    return packed(scrubber.clean(unpacked(data)))

"""One attempt: bounds its time, records it, and sorts a timeout or a crash by whether anything left."""

import asyncio
import random
import time

from agent_reach.connectors.base import Failure, Invocation, Outcome
from agent_reach.credentials.errors import CredentialError
from agent_reach.observe.logs import log
from agent_reach.pipeline.call import Attempt, Call

# With a retry to come, an attempt gets this much of the time that is left.
SHARE = 2 / 3


def attempt(inner: Attempt) -> Attempt:
    async def handle(call: Call) -> Outcome:
        start = time.monotonic()
        allowed = _allowance(call, call.deadline - start)
        invocation = call.invocation = Invocation(
            call.action.spec,
            call.params,
            call.caller,
            call.trace_id,
            f"00-{call.trace_id}-{random.getrandbits(64) or 1:016x}-01",
            call.task.id if call.task else None,
            start + allowed,
            _no_credentials,
            may_have_left=False,
        )
        try:
            if allowed <= 0:
                raise TimeoutError
            async with asyncio.timeout(allowed):
                outcome = await inner(call)
        except Exception as error:  # noqa: BLE001 - the boundary between the gateway and a connector
            outcome = _failure(error, invocation.may_have_left, time.monotonic() - call.clock)
        failure = outcome if isinstance(outcome, Failure) else None
        call.attempts.append(
            {
                "offset_ms": round((start - call.clock) * 1000, 3),
                "duration_ms": round((time.monotonic() - start) * 1000, 3),
                "outcome": failure.certainty if failure else "success",
                "code": failure.code if failure else None,
                **invocation.facts,
            }
        )
        return outcome

    return handle


def _allowance(call: Call, left: float) -> float:
    if call.action.attempt_timeout is not None:
        return min(call.action.attempt_timeout, left)
    return left * SHARE if call.retries_left and call.action.effect != "write" else left


def _failure(error: Exception, left: bool, elapsed: float) -> Failure:
    failure = Failure("maybe_done" if left else "not_done", "internal_error", "The gateway failed.")
    if isinstance(error, TimeoutError):
        failure.code, failure.transient = "timeout", True
        failure.message = f"The system {'did not answer' if left else 'was not reached'} in {elapsed:.3g} s."
    elif isinstance(error, CredentialError):
        failure.code, failure.message, failure.transient = (
            "credential_unavailable",
            str(error),
            error.transient,
        )
    else:
        log.error("an attempt failed inside the gateway", exc_info=error)
    return failure


async def _no_credentials(name: str, scope: str | None) -> str:
    raise CredentialError("No credentials are lent on this path.")

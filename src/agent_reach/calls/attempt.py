"""One attempt: bounds its time, records it, and sorts a timeout or a crash by whether anything left."""

import asyncio
import time
from functools import partial

from agent_reach.calls.call import Attempt, Call
from agent_reach.calls.timers import TimeLimit
from agent_reach.connectors.base import Failure, Invocation, Outcome, Success
from agent_reach.credentials.errors import CredentialError
from agent_reach.observe.logs import log
from agent_reach.protocol.ids import span_id_of, traceparent_for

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
            traceparent_for(call.trace_id),
            call.task.id if call.task else None,
            start + allowed,
            _no_credentials,
            emit=partial(call.stream.put, limit=call.action.max_response_bytes) if call.stream else None,
            may_have_left=False,
        )
        try:
            outcome = await inner(call)
        except asyncio.CancelledError:
            call.uncertain = call.uncertain or invocation.may_have_left
            _record(call, start, "maybe_done" if invocation.may_have_left else "not_done", "cancelled")
            raise
        except Exception as error:  # noqa: BLE001 - the boundary between the gateway and a connector
            outcome = _failure(error, invocation.may_have_left, time.monotonic() - call.clock)
        if isinstance(outcome, Failure):
            _record(call, start, outcome.certainty, outcome.code)
        else:
            _record(call, start, "success" if isinstance(outcome, Success) else "pending", None)
        return outcome

    return handle


def time_limit(inner: Attempt) -> Attempt:
    """Cancels the connector at the attempt's deadline."""

    async def handle(call: Call) -> Outcome:
        if (left := call.invocation.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        async with TimeLimit(left):
            return await inner(call)

    return handle


def _record(call: Call, start: float, outcome: str, code: str | None) -> None:
    call.reached = call.reached or call.invocation.may_have_left
    call.attempts.append(
        {
            "offset_ms": round((start - call.clock) * 1000, 3),
            "duration_ms": round((time.monotonic() - start) * 1000, 3),
            "outcome": outcome,
            "code": code,
            "span_id": span_id_of(call.invocation.traceparent),
            **call.invocation.facts,
        }
    )


def _allowance(call: Call, left: float) -> float:
    if call.action.attempt_timeout is not None:
        return min(call.action.attempt_timeout, left)
    repeatable = call.retries_left and call.action.effect != "write" and call.stream is None
    return left * SHARE if repeatable else left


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

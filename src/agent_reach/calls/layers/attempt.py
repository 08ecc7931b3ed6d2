"""One attempt: bounds its time, records it, and sorts a timeout or a crash by whether anything left."""

import asyncio
import time
from functools import partial

from agent_reach.calls.call_files import CallFiles
from agent_reach.calls.context import Attempt, AttemptLayer, FailedAttempt, Run
from agent_reach.calls.large import as_unread, make_room, read_large
from agent_reach.calls.timers import Timers
from agent_reach.catalog.instances import Instances
from agent_reach.connectors.base import (
    NO_FILES,
    Failure,
    Invocation,
    Outcome,
    Success,
    Unread,
    any_room,
    no_timer,
)
from agent_reach.credentials.errors import AccountChanged, CredentialError
from agent_reach.files.file import FileRefused
from agent_reach.files.store import FileStore
from agent_reach.ledger.task import AGENT
from agent_reach.net.crowd import give_way
from agent_reach.observe.logs import log
from agent_reach.protocol.ids import span_id_of, traceparent_for
from agent_reach.protocol.jsonio import LARGE_BYTES, Packed
from agent_reach.store.database import StoreUnavailable

# With a retry to come, an attempt gets this much of the time that is left.
SHARE = 2 / 3
# What a process that stood still sees of a system that is well.
_SILENCE = ("timeout", "upstream_disconnected", "upstream_unreachable", "credential_unavailable")
_CROWDED_OUT = "The answer is large, and its time ran out behind other large ones."


def attempt(timers: Timers) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        async def handle(run: Run) -> Outcome:
            request, start = run.request, time.monotonic()
            invocation = run.invocation = Invocation(
                run.action.spec,
                run.params,
                run.caller,
                request.trace_id,
                traceparent_for(request.trace_id, request.traceparent),
                run.task.id if run.task else None,
                start + _allowance(run, run.deadline - start),
                _no_credentials,
                may_have_left=False,
                tracestate=request.tracestate,
                in_crowd=run.in_crowd,
            )
            if request.origin is not AGENT:
                invocation.is_for_caller = request.origin.is_for_caller
            try:
                if run.in_crowd:
                    await give_way()
                outcome = await inner(run)
            except asyncio.CancelledError:
                _record(run, start, "maybe_done" if _may_act(invocation) else "not_done", "cancelled")
                raise
            except Exception as error:  # noqa: BLE001 - the boundary between the gateway and a connector
                outcome = _failure(error, _may_act(invocation), time.monotonic() - request.clock)
            if isinstance(outcome, Failure):
                no_time = start >= run.deadline and not run.attempts
                run.stalled = outcome.code in _SILENCE and (no_time or timers.stalled_since(request.clock))
                # The gateway's own store, for which no breaker or canary is to blame.
                run.stalled |= outcome.code == "unavailable"
                if outcome.code == "timeout" and run.room and run.room.waited and run.action.effect == "read":
                    run.stalled, outcome.message = True, _CROWDED_OUT
                run.failed += (FailedAttempt(len(run.attempts), outcome, invocation, run.loan),)
                _record(run, start, outcome.certainty, outcome.code)
            else:
                if type(outcome.data) is not Packed:
                    run.data = outcome.data
                _record(run, start, "success" if isinstance(outcome, Success) else "pending", None)
            return outcome

        return handle

    return layer


def connector(instances: Instances, file_store: FileStore) -> Attempt:
    """Calls the connector, and cancels it at the attempt's deadline."""

    async def handle(run: Run) -> Outcome:
        timer, invocation, now = run.timer, run.invocation, time.monotonic()
        if now >= invocation.deadline:
            raise TimeoutError
        assert timer.task is not None
        cancelling = timer.task.cancelling()
        timer.limit(now, invocation.deadline)
        invocation.make_room, invocation.size = partial(make_room, run), run.size
        invocation.files, invocation.answered = CallFiles(file_store, run), partial(_answered, run)
        try:
            outcome = await instances.call(run.action.version, invocation)
        except asyncio.CancelledError:
            if timer.expired and timer.task.cancelling() <= cancelling + 1:
                raise TimeoutError from None
            raise
        finally:
            timer.lift()
            # They hold the run, so the cycle would keep its params and result until a collection.
            invocation.make_room, invocation.files, invocation.answered = any_room, NO_FILES, no_timer
            if timer.expired:
                timer.task.uncancel()
        if run.action.effect != "read":
            # What remains is our own work on the answer, which a cancel could only make `unknown`.
            timer.task = None
        elif run.in_crowd:
            await give_way()
        if isinstance(outcome, Success):
            if outcome.size <= LARGE_BYTES:
                run.size = max(run.size, outcome.size)
                return outcome
            outcome = as_unread(outcome)
        return await read_large(run, outcome) if isinstance(outcome, Unread) else outcome

    return handle


def _answered(run: Run) -> None:
    if run.action.effect != "read" and not run.timer.expired and not run.interrupted:
        run.timer.lift()
        run.timer.task = None


def _may_act(invocation: Invocation) -> bool:
    return invocation.may_have_left or not all(each.done() for each in invocation.lingering)


def _record(run: Run, start: float, outcome: str, code: str | None) -> None:
    invocation = run.invocation
    run.lingering += invocation.lingering
    run.warnings = run.warnings or invocation.warnings
    run.uncertain = run.uncertain or outcome == "maybe_done"
    run.reached = run.reached or invocation.may_have_left or outcome == "maybe_done"
    run.attempts.append(
        {
            "offset_ms": round((start - run.request.clock) * 1e6) / 1000,
            "duration_ms": round((time.monotonic() - start) * 1e6) / 1000,
            "outcome": outcome,
            "code": code,
            "span_id": span_id_of(invocation.traceparent),
            **invocation.facts,
        }
    )


def _allowance(run: Run, left: float) -> float:
    action = run.action
    if action.attempt_timeout is not None:
        return min(action.attempt_timeout, left)
    repeatable = len(run.attempts) < run.retries and action.effect != "write" and not run.request.stream
    return left * SHARE if repeatable else left


def _failure(error: Exception, left: bool, elapsed: float) -> Failure:
    failure = Failure("maybe_done" if left else "not_done", "internal_error", "The gateway failed.")
    if isinstance(error, TimeoutError):
        failure.code, failure.transient = "timeout", True
        failure.message = f"The system {'did not answer' if left else 'was not reached'} in {elapsed:.3g} s."
    elif isinstance(error, AccountChanged):
        failure.code, failure.message = "connection_changed", str(error)
    elif isinstance(error, CredentialError):
        failure.code, failure.message = "credential_unavailable", str(error)
        failure.transient, failure.retry_after = error.transient, error.retry_after
    elif isinstance(error, FileRefused):
        failure.code, failure.message, failure.transient = error.code, str(error), error.code == "unavailable"
        if not (left or failure.transient):
            failure.certainty = "business"
    elif isinstance(error, StoreUnavailable):
        failure.code, failure.transient = "unavailable", True
        failure.message = "The gateway's store is unavailable."
    else:
        log.error("an attempt failed inside the gateway", exc_info=error)
    return failure


async def _no_credentials(name: str, scope: str | None) -> str:
    raise CredentialError("No credentials are lent on this path.")

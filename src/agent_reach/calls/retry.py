"""Repeats a failed attempt where the action's effect makes that safe, and the system can bear it."""

import asyncio
import random
import time

from agent_reach.calls.call import Attempt, Call
from agent_reach.connectors.base import Failure, Outcome
from agent_reach.protocol.effects import may_repeat

FIRST_BACKOFF = 0.1
MAX_BACKOFF = 5.0
# An attempt with less time than this would only turn a clear failure into a timeout.
MIN_ATTEMPT = 0.05


def pause_before(retry_number: int, failure: Failure, jitter: float) -> float:
    """`jitter` is from 0 to 1. The system's own `Retry-After` is never undercut."""
    backoff = min(FIRST_BACKOFF * 2.0 ** (retry_number - 1), MAX_BACKOFF)
    return (failure.retry_after or backoff / 2) + jitter * backoff / 2


def _breaker_opened(call: Call) -> bool:
    return call.permit is not None and not call.permit.circuit.closed


def _within_budget(call: Call) -> bool:
    return call.permit is None or call.permit.retries.spend(time.monotonic())


def retry(inner: Attempt) -> Attempt:
    async def handle(call: Call) -> Outcome:
        call.retries_left = call.action.retries
        refreshed = False
        while True:
            outcome = await inner(call)
            if not isinstance(outcome, Failure):
                return outcome
            call.uncertain = call.uncertain or outcome.certainty == "maybe_done"
            if call.barred:
                return outcome
            if call.stream is not None and call.stream.begun:
                # The caller has already used those chunks, and would get them twice.
                return outcome
            if refresh := outcome.stale_credential and not refreshed:
                refreshed, pause = True, 0.0
            elif call.retries_left > 0 and may_repeat(call.action.effect, outcome):
                call.retries_left -= 1
                pause = pause_before(call.action.retries - call.retries_left, outcome, random.random())
            else:
                return outcome
            if time.monotonic() + pause + MIN_ATTEMPT > call.deadline:
                return outcome
            if refresh:
                continue
            if _breaker_opened(call) or not _within_budget(call):
                return outcome
            await asyncio.sleep(pause)
            if _breaker_opened(call):
                return outcome

    return handle

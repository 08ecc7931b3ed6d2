"""Sends no repeat of a doubtful call once its system may have forgotten the key, and would do it again."""

import time
from collections.abc import Awaitable

from agent_reach.calls.context import Attempt, AttemptLayer, Run, at_once
from agent_reach.connectors.base import Failure, Outcome

# The rest is left for the repeat to arrive, and for clocks that differ.
_USABLE = 0.9
_MESSAGE = "The system may have forgotten this call's idempotency key by now, so the call was not repeated."


def within_window(seconds: float) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        def handle(run: Run) -> Awaitable[Outcome]:
            if run.uncertain and run.task:
                # When an earlier run first sent it is not kept, but it cannot have been before this.
                first = run.task.created_at if run.task.uncertain else run.request.started_at
                if time.time() - first > seconds * _USABLE:
                    return at_once(Failure("maybe_done", "key_expired", _MESSAGE))
            return inner(run)

        return handle

    return layer

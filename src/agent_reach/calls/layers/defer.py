"""Gives the connector the address at which the outside system reports a deferred task's end."""

import hmac
from functools import partial
from typing import Any

from agent_reach.calls.context import Attempt, AttemptLayer, Run
from agent_reach.calls.layers.credentials import scrubbed
from agent_reach.connectors.base import Outcome
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.protocol import jsonio


class Completions:
    """Tokens are computed and never stored, so a notice can be checked before its task has a row.

    A round is one run of a task from the start. A notice from an earlier round does not settle a later one.
    """

    def __init__(self, public_url: str, key: bytes) -> None:
        self._public_url = public_url.rstrip("/")
        self._key = key

    def token(self, task_id: str, round_: int) -> str:
        return f"{round_}-{hmac.digest(self._key, f'{task_id}/{round_}'.encode(), 'sha256')[:20].hex()}"

    def url(self, task_id: str, token: str) -> str:
        return f"{self._public_url}/v1/tasks/{task_id}/complete?token={token}"

    def round_of(self, task_id: str, token: str) -> int | None:
        """None unless the token is this task's."""
        number = token.partition("-")[0]
        if not (number.isdecimal() and len(number) < 10):
            return None
        return (
            int(number)
            if hmac.compare_digest(self.token(task_id, int(number)).encode(), token.encode())
            else None
        )


def defer(completions: Completions) -> AttemptLayer:
    def layer(inner: Attempt) -> Attempt:
        async def handle(run: Run) -> Outcome:
            invocation, token = run.invocation, ""

            def url() -> str:
                nonlocal token
                token = completions.token(run.task_id, run.task.round if run.task else 1)
                return completions.url(run.task_id, token)

            invocation.completion_url = url
            if rule := run.action.spec.deferred:
                invocation.params = run.params | {rule.param: url()}
            if emit := invocation.emit:
                invocation.emit = lambda chunk: emit(_without(token, chunk))
            try:
                outcome = await inner(run)
            finally:
                # `url` holds the call, so the cycle would keep its params and result until a collection.
                invocation.completion_url = str
            return await run.compute(scrubbed, outcome, partial(_without, token)) if token else outcome

        return handle

    return layer


def _without(token: str, value: Any) -> Any:
    """An agent that saw the token echoed could settle its own task."""
    text = jsonio.text(value)
    return jsonio.trusted_loads(text.replace(token, REDACTED)) if token and token in text else value

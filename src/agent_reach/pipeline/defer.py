"""Gives the connector the address at which the outside system reports a deferred task's end."""

import hmac
from functools import partial

from agent_reach.connectors.base import Outcome, Pending
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.pipeline.call import Attempt, AttemptLayer, Call
from agent_reach.pipeline.credentials import scrubbed


class Completions:
    """Tokens are computed and never stored, so a notice can be checked before its task has a row.

    A round is one run of a task from the start. A notice from an earlier round does not settle a later one.
    """

    def __init__(self, public_url: str, key: bytes) -> None:
        self._public_url = public_url.rstrip("/")
        self._key = key

    def token(self, task_id: str, round_: int) -> str:
        return f"{round_}-{hmac.digest(self._key, f'{task_id}/{round_}'.encode(), 'sha256')[:20].hex()}"

    def token_for(self, call: Call) -> str:
        return self.token(call.task_id, call.task.request["round"] if call.task else 1)

    def url(self, call: Call) -> str:
        return f"{self._public_url}/v1/tasks/{call.task_id}/complete?token={self.token_for(call)}"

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
        async def handle(call: Call) -> Outcome:
            invocation, rule = call.invocation, call.action.spec.deferred
            invocation.completion_url = partial(completions.url, call)
            if rule is not None:
                invocation.params = call.params | {rule.param: completions.url(call)}
            outcome = await inner(call)
            if rule is None and not isinstance(outcome, Pending):
                return outcome
            # An agent that saw the token echoed could settle its own task.
            return scrubbed(outcome, Scrubber([completions.token_for(call)]))

        return handle

    return layer

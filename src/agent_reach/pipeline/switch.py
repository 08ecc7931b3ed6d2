"""Stops the calls of a disabled connector."""

from agent_reach.catalog.catalog import Catalog
from agent_reach.connectors.base import Failure, Outcome
from agent_reach.pipeline.call import Attempt, AttemptLayer, Call, Handler, Layer
from agent_reach.protocol.replies import Reply, rejected

_MESSAGE = "An operator has disabled this action. Tell the user that it is not available now."


def enabled(catalog: Catalog) -> Layer:
    def layer(inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            if catalog.is_disabled(call.action.version):
                return rejected("unavailable", _MESSAGE, retry_after=60, details={"reason": "disabled"})
            return await inner(call)

        return handle

    return layer


def still_enabled(catalog: Catalog) -> AttemptLayer:
    """For queued tasks, retries and probes."""

    def layer(inner: Attempt) -> Attempt:
        async def handle(call: Call) -> Outcome:
            if catalog.is_disabled(call.action.version):
                return Failure("not_done", "disabled", _MESSAGE)
            return await inner(call)

        return handle

    return layer

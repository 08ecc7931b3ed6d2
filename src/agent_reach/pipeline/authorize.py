"""Finds the action, and refuses the call unless the app may make it."""

from agent_reach.catalog.catalog import Catalog
from agent_reach.pipeline.call import Call, Handler, Layer
from agent_reach.protocol.replies import Reply


def authorize(catalog: Catalog) -> Layer:
    def layer(inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            call.use(catalog.action_for(call.app, call.name))
            return await inner(call)

        return handle

    return layer

"""Finds the action, and refuses the call unless the app may make it."""

from agent_reach.calls.call import Call, Handler, Layer
from agent_reach.calls.records import digest
from agent_reach.catalog.catalog import Catalog, UnknownAction, require_permission
from agent_reach.catalog.versions import Action
from agent_reach.ledger.store import Ledger
from agent_reach.protocol.replies import Reply


def authorize(catalog: Catalog, tasks: Ledger) -> Layer:
    async def withdrawn(call: Call) -> Action | None:
        """An action that a new version dropped still answers for the keys that were used with it."""
        key = call.metadata.idempotency_key
        if not key or (task := await tasks.by_key(digest(call.app.id, key))) is None:
            return None
        action = (await catalog.version(task.version_id)).actions[task.action]
        return action if call.name in (action.name, action.tool_name) else None

    def layer(inner: Handler) -> Handler:
        async def handle(call: Call) -> Reply:
            try:
                action = catalog.action_for(call.app, call.name, call.session)
            except UnknownAction:
                if (former := await withdrawn(call)) is None or (
                    former.effect == "read" and call.mode != "async"
                ):
                    raise
                require_permission(call.app, former)
                action, call.replay_only = former, True
            call.use(action)
            return await inner(call)

        return handle

    return layer

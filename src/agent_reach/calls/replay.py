"""Answers a repeated idempotency key with its task's reply, or lets the task run again where that is safe."""

from collections.abc import Awaitable

from agent_reach.calls.call import Call, Handler, Layer
from agent_reach.calls.prepare import prepared
from agent_reach.calls.records import current_reply, digest, key_of, reply_taken_by
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger.capacity import Capacity
from agent_reach.ledger.store import KeyTaken, Ledger, TaskRecord
from agent_reach.ledger.watcher import Watcher
from agent_reach.protocol.replies import Refusal, Reply


def replay(ledger: Ledger, catalog: Catalog, watcher: Watcher) -> Layer:
    room = Capacity("calls waiting for its database")

    async def look_up(key: str, lane: str) -> TaskRecord | None:
        room.require(lane)
        room.enter(lane)
        try:
            return await ledger.by_key(key)
        finally:
            room.leave(lane)

    def layer(inner: Handler) -> Handler:
        def handle(call: Call) -> Awaitable[Reply]:
            return inner(call) if (key := key_of(call)) is None else keyed(call, key)

        async def keyed(call: Call, key: str) -> Reply:
            task = await look_up(key, call.lane)
            if task is not None and (not await runs_again(call, task) or call.replay_only or call.once):
                return await answer(call, task)
            if call.replay_only:
                raise Refusal(
                    "unknown_action", f"{call.name} is no longer served. Use a name from the tool list."
                )
            call.previous = task
            try:
                return await inner(call)
            except KeyTaken:
                # This call lost a race, and shares the winner's outcome whatever that is.
                if (task := await ledger.by_key(key)) is None:
                    raise
                await runs_again(call, task)
                return await answer(call, task)

        async def runs_again(call: Call, task: TaskRecord) -> bool:
            """Raises `Refusal` if the key was used for another call."""
            own = (await catalog.version(task.version_id)).actions[task.action]
            same = task.action == call.name and task.request["metadata"].get("user_id") == call.caller.user_id
            if same and task.request["sent"] != digest(call.sent):
                try:
                    params, _ = await call.compute(prepared, call, own)
                    same = digest(params) == digest(task.request["params"])
                except Refusal:
                    same = False
            if not same:
                raise Refusal(
                    "idempotency_conflict",
                    "This idempotency key was used for another action, user or params. Use a new key.",
                    details={"task_id": task.id},
                )
            reply = current_reply(task)
            # A task that certainly did nothing starts afresh, so that a mended connector can run it.
            if reply.status == "system_error":
                return True
            call.use(own)
            return reply.status == "unknown" and reply.error is not None and reply.error.retryable

        async def answer(call: Call, task: TaskRecord) -> Reply:
            reply = reply_taken_by(call, await watcher.latest(task, call.patience))
            reply.replayed = True
            return reply

        return handle

    return layer

"""The one way in which a task gets an outcome."""

from collections.abc import Collection
from dataclasses import replace

from agent_reach.catalog.results import cut_to_size
from agent_reach.pipeline.call import Call
from agent_reach.pipeline.records import state_for
from agent_reach.pipeline.shape import shaped
from agent_reach.pipeline.trace import entry_for
from agent_reach.pipeline.watcher import Watcher
from agent_reach.protocol.replies import Reply, TaskState
from agent_reach.store.ledger import Ending, Ledger, TaskRecord

MAX_STORED_BYTES = 1024 * 1024


class Endings:
    def __init__(self, ledger: Ledger, watcher: Watcher) -> None:
        self._ledger = ledger
        self._watcher = watcher

    async def record(self, call: Call, reply: Reply, from_states: Collection[TaskState], kind: str) -> bool:
        """Commit the outcome of `call.task` with its trace entry. False if the task had moved on."""
        task = call.task
        assert task is not None
        reply.task_id, reply.trace_id, reply.version = task.id, task.trace_id, call.version
        ending = await call.compute(_ending, call, task, reply, from_states, kind)
        recorded = await self._ledger.end(ending)
        if recorded:
            self._watcher.notice(replace(task, state=ending.state, result=ending.result))
        return recorded


def _ending(
    call: Call, task: TaskRecord, reply: Reply, from_states: Collection[TaskState], kind: str
) -> Ending:
    told = shaped(reply, call.action, call.metadata.fields)
    # The whole result is kept for the ids that the output schema hides, unless it is huge.
    _, huge = cut_to_size(reply.data, MAX_STORED_BYTES)
    stored = told if not told.ok else shaped(reply, call.action, None) if huge else reply
    return Ending(task, from_states, state_for(told), stored.to_dict(), entry_for(call, told, kind))

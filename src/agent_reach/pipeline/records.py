"""Between a call and its row in the ledger."""

import msgspec

from agent_reach.access.apps import App
from agent_reach.catalog.catalog import Catalog
from agent_reach.pipeline.call import Call
from agent_reach.pipeline.shape import shaped
from agent_reach.protocol.replies import Reply, Task, TaskState
from agent_reach.protocol.requests import Metadata
from agent_reach.store.ledger import UNFINISHED, TaskRecord


def current_reply(task: TaskRecord) -> Reply:
    """Not yet shaped."""
    if task.state in UNFINISHED:
        return Reply("accepted", trace_id=task.trace_id, task_id=task.id)
    return Reply.from_dict(task.result)


def state_for(reply: Reply) -> TaskState:
    if reply.status == "success":
        return "SUCCEEDED"
    if reply.status == "unknown":
        return "UNKNOWN"
    return "TIMEOUT" if reply.error and reply.error.code == "timeout" else "FAILED"


async def call_for(task: TaskRecord, catalog: Catalog) -> Call:
    """The call that made the task, on the version that it began with."""
    request = task.request
    app = App(task.app_id, task.tenant, request["app"], scopes=[])
    metadata = msgspec.convert(request["metadata"], Metadata)
    call = Call(app, task.action, None, metadata, task.trace_id, request["mode"])
    call.use((await catalog.version(task.version_id)).actions[task.action])
    call.params, call.task, call.uncertain = request["params"], task, task.uncertain
    return call


async def view_of(task: TaskRecord, catalog: Catalog) -> Task:
    """The task as its app sees it."""
    call = await call_for(task, catalog)
    reply = shaped(current_reply(task), call.action, call.metadata.fields)
    reply.version = call.version
    return Task(task.id, task.state, task.action, task.trace_id, reply)

"""The SDK's handlers for `tasks/get`, `tasks/update` and `tasks/cancel`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from mcp import MCPError, Method, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from pydantic import BaseModel, ConfigDict, Field

from agent_reach.api.callers import own_task, task_view
from agent_reach.api.mcp import tasks
from agent_reach.api.mcp.answers import answer_task
from agent_reach.api.mcp.blocks import has_blocks, result_with_blocks
from agent_reach.api.mcp.calls import Sender, session_of, trace_id_for
from agent_reach.api.mcp.own_files import with_downloads
from agent_reach.api.mcp.results import ProtocolError, error_for, result_of
from agent_reach.api.mcp.shortcut import NEW
from agent_reach.api.services import Services
from agent_reach.calls.tracing import refusal_for
from agent_reach.ledger.task import TaskRecord
from agent_reach.protocol.names import CHECK_TASK
from agent_reach.protocol.replies import Refusal
from agent_reach.store.database import StoreUnavailable

Json = dict[str, Any]
_Context = ServerRequestContext[Any]
_NO_SUCH_METHOD, _LACKS_CAPABILITY = -32601, -32021


class _About(types.RequestParams):
    task_id: Annotated[str, Field(pattern=r"^[ -~]{1,128}$")]


class _Update(_About):
    input_responses: Json


class _AnyResult(BaseModel):
    model_config = ConfigDict(extra="allow")


def add_task_handlers(
    server: Server[Any],
    services: Services,
    sender_of: Callable[[_Context], Sender],
    marked: Callable[[_Context, Json], Json],
) -> None:
    """`marked` prepares a tool's result for its way through the SDK."""

    def add(name: str, takes: type[_About], work: Callable[[_Context, TaskRecord], Awaitable[Json]]) -> None:
        async def handle(context: _Context, params: _About) -> _AnyResult:
            sender, sent = sender_of(context), context.params or {}
            if context.protocol_version != NEW:
                raise MCPError(_NO_SUCH_METHOD, f"Tasks need revision {NEW}. Use the task tool.")
            if not tasks.are_taken(sender, sent):
                needed: Json = {"requiredCapabilities": {"extensions": {tasks.EXTENSION: {}}}}
                raise MCPError(_LACKS_CAPABILITY, f"Declare the extension {tasks.EXTENSION}.", needed)
            try:
                session_id = session_of(sender, sent.get("_meta") or {})
                task = await own_task(services, sender.principal, params.task_id, session_id)
                return _AnyResult(resultType="complete", **await work(context, task))
            except (Refusal, StoreUnavailable) as error:
                reply = refusal_for(error)
                reply.trace_id = trace_id_for(sender, sent)
                wrong = reply.error and reply.error.code in ("not_found", "invalid_request", "too_large")
                raise MCPError(**(ProtocolError(reply).error if wrong else error_for(reply))) from None

        server.add_method(Method(name, takes, _AnyResult, name_param="taskId"), handle)

    async def get(context: _Context, task: TaskRecord) -> Json:
        reply = with_downloads(
            services, sender_of(context).principal, (await task_view(services, task)).result
        )
        shown = tasks.described(task, reply)
        if shown["status"] == "completed":
            result = (
                await result_with_blocks(services.file_store, sender_of(context), reply, CHECK_TASK)
                if has_blocks(reply)
                else result_of(reply)
            )
            return shown | {"result": marked(context, result | {"resultType": "complete"})}
        if shown["status"] == "input_required":
            return shown | {"inputRequests": tasks.questions_of(task)}
        return shown | ({"error": tasks.error_of(reply)} if shown["status"] == "failed" else {})

    async def update(context: _Context, task: TaskRecord) -> Json:
        answers = tasks.answers_to(task, (context.params or {})["inputResponses"])
        await answer_task(services, sender_of(context).principal, task, answers)
        return {}

    async def cancel(_: _Context, task: TaskRecord) -> Json:
        await services.control.cancel(task)
        return {}

    add("tasks/get", _About, get)
    add("tasks/update", _Update, update)
    add("tasks/cancel", _About, cancel)

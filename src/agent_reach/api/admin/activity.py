"""An operator's own calls, and the tasks and traces of everyone's."""

from typing import Any

from fastapi import APIRouter, Response

from agent_reach.api.admin.models import Limit, Name, Operator
from agent_reach.api.base import Filter, InPath
from agent_reach.api.invoke import call_of
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse, respond
from agent_reach.pipeline.records import view_of
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal, Reply, Status, TaskState
from agent_reach.store.ledger import TaskRecord


def add_routes(router: APIRouter, services: Services) -> None:
    directory = services.directory

    def app_id(app: str | None, tenant: str | None) -> str | None:
        directory.require_tenant(tenant)
        return directory.app_named(app, tenant).id if app else None

    @router.post("/invoke", response_model=Reply)
    async def invoke(operator: Operator, body: dict[str, Any], tenant: Name, app: Filter = None) -> Response:
        """Make a real call, as in `/v1/invoke`: with every scope, or as the app that is named."""
        caller = directory.app_named(app, tenant) if app else directory.operator_app(operator, tenant)
        return respond(await services.invoke(call_of(caller, body, new_id())))

    @router.get("/tasks")
    async def list_tasks(
        tenant: Filter = None,
        app: Filter = None,
        action: Filter = None,
        state: TaskState | None = None,
        limit: Limit = 50,
    ) -> list[dict[str, Any]]:
        """Newest first."""
        wanted = {"tenant": tenant, "app_id": app_id(app, tenant), "action": action, "state": state}
        return [_summary(task) for task in await services.ledger.find(limit=limit, **wanted)]

    @router.get("/tasks/{task_id}")
    async def show_task(task_id: InPath) -> Response:
        task = await services.ledger.by_id(task_id)
        if task is None:
            raise Refusal("not_found", f"There is no task {task_id}. See `task list`.")
        asked = {"params": task.request["params"], "metadata": task.request["metadata"]}
        return JsonResponse(
            _summary(task) | asked | {"result": (await view_of(task, services.catalog)).result}
        )

    @router.get("/traces")
    async def list_traces(
        tenant: Filter = None,
        app: Filter = None,
        action: Filter = None,
        status: Status | None = None,
        session_id: Filter = None,
        user_id: Filter = None,
        limit: Limit = 50,
    ) -> Response:
        """Newest first."""
        caller = {
            "tenant": tenant,
            "app_id": app_id(app, tenant),
            "session_id": session_id,
            "user_id": user_id,
        }
        return JsonResponse(await services.traces.find(limit=limit, action=action, status=status, **caller))

    @router.get("/traces/{trace_id}")
    async def show_trace(trace_id: InPath) -> Response:
        if not (calls := await services.traces.under(trace_id)):
            raise Refusal("not_found", f"There is no trace {trace_id}. See `trace list`.")
        return JsonResponse({"trace_id": trace_id, "calls": calls})


def _summary(task: TaskRecord) -> dict[str, Any]:
    shown = (
        "state",
        "tenant",
        "app_id",
        "action",
        "effect",
        "attempt",
        "trace_id",
        "created_at",
        "updated_at",
    )
    return {"task_id": task.id, "app": task.request["app"]} | {name: getattr(task, name) for name in shown}

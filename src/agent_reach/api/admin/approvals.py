"""Calls that await a person's approval."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from agent_reach.api.admin.models import Body, Limit
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.admin.tasks import as_it_stands, existing_task, masked_view_of, summary_of
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.ledger.task import TaskRecord
from agent_reach.store.database import matching
from agent_reach.store.tables import task as tasks


class Decision(Body):
    reason: str | None = Field(None, max_length=1000)


def add_routes(router: APIRouter, services: Services) -> None:
    async def asked(task: TaskRecord) -> dict[str, Any]:
        view, version = (
            await masked_view_of(services, task),
            await services.catalog.version(task.version_id),
        )
        shown = {"version": version.number, "params": view["params"], "metadata": view["metadata"]}
        return (
            summary_of(task)
            | shown
            | {"expires_at": task.expires_at, "masked": view["params"] != task.call.params}
        )

    async def decided(access: OperatorScope, task_id: str, body: Decision | None, approve: bool) -> Response:
        await services.approvals.decide(
            await existing_task(services, access, task_id),
            access.operator.name,
            body.reason if body else None,
            approve=approve,
        )
        return await as_it_stands(services, access, task_id)

    @router.get("/approvals")
    async def list_approvals(access: Viewer, tenant: Filter = None, limit: Limit = 50) -> Response:
        """Those that expire first come first."""
        held = matching(tasks, state="AWAITING_APPROVAL", tenant=access.tenants(tenant))
        found = await services.ledger.earliest("expires_at", *held, limit=limit)
        return JsonResponse([await asked(each) for each in found])

    @router.post("/approvals/{task_id}/reveal")
    async def reveal_call(access: Maintainer, task_id: InPath) -> Response:
        """The params with their sensitive values. It is in the audit trail."""
        params = await services.approvals.reveal(await existing_task(services, access, task_id))
        return JsonResponse({"task_id": task_id, "params": params})

    @router.post("/approvals/{task_id}/approve")
    async def approve_call(access: Maintainer, task_id: InPath, body: Decision | None = None) -> Response:
        return await decided(access, task_id, body, approve=True)

    @router.post("/approvals/{task_id}/reject")
    async def reject_call(access: Maintainer, task_id: InPath, body: Decision | None = None) -> Response:
        """The app is told the reason."""
        return await decided(access, task_id, body, approve=False)

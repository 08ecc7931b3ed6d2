"""Schedules."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import AfterValidator, Field
from sqlalchemy import RowMapping

from agent_reach.api.admin.models import Body, Limit, Name
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.manifest.expressions import expression
from agent_reach.protocol import jsonio
from agent_reach.schedules.order import FACTS, Order

MAX_PARAMS_BYTES = 64 * 1024


def _small(params: dict[str, Any]) -> dict[str, Any]:
    if len(jsonio.dumps(params)) > MAX_PARAMS_BYTES:
        raise ValueError(f"a schedule's params may take {MAX_PARAMS_BYTES} bytes; pass files as links")
    return params


Line = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f]*$")]


class NewSchedule(Body):
    tenant: Name
    name: Name
    app: Line
    action: Line
    cron: Line
    timezone: Line = "UTC"
    params: Annotated[dict[str, Any], AfterValidator(_small)] = Field(default_factory=dict)
    slot_params: Annotated[str, Field(max_length=2000), expression(*FACTS)] | None = None
    user_id: Line | None = None


def add_routes(router: APIRouter, services: Services) -> None:
    schedules = services.schedules

    async def existing(access: OperatorScope, name: str, tenant: str | None) -> RowMapping:
        return await schedules.named(name, access.tenants(tenant))

    @router.post("/schedules", status_code=201)
    async def create_schedule(access: Maintainer, body: NewSchedule) -> Response:
        """Refused unless the app could make the first slot's call."""
        app = services.app_store.app_named(body.app, [access.require(body.tenant)])
        order = Order(body.name, body.action, body.params, body.slot_params, body.user_id)
        return JsonResponse(await schedules.create(app, order, body.cron, body.timezone), 201)

    @router.get("/schedules")
    async def list_schedules(access: Viewer, tenant: Filter = None, limit: Limit = 1000) -> Response:
        """Newest first."""
        return JsonResponse(await schedules.find(access.tenants(tenant), limit))

    @router.get("/schedules/{name}")
    async def show_schedule(access: Viewer, name: InPath, tenant: Filter = None) -> Response:
        return JsonResponse(schedules.in_full(await existing(access, name, tenant)))

    @router.post("/schedules/{name}/pause")
    async def pause_schedule(access: Maintainer, name: InPath, tenant: Filter = None) -> Response:
        return JsonResponse(await schedules.set_paused(await existing(access, name, tenant), True))

    @router.post("/schedules/{name}/resume")
    async def resume_schedule(access: Maintainer, name: InPath, tenant: Filter = None) -> Response:
        """Slots that passed while it was paused are not run."""
        return JsonResponse(await schedules.set_paused(await existing(access, name, tenant), False))

    @router.post("/schedules/{name}/run")
    async def run_schedule(access: Maintainer, name: InPath, tenant: Filter = None) -> Response:
        """Queue one extra run, even if it is paused."""
        return JsonResponse(await schedules.run(await existing(access, name, tenant)))

    @router.delete("/schedules/{name}")
    async def delete_schedule(access: Maintainer, name: InPath, tenant: Filter = None) -> Response:
        return JsonResponse(await schedules.delete(await existing(access, name, tenant)))

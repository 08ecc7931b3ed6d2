"""The admin API. The CLI is a thin client of it."""

from fastapi import APIRouter, FastAPI, Request

from agent_reach.api.admin import (
    activity,
    alerts,
    approvals,
    apps,
    connectors,
    credentials,
    keys,
    limits,
    metrics,
    nodes,
    operators,
    releases,
    schedules,
    stats,
    tasks,
)
from agent_reach.api.admin.roles import role_of
from agent_reach.api.base import REFUSALS, guarded_by, new_app
from agent_reach.api.services import Services
from agent_reach.api.wire import read_body
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.store.audit import current_actor

# Room for a manifest imported from a large OpenAPI document.
MAX_ADMIN_BODY_BYTES = 32 * 1024 * 1024


def admin_app(services: Services) -> FastAPI:
    async def guard(request: Request, headers: dict[str, str]) -> bytes:
        # The console calls these routes in this process, for the operator whose session it has just checked.
        signed_in = request.scope.get("operator")
        if signed_in is None:
            services.authenticator.operator(headers)
        body = await read_body(request.scope, request.receive, headers, MAX_ADMIN_BODY_BYTES)
        # An operator may have just changed something through another node.
        await services.revision.refresh()
        operator = signed_in or services.authenticator.operator(headers)
        request.state.access = OperatorScope(operator, role_of(request.scope["route"]), services.tenants)
        current_actor.set(operator.name)
        return body

    router = APIRouter(prefix="/admin/v1", route_class=guarded_by(guard), responses=REFUSALS)
    for part in (
        operators,
        apps,
        credentials,
        connectors,
        releases,
        activity,
        schedules,
        tasks,
        approvals,
        stats,
        alerts,
        keys,
        limits,
        nodes,
    ):
        part.add_routes(router, services)
    app = new_app("Agent-Reach admin API", services)
    app.include_router(router)
    root = APIRouter(route_class=guarded_by(guard), responses=REFUSALS)
    metrics.add_routes(root, services)
    app.include_router(root)
    return app

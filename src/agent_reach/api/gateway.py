"""The port that agents call."""

import asyncio
import importlib
from collections.abc import Awaitable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_reach.api import connections, files, sessions, tools
from agent_reach.api.base import REFUSALS, Caller, InPath, amend_openapi, guarded_by, new_app
from agent_reach.api.callers import authenticate, not_theirs, own_task, poll_task, session_in, task_view
from agent_reach.api.completion import completion_routes
from agent_reach.api.invoke import Invoke
from agent_reach.api.long_poll import is_long_poll, long_poll
from agent_reach.api.mcp.endpoint import McpEndpoint
from agent_reach.api.mcp.toolsets import EveryTool, SearchAndCall
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse, read_body
from agent_reach.calls.trace_views import for_app
from agent_reach.net.offload import in_turn
from agent_reach.protocol.replies import Task
from agent_reach.protocol.requests import MAX_BODY_BYTES, MAX_WAIT, InvokeRequest
from agent_reach.tasks.notices import Notice


def gateway_app(services: Services) -> ASGIApp:
    invoke = Invoke(services)
    rest = new_app("Agent-Reach", services)
    rest.add_route("/v1/invoke", invoke, ["POST"])  # type: ignore[arg-type]
    rest.include_router(_routes(services))
    rest.include_router(files.upload_routes(services))
    rest.include_router(completion_routes(services))
    amend_openapi(rest, _document_invoke)
    mcp: dict[str, McpEndpoint] = {
        "/mcp": McpEndpoint(services, EveryTool(services)),
        "/mcp/search": McpEndpoint(services, SearchAndCall(services)),
    }

    oauth: ASGIApp | None = None

    async def others(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal oauth
        if oauth is None and services.idp_store.all():
            module = await asyncio.to_thread(importlib.import_module, "agent_reach.api.oauth.routes")
            oauth = oauth or module.OAuthRoutes(services, mcp, rest)
        await (oauth or rest)(scope, receive, send)

    def app(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["path"] == "/v1/invoke" and scope["method"] == "POST":
            return invoke(scope, receive, send)
        if is_long_poll(scope):
            return long_poll(services, scope, receive, send)
        if endpoint := mcp.get(scope["path"].removesuffix("/")):
            return endpoint(scope, receive, send)
        is_oauth = scope["path"].startswith(("/apps/", "/.well-known/"))
        return (others if is_oauth else rest)(scope, receive, send)

    return app


def _routes(services: Services) -> APIRouter:
    async def guard(request: Request, headers: dict[str, str]) -> bytes:
        body = await read_body(request.scope, request.receive, headers, MAX_BODY_BYTES)
        request.state.principal = await authenticate(services, request.scope, headers, body)
        return body

    router = APIRouter(prefix="/v1", route_class=guarded_by(guard), responses=REFUSALS)

    tools.add_routes(router, services)
    files.add_routes(router, services)
    connections.add_routes(router, services)
    sessions.add_routes(router, services)

    @router.get("/tasks/{task_id}", response_model=Task)
    async def get_task(
        caller: Caller,
        request: Request,
        task_id: InPath,
        wait: Annotated[float, Query(ge=0, le=MAX_WAIT)] = 0,
    ) -> Response:
        """One of the app's tasks. With `wait`, answers as soon as it ends, or after that many seconds."""
        return JsonResponse(await poll_task(services, caller, task_id, wait, session_in(request.headers)))

    @router.post("/tasks/{task_id}/cancel", response_model=Task)
    async def cancel_task(caller: Caller, request: Request, task_id: InPath) -> Response:
        """Certain while the task is pending. A write that was already sent ends `UNKNOWN`."""
        task = await own_task(services, caller, task_id, session_in(request.headers))
        task = await services.control.cancel(task)
        return JsonResponse(await task_view(services, task))

    @router.get("/traces/{trace_id}")
    async def get_trace(caller: Caller, trace_id: InPath) -> Response:
        """The caller's own calls under this trace id, with their attempts."""
        user_key = caller.as_owner.user
        found = await services.traces.under(trace_id, app_id=caller.app.id, user_key=user_key)
        if not (
            calls := [each for each in found if each["user_key"] == user_key and not each.get("private")]
        ):
            raise not_theirs("trace")
        shown = []
        for each in calls:
            redactor = services.whole_results.redactions.by_name(caller.app, each["action"])
            shown.append(
                await in_turn(caller.app.tenant, 0, for_app, each, redactor) if redactor else for_app(each)
            )
        return JsonResponse({"trace_id": trace_id, "calls": shown})

    return router


def _document_invoke(document: dict[str, Any]) -> None:
    def json_of(name: str) -> dict[str, Any]:
        return {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}

    _, schemas = msgspec.json.schema_components(
        [InvokeRequest, Notice], ref_template="#/components/schemas/{name}"
    )
    document["components"]["schemas"] |= schemas
    document["paths"]["/v1/invoke"] = {
        "post": {
            "operationId": "invoke",
            "summary": "Call an action",
            "requestBody": {"required": True, "content": json_of("InvokeRequest")},
            "responses": {"default": {"description": "Read `status` first.", "content": json_of("Reply")}},
        }
    }

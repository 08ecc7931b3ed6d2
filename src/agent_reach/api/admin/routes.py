"""The admin port's routes, each made from an operation."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, FastAPI, Request, Response

from agent_reach.api.admin.answers import PREFIX, document_answers
from agent_reach.api.admin.operation import Actor, Operation
from agent_reach.api.admin.operations import all_operations
from agent_reach.api.admin.paging import Page
from agent_reach.api.base import REFUSALS, amend_openapi, guarded_by, new_app
from agent_reach.api.on_demand import built_on_demand
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse, read_body, respond
from agent_reach.identity.operators import Need
from agent_reach.observe.logs import log
from agent_reach.observe.metrics import exposition
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.store.audit import noting_changes

# Room for a manifest imported from a large OpenAPI document.
MAX_ADMIN_BODY_BYTES = 32 * 1024 * 1024


def admin_app(services: Services) -> FastAPI:
    async def guard(request: Request, headers: dict[str, str]) -> bytes:
        services.authenticator.operator(headers)
        body = await read_body(request.scope, request.receive, headers, MAX_ADMIN_BODY_BYTES)
        # An operator may have just changed something through another node.
        await services.revision.refresh()
        request.state.actor = Actor(services.authenticator.operator(headers), services)
        # Before the input is read, so that a refusal of that tells nothing to one who may not ask.
        request.state.actor.scope(role_of(request.scope["route"]))
        return body

    router = APIRouter(route_class=built_on_demand(guarded_by(guard)), responses=REFUSALS)
    operations = all_operations()
    for each in operations:
        router.add_api_route(
            PREFIX + each.path,
            _endpoint(each),
            methods=[each.method],
            status_code=each.status,
            operation_id=each.name,
            summary=each.name,
            description=inspect.getdoc(each.work),
            openapi_extra={"x-role": each.role},
        )

    @router.get("/metrics", response_class=Response, openapi_extra={"x-role": "viewer"})
    async def metrics(request: Request) -> Response:
        """For Prometheus: the whole cluster's figures, in the tenants that the operator may see."""
        tenants = request.state.actor.scope("viewer").tenants(None)
        text = await exposition(services.database, tenants, services.tenants.targets())
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

    app = new_app("Agent-Reach admin API", services)
    # `include_router` would build them all at the first request.
    app.router.routes.extend(router.routes)
    amend_openapi(app, partial(document_answers, operations))
    return app


def role_of(route: Any) -> Need:
    """A route that names none is the admins'."""
    role: Need = (route.openapi_extra or {}).get("x-role", "admin")
    return role


def _paging_headers(request: Request, page: Page[Any]) -> dict[str, str]:
    headers = {} if page.total is None else {"X-Total-Count": str(page.total)}
    if page.next:
        kept = [(name, value) for name, value in request.query_params.multi_items() if name != "after"]
        # Only a query, so it holds behind a proxy that serves another host or prefix.
        headers["Link"] = f'<?{urlencode([*kept, ("after", page.next)])}>; rel="next"'
    return headers


async def _run(operation: Operation[..., Any], actor: Actor, given: dict[str, Any]) -> Any:
    """Most read the database again for their answer. If that fails, "it was not run" would be false."""
    with noting_changes() as changes:
        try:
            return await operation.run(actor, given)
        except Exception as error:
            if isinstance(error, Refusal) or not changes:
                raise
            log.error("an operation failed after it began to store its change", exc_info=error)
            message = "The gateway failed part of the way, so this may have taken effect."
            raise Refusal("unavailable", f"{message} Look before you repeat it.") from None


def _endpoint(operation: Operation[..., Any]) -> Callable[..., Awaitable[Response]]:
    async def endpoint(http: Request, **given: Any) -> Response:
        output = await _run(operation, http.state.actor, given)
        if isinstance(output, Response):
            return output
        if isinstance(output, Page):
            return JsonResponse(output.items, headers=_paging_headers(http, output))
        return respond(output) if isinstance(output, Reply) else JsonResponse(output, operation.status)

    http = inspect.Parameter("http", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Request)
    parameters = [http, *operation.signature.parameters.values()]
    endpoint.__signature__ = inspect.Signature(parameters, return_annotation=Response)  # type: ignore[attr-defined]
    return endpoint

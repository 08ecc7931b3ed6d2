"""What both ports share: health routes, an OpenAPI document, and one shape for every refusal."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from agent_reach import __version__
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse, address_of, headers_of, parse_json, respond
from agent_reach.calls.tracing import refusal_for
from agent_reach.identity.authentication import BadCredential, Principal
from agent_reach.observe.logs import current_trace
from agent_reach.protocol.ids import trace_id_of
from agent_reach.protocol.replies import Refusal, rejected
from agent_reach.store.database import CommitInDoubt

# No database takes every control character, and no name holds one.
PRINTABLE = r"^[^\x00-\x1f]*$"
InPath = Annotated[str, Path(pattern=PRINTABLE, max_length=255)]
Filter = Annotated[str | None, Query(pattern=PRINTABLE, max_length=255)]
# By reference: naming the model would have FastAPI build its validator anew for every route.
_A_REPLY = {"application/json": {"schema": {"$ref": "#/components/schemas/Reply"}}}
REFUSALS: dict[int | str, dict[str, Any]] = {status: {"content": _A_REPLY} for status in ("4XX", 503)}

Guard = Callable[[Request, dict[str, str]], Awaitable[bytes]]
"""Authenticates a request, given its headers, and returns its body. Raises `Refusal`."""


async def _authenticated(request: Request) -> Principal:
    principal: Principal = request.state.principal
    return principal


Caller = Annotated[Principal, Depends(_authenticated)]


def new_app(title: str, services: Services) -> FastAPI:
    app = FastAPI(
        title=title, version=__version__, docs_url=None, redoc_url=None, default_response_class=JsonResponse
    )
    app.router.redirect_slashes = False
    app.state.throttle = services.authenticator.throttle

    def require_bearer(document: dict[str, Any]) -> None:
        document["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"bearer": []}]

    amend_openapi(app, require_bearer)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        code = "not_found" if error.status_code == 404 else "invalid_request"
        advice = "Agents and the admin API have a port each; /openapi.json has this one's routes."
        reply = rejected(code, f"{error.detail}. {advice}")
        reply.trace_id = trace_id_of(None)
        return JsonResponse(reply, error.status_code, error.headers)

    @app.get("/healthz", openapi_extra={"security": []})
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", openapi_extra={"security": []})
    async def readyz(response: Response) -> dict[str, str]:
        """`ready`; `degraded` while the database is away or takes no writes; or, with 503, `behind`."""
        if services.revision.behind:
            response.status_code = 503
            return {"status": "behind"}
        # Still 200: all nodes lose the database together, and a balancer would drop their reads with them.
        degraded = services.revision.stale or services.database.refuses_writes
        return {"status": "degraded" if degraded else "ready"}

    return app


def amend_openapi(app: FastAPI, amend: Callable[[dict[str, Any]], None]) -> None:
    """For what FastAPI cannot see, because the guards and the hot routes do without it."""
    generate = app.openapi

    def amended() -> dict[str, Any]:
        document = generate()
        amend(document)
        return document

    app.openapi = amended  # type: ignore[method-assign]


def guarded_by(guard: Guard) -> type[APIRoute]:
    """A route class for a whole router, so that a new route cannot be left open."""

    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            inner = super().get_route_handler()

            async def handle(request: Request) -> Response:
                headers = headers_of(request.scope)
                trace_id = trace_id_of(headers.get("traceparent"))
                token = current_trace.set(trace_id)
                try:
                    return await inner(_ReadRequest(request, await guard(request, headers)))
                except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
                    reply, guessed = refusal_for(_as_refusal(error)), isinstance(error, BadCredential)
                    reply.trace_id = trace_id
                finally:
                    current_trace.reset(token)
                # Out here the exception is gone, and with it the body.
                if guessed:
                    reply = await request.app.state.throttle.slowed(reply, address_of(request.scope))
                return respond(reply)

            return handle

    return GuardedRoute


class _ReadRequest(Request):
    """A request whose body the guard has read, within its limit."""

    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._body = body

    async def json(self) -> Any:
        return parse_json(self._body)


def _as_refusal(error: Exception) -> Exception:
    if isinstance(error, CommitInDoubt):
        return Refusal(
            "unavailable",
            "The gateway lost its database while storing this, so it may have taken effect. "
            "Look before you repeat it.",
        )
    if isinstance(error, HTTPException) and isinstance(error.__cause__, Refusal):
        return error.__cause__
    if isinstance(error, RequestValidationError):
        if isinstance(error.body, bytes):
            return Refusal("invalid_request", "Send the body with `Content-Type: application/json`.")
        return Refusal("invalid_request", f"{'; '.join(map(_problem, error.errors()[:10]))}.")
    return error


def _problem(fault: dict[str, Any]) -> str:
    # The input itself is left out, as it may be a secret.
    place = ".".join(map(str, fault["loc"][1:])) or "body"
    return f"{place}: {fault['msg'].removeprefix('Value error, ')}"

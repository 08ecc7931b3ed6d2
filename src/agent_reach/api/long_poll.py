"""`GET /v1/tasks/{id}?wait=N`, as it is usually written. Whatever is unusual goes to FastAPI's route.

A plain ASGI handler, since thousands wait at once. Under FastAPI each holds far more objects, and the
garbage collector stops every call while it walks them.
"""

import re

from starlette.types import Receive, Scope, Send

from agent_reach.api.callers import authenticate, poll_task, session_in
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse, address_of, headers_of, read_body, respond
from agent_reach.calls.tracing import refusal_for
from agent_reach.identity.authentication import BadCredential
from agent_reach.protocol.ids import trace_id_of
from agent_reach.protocol.requests import MAX_BODY_BYTES, MAX_WAIT

_PATH = re.compile(r"/v1/tasks/[0-9a-f]{32}")
_QUERY = re.compile(rb"wait=[0-9]{1,4}(\.[0-9]{1,20})?")


def is_long_poll(scope: Scope) -> bool:
    query = scope["query_string"]
    usual = scope["method"] == "GET" and _QUERY.fullmatch(query) and _PATH.fullmatch(scope["path"])
    return bool(usual) and float(query[5:]) <= MAX_WAIT


async def long_poll(services: Services, scope: Scope, receive: Receive, send: Send) -> None:
    headers = headers_of(scope)
    try:
        body = await read_body(scope, receive, headers, MAX_BODY_BYTES)
        principal = await authenticate(services, scope, headers, body)
        task_id, wait = scope["path"][-32:], float(scope["query_string"][5:])
        task = await poll_task(services, principal, task_id, wait, session_in(headers))
    except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
        reply, guessed = refusal_for(error), isinstance(error, BadCredential)
        reply.trace_id = trace_id_of(headers.get("traceparent"))
    else:
        await JsonResponse(task)(scope, receive, send)
        return
    if guessed:
        body = b""
        reply = await services.authenticator.throttle.slowed(reply, address_of(scope))
    await respond(reply)(scope, receive, send)

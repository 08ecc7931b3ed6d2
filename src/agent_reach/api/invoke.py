"""`POST /v1/invoke`. A plain ASGI handler, since FastAPI's handling would add half to a call's cost."""

from collections.abc import Awaitable, Mapping
from typing import Any

import msgspec
from starlette.types import Receive, Scope, Send

from agent_reach.api.callers import authenticate
from agent_reach.api.events import stream_reply
from agent_reach.api.large_requests import LargeRequest
from agent_reach.api.services import Services
from agent_reach.api.wire import address_of, headers_of, parse_json, read_body, respond, send_json
from agent_reach.calls.context import Request
from agent_reach.calls.stream import Stream
from agent_reach.calls.tracing import entry_for_unread, refusal_for
from agent_reach.identity.apps import App
from agent_reach.identity.authentication import USER_TOKEN, BadCredential, NotAllowed, Principal
from agent_reach.protocol.ids import trace_id_of, valid_traceparent, valid_tracestate
from agent_reach.protocol.jsonio import MEDIUM_BYTES
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.protocol.requests import MAX_BODY_BYTES, InvokeRequest, Label, Metadata, User


class Invoke:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services, headers, app = self._services, headers_of(scope), None
        trace_id, large, user = trace_id_of(headers.get("traceparent")), None, None
        try:
            body = await read_body(scope, receive, headers, MAX_BODY_BYTES)
            if services.pipeline.runner.is_crowded():
                await services.pipeline.runner.arrivals.join()
            principal = await authenticate(services, scope, headers, body, True)
            app = principal.app
            if len(body) > MEDIUM_BYTES:
                large = LargeRequest(app.tenant)
            document = await large.parse(body) if large else parse_json(body)
            about = document.get("metadata") if type(document) is dict else None
            token = about.pop("user_token", None) if type(about) is dict else None
            if token is not None or app.vouch_for_users or app.require_user or USER_TOKEN in headers:
                user_id = about.get("user_id") if type(about) is dict else None
                principal = await services.authenticator.with_user(principal, headers, token, user_id)
                user = principal.user
            request = request_of(principal, document, trace_id, headers, len(body))
        except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
            body, document = b"", None
            if large:
                large.end()
            await respond(await refused(services, scope, app, error, trace_id, user))(scope, receive, send)
            return

        def answer(reply: Reply) -> Awaitable[None]:
            return send_json(scope, send, reply) if reply.ok else respond(reply)(scope, receive, send)

        try:
            if request.stream:
                await stream_reply(services, request, scope, receive, send)
            else:
                await services.pipeline.serve(request, answer)
        finally:
            if large:
                large.end()


async def refused(
    services: Services,
    scope: Scope,
    app: App | None,
    error: Exception,
    trace_id: str,
    user: User | None = None,
) -> Reply:
    """The traced answer to a request that never became a call. It may be held back: let go of the body."""
    app = error.app if isinstance(error, NotAllowed) else app
    reply, address = refusal_for(error), address_of(scope)
    reply.trace_id = trace_id
    services.traces.add(entry_for_unread(app, reply, address, user))
    if not isinstance(error, BadCredential):
        return reply
    error.__traceback__ = None  # Its frames hold the body too.
    return await services.authenticator.throttle.slowed(reply, address)


def request_of(
    principal: Principal,
    document: Any,
    trace_id: str,
    headers: Mapping[str, str],
    size: int = 0,
) -> Request:
    try:
        request = msgspec.convert(document, InvokeRequest)
    except msgspec.ValidationError as error:
        raise malformed(error) from None
    metadata = request.metadata or Metadata()
    if key_header := headers.get("idempotency-key"):
        metadata.idempotency_key = _key(key_header, metadata.idempotency_key)
    if metadata.user_token is not None:
        raise Refusal("invalid_request", "Only an app's own call can prove a user. Leave user_token out.")
    if user := principal.user:
        if metadata.user_id not in (None, "", user.id):
            raise Refusal("invalid_request", "user_id is not the id of the proven user. Leave it out.")
        metadata.user_id = user.id
    parent = valid_traceparent(headers.get("traceparent"))
    return Request(
        principal,
        request.action,
        request.params,
        metadata,
        trace_id,
        request.mode,
        parent,
        headers.get("x-reach-nonce") if "x-reach-signature" in headers else None,
        size,
        Stream() if request.mode == "stream" else None,
        parent and valid_tracestate(headers.get("tracestate")),
    )


def malformed(error: msgspec.ValidationError) -> Refusal:
    shape = "A call is {action, params, mode, metadata}; see /openapi.json."
    return Refusal("invalid_request", f"{str(error)[:300]}. {shape}")


def _key(header: str, in_metadata: str | None) -> str:
    # The IETF draft quotes the value; most clients do not.
    key = header[1:-1] if len(header) > 2 and header[0] == header[-1] == '"' else header
    if in_metadata and in_metadata != key:
        raise Refusal("invalid_request", "The Idempotency-Key header and metadata differ. Send one key.")
    try:
        checked: str = msgspec.convert(key, Label)
    except msgspec.ValidationError:
        raise Refusal("invalid_request", "An Idempotency-Key has at most 255 printable characters.") from None
    return checked

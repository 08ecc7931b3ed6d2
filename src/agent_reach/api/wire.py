"""Reading requests and writing responses, the same way on every route."""

import asyncio
from functools import cache
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agent_reach.api.uploads import MAX_BYTES, Upload, Uploads
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal, Reply, http_status

# The server puts this key in the scope once all of the request is here, so that reading it needs no timer.
ARRIVED = "agent_reach.arrived"
# And this one: a function of the scope and a JSON body, which says whether it has sent them as a 200.
SEND_JSON = "agent_reach.send_json"
# A longer body is sent in slices of this size.
SLICE = 64 * 1024
BODY_TIMEOUT = 30.0
_MAX_DISCARDED = 32 * 1024 * 1024
_MAX_ADDRESS = 64


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return jsonio.dumps(content)


def respond(reply: Reply) -> Response:
    status, headers = http_status(reply), None
    if status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    elif status >= 400 and reply.error and reply.error.retry_after is not None:
        headers = {"Retry-After": str(-int(-reply.error.retry_after // 1))}
    return JsonResponse(reply, status, headers)


async def send_json(scope: Scope, send: Send, content: Any) -> None:
    """A 200, at less cost than a `Response`."""
    body = jsonio.dumps(content)
    if len(body) <= SLICE and SEND_JSON in scope and scope[SEND_JSON](scope, body):
        return
    headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def headers_of(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("utf-8", "replace") for name, value in scope["headers"]}


def address_of(scope: Scope) -> str:
    """The client's, which behind a trusted proxy is whatever text that proxy gave."""
    client = scope["client"]
    return client[0][:_MAX_ADDRESS] if client else "unknown"


def target_of(scope: Scope) -> str:
    """The path and query exactly as they were signed."""
    path, query = scope["raw_path"], scope["query_string"]
    target: bytes = path + b"?" + query if query else path
    return target.decode(errors="replace")


async def read_body(scope: Scope, receive: Receive, headers: dict[str, str], limit: int) -> bytes:
    declared = int(headers.get("content-length", 0))
    # On a connection that is about to close, an unread body would reset it before the refusal is read.
    hear_out = declared <= _MAX_DISCARDED and headers.get("connection", "").lower() == "close"
    if declared > limit and not (hear_out and "expect" not in headers):
        raise _too_large(limit)
    if 0 < declared <= limit and ARRIVED in scope and (whole := (await receive()).get("body")):
        return bytes(whole)
    uploads, upload = _uploads(limit), Upload(address_of(scope), asyncio.timeout(BODY_TIMEOUT))
    try:
        async with upload.timeout:
            while not upload.dropped:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                data, last = (
                    message.get("body", b"") if declared <= limit else b"",
                    not message.get("more_body"),
                )
                if len(upload.body) + len(data) > limit or (declared > limit and last):
                    raise _too_large(limit)
                if last and not upload.dropped:
                    return b"".join((upload.body, data))
                uploads.add(upload, data)
    except (TimeoutError, ClientDisconnect):
        if not upload.dropped:
            raise Refusal(
                "invalid_request", "The request's body did not arrive in full. Send it again."
            ) from None
    finally:
        uploads.end(upload)
    raise too_many_large()


@cache
def _uploads(limit: int) -> Uploads:
    """Apart for each limit, so that agents' uploads never push out an operator's."""
    return Uploads(max(MAX_BYTES, 2 * limit))


def too_many_large() -> Refusal:
    refusal = Refusal("unavailable", "Too many large requests are under way, so this was not run. Try again.")
    assert refusal.reply.error is not None
    refusal.reply.error.retry_after = 1
    return refusal


def parse_json(body: bytes) -> Any:
    try:
        return jsonio.loads(body)
    except jsonio.TooDeep as error:
        raise Refusal("invalid_request", f"The body's {error}. Send flatter params.") from None
    except jsonio.JsonError as error:
        raise Refusal(
            "invalid_request", f"The body is not valid JSON: {error}. Send one JSON object."
        ) from None


def _too_large(limit: int) -> Refusal:
    return Refusal(
        "too_large", f"The request is over {limit >> 20} MiB. Send less, and upload files to /v1/files."
    )

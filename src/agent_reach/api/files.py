"""An app uploads, downloads and deletes its files."""

import asyncio
import hashlib
import mimetypes
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.types import Message, Receive, Scope, Send
from typing_extensions import TypedDict

from agent_reach.api.base import REFUSALS, Caller, guarded_by
from agent_reach.api.callers import authenticate, session_in
from agent_reach.api.downloads import BINARY, download, download_of
from agent_reach.api.invoke import request_of
from agent_reach.api.services import Services
from agent_reach.api.wire import (
    ARRIVED,
    BODY_TIMEOUT,
    JsonResponse,
    headers_of,
    parse_json,
    respond,
    too_many_large,
)
from agent_reach.calls.redacted_files import redacted_file
from agent_reach.files.file import StoredFile
from agent_reach.identity.authentication import Principal
from agent_reach.observe.logs import current_trace
from agent_reach.protocol.files import ANY_BYTES, PREFIX, is_media_type
from agent_reach.protocol.names import READ_RESULT
from agent_reach.protocol.read_result import SCHEMA
from agent_reach.protocol.replies import Refusal, Reply

# For each tenant, in each process. Each holds its first bytes while it waits for the store.
MAX_UPLOADS = 64
# Bytes a second. An upload that falls `BODY_TIMEOUT` behind this pace is given up.
SLOWEST = 4096
_HEAR_OUT = 5.0
# What curl and urllib send when they are told no type.
_UNTOLD = ("", "application/x-www-form-urlencoded")
_PART = {"type": "object", "properties": {key: SCHEMA["properties"][key] for key in ("select", "offset")}}
_QUERY = {"content": {"application/json": {"schema": _PART}}}

Name = Annotated[str, Query(min_length=1, max_length=255, description="The file's name, such as report.pdf.")]
Digest = Annotated[
    str | None,
    Query(pattern="^[0-9a-fA-F]{64}$", description="Of the body, which is stored only if it matches."),
]


class File(TypedDict):
    file: str
    name: str
    content_type: str
    size: int


async def own_file(services: Services, principal: Principal, file_id: str) -> StoredFile:
    return (await services.file_store.find(principal.as_owner, [PREFIX + file_id]))[0]


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/files/{file_id}", response_class=Response, responses={200: {"content": BINARY}})
    async def download_file(caller: Caller, request: Request, file_id: str) -> Response:
        """The bytes of one of the app's files, as an attachment. Its id is what follows `reach://files/`."""
        file = await own_file(services, caller, file_id)
        await services.tracker.reading_file(caller, session_in(request.headers), file)
        redactor = services.whole_results.redactor_for(file, caller)
        if redactor and (
            shown := await redacted_file(services.file_store, file, caller.app.tenant, redactor)
        ):
            return await download_of(shown, file, lambda: not caller.refusal())
        return await download(services.file_store, file, lambda: not caller.refusal())

    @router.post("/files/{file_id}/query", response_model=Reply, openapi_extra={"requestBody": _QUERY})
    async def query_file(caller: Caller, request: Request, file_id: str) -> Response:
        """A part of a JSON or text file. The reply's `meta.next` is the body that gives the next part."""
        given = parse_json(body) if (body := await request.body()) else {}
        file = PREFIX + file_id
        if not isinstance(given, dict) or given.get("file", file) != file:
            raise Refusal("invalid_request", "The body is {select, offset}, for the file in the path.")
        about = {"session_id": session_in(request.headers)}
        document = {"action": READ_RESULT, "params": given | {"file": file}, "metadata": about}
        call = request_of(caller, document, current_trace.get() or "", headers_of(request.scope), len(body))
        return respond(await services.pipeline.invoke(call))

    @router.delete("/files/{file_id}")
    async def delete_file(caller: Caller, file_id: str) -> dict[str, str | bool]:
        """Answers `conflict` while a task needs the file."""
        file = await own_file(services, caller, file_id)
        await services.file_store.delete(file)
        return {"file": file.reference, "deleted": True}


def upload_routes(services: Services) -> APIRouter:
    """Apart from the others, because its caller is proven before a byte of the body is read."""
    under_way = Counter[str]()

    async def guard(request: Request, headers: dict[str, str]) -> bytes:
        if "x-reach-signature" in headers and "sha256" not in request.query_params:
            raise Refusal(
                "unauthenticated",
                "A signed upload needs the body's SHA-256 in its query, as `sha256`. "
                "Sign it as a request with an empty body.",
            )
        request.state.principal = await authenticate(services, request.scope, headers, b"")
        return b""

    @contextmanager
    def counted(tenant: str) -> Iterator[None]:
        if under_way[tenant] >= MAX_UPLOADS:
            raise too_many_large()
        under_way[tenant] += 1
        try:
            yield
        finally:
            under_way[tenant] -= 1

    class UploadRoute(guarded_by(guard)):  # type: ignore[misc]
        async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
            await super().handle(scope, receive, _minding_unread_body(scope, receive, send))

    router = APIRouter(prefix="/v1", route_class=UploadRoute, responses=REFUSALS)

    @router.post("/files", response_model=File, openapi_extra={"requestBody": {"content": BINARY}})
    async def upload_file(request: Request, caller: Caller, name: Name, sha256: Digest = None) -> Response:
        """Stores the body for a day. Pass the answer's `file` in a call's params."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise Refusal("invalid_request", "Send the file's own bytes, with no Content-Encoding.")
        content_type = _type_of(request.headers.get("content-type", ""), name)
        size = int(request.headers["content-length"]) if "content-length" in request.headers else None
        with counted(caller.app.tenant):
            chunks = _body(request.receive, caller, sha256)
            file = await services.file_store.write(caller.as_owner, name, content_type, chunks, size=size)
        return JsonResponse(file.as_data())

    return router


def _type_of(given: str, name: str) -> str:
    essence = given.partition(";")[0].strip().lower()
    if essence in _UNTOLD:
        guessed, packed = mimetypes.guess_type(f"file.{name.rpartition('.')[2]}")
        return guessed if guessed and not packed else ANY_BYTES
    if essence == "multipart/form-data":
        raise Refusal(
            "invalid_request", "Send the file as the body, not in a form: curl --data-binary @FILE."
        )
    if not is_media_type(given):
        raise Refusal("invalid_request", "Content-Type must be a media type, such as application/pdf.")
    return given


async def _body(receive: Receive, caller: Principal, sha256: str | None) -> AsyncIterator[bytes]:
    """Raises `Refusal` before its end if the bytes must not be kept."""
    digest, time_left, more = hashlib.sha256(), BODY_TIMEOUT, True
    while more:
        began, message = time.monotonic(), None
        with suppress(TimeoutError):
            async with asyncio.timeout(time_left):
                message = await receive()
        if message is None or message["type"] == "http.disconnect":
            raise Refusal("invalid_request", "The file did not arrive in full. Send it again.")
        if refusal := caller.refusal():
            raise refusal
        chunk, more = message.get("body", b""), message.get("more_body", False)
        time_left = min(time_left - (time.monotonic() - began) + len(chunk) / SLOWEST, BODY_TIMEOUT)
        if sha256:
            digest.update(chunk)
        yield chunk
    if sha256 and digest.hexdigest() != sha256.lower():
        raise Refusal("invalid_request", "The body does not match `sha256`, so nothing was stored.")


def _minding_unread_body(scope: Scope, receive: Receive, send: Send) -> Send:
    """A refusal leaves at once and ends its connection, on which the rest of the body may or may not come.

    What does come is thrown away for a moment: closing on it would reset a client that has yet to read.
    """
    refused = False

    async def sending(message: Message) -> None:
        nonlocal refused
        if message["type"] == "http.response.start":
            if refused := message["status"] != 200 and ARRIVED not in scope:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
        elif refused:
            await send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEAR_OUT):
                    while ARRIVED not in scope and (await receive()).get("more_body"):
                        pass
            message = {"type": "http.response.body"}
        await send(message)

    return sending

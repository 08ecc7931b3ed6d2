"""The gateway's own files as resources. Their owner can read them, and no list names them."""

import base64
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agent_reach.api.services import Services
from agent_reach.calls.context import Request
from agent_reach.calls.redacted_files import redacted_file
from agent_reach.calls.room import Room
from agent_reach.files.file import StoredFile
from agent_reach.files.text import is_binary_type, is_text_type, label_of
from agent_reach.identity.authentication import Principal
from agent_reach.net.offload import in_turn
from agent_reach.protocol.files import PREFIX, references_in
from agent_reach.protocol.names import READ_RESULT
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.protocol.resource_uris import MAX_READ_BYTES

# As base64, such a file is as large as a server's resource may be.
MAX_FILE_BYTES = MAX_READ_BYTES * 3 // 4
_MAX_LINKS = 20


def with_downloads(services: Services, principal: Principal, reply: Reply) -> Reply:
    """For an OAuth client, whose user opens these addresses in a browser."""
    if principal.consent is None:
        return reply
    below = f"{services.public_url}/me/files/{principal.app.id}/"
    links = {each: below + each.removeprefix(PREFIX) for each in references_in(reply.data)[:_MAX_LINKS]}
    return replace(reply, meta=(reply.meta or {}) | {"downloads": links}) if links else reply


async def read_file(services: Services, request: Request, reference: str) -> Reply:
    return await services.pipeline.read_file(request, partial(_read, services, request, reference))


async def _read(services: Services, request: Request, reference: str) -> Reply:
    principal, tenant = request.principal, request.principal.app.tenant
    [file] = await services.file_store.find(principal.as_owner, [reference])
    await services.tracker.reading_file(principal, request.metadata.session_id, file)
    if file.size > MAX_FILE_BYTES:
        raise Refusal(
            "too_large",
            f"This file has {file.size:,} bytes, and a resource at most {MAX_FILE_BYTES:,}. "
            f"Download it from /v1/files/{file.id}, or pass its reference to a tool.",
        )
    redactor = services.whole_results.redactor_for(file, principal)
    raw = await redacted_file(services.file_store, file, tenant, redactor) if redactor else None
    room = Room(tenant, urgent=False)
    try:
        await room.make(size := max(file.size, 1), size)
        raw = raw or b"".join([part async for part in services.file_store.read(file)])
        content = await in_turn(tenant, size, _content, file, raw)
    finally:
        room.leave()
    # Such as an archive, whose texts are not checked.
    if redactor and "blob" in content and not is_binary_type(label_of(file.content_type)[0]):
        raise Refusal("forbidden", f"The policy may hide values in this file. Read it with {READ_RESULT}.")
    if refusal := principal.refusal():
        raise refusal
    return Reply("success", {"contents": [{"uri": file.reference, "mimeType": file.content_type, **content}]})


def _content(file: StoredFile, raw: bytes) -> dict[str, Any]:
    """A text only where that gives the same bytes back."""
    kind, charset = label_of(file.content_type)
    if is_text_type(kind) and charset in ("utf-8", "utf8", "us-ascii") and b"\0" not in raw:
        with suppress(UnicodeDecodeError):
            return {"text": raw.decode()}
    return {"blob": base64.b64encode(raw).decode()}

"""A stored file as an HTTP answer, the same for an agent and for a person's browser."""

import asyncio
import base64
import hashlib
import logging
import re
import unicodedata
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agent_reach.files.file import StoredFile
from agent_reach.files.store import FileStore, chunks_of
from agent_reach.protocol.files import ANY_BYTES, is_media_type

log = logging.getLogger(__name__)

BINARY: dict[str, Any] = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
# A file may be anyone's HTML or script. No browser may show it, run it or lend it to another site.
_INERT = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    # Or nginx would keep the bytes on its disk, unencrypted.
    "X-Accel-Buffering": "no",
}


async def download(file_store: FileStore, file: StoredFile, allowed: Callable[[], bool]) -> Response:
    """The caller has decided who may have it. `allowed` says, before each part, whether they still may."""
    parts = file_store.read(file)
    # Ahead of the status line, so that a file that cannot be read at all gets a refusal.
    return _Download(file, await anext(parts, b""), parts, allowed)


async def download_of(content: bytes, file: StoredFile, allowed: Callable[[], bool]) -> Response:
    """As `download`, with redacted bytes in the place of the file's own."""

    async def parts() -> AsyncGenerator[bytes, None]:
        async for part in chunks_of(content):
            yield part

    digest = await asyncio.to_thread(hashlib.sha256, content)
    file, rest = replace(file, size=len(content), sha256=digest.hexdigest()), parts()
    response = _Download(file, await anext(rest, b""), rest, allowed)
    response.headers["X-Reach-Redacted"] = "true"
    return response


def disposition(name: str) -> str:
    """RFC 6266. A name can neither leave its header, name a folder, nor hide its ending by reversing text."""
    shown = "".join("_" if each in "/\\" or unicodedata.category(each)[0] == "C" else each for each in name)
    plain = re.sub(r"[^\w .()+,=@-]", "_", shown, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(shown, safe='')}"


class _Download(Response):
    """One that fails ends short of its Content-Length, on a closed connection, which every client notices."""

    def __init__(
        self, file: StoredFile, first: bytes, rest: AsyncGenerator[bytes, None], allowed: Callable[[], bool]
    ) -> None:
        headers = {
            "Content-Type": file.content_type if is_media_type(file.content_type) else ANY_BYTES,
            "Content-Length": str(file.size),
            "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(file.sha256)).decode()}:",
            "Content-Disposition": disposition(file.name),
        }
        super().__init__(headers=headers | _INERT)
        self._part, self._rest, self._allowed = first, rest, allowed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gone = asyncio.ensure_future(_disconnect(receive))
        try:
            async with aclosing(self._rest):
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                while self._part:
                    if gone.done() or not self._allowed():
                        return
                    await send({"type": "http.response.body", "body": self._part, "more_body": True})
                    self._part = await anext(self._rest, b"")
                await send({"type": "http.response.body"})
        except Exception as error:  # noqa: BLE001 - the status line has left, so there is no refusal to give
            log.warning("A download was broken off: %r", error)
        finally:
            gone.cancel()


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass

"""Reads an accepted answer into memory if it is text, and streams it into a file if it is not."""

import asyncio
import mimetypes
import re
from collections.abc import AsyncIterator, Callable

from aiohttp.helpers import parse_mimetype

from agent_reach.connectors import tolerant
from agent_reach.connectors.base import MAX_UPSTREAM_BYTES, Invocation
from agent_reach.connectors.http.labels import file_name, is_attachment, labelled, media_of
from agent_reach.connectors.http.manifest import HttpAction
from agent_reach.files.file import FileRefused, StoredFile
from agent_reach.files.signatures import SIGNATURES, type_by_signature
from agent_reach.net.bodies import MakeRoom
from agent_reach.net.client import Response
from agent_reach.protocol.files import ANY_BYTES
from agent_reach.protocol.jsonio import LARGE_BYTES, MEDIUM_BYTES

# So much of an answer is seen before it is taken for a file, and so much of one that `error_when` must judge.
_SAMPLE = 64 * 1024
_LONGEST_ERROR = 1024 * 1024
_OPENS_DATA = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[\[{<]").match
# Whatever follows, and in whatever charset.
_IS_DATA = re.compile(rb'\s*(?:\{\s*"\w|\[\s*\{\s*"|<\?xml\s)').match
_NOT_IN_TEXT = re.compile("[\0-\x08]").search
_NO_CONTENT = (204, 205)
_TOO_LARGE = (
    f"the answer is larger than {MAX_UPSTREAM_BYTES:,} bytes. "
    "Ask for less, or have `response.file: true` set on the action, which gives it as a file"
)
_UNEXPECTED = (
    "the answer is a file, not text with the fields that the action's `select` or `output_schema` names. "
    "If a file is right, set `response.file: true`"
)


class Download:
    """One answer's body, of which `start` is read already. `is_error` finds a refusal in a short one."""

    def __init__(
        self,
        response: Response,
        invocation: Invocation,
        start: bytes,
        encoding: str | None,
        is_error: Callable[[bytes], bool] | None,
    ) -> None:
        assert isinstance(invocation.action, HttpAction)
        self._response, self._invocation, self._action = response, invocation, invocation.action
        self._encoding, self._is_error = encoding, is_error
        self._content_type = response.headers.get("Content-Type", "")
        self._size = None if "Content-Encoding" in response.headers else response.content_length
        self._held = bytearray(start)
        self._label = labelled(self._content_type)
        # It is taken for a file, even if it is then lost.
        self.is_file = self._label == "file" or (self._action.gives_file and is_error is None)
        self.refusal: FileRefused | None = None

    async def read(self, make_room: MakeRoom | None) -> bytes | StoredFile:
        """Raises `FileRefused`, and what reading the response does."""
        try:
            text = await self._text(make_room)
            self.is_file = text is None and self._action.allows_file
            return await self._store() if text is None else text
        except FileRefused as refusal:
            self.refusal = refusal
            raise

    async def _text(self, make_room: MakeRoom | None) -> bytes | None:
        """None for a file, whose start is then held."""
        response, held, action = self._response, self._held, self._action
        if response.method == "HEAD" or response.status in _NO_CONTENT:
            return b""
        await self._hold(_SAMPLE)
        if held.startswith(SIGNATURES):
            return None
        if action.gives_file or (held and self._label == "file"):
            # A download route often sets its type first, and then fails.
            return await self._refusing_body() if _OPENS_DATA(held) or self._label == "text" else None
        # Text in another charset is no file, unless the system says so. Its error names `encoding`.
        doubtful = action.allows_file and (self._label == "unknown" or is_attachment(response.headers))
        if doubtful and not self._is_text(bytes(held)):
            return await self._refusing_body() if _OPENS_DATA(held) else None
        whole = response.content.at_eof()
        if not await self._hold_all(make_room):
            if doubtful and self._label == "unknown" and not _OPENS_DATA(held):
                return None
            raise FileRefused("too_large", _TOO_LARGE)
        body = bytes(held)
        held.clear()
        if (
            doubtful
            and not whole
            and not _OPENS_DATA(body)
            and not await asyncio.to_thread(self._is_text, body)
        ):
            held += body
            return None
        return body

    async def _refusing_body(self) -> bytes | None:
        if self._is_error is None:
            return None
        await self._hold(_LONGEST_ERROR if _OPENS_DATA(self._held) else _SAMPLE)
        if not self._response.content.at_eof():
            return None
        body = bytes(self._held)
        return body if await asyncio.to_thread(self._is_error, body) else None

    async def _hold(self, size: int) -> None:
        while len(self._held) < size and await self._more():
            pass

    async def _more(self) -> bytes:
        chunk = await self._response.content.readany()
        self._held += chunk
        return chunk

    async def _hold_all(self, make_room: MakeRoom | None) -> bool:
        """False if it is too large."""
        room = LARGE_BYTES
        while max(size := len(self._held), self._size or 0) <= MAX_UPSTREAM_BYTES:
            if self._response.content.at_eof():
                return True
            if size > room and make_room:
                room = await make_room(size, self._size)
            if size > LARGE_BYTES:
                # All of a compressed body may be here already, and then reading it never waits.
                await asyncio.sleep(0)
            await self._more()
        return False

    def _is_text(self, body: bytes) -> bool:
        if _IS_DATA(body) or (self._action.request.xml and body.startswith(b"<")):
            return True
        charset = parse_mimetype(self._content_type).parameters.get("charset")
        try:
            text, mended = tolerant.decode(body, self._encoding or charset)
        except tolerant.Undecodable:
            return False
        if self._label == "text" or charset or not self._content_type:
            return "\0" not in text
        # The last character of a sample may be cut in two.
        faulty = mended and ("\ufffd" in text[:-3] or self._response.content.at_eof())
        return not (faulty or _NOT_IN_TEXT(text))

    async def _store(self) -> StoredFile:
        if not self.is_file:
            raise FileRefused("invalid_result", _UNEXPECTED)
        response, content_type = self._response, self._content_type.strip()
        disposition = response.headers.get("Content-Disposition", "")
        if self._label == "text" and self._held.startswith(SIGNATURES):
            content_type = type_by_signature(self._held) or ""
        elif media_of(content_type) in ("", ANY_BYTES):
            content_type = type_by_signature(self._held) or content_type
        name = file_name(disposition, response.url.raw_path, content_type, self._encoding)
        return await self._invocation.files.write(
            name, _type_for(name, content_type, self._encoding), self._rest(), self._size
        )

    async def _rest(self) -> AsyncIterator[bytes]:
        held = self._held
        while held:
            yield bytes(held[:MEDIUM_BYTES])
            del held[:MEDIUM_BYTES]
        while chunk := await self._response.content.readany():
            yield chunk


def _type_for(name: str, content_type: str, encoding: str | None) -> str:
    """Of its parameters only a text's charset is kept, or the manifest's. Servers add one to anything."""
    media = media_of(content_type)
    if not re.fullmatch(r"[\w.+-]{1,60}/[\w.+-]{1,120}", media, re.ASCII):
        guessed, packed = mimetypes.guess_type(name)
        media = guessed if guessed and not packed else ANY_BYTES
    charset = encoding or parse_mimetype(content_type).parameters.get("charset", "")
    known = labelled(media) == "text" and re.fullmatch(r"[\w-]{1,40}", charset, re.ASCII)
    return f"{media}; charset={charset}" if known else media

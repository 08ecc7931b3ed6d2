"""Which params of a request take files, and how a file gets into a base64 field of JSON or XML."""

import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from typing import Any

from agent_reach.connectors.base import Files
from agent_reach.connectors.http.bodies import InBase64, Piece, Streamed
from agent_reach.connectors.http.request import PLACEHOLDER, HttpRequest
from agent_reach.files.file import StoredFile
from agent_reach.manifest.expressions import fields_below
from agent_reach.protocol import file_paths
from agent_reach.protocol.file_paths import FilePath
from agent_reach.protocol.files import ANY_BYTES, PREFIX, is_reference
from agent_reach.schema.files import base64_fields


class NamedFiles:
    """Stands in for `Files` while a request is only tried out, and notes the references that it takes."""

    def __init__(self) -> None:
        self.references: dict[str, None] = {}

    def given(self, reference: str) -> StoredFile:
        self.references[reference] = None
        return StoredFile(reference.removeprefix(PREFIX), "file", ANY_BYTES, 0, "")

    def read(self, file: StoredFile) -> AsyncGenerator[bytes, None]:
        raise TypeError("a request that is tried out is not sent")

    async def write(
        self, name: str, content_type: str, chunks: AsyncIterable[bytes], size: int | None = None
    ) -> StoredFile:
        raise TypeError("a request that is tried out has no answer")


def decoded_params(request: HttpRequest) -> list[FilePath]:
    """Those whose bytes are a raw body or a part, unless an expression computes which they are."""
    paths = (
        file_paths.parsed(each.strip()) for source in request.encoded_sources() for each in source.split("||")
    )
    return [path[1:] for path in paths if path and path[0] == "params" and path[1:]]


def spliced_params(request: HttpRequest, schema: dict[str, Any]) -> list[FilePath]:
    """Those that are declared as base64, and go as that into a JSON or XML body and nowhere else."""
    in_body = request.method not in ("GET", "HEAD", "DELETE") or request.json_body or request.xml
    if not in_body or any(each is not None for each in (request.form, request.multipart, request.raw)):
        return []
    elsewhere = {*(name.removesuffix("+") for name in PLACEHOLDER.findall(request.path)), *request.omit}
    for value in request.outside_body():
        elsewhere.update(fields_below(value.source, "params") or ())
    return [path for path in base64_fields(schema) if path and path[0] not in elsewhere]


class Gaps:
    """The params with a mark in place of each reference, and the body with a file in place of each mark."""

    def __init__(self, params: dict[str, Any], paths: Sequence[FilePath]) -> None:
        self._mark = secrets.token_hex(12)
        self.references: list[str] = []
        for path in paths:
            params = file_paths.replaced(params, path, self._marked)
        self.params = params

    def _marked(self, value: Any, holder: dict[str, Any]) -> Any:
        if not is_reference(value):
            return value
        self.references.append(value)
        return f"{self._mark}{len(self.references) - 1:08}"

    def filled(self, body: bytes, files: Files) -> Streamed | None:
        """None if a mark is missing or changed, as an expression or a charset may have done."""
        pieces = re.split(self._mark.encode() + rb"([0-9]{8})", body)
        if set(map(int, pieces[1::2])) != set(range(len(self.references))):
            return None
        filled: list[Piece] = [pieces[0]]
        for number, after in zip(pieces[1::2], pieces[2::2], strict=True):
            filled += [InBase64(files.given(self.references[int(number)])), after]
        return Streamed(filled, files)

"""An HTTP request as an operator is shown it. No credential is borrowed for that."""

from contextlib import suppress
from typing import Any

from yarl import URL

from agent_reach.connectors.base import Invocation, Outgoing
from agent_reach.connectors.http.auth import places_in, put_header
from agent_reach.connectors.http.bodies import InBase64, Multipart, Piece, Streamed, size_of
from agent_reach.connectors.http.body_fields import fields_of
from agent_reach.connectors.http.exchange import Request, with_field
from agent_reach.connectors.http.service import HttpService
from agent_reach.connectors.http.signing import Signature, in_order
from agent_reach.connectors.http.styles import escaped
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.protocol import jsonio


def described(service: HttpService, request: Request, invocation: Invocation) -> Outgoing:
    headers, base = request.headers, URL(service.base_url)
    headers.update(invocation.trace_headers())
    auth = service.auth_entries()
    for part, name, shown in (place for use in auth for place in use.places()):
        if part == "header":
            put_header(headers, name, shown)
    in_query, in_body = places_in("query", auth), places_in("field", auth)
    taken = tuple(f"{escaped(name)}=" for name in in_query | in_body)
    for use in in_order(auth) if in_body else ():
        has_fields = fields_of(request.body, headers.get("Content-Type", ""))
        if isinstance(use, Signature) and not has_fields:
            in_query |= places_in("field", [use])
            continue
        for name in places_in("field", [use]):
            try:
                request = with_field(request, name, REDACTED)
            except CredentialError as error:
                raise ValueError(str(error)) from None
    pairs = [pair for pair in request.query.split("&") if pair and not pair.startswith(taken)]
    query = "&".join([*pairs, *(f"{escaped(name)}={REDACTED}" for name in in_query)])
    path = base.raw_path.rstrip("/") + request.path if request.path else base.raw_path
    for key in places_in("path", auth).values():
        path = f"{path.rstrip('/')}/{key}"
    body: Any = request.body
    if isinstance(body, Multipart):
        headers["Content-Type"], body = "multipart/form-data", _parts(body)
    elif isinstance(body, Streamed):
        body = b"".join(map(_shown, body.pieces))
    if isinstance(body, bytes):
        body = body_of(body, headers.get("Content-Type", ""))
    return Outgoing(request.method, f"{base.origin()}{path}{query and '?'}{query}", dict(headers), body)


def body_of(raw: bytes, content_type: str) -> Any:
    if "json" in content_type:
        with suppress(jsonio.JsonError):
            return jsonio.loads(raw)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return f"[{len(raw)} bytes]"


def _shown(piece: Piece) -> bytes:
    if isinstance(piece, bytes):
        return piece
    file, form = (piece.file, " in base64") if isinstance(piece, InBase64) else (piece, "")
    return f"[the bytes of {file.reference}{form}]".encode()


def _parts(form: Multipart) -> str:
    """A file's content is left out."""
    parts = []
    for field in form.fields:
        if field.filename is None or not isinstance(field.content, bytes):
            content = _shown(field.content).decode()
        else:
            content = f"[{size_of(field.content)} bytes of {field.media}]"
        parts.append(f"{field.disposition}\n\n{content}")
    return "\n\n".join(parts)

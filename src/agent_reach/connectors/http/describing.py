"""An HTTP request as an operator is shown it. No credential is borrowed for that."""

from contextlib import suppress
from typing import Any

from aiohttp import FormData, MultipartWriter
from multidict import CIMultiDict
from yarl import URL

from agent_reach.connectors.base import Invocation, Outgoing
from agent_reach.connectors.http.auth import ApiKey, Basic
from agent_reach.connectors.http.exchange import Request
from agent_reach.connectors.http.service import HttpService
from agent_reach.connectors.http.signing import Hmac
from agent_reach.connectors.http.styles import escaped
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.protocol import jsonio


def described(service: HttpService, request: Request, invocation: Invocation) -> Outgoing:
    headers, base = request.headers, URL(service.base_url)
    headers.update(invocation.trace_headers())
    in_headers, in_query = credential_places(service.auth)
    headers.update(in_headers)
    taken = tuple(f"{escaped(name)}=" for name in in_query)
    pairs = [pair for pair in request.query.split("&") if pair and not pair.startswith(taken)]
    query = "&".join([*pairs, *(name + REDACTED for name in taken)])
    path = base.raw_path.rstrip("/") + request.path if request.path else base.raw_path
    body = _parts(request.body, headers) if isinstance(request.body, FormData) else request.body
    if isinstance(body, bytes):
        body = body_of(body, headers.get("Content-Type", ""))
    return Outgoing(request.method, f"{base.origin()}{path}{query and '?'}{query}", dict(headers), body)


def credential_places(auth: Any) -> tuple[dict[str, str], list[str]]:
    """The headers that `auth` sets, and the names that it adds to the query."""
    if auth is None:
        return {}, []
    if isinstance(auth, Hmac):
        return dict.fromkeys(auth.headers, REDACTED), list(auth.query)
    if isinstance(auth, ApiKey):
        return ({}, [auth.query]) if auth.query else ({str(auth.header): auth.prefix + REDACTED}, [])
    return {"Authorization": f"{'Basic' if isinstance(auth, Basic) else 'Bearer'} {REDACTED}"}, []


def body_of(raw: bytes, content_type: str) -> Any:
    if "json" in content_type:
        with suppress(jsonio.JsonError):
            return jsonio.loads(raw)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return f"[{len(raw)} bytes]"


def _parts(form: FormData, headers: CIMultiDict[str]) -> str:
    """A file's content is left out."""
    payload, parts = form(), []
    headers["Content-Type"] = "multipart/form-data"
    for part, _, _ in payload if isinstance(payload, MultipartWriter) else ():
        named = part.headers["Content-Disposition"]
        content = f"[{part.size} bytes of {part.content_type}]" if "filename=" in named else part.decode()
        parts.append(f"Content-Disposition: {named}\n\n{content}")
    return "\n\n".join(parts)

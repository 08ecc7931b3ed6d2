"""`auth: {type: hmac}`: an app key, and a signature over the request as it is sent."""

import base64
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args
from urllib.parse import parse_qsl

from aiohttp import FormData, MultipartWriter, parse_content_disposition
from multidict import CIMultiDict
from pydantic import StringConstraints, model_validator

from agent_reach.connectors.http.auth import CredentialUse
from agent_reach.connectors.http.request import HeaderName, HeaderText
from agent_reach.connectors.http.styles import CONTROL, Pairs, escaped
from agent_reach.credentials.errors import CredentialError

Algorithm = Literal["sha256", "sha1", "sha512", "md5"]
_Text = Annotated[str, StringConstraints(min_length=1)]
_FIELD = re.compile(r"\{(\w+)\}")


@dataclass(slots=True)
class Signable:
    method: str
    host: str
    # It and the query are already encoded.
    path: str
    query: str
    headers: CIMultiDict[str]
    body: bytes | None
    # A multipart body's fields, without its files.
    fields: Pairs

    def params(self) -> Pairs:
        """Decoded and sorted, without the empty ones: as open platforms sign them."""
        is_form = self.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded")
        form = parse_qsl(self.body.decode(errors="replace")) if is_form and self.body else self.fields
        return sorted(pair for pair in parse_qsl(self.query) + form if pair[1])


async def rendered(body: bytes | FormData | None, headers: CIMultiDict[str]) -> tuple[bytes | None, Pairs]:
    """The bytes to sign and send, and the text fields if it is multipart."""
    if not isinstance(body, FormData):
        return body, []
    payload, fields = body(), []
    headers["Content-Type"] = payload.content_type
    for part, _, _ in payload if isinstance(payload, MultipartWriter) else ():
        named = parse_content_disposition(part.headers["Content-Disposition"])[1]
        if "filename" not in named:
            fields.append((named.get("name", ""), part.decode()))
    return await payload.as_bytes(), fields


def _encoded(digest: bytes, encoding: str) -> str:
    if encoding == "base64":
        return base64.b64encode(digest).decode()
    return digest.hex().upper() if encoding == "upper_hex" else digest.hex()


def _body_hash(algorithm: str, encoding: str) -> Callable[[Signable], str]:
    return lambda request: _encoded(hashlib.new(algorithm, request.body or b"").digest(), encoding)


# What may be sent beside the signature, as well as signed.
_ABOUT_REQUEST: dict[str, Callable[[Signable], str]] = {
    "method": lambda request: request.method,
    "host": lambda request: request.host,
    "path": lambda request: request.path,
    "content_type": lambda request: request.headers.get("Content-Type", ""),
    **{f"body_{name}": _body_hash(name, "hex") for name in get_args(Algorithm)},
    **{f"body_{name}_base64": _body_hash(name, "base64") for name in get_args(Algorithm)},
}
# These take in what `query` adds, so they exist only once that is filled.
_ABOUT_QUERY: dict[str, Callable[[Signable], str]] = {
    "query": lambda request: request.query,
    "path_and_query": lambda request: request.path + (request.query and f"?{request.query}"),
    "sorted_query": lambda request: "&".join(
        sorted(request.query.split("&"), key=lambda p: p.partition("="))
    ),
    "sorted_params": lambda request: "&".join(map("=".join, request.params())),
    "packed_params": lambda request: "".join(map("".join, request.params())),
}
_SHARED = {"app_key", "timestamp", "timestamp_ms", "nonce", *_ABOUT_REQUEST}


class Hmac(CredentialUse):
    type: Literal["hmac"]
    # Without it, a credential reads `key:secret` if a template has {app_key}.
    app_key: HeaderText | None = None
    message: _Text
    algorithm: Algorithm = "sha256"
    encoding: Literal["hex", "upper_hex", "base64"] = "hex"
    headers: dict[HeaderName, HeaderText] = {}
    query: dict[_Text, str] = {}

    @model_validator(mode="after")
    def _usable_templates(self) -> Self:
        sent = " ".join([*self.headers.values(), *self.query.values()])
        for where, template, known in (
            ("`message`", self.message, {*_SHARED, *_ABOUT_QUERY, "body", "secret"}),
            ("`headers` and `query`", sent, {*_SHARED, "signature"}),
        ):
            if unknown := set(_FIELD.findall(template)) - known:
                raise ValueError(f"{where} cannot have {{{min(unknown)}}}; use {', '.join(sorted(known))}")
        if "{signature}" not in sent:
            raise ValueError('say where the signature goes, such as `headers: {X-Signature: "{signature}"}`')
        return self

    def sign(self, credential: str, request: Signable) -> tuple[str, tuple[str, ...]]:
        """Sets the headers. Gives the query to send, and the secret if it is only part of the credential."""
        app_key, secret = self._split(credential)
        now = time.time_ns() // 1_000_000
        values = {"app_key": app_key, "secret": secret, "nonce": secrets.token_hex(16)}
        values |= {"timestamp": str(now // 1000), "timestamp_ms": str(now)}

        def value(name: str) -> str:
            if name not in values:
                values[name] = (_ABOUT_REQUEST.get(name) or _ABOUT_QUERY[name])(request)
            return values[name]

        def place(*, with_signature: bool) -> None:
            for name, template in self.headers.items():
                if ("{signature}" in template) == with_signature:
                    request.headers[name] = _FIELD.sub(lambda field: value(field[1]), template)
            for name, template in self.query.items():
                if ("{signature}" in template) == with_signature:
                    text = _FIELD.sub(lambda field: value(field[1]), template)
                    request.query += f"{'&' if request.query else ''}{escaped(name)}={escaped(text)}"

        place(with_signature=False)
        mac = hmac.new(secret.encode(), digestmod=self.algorithm)
        for index, piece in enumerate(_FIELD.split(self.message)):
            if index % 2 == 0:
                mac.update(piece.encode())
            else:
                mac.update(request.body or b"" if piece == "body" else value(piece).encode())
        values["signature"] = _encoded(mac.digest(), self.encoding)
        place(with_signature=True)
        return request.query, () if secret == credential else (secret,)

    def _split(self, credential: str) -> tuple[str, str]:
        templates = (self.message, *self.headers.values(), *self.query.values())
        if self.app_key is not None or not any("{app_key}" in each for each in templates):
            return self.app_key or "", credential
        app_key, _, secret = credential.partition(":")
        if not secret or CONTROL.search(app_key):
            raise CredentialError(
                f"The credential {self.credential} must read key:secret, unless `auth` has an app_key"
            )
        return app_key, secret

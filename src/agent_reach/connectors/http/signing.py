"""`auth: {type: hmac}`: an app key, and a signature over the request as it is sent."""

import asyncio
import base64
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args
from urllib.parse import parse_qsl

from multidict import CIMultiDict
from pydantic import StringConstraints, model_validator

from agent_reach.connectors.http.auth import CredentialUse, Place
from agent_reach.connectors.http.bodies import Streamed
from agent_reach.connectors.http.request import HeaderName, HeaderText
from agent_reach.connectors.http.styles import CONTROL, Pairs, escaped
from agent_reach.credentials.errors import CredentialError
from agent_reach.net.http_connection import BodyUnavailable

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
    body: bytes | Streamed | None
    # A multipart body's fields, without its files.
    fields: Pairs

    def params(self) -> Pairs:
        """Decoded and sorted, without the empty ones: as open platforms sign them."""
        is_form = self.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded")
        form = (
            parse_qsl(self.body.decode(errors="replace"))
            if is_form and isinstance(self.body, bytes)
            else self.fields
        )
        return sorted(pair for pair in parse_qsl(self.query) + form if pair[1])


async def _feed(update: Callable[[bytes], None], body: bytes | Streamed | None) -> None:
    if not isinstance(body, Streamed):
        update(body or b"")
        return
    try:
        async with aclosing(body.chunks()) as chunks:
            async for chunk in chunks:
                await asyncio.to_thread(update, chunk)
    except Exception as error:
        raise BodyUnavailable from error


def _encoded(digest: bytes, encoding: str) -> str:
    if encoding == "base64":
        return base64.b64encode(digest).decode()
    return digest.hex().upper() if encoding == "upper_hex" else digest.hex()


_BODY_HASHES = {
    f"body_{name}{ending}": (name, encoding)
    for name in get_args(Algorithm)
    for ending, encoding in (("", "hex"), ("_base64", "base64"))
}
# What may be sent beside the signature, as well as signed.
_ABOUT_REQUEST: dict[str, Callable[[Signable], str]] = {
    "method": lambda request: request.method,
    "host": lambda request: request.host,
    "path": lambda request: request.path,
    "content_type": lambda request: request.headers.get("Content-Type", ""),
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
_SHARED = {"app_key", "timestamp", "timestamp_ms", "nonce", *_ABOUT_REQUEST, *_BODY_HASHES}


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

    def places(self) -> list[Place]:
        return [Place("header", name) for name in self.headers] + [
            Place("query", name) for name in self.query
        ]

    async def sign(self, credential: str, request: Signable) -> tuple[str, tuple[str, ...]]:
        """Sets the headers. Gives the query to send, and the secret if it is only part of the credential."""
        app_key, secret = self._split(credential)
        values = {"app_key": app_key, "secret": secret, "nonce": secrets.token_hex(16)}
        templates = " ".join([self.message, *self.headers.values(), *self.query.values()])
        for name in _BODY_HASHES.keys() & _FIELD.findall(templates):
            algorithm, encoding = _BODY_HASHES[name]
            await _feed((digest := hashlib.new(algorithm)).update, request.body)
            values[name] = _encoded(digest.digest(), encoding)
        now = time.time_ns() // 1_000_000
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
            elif piece == "body":
                await _feed(mac.update, request.body)
            else:
                mac.update(value(piece).encode())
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

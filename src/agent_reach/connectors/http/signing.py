"""`auth: {type: hmac}` and `{type: hash}`: an app key, and a signature over the request as it is sent."""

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

from agent_reach.connectors.http.auth import CredentialUse, FieldName, Place, Use
from agent_reach.connectors.http.bodies import Streamed
from agent_reach.connectors.http.body_fields import FORM, BodyFields, fields_of, with_pairs
from agent_reach.connectors.http.request import HeaderName, HeaderText
from agent_reach.connectors.http.styles import CONTROL, Pairs
from agent_reach.credentials.errors import CredentialError
from agent_reach.net.http_connection import BodyUnavailable

Algorithm = Literal["sha256", "sha1", "sha512", "md5"]
_Text = Annotated[str, StringConstraints(min_length=1)]
_FIELD = re.compile(r"\{(\w+|params\.[\w.-]+)\}")
_CHINA = 8 * 3600
_HASHED_AT_ONCE = 256 * 1024


@dataclass(slots=True)
class Signable:
    """Signing may change its path, query, headers and body. They are then sent as they are."""

    method: str
    host: str
    # It and the query are already encoded.
    path: str
    query: str
    headers: CIMultiDict[str]
    body: bytes | Streamed | None
    # A multipart body's fields, without its files.
    fields: Pairs
    # Set by a signature that has `fields`.
    top_level: BodyFields | None = None

    def params(self) -> Pairs:
        """Decoded and sorted, without the empty ones: as open platforms sign them."""
        is_form = self.headers.get("Content-Type", "").startswith(FORM)
        if self.top_level:
            form = self.top_level.pairs()
        elif is_form and isinstance(self.body, bytes):
            form = parse_qsl(self.body.decode(errors="replace"))
        else:
            form = self.fields
        return sorted(pair for pair in parse_qsl(self.query) + form if pair[1])


async def feed(update: Callable[[bytes], None], body: bytes | Streamed | None) -> None:
    if isinstance(body, bytes) and len(body) > _HASHED_AT_ONCE:
        await asyncio.to_thread(update, body)
        return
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
_SHARED = {"app_key", "timestamp", "timestamp_ms", "china_time", "nonce", *_ABOUT_REQUEST, *_BODY_HASHES}


class Signature(CredentialUse):
    async def sign(self, credential: str, request: Signable) -> tuple[str, ...]:
        """Gives the secrets that are only part of the credential."""
        raise NotImplementedError


def in_order(auth: list[Use]) -> list[Use]:
    """A signature comes last, as it covers what the others add."""
    return sorted(auth, key=lambda use: isinstance(use, Signature))


class TemplateSignature(Signature):
    # A `hash` has no key: the secret is part of its message.
    type: Literal["hmac", "hash"]
    # Without it, a credential reads `key:secret` if a template has {app_key}.
    app_key: HeaderText | None = None
    message: _Text
    algorithm: Algorithm = "sha256"
    encoding: Literal["hex", "upper_hex", "base64"] = "hex"
    headers: dict[HeaderName, HeaderText] = {}
    query: dict[_Text, str] = {}
    # In a form, JSON or XML body. They join the query of a request that has none of those.
    fields: dict[FieldName, HeaderText] = {}

    @model_validator(mode="after")
    def _usable_templates(self) -> Self:
        sent, signed = " ".join(self._sent_templates()), set(_FIELD.findall(self.message))
        signed = {"params.NAME" if name.startswith("params.") else name for name in signed}
        for where, used, known in (
            ("`message`", signed, {*_SHARED, *_ABOUT_QUERY, "body", "secret", "params.NAME"}),
            ("`headers`, `query` and `fields`", set(_FIELD.findall(sent)), {*_SHARED, "signature"}),
        ):
            if unknown := used - known:
                raise ValueError(f"{where} cannot have {{{min(unknown)}}}; use {', '.join(sorted(known))}")
            if self.fields and (of_body := used & {"body", *_BODY_HASHES}):
                raise ValueError(
                    f"`fields` change the body, so {{{min(of_body)}}} would not hold; use `query`"
                )
        if "{signature}" not in sent:
            raise ValueError('say where the signature goes, such as `headers: {X-Signature: "{signature}"}`')
        if self.type == "hash" and "secret" not in signed:
            raise ValueError("anybody could make a hash without the secret; put {secret} in `message`")
        return self

    def places(self) -> list[Place]:
        return [
            *(Place("header", name) for name in self.headers),
            *(Place("query", name) for name in self.query),
            *(Place("field", name) for name in self.fields),
        ]

    async def sign(self, credential: str, request: Signable) -> tuple[str, ...]:
        app_key, secret = self._split(credential)
        values = {"app_key": app_key, "secret": secret, "nonce": secrets.token_hex(16)}
        templates = " ".join([self.message, *self._sent_templates()])
        for name in _BODY_HASHES.keys() & _FIELD.findall(templates):
            algorithm, encoding = _BODY_HASHES[name]
            await feed((digest := hashlib.new(algorithm)).update, request.body)
            values[name] = _encoded(digest.digest(), encoding)
        now = time.time_ns() // 1_000_000
        values |= {"timestamp": str(now // 1000), "timestamp_ms": str(now)}
        values["china_time"] = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now // 1000 + _CHINA))
        if self.fields:
            request.top_level = fields_of(request.body, request.headers.get("Content-Type", ""))

        def value(name: str) -> str:
            if name.startswith("params."):
                return dict(request.params()).get(name.removeprefix("params."), "")
            if name not in values:
                values[name] = (_ABOUT_REQUEST.get(name) or _ABOUT_QUERY[name])(request)
            return values[name]

        def filled(templates: dict[str, str], with_signature: bool) -> dict[str, str]:
            return {
                name: _FIELD.sub(lambda field: value(field[1]), template)
                for name, template in templates.items()
                if ("{signature}" in template) == with_signature
            }

        def place(*, with_signature: bool) -> None:
            request.headers.update(filled(self.headers, with_signature))
            query, fields = filled(self.query, with_signature), filled(self.fields, with_signature)
            if request.top_level:
                # Blank until it is known, so that a caller's field of the signature's name is not signed.
                request.body = request.top_level.set(fields if with_signature else blanks | fields)
            else:
                query |= fields
            if query:
                request.query = with_pairs(request.query, query)

        blanks = dict.fromkeys(self.fields, "")
        place(with_signature=False)
        keyed = self.type == "hmac"
        mac = hmac.new(secret.encode(), digestmod=self.algorithm) if keyed else hashlib.new(self.algorithm)
        for index, piece in enumerate(_FIELD.split(self.message)):
            if index % 2 == 0:
                mac.update(piece.encode())
            elif piece == "body":
                await feed(mac.update, request.body)
            else:
                mac.update(value(piece).encode())
        values["signature"] = _encoded(mac.digest(), self.encoding)
        place(with_signature=True)
        return () if secret == credential else (secret,)

    def _sent_templates(self) -> list[str]:
        return [*self.headers.values(), *self.query.values(), *self.fields.values()]

    def _split(self, credential: str) -> tuple[str, str]:
        templates = (self.message, *self._sent_templates())
        if self.app_key is not None or not any("{app_key}" in each for each in templates):
            return self.app_key or "", credential
        app_key, _, secret = credential.partition(":")
        if not secret or CONTROL.search(app_key):
            raise CredentialError(
                f"The credential {self.credential} must read key:secret, unless `auth` has an app_key"
            )
        return app_key, secret

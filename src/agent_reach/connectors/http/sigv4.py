"""`auth: {type: aws_sigv4}`: AWS's Signature Version 4. botocore is imported at the first call."""

import asyncio
import hashlib
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Literal
from urllib.parse import quote, unquote_to_bytes

from pydantic import StringConstraints

from agent_reach.connectors.http.auth import Place
from agent_reach.connectors.http.signing import Signable, Signature, feed
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import REDACTED

NEEDS_EXTRA = "aws_sigv4 needs botocore; install agent-reach-gateway[aws]"
_Word = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_KEYS = re.compile(r"([!-9;-~]+):([^:\s]+)(?::([!-~]*))?")
# They sign an object's key as it is. Other services resolve a path's dots, and encode it a second time.
_LIKE_S3 = ("s3", "s3-outposts", "s3-object-lambda", "s3express")
# Proxies on the way rewrite the first three. With a signed `Date`, botocore would set no X-Amz-Date.
_UNSIGNED = ("traceparent", "tracestate", "accept", "date")
_BODY_HASH = "X-Amz-Content-SHA256"


class AwsSigV4(Signature):
    type: Literal["aws_sigv4"]
    region: _Word
    service: _Word

    def places(self) -> list[Place]:
        return [
            Place("header", "Authorization", f"AWS4-HMAC-SHA256 {REDACTED}"),
            Place("header", "X-Amz-Date"),
            Place("header", _BODY_HASH),
        ]

    async def sign(self, credential: str, request: Signable) -> tuple[str, ...]:
        if (keys := _KEYS.fullmatch(credential)) is None:
            raise CredentialError(
                f"The credential {self.credential} must read ACCESS_KEY_ID:SECRET_ACCESS_KEY, "
                "followed by :SESSION_TOKEN if the keys are temporary"
            )
        key_id, secret, token = keys.groups("")
        if not _signer.cache_info().currsize:
            await asyncio.to_thread(_signer)
        await feed((digest := hashlib.sha256()).update, request.body)
        request.headers[_BODY_HASH] = digest.hexdigest()
        # The server decodes these, and signs its own encoding of them. So that encoding is what is sent.
        request.query = "&".join(
            "=".join(_encoded(each.replace("+", " "), "") for each in pair.split("=", 1))
            for pair in request.query.split("&")
            if pair
        )
        if self.service in _LIKE_S3:
            request.path = _encoded(request.path, "/")
        _signer()(self, request, key_id, secret, token)
        # S3's complaint about a signature quotes the request, once more in hex.
        return (secret, token, token.encode().hex(" ")) if token else (secret,)


def _encoded(text: str, safe: str) -> str:
    return quote(unquote_to_bytes(text), safe)


@cache
def _signer() -> Callable[[AwsSigV4, Signable, str, str, str], None]:
    try:
        from botocore.auth import S3SigV4Auth, SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials
    except ImportError:
        raise CredentialError(NEEDS_EXTRA) from None

    class S3Auth(S3SigV4Auth):
        def payload(self, request: AWSRequest) -> str:
            """botocore never sees the body, which may be a stream."""
            return str(request.context[_BODY_HASH])

    def sign(auth: AwsSigV4, request: Signable, key_id: str, secret: str, token: str) -> None:
        headers = {name: text for name, text in request.headers.items() if name.lower() not in _UNSIGNED}
        if "Host" not in request.headers:
            headers["Host"] = request.host
        theirs = AWSRequest(request.method, f"https://{request.host}{request.path}?{request.query}", headers)
        theirs.context[_BODY_HASH] = request.headers[_BODY_HASH]
        signer = S3Auth if auth.service in _LIKE_S3 else SigV4Auth
        signer(Credentials(key_id, secret, token or None), auth.service, auth.region).add_auth(theirs)
        for name in ("Authorization", "X-Amz-Date", "X-Amz-Security-Token"):
            if name in theirs.headers:
                request.headers[name] = theirs.headers[name]

    return sign

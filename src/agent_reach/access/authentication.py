"""Who sent a request: an app, by its API key or its signature, or an operator, by their token."""

import hmac
import time
from collections.abc import Callable, Mapping
from urllib.parse import unquote

from agent_reach.access.apps import App
from agent_reach.access.directory import Directory
from agent_reach.access.nonces import Nonces
from agent_reach.access.operators import Operator, Operators
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.signing import MAX_SKEW, signature, signed_bytes

_SIGNATURE_HEADERS = ("x-reach-app", "x-reach-timestamp", "x-reach-nonce", "x-reach-signature")


class Authenticator:
    """Headers are given under lower-case names."""

    def __init__(
        self,
        directory: Directory,
        operators: Operators,
        nonces: Nonces,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._directory = directory
        self._operators = operators
        self._nonces = nonces
        self._clock = clock

    def app(self, headers: Mapping[str, str], method: str, target: str, body: bytes) -> App:
        return self.admit(self.identify(headers, method, target, body), headers)

    def identify(self, headers: Mapping[str, str], method: str, target: str, body: bytes) -> App:
        """The first half of `app`, for a caller that traces whom the second half refuses."""
        signed = "x-reach-signature" in headers
        return self._by_signature(headers, method, target, body) if signed else self._by_api_key(headers)

    def admit(self, app: App, headers: Mapping[str, str]) -> App:
        if app.disabled:
            raise _unauthenticated("This app is disabled. An operator can enable it with `app enable`.")
        tenant = headers.get("x-reach-tenant")
        if tenant is not None and unquote(tenant) != app.tenant:
            raise Refusal("forbidden", "X-Reach-Tenant is not this app's tenant. Name the app's own tenant.")
        return app

    def operator(self, headers: Mapping[str, str]) -> Operator:
        token = _bearer(headers)
        operator = self._operators.by_token(token) if token else None
        if operator is None or operator.disabled:
            raise _unauthenticated(
                "Send an operator's token as `Authorization: Bearer`. The first is in admin.token, "
                "in the gateway's home folder."
            )
        return operator

    def _by_api_key(self, headers: Mapping[str, str]) -> App:
        api_key = _bearer(headers)
        if not api_key:
            raise _unauthenticated("Send the app's API key as `Authorization: Bearer`, or sign the request.")
        app = self._directory.app_by_api_key(api_key)
        if app is None:
            raise _unauthenticated(
                "This API key is not known. Use the api_key from `app create` or `app rotate`."
            )
        if app.require_signature:
            raise _unauthenticated(
                "This app must sign its requests. Use the SDK, with its app_id and app_secret."
            )
        return app

    def _by_signature(self, headers: Mapping[str, str], method: str, target: str, body: bytes) -> App:
        app_id, timestamp, nonce, given = (headers.get(name, "") for name in _SIGNATURE_HEADERS)
        if not (app_id and timestamp.isdecimal() and len(timestamp) < 20 and 0 < len(nonce) <= 255):
            raise _unauthenticated(
                "A signed request needs X-Reach-App, X-Reach-Timestamp in whole Unix seconds, "
                "and X-Reach-Nonce of at most 255 characters."
            )
        now = self._clock()
        if abs(now - int(timestamp)) > MAX_SKEW:
            raise _unauthenticated(
                "X-Reach-Timestamp is over five minutes from the gateway's time. Set your clock."
            )
        app = self._directory.app_by_id(app_id)
        message = signed_bytes(
            app_id=app_id,
            timestamp=timestamp,
            nonce=nonce,
            method=method,
            target=target,
            idempotency_key=headers.get("idempotency-key", ""),
            body=body,
        )
        if app is None or not hmac.compare_digest(signature(app.secret, message).encode(), given.encode()):
            raise _unauthenticated("The signature does not match. Check the app_id and app_secret.")
        if not self._nonces.use(app.secret, nonce, expires=int(timestamp) + MAX_SKEW, now=now):
            raise _unauthenticated("This nonce was already used. Sign each request with a new one.")
        return app


def _bearer(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _unauthenticated(message: str) -> Refusal:
    return Refusal("unauthenticated", message)

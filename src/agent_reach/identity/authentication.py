"""Who sent a request: an app, by its API key or its signature, or an operator, by their token."""

import hmac
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from agent_reach.files.file import Owner
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.apps import App, Keys, token_hash
from agent_reach.identity.idps import BadToken
from agent_reach.identity.nonces import Nonces
from agent_reach.identity.operators import Operator, Operators
from agent_reach.identity.public_keys import verifies
from agent_reach.identity.throttle import Throttle
from agent_reach.identity.user_proofs import UserProofs, user_required, vouched
from agent_reach.identity.user_store import UserStore
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import User
from agent_reach.protocol.signing import MAX_SKEW, signature, signed_bytes
from agent_reach.protocol.tokens import OAUTH_ACCESS

USER_TOKEN = "x-reach-user-token"
_SIGNATURE_HEADERS = ("x-reach-app", "x-reach-timestamp", "x-reach-nonce", "x-reach-signature")


class BadCredential(Refusal):
    """One that proves nobody, so that it may be a guess. These are throttled."""

    def __init__(self, message: str) -> None:
        super().__init__("unauthenticated", message)


class NotAllowed(Refusal):
    """The app is proven, so that a trace can name it, but may not make requests now."""

    def __init__(self, app: App, refusal: Refusal) -> None:
        self.app, self.reply = app, refusal.reply


class BadUserToken(NotAllowed, BadCredential):
    """Traced under its app, and throttled."""


class Principal(NamedTuple):
    """Whom a request is made for. The gateway's own have only an app."""

    app: App
    # The client's, what it proved the app with, and where to find whether that still holds.
    address: str | None = None
    proof: str = ""
    app_store: AppStore | None = None
    user: User | None = None
    user_store: UserStore | None = None
    # For an OAuth token, which stands in for the app's key: why it no longer holds.
    consent: Callable[[App | None], Refusal | None] | None = None
    # When its user's token ends. A call outlives that, but not a stream that has no end of its own.
    expires_at: float | None = None

    @property
    def is_agent(self) -> bool:
        """It came in at the agents' port, and is neither an operator's nor the gateway's own."""
        return self.app_store is not None

    @property
    def as_owner(self) -> Owner:
        return Owner(self.app.tenant, self.app.id, self.user.key if self.user else None)

    def refusal(self, scopes: tuple[str, ...] = ()) -> Refusal | None:
        """Asked while its request stays open. `scopes` are those under which its call was admitted."""
        if self.app_store is None or self.address is None:
            return None
        if self.app_store.revision.behind:
            return _behind()
        app = self.app_store.app_by_id(self.app.id)
        if self.user_store and self.user and (kept_out := self.user_store.refusal(self.user, app)):
            return kept_out
        if self.consent and (withdrawn := self.consent(app)):
            return withdrawn
        if app is self.app and app.unconditional:
            return None
        if app is None or not (self.consent or app.accepts(self.proof, time.time())):
            return _unauthenticated("This key has been revoked. Use the app's current one.")
        if app.disabled:
            return _unauthenticated("This app is disabled. An operator can enable it with `app enable`.")
        if app.expired:
            return _unauthenticated("This app has expired. An operator can extend it with `app set`.")
        if not app.may_call_from(self.address):
            return Refusal(
                "forbidden",
                f"This app may not call from {self.address}. "
                "An operator can allow it with `app set --allow-from`.",
            )
        if app is not self.app and (missing := app.lacks(scopes)):
            return Refusal("forbidden", f"This app lost the scope {', '.join(missing)}. Do not try again.")
        return None


class Authenticator:
    """Headers are given under lower-case names."""

    def __init__(
        self,
        app_store: AppStore,
        operators: Operators,
        user_proofs: UserProofs,
        nonces: Nonces,
        use_in_cluster: Callable[[Mapping[str, str]], Awaitable[None]],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._app_store = app_store
        self._operators = operators
        self._user_proofs = user_proofs
        self._nonces = nonces
        # Refuses a nonce that another node has seen.
        self._use_in_cluster = use_in_cluster
        self._clock = clock
        self.throttle = Throttle()

    async def authenticate(
        self,
        headers: Mapping[str, str],
        method: str,
        target: str,
        body: bytes,
        address: str,
        user_in_body: bool = False,
    ) -> Principal:
        """Raises `Refusal`. With `user_in_body`, it is for the caller to go on to `with_user`."""
        if self._app_store.revision.behind:
            raise _behind()
        signed = "x-reach-signature" in headers
        app, proof = self._by_signature(headers, method, target, body) if signed else self._by_key(headers)
        principal = Principal(app, address, proof, self._app_store)
        try:
            if signed:
                await self._use_in_cluster(headers)
            if not app.unconditional and (refusal := principal.refusal()):
                raise refusal
            if (tenant := headers.get("x-reach-tenant")) is not None and unquote(tenant) != app.tenant:
                raise Refusal(
                    "forbidden", "X-Reach-Tenant is not this app's tenant. Name the app's own tenant."
                )
        except Refusal as refusal:
            raise NotAllowed(app, refusal) from None
        if user_in_body or not (app.vouch_for_users or app.require_user or USER_TOKEN in headers):
            return principal
        named = parse_qs(target.partition("?")[2]).get("user_id", [])
        return await self.with_user(principal, headers, None, *named)

    async def with_user(
        self, principal: Principal, headers: Mapping[str, str], token: object, *user_ids: object
    ) -> Principal:
        """`token` and `user_ids` are what the body or the query gave. Raises `NotAllowed`."""
        app, user = principal.app, principal.user
        try:
            if (in_header := headers.get(USER_TOKEN)) is not None:
                if token is not None and token != in_header:
                    raise _invalid("X-Reach-User-Token and user_token differ. Send one token.")
                token = in_header
            # An empty one is a mistake, and must not turn into a call of the app's own.
            if token is not None:
                if user is not None:
                    raise _invalid("This request's user is already proven. Leave the user's token out.")
                user, expires_at = await self._user_proofs.by_token(app, token)
                principal = principal._replace(expires_at=expires_at)
            if header_id := headers.get("x-reach-user"):
                if user is None and app.vouch_for_users and "x-reach-signature" in headers:
                    raise _invalid(
                        "A signature does not cover X-Reach-User. Send user_id in the metadata or the query."
                    )
                user_ids = (*user_ids, unquote(header_id))
            for user_id in user_ids:
                if user_id is None or user_id == "":
                    continue
                if user is None and app.vouch_for_users:
                    user = vouched(app, user_id)
                elif user is not None and user_id != user.id:
                    raise _invalid("user_id is not the id of the proven user. Send theirs, or leave it out.")
            if user is not None:
                return self.for_user(principal, user)
            if app.require_user:
                raise user_required()
        except Refusal as refusal:
            raise (BadUserToken if isinstance(refusal, BadToken) else NotAllowed)(app, refusal) from None
        return principal

    def for_user(self, principal: Principal, user: User) -> Principal:
        """For one who has been proven, in whatever way. Raises `Refusal` if the app may not act for them."""
        user_store = self._user_proofs.user_store
        if refusal := user_store.refusal(user, principal.app):
            raise refusal
        user_store.saw(principal.app.tenant, user)
        return principal._replace(user=user, user_store=user_store)

    def operator(self, headers: Mapping[str, str]) -> Operator:
        token = _bearer(headers)
        operator = self._operators.by_token(token) if token else None
        if operator is None or operator.disabled:
            raise (BadCredential if token else _unauthenticated)(
                "Send an operator's token as `Authorization: Bearer`. The first is in admin.token, "
                "in the gateway's home folder."
            )
        if operator.expired:
            raise _unauthenticated(
                "This token has ended with its sign-in. Sign in to the console, and make another there."
                if operator.idp
                else "This operator's token has expired. An admin gives a new one with `operator rotate`."
            )
        return operator

    def _by_key(self, headers: Mapping[str, str]) -> tuple[App, str]:
        api_key = _bearer(headers)
        if not api_key:
            raise _unauthenticated("Send the app's API key as `Authorization: Bearer`, or sign the request.")
        hashed = token_hash(api_key)
        app, keys = self._app_store.by_api_key_hash.get(hashed, (None, None))
        if app is None or keys is None or keys.ends_at <= self._clock():
            if api_key.startswith(OAUTH_ACCESS):
                raise BadCredential("An OAuth access token works only at its app's /apps/APP_ID/mcp.")
            raise BadCredential(
                "This API key is not known. Use the api_key from `app create` or the last `app rotate`."
            )
        if app.require_signature or keys.public_key:
            means = "private key" if keys.public_key else "app_secret"
            raise _unauthenticated(
                f"This app must sign its requests. Use the SDK, with its app_id and {means}."
            )
        return app, hashed

    def _by_signature(
        self, headers: Mapping[str, str], method: str, target: str, body: bytes
    ) -> tuple[App, str]:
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
        app = self._app_store.app_by_id(app_id)
        message = signed_bytes(
            app_id=app_id,
            timestamp=timestamp,
            nonce=nonce,
            method=method,
            target=target,
            idempotency_key=headers.get("idempotency-key", ""),
            body=body,
        )
        if app is None or (proof := _signed_by(app.keys, given, message, now)) is None:
            raise BadCredential(
                "The signature does not match. Check the app_id and app_secret, "
                "or the private key if the app has a public one."
            )
        if not self._nonces.use(app.id, nonce, expires=int(timestamp) + MAX_SKEW, now=now):
            raise _unauthenticated("This nonce was already used. Sign each request with a new one.")
        return app, proof


def _signed_by(candidates: tuple[Keys, ...], given: str, message: bytes, now: float) -> str | None:
    """The public key or the secret behind a signature."""
    for keys in candidates:
        if keys.ends_at <= now:
            continue
        if keys.public_key:
            if verifies(keys.public_key, given, message):
                return keys.public_key
        elif hmac.compare_digest(signature(keys.app_secret, message).encode(), given.encode()):
            return keys.app_secret
    return None


def _bearer(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _unauthenticated(message: str) -> Refusal:
    return Refusal("unauthenticated", message)


def _invalid(message: str) -> Refusal:
    return Refusal("invalid_request", message)


def _behind() -> Refusal:
    message = "This node has lost its database, and cannot tell whether the key still holds. Try again."
    return Refusal("unavailable", message)

"""The gateway as a client of an OpenID Connect provider: discovery, keys, tokens and the code flow."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp
from authlib.common.urls import add_params_to_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from yarl import URL

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.oauth import TokenEndpoint
from agent_reach.identity.idps import BadToken, IdpConfig, IdpEgress, IdpUnavailable, is_secure
from agent_reach.net.addresses import OffLimits, refusal
from agent_reach.net.bodies import BodyTooLarge, read_body
from agent_reach.net.session import new_session
from agent_reach.net.tls import shared_context
from agent_reach.observe.logs import log
from agent_reach.protocol import jsonio

# No `none`, and no HMAC, whose key could be a public one.
_ALGORITHMS = [
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "EdDSA",
    "Ed25519",
]
_REGISTRY = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
# Some providers put a certificate chain in the header.
_REGISTRY.max_header_length = 8192
# What the library raises on input that is not even shaped like a token or a key.
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
LEEWAY = 60
# A key that the idp has withdrawn is believed for this long at most, while the idp can be reached.
KEYS_LIFE = 300.0
# However many tokens name an unknown key, the idp is asked no more often than this.
_PAUSE = 5.0
_TIMEOUT = 10.0
_MAX_KEYS = 100
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri", "userinfo_endpoint")

Claims = dict[str, Any]


class SignedIn(NamedTuple):
    """The claims of the ID token and of the userinfo endpoint, and what lets the gateway ask again."""

    claims: Claims
    refresh_token: str | None


class _Published(NamedTuple):
    metadata: dict[str, Any]
    keys: KeySet
    read_at: float


class OidcClient:
    """Every method raises `BadToken` and `IdpUnavailable`."""

    def __init__(self, config: IdpConfig, off_limits: OffLimits) -> None:
        self._config = config
        self._off_limits = off_limits
        self._published: _Published | None = None
        self._turn = asyncio.Lock()
        self._verifying = asyncio.Lock()
        self._asked_at = -math.inf
        # Why the last reading failed, if it did.
        self._trouble = ""
        # Rises whenever the idp stops publishing a key. What was verified before may then no longer hold.
        self.withdrawals = 0

    @property
    def is_stale(self) -> bool:
        return self._published is not None and time.monotonic() - self._published.read_at > KEYS_LIFE

    async def verified(self, token: str, audience: str) -> Claims:
        return (await self._verified(token, audience)).claims

    async def access_claims(self, token: str, audience: str) -> Claims:
        """Of a token that an agent sends for its user."""
        verified = await self._verified(token, audience)
        if verified.claims["exp"] <= time.time():
            raise BadToken("it has expired")
        if kind := _other_kind(verified):
            raise BadToken(f"it is {kind}, and not a person's bearer access token")
        return verified.claims

    async def refresh(self) -> None:
        """Raises nothing: while the idp is down, what it published last still holds."""
        async with self._turn:
            if time.monotonic() - self._asked_at < _PAUSE:
                return
            try:
                published = await self._fetch()
            except IdpUnavailable as error:
                if not self._trouble:
                    log.warning("an idp cannot be read", issuer=self._config.issuer, cause=error.why)
                self._trouble = error.why
            else:
                if self._published and not _names(self._published.keys) <= _names(published.keys):
                    self.withdrawals += 1
                self._published, self._trouble = published, ""
            self._asked_at = time.monotonic()

    async def authorization_url(self, redirect_uri: str, state: str, nonce: str, verifier: str) -> str:
        metadata = (await self._read()).metadata
        asked = {
            "response_type": "code",
            "client_id": self._config.client_id,
            "redirect_uri": redirect_uri,
            "scope": self._config.scope or _usual_scope(metadata),
            "state": state,
            "nonce": nonce,
            "code_challenge": create_s256_code_challenge(verifier),
            "code_challenge_method": "S256",
        }
        url: str = add_params_to_uri(metadata["authorization_endpoint"], asked)
        return url

    async def redeem(self, code: str, redirect_uri: str, nonce: str, verifier: str) -> SignedIn:
        answer = await self._ask(
            "authorization_code", code=code, redirect_uri=redirect_uri, code_verifier=verifier
        )
        if not isinstance(id_token := answer.get("id_token"), str):
            raise BadToken("the idp gave no ID token")
        claims = await self.verified(id_token, self._config.client_id)
        try:
            about = {"nonce": nonce, "client_id": self._config.client_id}
            CodeIDToken(claims, {}, params=about).validate(leeway=LEEWAY)
        except JoseError as error:
            raise BadToken(error.description or error.error) from None
        return SignedIn(await self._with_userinfo(claims, answer), answer.get("refresh_token"))

    async def _verified(self, token: str, audience: str) -> jwt.Token:
        try:
            decoded = await self._decoded(token)
        except _MALFORMED:
            raise BadToken("it is not a JWT that the idp has signed") from None
        claims = decoded.claims
        if not isinstance(claims, dict) or claims.get("iss") != self._config.issuer:
            raise BadToken("it is of another issuer")
        # NaN is never in the past.
        if type(claims.get("exp")) not in (int, float) or not 0 < claims["exp"] < 1e12:
            raise BadToken("it does not say when it expires")
        rules = jwt.JWTClaimsRegistry(
            leeway=LEEWAY, aud={"essential": True, "value": audience}, sub={"essential": True}
        )
        try:
            rules.validate(claims)
        except JoseError as error:
            raise BadToken(error.description or error.error) from None
        return decoded

    async def _decoded(self, token: str) -> jwt.Token:
        tried = await self._read()
        try:
            return await self._decode(token, tried.keys)
        except (InvalidKeyIdError, BadSignatureError) as error:
            # The idp may have rotated its keys.
            await self.refresh()
            if (published := await self._read()) is not tried:
                return await self._decode(token, published.keys)
            if self._trouble and isinstance(error, InvalidKeyIdError):
                raise IdpUnavailable(self._trouble) from None
            raise

    async def _decode(self, token: str, keys: KeySet) -> jwt.Token:
        # One in each turn of the event loop, so that a flood of forgeries cannot hold up other calls.
        async with self._verifying:
            await asyncio.sleep(0)
            return jwt.decode(token, keys, registry=_REGISTRY)

    async def refreshed(self, token: str, sub: str, keep: Callable[[str], Awaitable[None]]) -> Claims | None:
        """The person's claims as they are now, or None if the idp knows them and says no more.

        `keep` is given a rotated token at once, since the old one is spent even if what follows fails.
        """
        answer = await self._ask("refresh_token", refresh_token=token)
        if isinstance(newer := answer.get("refresh_token"), str) and newer not in ("", token):
            await keep(newer)
        claims: Claims = {"sub": sub}
        if isinstance(id_token := answer.get("id_token"), str):
            try:
                claims = await self.verified(id_token, self._config.client_id)
            except BadToken as bad:
                # It has just accepted the person, so the fault is in its keys or a clock.
                raise IdpUnavailable(f"its new ID token is not accepted: {bad.why}") from None
        if claims["sub"] != sub:
            raise BadToken("the idp's new ID token is of another person")
        claims = await self._with_userinfo(claims, answer)
        return claims if len(claims) > 1 else None

    async def _with_userinfo(self, claims: Claims, answer: dict[str, Any]) -> Claims:
        """Many providers keep the email and the groups out of the ID token."""
        endpoint = (await self._read()).metadata.get("userinfo_endpoint")
        if not endpoint or {"email", self._config.groups_claim} <= claims.keys():
            return claims
        more = await self._get(endpoint, {"Authorization": f"Bearer {answer.get('access_token')}"})
        if more.get("sub") != claims["sub"]:
            raise BadToken("the idp's userinfo is of another person")
        return more | claims

    async def _ask(self, grant_type: str, **fields: str) -> dict[str, Any]:
        config, metadata = self._config, (await self._read()).metadata
        methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        client = TokenEndpoint.model_validate(
            {
                "egress": config.egress.model_dump() if config.egress else {},
                "token_url": metadata["token_endpoint"],
                "client_id": config.client_id,
                "client_secret": config.client_secret,
                "auth_method": "client_secret_basic"
                if "client_secret_basic" in methods
                else "client_secret_post",
            }
        )
        try:
            given = await client.ask(self._off_limits, grant_type, None, _TIMEOUT, **fields)
        except CredentialError as error:
            raise IdpUnavailable(str(error)) from None
        status, answer = given.status, given.fields
        if answer.get("error") == "invalid_grant":
            raise BadToken("the idp no longer accepts this sign-in")
        if status != 200 or "error" in answer:
            raise IdpUnavailable(f"its token endpoint answered {status}; check client_id and client_secret")
        return answer

    async def _read(self) -> _Published:
        """Only the first waits for the idp. `UserProofs.keep_keys_fresh` does the later readings."""
        if self._published is None:
            await self.refresh()
        if self._published is None:
            raise IdpUnavailable(self._trouble)
        return self._published

    async def _fetch(self) -> _Published:
        issuer = self._config.issuer
        metadata = await self._get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if metadata.get("issuer") != issuer:
            raise IdpUnavailable(f"it calls itself {str(metadata.get('issuer'))[:200]}; set `issuer` to that")
        for name in _ENDPOINTS:
            address = metadata.get(name)
            if (address or name != "userinfo_endpoint") and not is_secure(address):
                raise IdpUnavailable(f"its {name} is missing, or is not https")
        listed = (await self._get(metadata["jwks_uri"])).get("keys")
        if not isinstance(listed, list):
            raise IdpUnavailable("its jwks_uri lists no keys")
        keys = KeySet([])
        for each in listed[:_MAX_KEYS]:
            # One of a kind that is not known must not take the others with it.
            with suppress(*_MALFORMED):
                keys.keys += KeySet.import_key_set({"keys": [each]}).keys
        return _Published(metadata, keys, time.monotonic())

    async def _get(self, url: str, headers: dict[str, str] | None = None) -> dict[str, Any]:
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                await _session(url, self._config.egress, self._off_limits) as session,
                session.get(url, headers=headers) as response,
            ):
                body = await read_body(response, 1024 * 1024)
            document = jsonio.loads(body) if response.status == 200 else None
        except (TimeoutError, aiohttp.ClientError, BodyTooLarge, jsonio.JsonError) as error:
            raise IdpUnavailable(f"{URL(url).path} gave no usable answer ({type(error).__name__})") from None
        if not isinstance(document, dict):
            raise IdpUnavailable(f"{URL(url).path} answered {response.status}")
        return document


async def _session(url: str, egress: IdpEgress | None, off_limits: OffLimits) -> aiohttp.ClientSession:
    if egress is None:
        return new_session(off_limits)
    # The session sees only the proxy's address.
    target = URL(url)
    if problem := refusal(target.raw_host or "", target.port or 0, off_limits.admin_ports, off_limits.stores):
        raise IdpUnavailable(problem)
    tls = await shared_context(egress.ca) if egress.ca else None
    return new_session(off_limits, tls=tls, proxy=egress.proxy)


def _names(keys: KeySet) -> set[str]:
    return {key.thumbprint() for key in keys}


def _other_kind(token: jwt.Token) -> str | None:
    """An idp signs several kinds with one key. An ID token counts: only `audience` gets one that names it."""
    claims = token.claims
    declared = str(token.header.get("typ", "jwt")).lower().removeprefix("application/")
    # Keycloak and Cognito say it in a claim.
    claimed = str(claims.get("typ") or claims.get("token_use") or "").lower()
    if declared not in ("jwt", "at+jwt", "jose") or "events" in claims:
        return "a logout token or the like"
    if claimed not in ("", "bearer", "access", "id", "jwt"):
        return "a refresh token or the like"
    if "cnf" in claims:
        return "bound to a client's key"
    if claims["sub"] == claims.get("client_id") or claims.get("idtyp") == "app":
        return "a client's own token"
    return None


def _usual_scope(metadata: dict[str, Any]) -> str:
    """A provider may refuse a scope that it does not list."""
    listed = metadata.get("scopes_supported") or ["email", "profile"]
    return " ".join(
        ["openid", *(each for each in ("email", "profile", "groups", "offline_access") if each in listed)]
    )

"""OAuth 2's JWT bearer grant (RFC 7523), as Google's service accounts and Salesforce use it."""

import asyncio
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.exchanged import ExchangeConfig
from agent_reach.credentials.oauth import TokenEndpoint, access_token_in
from agent_reach.credentials.providers import Secret, Text
from agent_reach.credentials.token_requests import usable_for
from agent_reach.net.addresses import OffLimits

_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
# Seconds. Some servers refuse an assertion that lasts more than a few minutes.
_ASSERTION_LIFE = 120
_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class JwtBearerConfig(TokenEndpoint, ExchangeConfig):
    type: Literal["oauth2_jwt_bearer"]
    private_key: Secret
    issuer: Text
    subject: Text | None = None
    # By default, `token_url`.
    audience: Text | None = None
    key_id: Text | None = None
    # The assertion is enough for most servers.
    client_id: Text | None = None  # type: ignore[assignment]

    @field_validator("private_key")
    @classmethod
    def _can_sign(cls, pem: str) -> str:
        _algorithm_of(pem)
        return pem

    @model_validator(mode="after")
    def _client_is_whole(self) -> Self:
        if self.client_secret and self.client_id is None:
            raise ValueError("give the client_id that client_secret belongs to")
        return self

    def secrets(self) -> list[str]:
        return [*super().secrets(), self.private_key]

    async def exchange(self, off_limits: OffLimits) -> tuple[str, float]:
        try:
            assertion = await asyncio.to_thread(self._assertion)
        except ValueError:
            raise CredentialError("its private_key is damaged; set the credential again") from None
        answer = await self.ask(off_limits, _GRANT, self.scope, self.timeout, assertion=assertion)
        fix = "check the key, issuer, subject, audience and scope, and the gateway's clock"
        token = access_token_in(answer, [*self.secrets(), assertion], fix)
        return token, usable_for(answer.fields.get("expires_in"))

    def _assertion(self) -> str:
        from authlib.oauth2.rfc7523 import JWTBearerGrant
        from joserfc import jwk

        algorithm = _algorithm_of(self.private_key)
        key = (jwk.RSAKey if algorithm == "RS256" else jwk.ECKey).import_key(self.private_key)
        header: dict[str, Any] = {"alg": algorithm} | ({"kid": self.key_id} if self.key_id else {})
        signed: str = JWTBearerGrant.sign(
            key,
            self.issuer,
            self.audience or str(self.token_url),
            self.subject,
            # The standard has the scope in the form, and Google reads it here.
            claims={"scope": self.scope} if self.scope else None,
            header=header,
            expires_in=_ASSERTION_LIFE,
        )
        return signed


def _algorithm_of(pem: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        # That check would hold the event loop up whenever the row is loaded. Signing makes it, on a thread.
        key = load_pem_private_key(pem.encode(), None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048:
        return "RS256"
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _BY_CURVE:
        return _BY_CURVE[key.curve.name]
    raise ValueError("must be an unencrypted private key in PEM: RSA of 2048 bits or more, or a NIST curve")

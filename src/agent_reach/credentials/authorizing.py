"""Obtaining a grant: OAuth's authorization code with PKCE, or a token that the user types."""

import hashlib
import secrets
import time
from contextlib import suppress
from typing import Any

from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jws
from joserfc.errors import JoseError
from yarl import URL

from agent_reach.credentials.grant_row import GrantContent
from agent_reach.credentials.oauth import access_token_in
from agent_reach.credentials.personal import PersonalConfig, UserOAuthConfig
from agent_reach.credentials.token_requests import usable_for
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol import jsonio


def authorization_url(config: UserOAuthConfig, redirect_uri: str, state: str, verifier: str) -> str:
    proof = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
    url = prepare_grant_uri(
        str(config.authorize_url), config.client_id, "code", redirect_uri, config.scope, state, **proof
    )
    return str(URL(url).extend_query(config.params))


def is_its_issuer(config: UserOAuthConfig, iss: str | None) -> bool:
    """RFC 9207. A server that sends none is told from others by the credential's own redirect address."""
    if config.issuer or iss is None:
        return iss == config.issuer or (iss is None and not config.sends_issuer)
    try:
        return URL(iss).origin() == URL(str(config.authorize_url)).origin()
    except ValueError:
        return False


async def redeemed(
    config: UserOAuthConfig, off_limits: OffLimits, code: str, redirect_uri: str, verifier: str
) -> GrantContent:
    """Raises `CredentialError`."""
    asked_at, fields = time.time(), {"code": code, "redirect_uri": redirect_uri, "code_verifier": verifier}
    answer = await config.endpoint.ask(off_limits, "authorization_code", None, config.timeout, **fields)
    tokens: dict[str, Any] = {"access_token": access_token_in(answer, [*config.secrets(), code])}
    given = answer.fields
    if isinstance(refresh := given.get("refresh_token"), str) and refresh:
        tokens["refresh_token"] = refresh
    # With neither, it lasts until the system refuses it.
    if "refresh_token" in tokens or given.get("expires_in"):
        tokens["good_until"] = asked_at + usable_for(given.get("expires_in"))
    return _content(config, tokens, _subject(config, given.get("id_token")))


def typed(config: PersonalConfig, value: str) -> GrantContent:
    return _content(config, {"access_token": value}, None)


def _content(config: PersonalConfig, tokens: dict[str, Any], account: str | None) -> GrantContent:
    grant = secrets.token_hex(16)
    return {"grant": grant, "account": account or grant, "terms": config.terms, "tokens": tokens}


def _subject(config: UserOAuthConfig, id_token: Any) -> str | None:
    """It came straight from the token endpoint, so OpenID Connect asks for no check of its signature."""
    with suppress(JoseError, ValueError, TypeError, KeyError, AttributeError, jsonio.JsonError):
        claims = jsonio.loads(jws.extract_compact(id_token.encode()).payload)
        if claims["sub"]:
            return hashlib.sha256(jsonio.dumps([config.terms, claims["iss"], claims["sub"]])).hexdigest()[:32]
    return None

"""OAuth 2 client credentials: tokens are cached, and one request at a time fetches a new one."""

import asyncio
import base64
import math
import time
from typing import Any, Literal
from urllib.parse import parse_qsl, quote_plus

import aiohttp
from pydantic import HttpUrl, field_validator

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import Learn, Provider, ProviderConfig, Secret, Text
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.egress.bodies import BodyTooLarge, read_body
from agent_reach.egress.session import new_session
from agent_reach.protocol import jsonio

TOKEN_TIMEOUT = 10
# A token that ends sooner than this without saying so is replaced on the system's first 401.
ASSUMED_LIFETIME = 3600.0


class ClientCredentialsConfig(ProviderConfig):
    type: Literal["oauth2_client_credentials"]
    token_url: HttpUrl
    client_id: Text
    client_secret: Secret
    scope: Text | None = None
    # `client_secret_basic` form-encodes the id and secret, as the standard says. Some servers want them raw.
    auth_method: Literal["client_secret_basic", "client_secret_basic_raw", "client_secret_post"] = (
        "client_secret_basic"
    )
    # Further form fields, such as `audience`.
    params: dict[str, str] = {}

    @field_validator("token_url")
    @classmethod
    def _no_login(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password:
            raise ValueError("take the user and password out, and give them as client_id and client_secret")
        return url

    def secrets(self) -> list[str]:
        return [self.client_secret]

    def open(self, learn: Learn) -> Provider:
        return _ClientCredentials(self, learn)


class _ClientCredentials(Provider):
    def __init__(self, config: ClientCredentialsConfig, learn: Learn) -> None:
        self._config = config
        self._learn = learn
        self._tokens: dict[str | None, tuple[str, float]] = {}
        self._fetches: dict[str | None, asyncio.Task[str | CredentialError]] = {}

    async def fetch(self, scope: str | None) -> str:
        scope = self._config.scope or scope
        token, good_until = self._tokens.get(scope, ("", 0.0))
        if time.monotonic() < good_until:
            return token
        if scope not in self._fetches:
            self._fetches[scope] = asyncio.create_task(self._renew(scope))
        # One caller's deadline must not cancel the request that the others wait for.
        result = await asyncio.shield(self._fetches[scope])
        if isinstance(result, CredentialError):
            raise CredentialError(str(result), transient=result.transient)
        return result

    def discard(self, value: str) -> bool:
        self._tokens = {scope: entry for scope, entry in self._tokens.items() if entry[0] != value}
        return True

    async def _renew(self, scope: str | None) -> str | CredentialError:
        asked_at = time.monotonic()
        try:
            status, answer = await self._ask(scope)
        except (aiohttp.ClientError, TimeoutError, BodyTooLarge) as error:
            return CredentialError(
                f"its token endpoint did not answer ({type(error).__name__})", transient=True
            )
        finally:
            del self._fetches[scope]
        token = answer.get("access_token")
        if status != 200 or not token or not isinstance(token, str):
            # This reaches the agent as an exception, past the pipeline's scrubbing of outcomes.
            said = Scrubber(self._config.secrets()).clean(answer.get("error") or "no access_token")
            cause = str(said)[:200]
            return CredentialError(
                f"its token endpoint answered {status} ({cause}); check the token_url, client and scope",
                transient=status >= 500 or status == 429,
            )
        self._learn(token)
        lifetime = _lifetime(answer.get("expires_in"))
        self._tokens[scope] = token, asked_at + lifetime - min(60.0, lifetime / 5)
        return token

    async def _ask(self, scope: str | None) -> tuple[int, dict[str, Any]]:
        config = self._config
        form = {"grant_type": "client_credentials", **config.params} | ({"scope": scope} if scope else {})
        headers = {"Accept": "application/json"}
        if config.auth_method == "client_secret_post":
            form |= {"client_id": config.client_id, "client_secret": config.client_secret}
        else:
            encode = quote_plus if config.auth_method == "client_secret_basic" else str
            pair = f"{encode(config.client_id)}:{encode(config.client_secret)}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        async with (
            asyncio.timeout(TOKEN_TIMEOUT),
            new_session() as session,
            session.post(
                str(config.token_url), data=form, headers=headers, allow_redirects=False
            ) as response,
        ):
            body = await read_body(response, 1024 * 1024)
        try:
            answer = jsonio.loads(body)
        except jsonio.JsonError:
            # Some servers answer in form encoding whatever they are asked for.
            answer = dict(parse_qsl(body.decode(errors="replace")))
        return response.status, answer if isinstance(answer, dict) else {}


def _lifetime(expires_in: Any) -> float:
    try:
        seconds = float(expires_in)
    except (TypeError, ValueError, OverflowError):
        return ASSUMED_LIFETIME
    return seconds if 0 < seconds < math.inf else ASSUMED_LIFETIME

"""Asking an OAuth 2 token endpoint, and the client credentials grant."""

import base64
import time
from typing import Literal
from urllib.parse import quote_plus, urlencode

from yarl import URL

from agent_reach.credentials.providers import (
    Provider,
    ProviderConfig,
    ProviderContext,
    ProviderUrl,
    Secret,
    Text,
)
from agent_reach.credentials.token_requests import FORM, TokenAnswer, TokenAsker, quoted, usable_for
from agent_reach.credentials.tokens import TokenProvider
from agent_reach.net.addresses import OffLimits

_SECRET_FIELDS = ("secret", "password", "token", "assertion", "key")


class TokenEndpoint(TokenAsker):
    """With the client that asks it."""

    token_url: ProviderUrl
    client_id: Text
    # A public client has none.
    client_secret: Secret | None = None
    scope: Text | None = None
    # `client_secret_basic` form-encodes the id and secret, as the standard says. Some servers want them raw.
    auth_method: Literal["client_secret_basic", "client_secret_basic_raw", "client_secret_post"] = (
        "client_secret_basic"
    )
    # Further form fields, such as `audience`.
    params: dict[str, str] = {}

    def secrets(self) -> list[str]:
        in_params = [value for name, value in self.params.items() if name.lower().endswith(_SECRET_FIELDS)]
        return [secret for secret in (self.client_secret, *in_params, *super().secrets()) if secret]

    async def ask(
        self, off_limits: OffLimits, grant_type: str, scope: str | None, timeout: float, **fields: str
    ) -> TokenAnswer:
        """Raises `CredentialError` if there is no answer."""
        form = {"grant_type": grant_type, **self.params, **fields} | ({"scope": scope} if scope else {})
        return await self.post(off_limits, str(self.token_url), form, timeout)

    async def post(
        self, off_limits: OffLimits, url: str, form: dict[str, str], timeout: float
    ) -> TokenAnswer:
        """As this client, to any of its server's endpoints."""
        form, headers = dict(form), {"Content-Type": FORM}
        if self.client_secret is None:
            form |= {"client_id": self.client_id} if self.client_id else {}
        elif self.auth_method == "client_secret_post":
            form |= {"client_id": self.client_id, "client_secret": self.client_secret}
        else:
            encode = quote_plus if self.auth_method == "client_secret_basic" else str
            pair = f"{encode(self.client_id)}:{encode(self.client_secret)}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        return await self.send(off_limits, "POST", URL(url), headers, urlencode(form).encode(), timeout)


class OAuthClient(TokenEndpoint, ProviderConfig):
    """A credential whose tokens come from one."""


class ClientCredentialsConfig(OAuthClient):
    type: Literal["oauth2_client_credentials"]
    client_secret: Secret

    def open(self, context: ProviderContext) -> Provider:
        return _ClientCredentials(self, context)


class _ClientCredentials(Provider):
    asks_for_tokens = True

    def __init__(self, config: ClientCredentialsConfig, context: ProviderContext) -> None:
        self._config, self._context = config, context
        self._tokens: dict[str | None, _Token] = {}

    async def fetch(self, scope: str | None) -> str:
        scope = self._config.scope or scope
        if scope not in self._tokens:
            self._tokens[scope] = _Token(self._config, self._context, scope)
        return await self._tokens[scope].fetch(scope)

    def discard(self, value: str) -> bool:
        renewable = [token.discard(value) for token in self._tokens.values()]
        return all(renewable)

    def accepted(self, value: str) -> None:
        for token in self._tokens.values():
            token.accepted(value)


class _Token(TokenProvider):
    def __init__(self, client: OAuthClient, context: ProviderContext, scope: str | None) -> None:
        super().__init__(context)
        self._client, self._scope = client, scope

    async def read(self) -> tuple[str, float]:
        start = time.monotonic()
        client, off_limits = self._client, self._context.off_limits
        answer = await client.ask(off_limits, "client_credentials", self._scope, client.timeout)
        token = access_token_in(answer, self._client.secrets())
        return token, start + usable_for(answer.fields.get("expires_in")) - time.monotonic()


def access_token_in(answer: TokenAnswer, secrets: list[str], fix: str | None = None) -> str:
    fields = answer.fields
    token = fields.get("access_token")
    if 200 <= answer.status < 300 and token and isinstance(token, str):
        return token
    cause = error = quoted(fields.get("error") or "no access_token", secrets)
    if description := fields.get("error_description"):
        cause += f": {quoted(description, secrets)}"
    dead = error == "invalid_grant"
    usual = (
        "authorize again, and set the credential anew" if dead else "check the token_url, client and scope"
    )
    raise answer.refusal(cause, fix or usual, error)

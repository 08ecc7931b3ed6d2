"""Vault or OpenBao: a stored secret, or a secret or token that is issued for one call."""

import asyncio
import math
import time
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, Literal

from pydantic import Field

from agent_reach.credentials.cached import CachedProvider, CacheTime, Key, value_under
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import Issuer, Learn, Provider, ProviderConfig, ProviderContext, Text
from agent_reach.credentials.vault_client import VaultAccess, VaultClient, VaultError, VaultPath
from agent_reach.observe.logs import log

Policies = Annotated[list[Text], Field(min_length=1, max_length=32)]


class VaultKvConfig(VaultAccess, ProviderConfig):
    type: Literal["vault_kv"]
    mount: VaultPath = "secret"
    path: VaultPath
    key: Key
    cache: CacheTime = 60.0

    def open(self, context: ProviderContext) -> Provider:
        return _Stored(self, context)


class _Stored(CachedProvider):
    def __init__(self, config: VaultKvConfig, context: ProviderContext) -> None:
        super().__init__(context)
        self._config, self._vault = config, VaultClient(config, context.off_limits, context.learn)

    async def read(self) -> tuple[str, float]:
        config = self._config
        match await self._vault.request("GET", f"{config.mount}/data/{config.path}"):
            case {"data": {"data": dict(fields)}}:
                return value_under(fields, config.key, "its Vault secret"), config.cache
        raise CredentialError(f"Vault's {config.mount} is not a KV version 2 engine; correct `mount`")


class _PerCallConfig(VaultAccess, ProviderConfig):
    """Each call gets a token of its own. When that ends, Vault revokes all that was issued under it."""

    # The token is renewed while the call runs, so this is how long it outlives a crash.
    ttl: int = Field(30, ge=2, le=3600)
    token_role: VaultPath | None = None

    @property
    @abstractmethod
    def scopes(self) -> list[str]: ...

    def limits(self, scope: str | None) -> dict[str, Any]:
        """What the call's token may do, where that is less than the login may."""
        return {}

    @abstractmethod
    async def value(self, vault: VaultClient, token: str, scope: str | None) -> str: ...

    def open(self, context: ProviderContext) -> Issuer:
        return _PerCall(self, context)


class VaultDynamicConfig(_PerCallConfig):
    type: Literal["vault_dynamic"]
    # One path, or one for each scope.
    path: VaultPath | Annotated[dict[Text, VaultPath], Field(min_length=1, max_length=32)]
    key: Key = ["username", "password"]
    # For an engine that wants a POST.
    params: dict[str, Any] | None = None

    @property
    def scopes(self) -> list[str]:
        return list(self.path) if isinstance(self.path, dict) else []

    async def value(self, vault: VaultClient, token: str, scope: str | None) -> str:
        path = self.path[scope or ""] if isinstance(self.path, dict) else self.path
        answer = await vault.send("GET" if self.params is None else "POST", path, self.params, token)
        if not answer.get("lease_id"):
            raise CredentialError(f"Vault gave no lease for {path}, so it cannot be revoked; correct `path`")
        return value_under(answer.get("data"), self.key, "its Vault secret")


class VaultTokenConfig(_PerCallConfig):
    type: Literal["vault_token"]
    # One list, or one for each scope.
    policies: Policies | Annotated[dict[Text, Policies], Field(min_length=1, max_length=32)]

    @property
    def scopes(self) -> list[str]:
        return list(self.policies) if isinstance(self.policies, dict) else []

    def limits(self, scope: str | None) -> dict[str, Any]:
        return {"policies": self.policies[scope or ""] if isinstance(self.policies, dict) else self.policies}

    async def value(self, vault: VaultClient, token: str, scope: str | None) -> str:
        return token


class _PerCall(Issuer):
    def __init__(self, config: _PerCallConfig, context: ProviderContext) -> None:
        super().__init__(config.scopes)
        self._config, self._vault = config, VaultClient(config, context.off_limits, context.learn)

    @asynccontextmanager
    async def issued(self, scope: str | None, deadline: float, learn: Learn) -> AsyncIterator[str]:
        token = await self._token(scope, max(0.0, deadline - time.monotonic()))
        learn(token)
        renewing = asyncio.create_task(self._keep_alive(token))
        try:
            yield await self._config.value(self._vault, token, scope)
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])
            try:
                await self._vault.send("POST", "auth/token/revoke-self", None, token)
            except VaultError as error:
                log.warning("a call's Vault token was not revoked, and is left to expire", cause=str(error))

    async def _token(self, scope: str | None, seconds: float) -> str:
        config = self._config
        wanted = config.limits(scope) | {
            "ttl": f"{config.ttl}s",
            # Whoever is lent the token cannot renew it for longer than this.
            "explicit_max_ttl": f"{math.ceil(seconds) + config.ttl}s",
            "display_name": "agent-reach",
        }
        path = "auth/token/create" + (f"/{config.token_role}" if config.token_role else "")
        match (await self._vault.request("POST", path, wanted, lasting=seconds)).get("auth"):
            case {"token_type": "batch"}:
                raise CredentialError("Vault gave a batch token, which cannot be revoked; use service tokens")
            case {"client_token": str(token)} if token and token.isprintable():
                return token
        raise CredentialError("Vault gave no token; check the address")

    async def _keep_alive(self, token: str) -> None:
        ttl = self._config.ttl
        while True:
            await asyncio.sleep(ttl / 4)
            with suppress(VaultError):  # The next turn may still be in time.
                await self._vault.send("POST", "auth/token/renew-self", {"increment": f"{ttl}s"}, token)

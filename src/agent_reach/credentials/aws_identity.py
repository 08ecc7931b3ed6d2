"""The keys of the gateway's own AWS identity, for `aws_sigv4` to sign with."""

import asyncio
from typing import Any, Literal

from agent_reach.credentials.aws_client import TIMEOUT
from agent_reach.credentials.cached import CachedProvider
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import Provider, ProviderConfig, ProviderContext

# botocore renews a role's keys at least ten minutes before they expire.
_CACHE = 60.0


class AwsIdentityConfig(ProviderConfig):
    type: Literal["aws_identity"]

    @property
    def touches_host(self) -> bool:
        return True

    def secrets(self) -> list[str]:
        return []

    def open(self, context: ProviderContext) -> Provider:
        return _AwsIdentity(context)


class _AwsIdentity(CachedProvider):
    _found: Any = None

    async def read(self) -> tuple[str, float]:
        try:
            async with asyncio.timeout(2 * TIMEOUT):
                keys = await asyncio.to_thread(self._keys)
        except TimeoutError:
            raise CredentialError("AWS did not answer in time", transient=True) from None
        return ":".join(filter(None, (keys.access_key, keys.secret_key, keys.token))), _CACHE

    def _keys(self) -> Any:
        try:
            from botocore.exceptions import BotoCoreError, ClientError
            from botocore.session import Session
        except ImportError:
            raise CredentialError("AWS needs the `aws` extra: install agent-reach-gateway[aws]") from None
        try:
            self._found = self._found or Session().get_credentials()
            if self._found is None:
                raise CredentialError("the gateway has no AWS identity: give it a role or keys")
            return self._found.get_frozen_credentials()
        except (BotoCoreError, ClientError, OSError, RuntimeError) as error:
            message = f"AWS gave the gateway no keys ({type(error).__name__})"
            raise CredentialError(message, transient=True) from None

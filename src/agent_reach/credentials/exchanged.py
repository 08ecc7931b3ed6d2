"""A token for which a lasting secret is exchanged. Many vendors end one as they issue the next."""

import hashlib
import time
from abc import abstractmethod

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import Provider, ProviderConfig, ProviderContext
from agent_reach.credentials.row import TokenSnapshot
from agent_reach.credentials.tokens import FutileTries, SharedToken
from agent_reach.net.addresses import OffLimits


class ExchangeConfig(ProviderConfig):
    timeout: float

    @abstractmethod
    async def exchange(self, off_limits: OffLimits) -> tuple[str, float]:
        """A new token, and for how many seconds from the request to use it. Raises `CredentialError`."""

    def parts_of(self, token: str) -> list[str]:
        """Those that a system could echo alone."""
        return []

    @property
    def grant(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()

    def open(self, context: ProviderContext) -> Provider:
        return _Exchanged(self, context)


class _Exchanged(SharedToken):
    def __init__(self, config: ExchangeConfig, context: ProviderContext) -> None:
        super().__init__(context, config.timeout)
        self._config = config
        self._denials, self._denied = FutileTries(), ""

    async def read(self) -> tuple[str, float]:
        if not self._denials.allow(time.monotonic()):
            raise CredentialError(self._denied)
        token, lifetime = await super().read()
        self._denials.count = 0
        for part in self._config.parts_of(token):
            self._context.learn(part)
        return token, lifetime

    async def _refresh(self, snapshot: TokenSnapshot) -> tuple[str, float]:
        start = time.monotonic()
        try:
            token, lifetime = await self._config.exchange(self._context.off_limits)
        except CredentialError as error:
            if not error.transient:
                self._denied = str(error)
                self._denials.add(time.monotonic())
            await self._save(snapshot, {})
            raise
        self._context.learn(token)
        await self._save(snapshot, {"access_token": token, "good_until": snapshot.now + lifetime})
        self._refused = None
        return token, start + lifetime - time.monotonic()

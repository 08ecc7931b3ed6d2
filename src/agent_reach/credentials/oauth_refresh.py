"""OAuth 2 refresh tokens. One may work only once, so processes take turns, and save the next before use."""

import asyncio
import hashlib
import time
from typing import Literal

from agent_reach.credentials.cached import Cached
from agent_reach.credentials.errors import CredentialError, ProviderSilent
from agent_reach.credentials.oauth import OAuthClient, access_token_in, usable_for
from agent_reach.credentials.providers import Means, Provider, Secret
from agent_reach.credentials.record import Look, Tokens
from agent_reach.observe.logs import log
from agent_reach.protocol import jsonio
from agent_reach.store.database import StoreUnavailable

_POLL = 0.1
# How much longer than its request a refresh may hold the lock.
_LOCK_MARGIN = 2.0
# A holder that could not reach the database gets this long to save its token, once another process can.
_LAST_CHANCE = 1.0


class RefreshTokenConfig(OAuthClient):
    type: Literal["oauth2_refresh_token"]
    # The first one. Those that replace it are kept in the credential's record.
    refresh_token: Secret

    @property
    def grant(self) -> str:
        named = [str(self.token_url), self.client_id, self.refresh_token]
        return hashlib.sha256(jsonio.dumps(named)).hexdigest()

    def secrets(self) -> list[str]:
        return [*super().secrets(), self.refresh_token]

    def open(self, means: Means) -> Provider:
        return _Refreshed(self, means)


class _Refreshed(Cached):
    def __init__(self, config: RefreshTokenConfig, means: Means) -> None:
        super().__init__(means)
        self._config, self._record = config, means.record
        self._refused: str | None = None

    def discard(self, value: str) -> bool:
        if value == self._value:
            self._refused = value
        return super().discard(value)

    async def read(self) -> tuple[str, float]:
        try:
            return await self._take_turn()
        except ProviderSilent:
            # More calls have gathered behind it than the retry budget would let try again.
            return await self._take_turn()

    async def _take_turn(self) -> tuple[str, float]:
        lock_for = self._config.timeout + _LOCK_MARGIN + _LAST_CHANCE
        give_up = time.monotonic() + 2 * lock_for
        while time.monotonic() < give_up:
            look = await self._look(lock_for)
            if look.lapsed:
                await asyncio.sleep(_LAST_CHANCE)
                if (await self._look(0)).tokens != look.tokens:
                    await self._save(look, {})
                    continue
            if look.lock is not None:
                return await self._refresh(look)
            if self._enough(look.tokens, look.now):
                return look.tokens["access_token"], look.tokens["good_until"] - look.now
            await asyncio.sleep(_POLL)
        raise CredentialError("another process is still refreshing its token", transient=True)

    def _enough(self, tokens: Tokens, now: float) -> bool:
        return bool(now < tokens.get("good_until", 0.0) and tokens["access_token"] != self._refused)

    async def _look(self, lock_for: float) -> Look:
        try:
            look = await self._record.look(self._enough, lock_for)
        except StoreUnavailable:
            raise CredentialError("the gateway's database cannot be reached", transient=True) from None
        if token := look.tokens.get("refresh_token"):
            self._means.learn(token)
        return look

    async def _refresh(self, look: Look) -> tuple[str, float]:
        config, tokens, start = self._config, {}, time.monotonic()
        spent = look.tokens.get("refresh_token", config.refresh_token)
        try:
            status, answer = await config.ask(
                self._means.off_limits, "refresh_token", config.scope, refresh_token=spent
            )
            # It is kept even if the rest of the answer is of no use.
            if isinstance(following := answer.get("refresh_token"), str) and following:
                self._means.learn(following)
                tokens["refresh_token"] = following
            token = access_token_in(status, answer, [*config.secrets(), spent, *tokens.values()])
            self._means.learn(token)
            lifetime = usable_for(answer)
            fresh = {"access_token": token, "good_until": look.now + lifetime}
        except CredentialError:
            await self._save(look, tokens)
            raise
        await self._save(look, tokens | fresh)
        self._refused = None
        return token, start + lifetime - time.monotonic()

    async def _save(self, look: Look, tokens: Tokens) -> None:
        """This process has the only copy of a refresh token, so it tries for as long as it lives."""
        told = False
        while True:
            try:
                return await self._record.release(look, tokens)
            except StoreUnavailable as error:
                if "refresh_token" not in tokens:
                    return None
                if not told:
                    log.error("a refresh token is not saved yet; a restart would lose it", cause=str(error))
                told = True
            await asyncio.sleep(_POLL)

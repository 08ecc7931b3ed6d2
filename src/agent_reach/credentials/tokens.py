"""Keeping a token: how often a new one may be asked for, and sharing one between processes."""

import asyncio
import copy
import time
from abc import abstractmethod

from agent_reach.credentials.cached import CachedProvider
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import ProviderContext
from agent_reach.credentials.row import Tokens, TokenSnapshot
from agent_reach.observe.logs import log
from agent_reach.store.database import StoreUnavailable

_POLL = 0.1
# How much longer than its request a renewal may hold the lock.
_LOCK_MARGIN = 2.0
# A holder that could not reach the database gets this long to save its token, once another process can.
_LAST_CHANCE = 1.0
# After so many tries in a row that helped nothing, there is one in each pause. Vendors ration tokens, and
# lock an account whose login keeps failing.
FREE_TRIES, PAUSE = 3, 10.0


class FutileTries:
    def __init__(self) -> None:
        self.count, self._last = 0, 0.0

    def allow(self, now: float) -> bool:
        return self.count < FREE_TRIES or now >= self._last + PAUSE

    def add(self, now: float) -> None:
        self.count, self._last = self.count + 1, now


class TokenProvider(CachedProvider):
    """Obeys its endpoint's `Retry-After`, and stops replacing tokens that the system never takes."""

    asks_for_tokens = True

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._replaced = FutileTries()
        self._told_to_wait: tuple[CredentialError, float] | None = None

    def discard(self, value: str) -> bool:
        now = time.monotonic()
        if value == self._value and now < self._good_until:
            if not self._replaced.allow(now):
                return False
            self._replaced.add(now)
        return super().discard(value)

    def accepted(self, value: str) -> None:
        if value == self._value:
            self._replaced.count = 0

    async def _renew(self) -> str | CredentialError:
        if self._told_to_wait and (left := self._told_to_wait[1] - time.monotonic()) > 0:
            self._reading, error = None, copy.copy(self._told_to_wait[0])
            error.retry_after = round(left, 3)
            return error
        result = await super()._renew()
        if isinstance(result, CredentialError) and result.retry_after:
            self._told_to_wait = result, time.monotonic() + result.retry_after
        return result


class SharedToken(TokenProvider):
    """Kept in its row, so that all processes use one. They take turns at renewing it."""

    def __init__(self, context: ProviderContext, timeout: float) -> None:
        super().__init__(context)
        self._row, self._timeout = context.row, timeout
        self._refused: str | None = None

    @abstractmethod
    async def _refresh(self, snapshot: TokenSnapshot) -> tuple[str, float]:
        """As `read`, under the lock, which it gives back with `_save`."""

    def discard(self, value: str) -> bool:
        if (renewable := super().discard(value)) and value == self._value:
            self._refused = value
        return renewable

    async def read(self) -> tuple[str, float]:
        lock_for = self._timeout + _LOCK_MARGIN + _LAST_CHANCE
        give_up = time.monotonic() + 2 * lock_for
        while time.monotonic() < give_up:
            snapshot = await self._snapshot(lock_for)
            if snapshot.lapsed:
                await asyncio.sleep(_LAST_CHANCE)
                if (await self._snapshot(0)).tokens != snapshot.tokens:
                    await self._save(snapshot, {})
                    continue
            if snapshot.lock is not None:
                return await self._refresh(snapshot)
            if self._enough(snapshot.tokens, snapshot.now):
                return snapshot.tokens["access_token"], snapshot.tokens["good_until"] - snapshot.now
            await asyncio.sleep(_POLL)
        raise CredentialError("another process is still refreshing its token", transient=True)

    def _enough(self, tokens: Tokens, now: float) -> bool:
        return bool(now < tokens.get("good_until", 0.0) and tokens["access_token"] != self._refused)

    async def _snapshot(self, lock_for: float) -> TokenSnapshot:
        try:
            snapshot = await self._row.snapshot(self._enough, lock_for)
        except StoreUnavailable:
            raise CredentialError("the gateway's database cannot be reached", transient=True) from None
        if token := snapshot.tokens.get("refresh_token"):
            self._context.learn(token)
        return snapshot

    async def _save(self, snapshot: TokenSnapshot, tokens: Tokens) -> None:
        """This process has the only copy of a refresh token, so it tries for as long as it lives."""
        told = False
        while True:
            try:
                return await self._row.release(snapshot, tokens)
            except StoreUnavailable as error:
                if "refresh_token" not in tokens:
                    return None
                if not told:
                    log.error("a refresh token is not saved yet; a restart would lose it", cause=str(error))
                told = True
            await asyncio.sleep(_POLL)

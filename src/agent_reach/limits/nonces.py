"""Refuses a nonce that another node has seen. Each node has refused its own repeats before this."""

import asyncio
import hashlib
import time
from collections import deque
from collections.abc import Callable, Mapping

from sqlalchemy import delete, select

from agent_reach.limits.redis_client import TIMEOUT, RedisClient
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.signing import MAX_SKEW
from agent_reach.store.database import Database, StoreUnavailable, Transaction
from agent_reach.store.tables import nonce

# A node whose clock is behind accepts a signature for that much longer.
_CLOCK_MARGIN = 60
_USE = "return redis.call('SET', KEYS[1], 1, 'NX', 'EX', ARGV[1]) and 0 or 1"
_STORE = """
    INSERT INTO nonce (name, expires_at) VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at WHERE nonce.expires_at < ?
"""
_MAX_UNTOLD = 100_000
_TOLD_AT_ONCE = 500
# How long a database that failed is not asked, so that its outage does not slow every read.
_REST = 5.0


class ClusterNonces:
    """In Redis, or without it in the database. `alone` says that there is no other node."""

    def __init__(self, link: RedisClient | None, database: Database, alone: Callable[[], bool]) -> None:
        self._link = link
        self._database = database
        self._alone = alone
        self._rest_until = 0.0
        # Those that were used while Redis was down, each with its end.
        self._untold: deque[tuple[str, float]] = deque(maxlen=_MAX_UNTOLD)

    async def use(self, headers: Mapping[str, str]) -> None:
        """For a request whose signature is proven. Raises `Refusal`."""
        if self._link is None and self._alone():
            return
        name = hashlib.blake2b(
            f"{headers['x-reach-app']}\n{headers['x-reach-nonce']}".encode(), digest_size=16
        ).hexdigest()
        end = int(headers["x-reach-timestamp"]) + MAX_SKEW + _CLOCK_MARGIN
        used = self._link and await _in_redis(self._link, name, end)
        if used is None:
            if self._link:
                self._untold.append((name, end))
            used = not self._alone() and await self._in_database(name, end)
        if used:
            raise Refusal("unauthenticated", "This nonce was already used. Sign each request with a new one.")

    async def tell_redis(self) -> None:
        """Once it is back, nobody asks the database."""
        while self._link and self._link.up and self._untold:
            some = [self._untold.popleft() for _ in range(min(len(self._untold), _TOLD_AT_ONCE))]
            if None in await asyncio.gather(*[_in_redis(self._link, *each) for each in some]):
                self._untold.extend(some)

    async def prune(self) -> None:
        ended = nonce.c.expires_at < await self._database.now()
        if await self._database.rows(select(nonce.c.name).where(ended).limit(1)):
            await self._database.transact(lambda tx: tx.change(delete(nonce).where(ended)))

    async def _in_database(self, name: str, end: float) -> bool:
        if time.monotonic() < self._rest_until:
            return False
        try:
            async with asyncio.timeout(TIMEOUT):
                return await self._database.write(_were_used, (name, end - time.time()))
        except (StoreUnavailable, TimeoutError):
            self._rest_until = time.monotonic() + _REST
            return False


def _in_redis(link: RedisClient, name: str, end: float) -> asyncio.Future[int | None]:
    return link.send("EVAL", _USE, 1, f"agent-reach:nonce:{name}", max(int(end - time.time()), 1))


def _were_used(tx: Transaction, nonces: list[tuple[str, float]]) -> list[bool]:
    return [not tx.run(_STORE, name, tx.now + seconds, tx.now).rowcount for name, seconds in nonces]

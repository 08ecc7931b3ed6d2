"""Refuses a nonce that another node has seen. Each node has refused its own repeats before this."""

import hashlib
import time
from collections.abc import Mapping

from agent_reach.limits.redis_client import RedisClient
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.signing import MAX_SKEW

# A node whose clock is behind accepts a signature for that much longer.
_CLOCK_MARGIN = 60
_USE = "return redis.call('SET', KEYS[1], 1, 'NX', 'EX', ARGV[1]) and 0 or 1"


class ClusterNonces:
    def __init__(self, link: RedisClient | None) -> None:
        self._link = link

    async def use(self, headers: Mapping[str, str]) -> None:
        """For a request whose signature is proven. Raises `Refusal`."""
        if self._link is None:
            return
        name = hashlib.blake2b(
            f"{headers['x-reach-app']}\n{headers['x-reach-nonce']}".encode(), digest_size=16
        )
        seconds = int(headers["x-reach-timestamp"]) + MAX_SKEW + _CLOCK_MARGIN - time.time()
        if await self._link.send("EVAL", _USE, 1, f"agent-reach:nonce:{name.hexdigest()}", int(seconds)):
            raise Refusal("unauthenticated", "This nonce was already used. Sign each request with a new one.")

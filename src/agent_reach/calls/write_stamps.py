"""Lets every process tell whether a lane was written to since it last looked, with no database query.

The processes of one home share memory, and nodes share Redis. Where neither reaches every process that may
write, there is no stamp, and so no cached answer.
"""

import asyncio
import os
import time
from collections.abc import Collection

from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger.nodes import Node
from agent_reach.limits.redis_client import RedisClient
from agent_reach.store.board import Board
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision

Stamp = tuple[int, bytes | float]

# A write deletes the key. So a Redis that lost its data outdates every answer, as it must.
_READ = "redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', 7200); return redis.call('GET', KEYS[1])"


class WriteStamps:
    def __init__(
        self, board: Board, redis: RedisClient | None, node: Node, catalog: Catalog, revision: Revision
    ) -> None:
        self._board = board
        self._redis = redis
        self._node = node
        self._catalog = catalog
        self._revision = revision
        # The lanes of writes that Redis was not told of.
        self._untold: set[str] = set()
        revision.watch("connector", self._connectors_changed)
        revision.watch("write", self._told)

    async def of(self, lane: str) -> Stamp | None:
        """It differs after any write. None if this process cannot know."""
        shared = self._redis and await self._redis.send("EVAL", _READ, 1, _key(lane), os.urandom(8))
        shared = shared or self._node.alone_since()
        return None if shared is None else (self._board.stamp(lane), shared)

    async def renew(self, lane: str) -> None:
        """Call it before anyone is told of the write."""
        self._board.restamp(lane)
        if self._redis is None:
            if self._node.was_alone:
                return
        elif await self._redis.send("DEL", _key(lane)) is not None:
            return
        self._untold.add(lane)
        # A node that was alone until this one started may not have noticed yet.
        if (wait := self._node.known_to_all_at - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def tell(self) -> None:
        """Through the database, for the nodes that still reach Redis and so go on caching."""
        if not self._untold:
            return
        lanes, self._untold = self._untold, set()
        try:
            await self._revision.change(lambda _: None, *[("write", lane) for lane in lanes])
        except BaseException:
            self._untold |= lanes
            raise

    async def _told(self, keys: Collection[Key] | None) -> None:
        for (lane,) in keys or ():
            self._board.restamp(lane)

    async def _connectors_changed(self, keys: Collection[Key] | None) -> None:
        """Until now this process may not have known that the lane is cached, and renewed no stamp."""
        for owner, name in keys or ():
            for tenant in offer.tenants if (offer := self._catalog.owned.get((owner, name))) else (owner,):
                if (lane := f"{tenant}/{name}") in self._catalog.cached_lanes:
                    self._board.restamp(lane)
                    if self._redis:
                        self._redis.send("DEL", _key(lane))


def _key(lane: str) -> str:
    return f"agent-reach:stamp:{lane}"

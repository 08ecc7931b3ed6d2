"""Stops a process that has lost the database while others have not: it may hold a key that they revoked.

An outage for all changes nothing, so then reads go on.
"""

import time
from collections.abc import Callable

from agent_reach.ledger.nodes import Node
from agent_reach.limits.redis_client import RedisClient
from agent_reach.observe.logs import log
from agent_reach.store.board import Board
from agent_reach.store.revision import Revision, Siblings

# How long it may lack a change that another has; and how long while it is loading many.
GRACE = 2.0
LOADING_GRACE = 30.0
# How long one of several nodes goes on when it hears neither from the database nor from Redis.
UNHEARD_LIMIT = 300.0

_POST = """
local newest = redis.call('GET', KEYS[1])
if newest and tonumber(newest) >= tonumber(ARGV[1]) then return newest end
redis.call('SET', KEYS[1], ARGV[1])
return ARGV[1]
"""


class PeerWatch:
    def __init__(
        self,
        revision: Revision,
        siblings: Siblings,
        board: Board,
        redis: RedisClient | None,
        node: Node,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._revision = revision
        self._siblings = siblings
        self._board = board
        self._redis = redis
        self._node = node
        self._clock = clock
        # The highest revision that anyone was seen to have, and when.
        self._newest, self._seen_at = 0, 0.0
        self._lagging_since: float | None = None
        self._redis_answered_at = 0.0

    async def turn(self) -> None:
        revision, newest = self._revision, self._revision.loaded
        if self._redis and (
            posted := await self._redis.send("EVAL", _POST, 1, "agent-reach:revision", newest)
        ):
            newest, self._redis_answered_at = int(posted), self._clock()
        newest, now = self._board.newest_revision(newest), self._clock()
        if newest > self._newest:
            self._newest, self._seen_at = newest, now
        # The database has the last word: it may have been put back to an older copy.
        if revision.loaded >= self._newest or revision.confirmed_at > self._seen_at:
            self._lagging_since = None
        elif self._lagging_since is None or revision.confirmed_at > self._lagging_since:
            self._lagging_since = now

        if cause := self._cause(now):
            if not revision.behind:
                log.error("this process refuses all requests until it reaches the database", cause=cause)
            # It serves nothing older any more, so no admin's request need wait for it.
            self._siblings.announce(self._newest)
        revision.behind = bool(cause)

    def _cause(self, now: float) -> str | None:
        revision = self._revision
        grace = LOADING_GRACE if revision.loading and not revision.behind else GRACE
        if self._lagging_since is not None and now - self._lagging_since >= grace:
            return "others have changes that it lacks"
        heard_at = max(revision.confirmed_at, self._redis_answered_at)
        if not self._node.was_alone and now - heard_at >= UNHEARD_LIMIT:
            return "it cannot tell whether other nodes have changes that it lacks"
        return None

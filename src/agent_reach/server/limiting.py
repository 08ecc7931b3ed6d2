"""Opens what limits are counted in: files in the home folder, and Redis if there is one."""

import asyncio
from contextlib import AsyncExitStack, closing

from agent_reach.limits.cluster import Cluster
from agent_reach.limits.counters import Counters
from agent_reach.limits.limiter import Limiter
from agent_reach.limits.redis_client import RedisClient, RedisUnusable
from agent_reach.limits.slots import Slots
from agent_reach.limits.store import LimitStore
from agent_reach.observe.alerts import Alerts
from agent_reach.server.home import Home
from agent_reach.server.jobs import Jobs
from agent_reach.server.settings import CannotStart, Settings


def open_redis(stack: AsyncExitStack, settings: Settings, alerts: Alerts) -> RedisClient | None:
    """It need not be up: a node that starts without it joins when it answers."""
    if settings.redis_url is None:
        return None
    try:
        redis = RedisClient(settings.redis_url.get_secret_value(), alerts)
    except RedisUnusable as error:
        raise CannotStart(f"AGENT_REACH_REDIS_URL: {error}") from None
    stack.push_async_callback(redis.close)
    return redis


def open_limits(
    stack: AsyncExitStack, home: Home, limit_store: LimitStore, redis: RedisClient | None
) -> Limiter:
    counters = stack.enter_context(closing(Counters(home.counters)))
    slots = stack.enter_context(closing(Slots(home.slots)))
    if redis is None:
        return Limiter(limit_store, counters, slots, None)
    cluster, upkeep = Cluster(redis), Jobs(asyncio.Event())
    stack.push_async_callback(upkeep.stop)
    upkeep.every(1, cluster.renew_slots)
    return Limiter(limit_store, counters, slots, cluster)

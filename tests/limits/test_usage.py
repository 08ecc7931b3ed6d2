"""What is used of a limit, on one node and among several."""

import asyncio
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import MagicMock

from agent_reach.limits.charges import TenantLimits
from agent_reach.limits.cluster import Cluster
from agent_reach.limits.counters import Counters
from agent_reach.limits.document import Limit
from agent_reach.limits.limiter import Limiter
from agent_reach.limits.redis_client import RedisClient
from agent_reach.limits.slots import Slots
from agent_reach.limits.usage import MAX_TRIED, usage_of
from tests.limits.limits import HOUR, set_limits
from tests.support.gateway import action
from tests.support.redis import redis_server
from tests.support.upstream import silence


async def test_each_kind_says_what_real_calls_have_used(shop):
    await shop.register(action("find", "GET"), action("list", "GET"), action("hold", "GET", timeout=5))
    shop.upstream.on("/hold", silence)
    await set_limits(
        shop,
        all={"daily": 100},
        apart={"rate": 9, "window": 24 * HOUR, "per": ["app", "action"], "action": "*i*"},
        cap={"concurrency": 4, "per": ["connector"]},
        chat={"budget": 50},
    )
    for name in ("find", "find", "list"):
        assert (await shop.invoke(name)).ok
    held = asyncio.create_task(shop.invoke("hold", wait=0))
    await shop.upstream.arrival(1, "/hold")

    found = {each["name"]: each for each in await shop.admin("GET", "limits/usage", tenant=shop.name)}

    assert {name: each["used"] for name, each in found.items()} == {
        "all": 4,
        "apart": 2,
        "cap": 1,
        "chat": None,
    }
    assert [(each["app"], each["action"], each["used"]) for each in found["apart"]["counts"]] == [
        ("agent", "find", 2),
        ("agent", "list", 1),
    ]
    assert {each["counted_in"] for each in found.values()} == {"node"}
    await held


async def test_redis_gives_other_nodes_calls_and_without_it_the_figure_is_marked(tmp_path):
    declared = {"rate": Limit(rate=9, window=24 * HOUR, per=["app"]), "cap": Limit(concurrency=3)}
    limits = TenantLimits("salt", declared)
    store = SimpleNamespace(by_tenant={"shop": limits})
    charge, cap = (limits.charge(limits.meter(name), "agent", "crm", "find") for name in declared)

    async def seen(limiter):
        found = [await usage_of(limiter, "shop", name, ["agent"], []) for name in declared]
        return [(each["used"], each["counted_in"]) for each in found]

    with (
        redis_server() as redis,
        closing(Counters(tmp_path / "counts")) as counters,
        closing(Slots(tmp_path / "slots")) as slots,
    ):
        link = RedisClient(redis.url, MagicMock())
        here, other = Limiter(store, counters, slots, Cluster(link)), Cluster(link)
        await here.take([charge], [cap])
        await other.take([charge], [cap], other.new_holder())

        assert await seen(here) == [(2, "cluster")] * 2
        await link.close()
        assert await seen(here) == [(1, "node")] * 2
        many = [f"app{number}" for number in range(MAX_TRIED + 1)]
        assert not (await usage_of(here, "shop", "rate", many, []))["complete"]

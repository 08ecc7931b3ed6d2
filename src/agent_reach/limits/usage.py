"""How much of a limit is used now.

Counts are stored under hashes of their names, so they are found by trying the names that the tenant has.
"""

import math
from collections.abc import Collection
from itertools import islice, product
from typing import Literal, TypedDict

from agent_reach.limits.document import Kind
from agent_reach.limits.limiter import Limiter

# Of one limit. Each is a hash and a read, in the event loop.
MAX_TRIED = 1000
MAX_LISTED = 20
_ROUNDING = 1e-6


class Count(TypedDict):
    """A name is null unless the limit counts by it."""

    app: str | None
    connector: str | None
    action: str | None
    used: int


class LimitUsage(TypedDict):
    tenant: str
    name: str
    kind: Kind
    calls: int
    # Of its fullest count. Null if it counts by user or session, whose names are not kept.
    used: int | None
    # The fullest that are in use.
    counts: list[Count]
    # False if some counts were not read, so that one may be fuller.
    complete: bool
    # `node`: only the calls that the answering machine took, as there is no Redis or it is away.
    counted_in: Literal["cluster", "node"]


async def usage_of(
    limiter: Limiter, tenant: str, name: str, apps: Collection[str], actions: Collection[tuple[str, str]]
) -> LimitUsage:
    """`apps` are names, and each of `actions` is a connector's name and an action's."""
    limits = limiter.limit_store.by_tenant[tenant]
    limit, meter = limits.limits[name], limits.meter(name)
    pairs = () if meter.personal else product(*limits.counted_apart(name, apps, actions))
    names = [(app, *route) for app, route in islice(pairs, MAX_TRIED + 1)]
    tried = names[:MAX_TRIED]
    used, shared = await limiter.used([limits.charge(meter, *each) for each in tried])
    # A rate's calls come back by fractions, and one is taken until it is whole again.
    counts = [
        Count(app=app or None, connector=connector or None, action=action or None, used=whole)
        for (app, connector, action), calls in zip(tried, used, strict=True)
        if (whole := math.ceil(calls - _ROUNDING))
    ]
    counts.sort(key=lambda count: -count["used"])
    return {
        "tenant": tenant,
        "name": name,
        "kind": limit.kind,
        "calls": limit.calls,
        "used": None if meter.personal else counts[0]["used"] if counts else 0,
        "counts": counts[:MAX_LISTED],
        "complete": not meter.personal and len(names) == len(tried),
        "counted_in": "cluster" if shared else "node",
    }

"""What needs a person, how calls are doing against their targets, and who makes them."""

import asyncio
from typing import Any

from agent_reach.console import charts, figures
from agent_reach.console.page import Context, Link, page, slice_of
from agent_reach.console.request import PageRequest

# Counting stops here, and the page shows "99+".
_MANY = 100
_OUTCOMES = {"good": "success", "bad": "failed", "other": "business_error", "plain": "rejected"}


def period_of(request: PageRequest) -> str:
    return request.query.text("period") or "24h"


@page("/", "overview.html", Link("Overview", "", 10, "M4 13h6V4H4zM14 20h6v-9h-6zM4 20h6v-3H4zM14 7h6V4h-6z"))
async def overview(request: PageRequest) -> Context:
    get, tenant = request.admin.get, request.tenant
    stats = await get("stats/overview", tenant=tenant, period=period_of(request))
    unknown, approvals, dead, alerts, connectors, apps = await asyncio.gather(
        get("tasks", tenant=tenant, state="UNKNOWN", limit=_MANY),
        get("tasks", tenant=tenant, state="AWAITING_APPROVAL", limit=_MANY),
        get("callbacks", tenant=tenant, state="dead", limit=_MANY),
        get("alerts", tenant=tenant, limit=_MANY),
        get("connectors", tenant=tenant),
        get("apps", tenant=tenant),
    )
    broken = [each for each in connectors if breaker_is_open(each)]
    waiting = {"unknown": unknown, "approvals": approvals, "dead": dead, "breakers": broken, "alerts": alerts}
    return {
        "stats": stats,
        "by_tenant": slice_of(
            request, sorted(stats["tenants"], key=lambda each: -each["totals"]["calls"]), size=20
        ),
        "charts": _charts(stats),
        "waiting": {name: len(found) for name, found in waiting.items()},
        "many": _MANY,
        "connectors": connectors,
        "apps": apps,
    }


@page("/usage", "usage.html", Link("Usage", "", 30, "M5 20v-7M12 20V5M19 20V10"))
async def usage(request: PageRequest) -> Context:
    wanted = {"tenant": request.tenant, "app": request.query.text("app"), "period": period_of(request)}
    stats = await request.admin.get("stats/usage", limit=1000, **wanted)
    return {"stats": stats, "rows": slice_of(request, stats["usage"])}


def breaker_is_open(connector: dict[str, Any]) -> bool:
    versions = (connector, connector["canary"] or {})
    return any(each.get("breaker", {}).get("state") in ("open", "half_open") for each in versions)


def _charts(stats: dict[str, Any]) -> dict[str, charts.Chart]:
    def over_time(measure: str) -> list[Any]:
        return [point[measure] for point in stats["series"]]

    def latency(measure: str) -> charts.Chart:
        return charts.line(over_time(measure), stats["targets"][measure]["target"], figures.seconds)

    rate = stats["targets"]["success_rate"]["target"]
    return {
        "calls": charts.stacked({tone: over_time(name) for tone, name in _OUTCOMES.items()}, figures.brief),
        "success_rate": charts.line(over_time("success_rate"), rate, figures.percent, share=True),
        "p95_sync": latency("p95_sync"),
        "p95_async": latency("p95_async"),
        "undelivered": charts.stacked({"bad": over_time("undelivered")}, figures.brief),
    }

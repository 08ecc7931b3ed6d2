"""Statistics of calls."""

from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Paged, Paging, page_of_list
from agent_reach.api.base import Filter
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.observe.reports import ConnectorReport, Overview, Period, UsageReport


class UsagePage(UsageReport):
    # As a list's: the `after` of the next page, the rows in all pages, and the fields to sort by.
    next: str | None
    rows: int | None
    sorts: list[str]


@operation("stats.overview", "GET /stats/overview", "viewer")
async def overview(
    services: Services, access: OperatorScope, tenant: Filter = None, period: Period = "24h"
) -> Overview:
    """`totals`, `targets` and a `series` over time, and the first two for each of the `tenants`."""
    await services.alerts.flush()
    return await services.reports.overview(period, access.tenants(tenant))


@operation("stats.connectors", "GET /stats/connectors", "viewer")
async def connector_stats(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    connector: Filter = None,
    period: Period = "24h",
) -> ConnectorReport:
    """The `connectors` that were called, by the caller's tenant, each with its `versions`."""
    return await services.reports.connectors(period, access.tenants(tenant), connector)


@operation("stats.usage", "GET /stats/usage", "viewer")
async def usage(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    app: Filter = None,
    period: Period = "24h",
    paging: Paged = Paging(),
) -> UsagePage:
    """Calls, and bytes given to models, by app and action. The most bytes first."""
    tenants = access.tenants(tenant)
    report = await services.reports.usage(period, tenants, services.app_store.app_filter(app, tenants))
    for row in report["usage"]:
        if known := services.app_store.app_by_id(row["app_id"]):
            row["app"] = known.name
    page = page_of_list(
        report["usage"], paging, lambda row: (-row["bytes"], row["app_id"], row["action"] or ""), limit=200
    )
    return {**report, "usage": page.items, "next": page.next, "rows": page.total, "sorts": list(page.sorts)}

"""Statistics of calls."""

from agent_reach.api.admin.models import Limit
from agent_reach.api.admin.operation import operation
from agent_reach.api.base import Filter
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.observe.reports import ConnectorReport, Overview, Period, UsageReport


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
    limit: Limit = 200,
) -> UsageReport:
    """Calls, and bytes given to models, by app and action. The most bytes first."""
    tenants = access.tenants(tenant)
    report = await services.reports.usage(period, tenants, services.app_store.app_filter(app, tenants))
    report["usage"] = report["usage"][:limit]
    for row in report["usage"]:
        if known := services.app_store.app_by_id(row["app_id"]):
            row["app"] = known.name
    return report

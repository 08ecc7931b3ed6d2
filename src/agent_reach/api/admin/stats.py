"""Statistics of calls."""

from fastapi import APIRouter, Response

from agent_reach.api.admin.models import Limit
from agent_reach.api.admin.roles import Viewer
from agent_reach.api.base import Filter
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse
from agent_reach.observe.reports import Period


def add_routes(router: APIRouter, services: Services) -> None:
    reports, app_store = services.reports, services.app_store

    @router.get("/stats/overview")
    async def overview(access: Viewer, tenant: Filter = None, period: Period = "24h") -> Response:
        """`totals`, `targets` and a `series` over time, and the first two for each of the `tenants`."""
        return JsonResponse(await reports.overview(period, access.tenants(tenant)))

    @router.get("/stats/connectors")
    async def connector_stats(
        access: Viewer, tenant: Filter = None, connector: Filter = None, period: Period = "24h"
    ) -> Response:
        """The `connectors` that were called, by the caller's tenant, each with its `versions`."""
        return JsonResponse(await reports.connectors(period, access.tenants(tenant), connector))

    @router.get("/stats/usage")
    async def usage(
        access: Viewer, tenant: Filter = None, app: Filter = None, period: Period = "24h", limit: Limit = 200
    ) -> Response:
        """Calls, and bytes given to models, by app and action. The most bytes first."""
        tenants = access.tenants(tenant)
        report = await reports.usage(period, tenants, app_store.app_filter(app, tenants))
        report["usage"] = report["usage"][:limit]
        for row in report["usage"]:
            known = app_store.app_by_id(row["app_id"])
            row["app"] = known.name if known else row["app_id"]
        return JsonResponse(report)

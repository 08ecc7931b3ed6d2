"""Statistics of calls."""

from fastapi import APIRouter, Response

from agent_reach.api.admin.models import Limit
from agent_reach.api.admin.roles import Viewer
from agent_reach.api.base import Filter
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse
from agent_reach.observe.reports import Period


def add_routes(router: APIRouter, services: Services) -> None:
    reports, directory = services.reports, services.directory

    @router.get("/stats/overview")
    async def overview(warrant: Viewer, tenant: Filter = None, period: Period = "24h") -> Response:
        """`totals`, `targets` and a `series` over time, and the first two for each of the `tenants`."""
        return JsonResponse(await reports.overview(period, warrant.tenants(tenant)))

    @router.get("/stats/connectors")
    async def connector_stats(
        warrant: Viewer, tenant: Filter = None, connector: Filter = None, period: Period = "24h"
    ) -> Response:
        """The `connectors` that were called, by the caller's tenant, each with its `versions`."""
        return JsonResponse(await reports.connectors(period, warrant.tenants(tenant), connector))

    @router.get("/stats/usage")
    async def usage(
        warrant: Viewer, tenant: Filter = None, app: Filter = None, period: Period = "24h", limit: Limit = 200
    ) -> Response:
        """Calls, and bytes given to models, by app and action. The most bytes first."""
        tenants = warrant.tenants(tenant)
        report = await reports.usage(period, tenants, directory.app_filter(app, tenants))
        report["usage"] = report["usage"][:limit]
        for row in report["usage"]:
            known = directory.app_by_id(row["app_id"])
            row["app"] = known.name if known else row["app_id"]
        return JsonResponse(report)

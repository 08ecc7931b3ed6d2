"""Alerts."""

from typing import Any

from agent_reach.api.admin.models import Limit
from agent_reach.api.admin.operation import operation
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope


@operation("alert.list", "GET /alerts", "viewer")
async def list_alerts(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    acknowledged: bool = False,
    limit: Limit = 50,
) -> list[dict[str, Any]]:
    """The open ones, newest first. With `acknowledged`, the closed ones too."""
    return await services.alerts.find(limit=limit, acknowledged=acknowledged, tenant=access.tenants(tenant))


@operation("alert.ack", "POST /alerts/{alert_id}/ack", "maintainer")
async def acknowledge_alert(services: Services, access: OperatorScope, alert_id: InPath) -> dict[str, Any]:
    return await services.alerts.acknowledge(alert_id, access.tenants(None))

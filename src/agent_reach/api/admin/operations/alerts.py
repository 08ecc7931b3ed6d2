"""Alerts."""

from sqlalchemy import select

from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, page_of_table
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.observe.alerts import AlertView, alert_view
from agent_reach.store.database import matching
from agent_reach.store.tables import alert


@operation("alert.list", "GET /alerts", "viewer")
async def list_alerts(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    kind: Filter = None,
    acknowledged: bool = False,
    paging: Paged = Paging(),
) -> Page[AlertView]:
    """The open ones, newest first. With `acknowledged`, the closed ones too."""
    await services.alerts.flush()
    only_open = [] if acknowledged else [alert.c.key.is_not(None)]
    page = await page_of_table(
        services.database,
        select(alert).where(*only_open, *matching(alert, tenant=access.tenants(tenant), kind=kind)),
        paging,
        {"-first_at": [alert.c.id]},
        names=[alert.c.kind, alert.c.subject],
        count=not acknowledged,
    )
    return page.of(alert_view(services.cipher, row) for row in page.items)


@operation("alert.ack", "POST /alerts/{alert_id}/ack", "maintainer")
async def acknowledge_alert(services: Services, access: OperatorScope, alert_id: InPath) -> AlertView:
    return await services.alerts.acknowledge(alert_id, access.tenants(None))

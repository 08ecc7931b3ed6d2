"""The audit trail."""

from typing import Any, TypedDict

from sqlalchemy import select

from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, page_of_table
from agent_reach.api.base import Filter
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.store.database import matching
from agent_reach.store.sealed import opened_view
from agent_reach.store.tables import audit


class AuditEntry(TypedDict):
    id: str
    actor: str
    change: str
    tenant: str | None
    subject: str
    # The thing as it was and as it is, in a form that depends on the change.
    before: Any
    after: Any
    created_at: float


@operation("audit.list", "GET /audit", "viewer")
async def list_audit(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    actor: Filter = None,
    change: Filter = None,
    subject: Filter = None,
    before: Filter = None,
    paging: Paged = Paging(),
) -> Page[AuditEntry]:
    """Newest first. `before` is an entry's id."""
    older = [audit.c.id < before] if before else []
    wanted = matching(audit, tenant=access.tenants(tenant), actor=actor, change=change, subject=subject)
    page = await page_of_table(
        services.database,
        select(audit).where(*older, *wanted),
        paging,
        {"-created_at": [audit.c.id]},
        names=[audit.c.actor, audit.c.change, audit.c.subject],
    )
    return page.of(opened_view(AuditEntry, services.cipher, audit, row) for row in page.items)

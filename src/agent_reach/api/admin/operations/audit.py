"""The audit trail."""

from typing import Any

from agent_reach.api.admin.models import Limit
from agent_reach.api.admin.operation import operation
from agent_reach.api.base import Filter
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.store.sealed import opened_row
from agent_reach.store.tables import audit


@operation("audit.list", "GET /audit", "viewer")
async def list_audit(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    actor: Filter = None,
    change: Filter = None,
    subject: Filter = None,
    before: Filter = None,
    limit: Limit = 50,
) -> list[dict[str, Any]]:
    """Newest first. For the next page, pass the last entry's id as `before`."""
    older = [audit.c.id < before] if before else []
    wanted = {"tenant": access.tenants(tenant), "actor": actor, "change": change, "subject": subject}
    rows = await services.database.newest(audit, limit, *older, **wanted)
    return [opened_row(services.cipher, audit, row) for row in rows]

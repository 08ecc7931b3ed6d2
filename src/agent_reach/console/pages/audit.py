"""The audit trail."""

from agent_reach.api.admin.operations.audit import list_audit
from agent_reach.console.page import Context, Link, page
from agent_reach.console.request import PageRequest


@page("/audit", "audit.html", Link("Audit trail", "administer", 170, "M6 3h9l4 4v14H6zM10 12h5M10 16h5"))
async def audit(request: PageRequest) -> Context:
    wanted = {name: request.query.text(name) for name in ("tenant", "actor", "change", "subject")}
    return {"entries": await list_audit(request.actor, **wanted, paging=request.paging())}

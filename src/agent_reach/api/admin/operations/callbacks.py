"""Callbacks."""

from collections import Counter
from dataclasses import replace
from typing import Any, Literal

from agent_reach.api.admin.models import Limit
from agent_reach.api.admin.operation import operation
from agent_reach.api.base import Filter
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.observe.outbox import close_dead, find_callbacks
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction


@operation("callback.list", "GET /callbacks", "viewer")
async def list_callbacks(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    state: Literal["pending", "delivered", "dead", "dropped"] | None = None,
    limit: Limit = 50,
) -> list[dict[str, Any]]:
    """Newest first."""
    return await find_callbacks(services.database, limit, tenant=access.tenants(tenant), state=state)


@operation("callback.replay", "POST /callbacks/replay", "maintainer")
async def replay_callbacks(
    services: Services, access: OperatorScope, id: Filter = None, tenant: Filter = None
) -> dict[str, int]:
    """Send again the dead callback with this `id`, or all dead ones."""
    return await _close_dead(services, access.tenants(tenant), id, replay=True)


@operation("callback.drop", "POST /callbacks/drop", "maintainer")
async def drop_callbacks(
    services: Services, access: OperatorScope, id: Filter = None, tenant: Filter = None
) -> dict[str, int]:
    """Give up the dead callback with this `id`, or all dead ones."""
    return await _close_dead(services, access.tenants(tenant), id, replay=False)


async def _close_dead(
    services: Services, tenants: list[str] | None, id: str | None, *, replay: bool
) -> dict[str, int]:
    audit = Audit(None, id or "*")

    def close(tx: Transaction) -> int:
        closed = close_dead(tx, replay=replay, id=id, tenant=tenants)
        for owner, count in Counter(closed).items():
            replace(audit, tenant=owner).keep(tx, {"dead": count}, {"dead": 0})
        return len(closed)

    count = await services.database.transact(close)
    if id is not None and not count:
        raise Refusal("not_found", f"There is no dead callback {id}. See `callback list --state dead`.")
    return {"count": count}

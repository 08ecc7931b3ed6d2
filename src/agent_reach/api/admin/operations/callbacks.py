"""Callbacks."""

from collections import Counter
from dataclasses import replace
from typing import TypedDict

from sqlalchemy import select

from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, page_of_table
from agent_reach.api.base import Filter
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.observe.outbox import CallbackState, CallbackView, callback_view, close_dead
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction, matching
from agent_reach.store.tables import callback


class Closed(TypedDict):
    # Of dead callbacks.
    count: int


@operation("callback.list", "GET /callbacks", "viewer")
async def list_callbacks(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    app: Filter = None,
    state: CallbackState | None = None,
    paging: Paged = Paging(),
) -> Page[CallbackView]:
    """Newest first."""
    tenants = access.tenants(tenant)
    app_id = services.app_store.app_filter(app, tenants)
    page = await page_of_table(
        services.database,
        select(callback).where(*matching(callback, tenant=tenants, app_id=app_id, state=state)),
        paging,
        {"-created_at": [callback.c.id]},
        names=[callback.c.task_id, callback.c.tenant],
        count=state == "dead",
    )
    return page.of(callback_view(services.cipher, row) for row in page.items)


@operation("callback.replay", "POST /callbacks/replay", "maintainer")
async def replay_callbacks(
    services: Services, access: OperatorScope, id: Filter = None, tenant: Filter = None
) -> Closed:
    """Send again the dead callback with this `id`, or all dead ones."""
    return await _close_dead(services, access.tenants(tenant), id, replay=True)


@operation("callback.drop", "POST /callbacks/drop", "maintainer")
async def drop_callbacks(
    services: Services, access: OperatorScope, id: Filter = None, tenant: Filter = None
) -> Closed:
    """Give up the dead callback with this `id`, or all dead ones."""
    return await _close_dead(services, access.tenants(tenant), id, replay=False)


async def _close_dead(
    services: Services, tenants: list[str] | None, id: str | None, *, replay: bool
) -> Closed:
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

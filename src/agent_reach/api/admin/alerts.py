"""Alerts and callbacks."""

from collections import Counter
from typing import Any, Literal

from fastapi import APIRouter

from agent_reach.api.admin.models import Limit
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.observe.outbox import close_dead, find_callbacks
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction


def add_routes(router: APIRouter, services: Services) -> None:
    database = services.database

    @router.get("/alerts")
    async def list_alerts(
        access: Viewer, tenant: Filter = None, acknowledged: bool = False, limit: Limit = 50
    ) -> list[dict[str, Any]]:
        """The open ones, newest first. With `acknowledged`, the closed ones too."""
        return await services.alerts.find(
            limit=limit, acknowledged=acknowledged, tenant=access.tenants(tenant)
        )

    @router.post("/alerts/{alert_id}/ack")
    async def acknowledge_alert(access: Maintainer, alert_id: InPath) -> dict[str, Any]:
        return await services.alerts.acknowledge(alert_id, access.tenants(None))

    @router.get("/callbacks")
    async def list_callbacks(
        access: Viewer,
        tenant: Filter = None,
        state: Literal["pending", "delivered", "dead", "dropped"] | None = None,
        limit: Limit = 50,
    ) -> list[dict[str, Any]]:
        """Newest first."""
        return await find_callbacks(database, limit, tenant=access.tenants(tenant), state=state)

    @router.post("/callbacks/{verb}")
    async def close_dead_callbacks(
        access: Maintainer, verb: Literal["replay", "drop"], id: Filter = None, tenant: Filter = None
    ) -> dict[str, int]:
        """Send again, or give up, the dead callback with this `id`, or all dead ones."""
        tenants, actor = access.tenants(tenant), access.operator.name

        def close(tx: Transaction) -> int:
            closed = close_dead(tx, replay=verb == "replay", id=id, tenant=tenants)
            for owner, count in Counter(closed).items():
                Audit(f"callback.{verb}", owner, id or "*", actor).keep(tx, {"dead": count}, {"dead": 0})
            return len(closed)

        count = await database.transact(close)
        if id is not None and not count:
            raise Refusal("not_found", f"There is no dead callback {id}. See `callback list --state dead`.")
        return {"count": count}

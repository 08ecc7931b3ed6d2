"""Alerts and callbacks."""

from typing import Any, Literal

from fastapi import APIRouter

from agent_reach.api.admin.models import Limit
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.protocol.replies import Refusal
from agent_reach.store.callbacks import close_dead, find_callbacks


def add_routes(router: APIRouter, services: Services) -> None:
    database, require_tenant = services.database, services.directory.require_tenant

    @router.get("/alerts")
    async def list_alerts(
        tenant: Filter = None, acknowledged: bool = False, limit: Limit = 50
    ) -> list[dict[str, Any]]:
        """The open ones, newest first. With `acknowledged`, the closed ones too."""
        require_tenant(tenant)
        return await services.alerts.find(limit=limit, acknowledged=acknowledged, tenant=tenant)

    @router.post("/alerts/{alert_id}/ack")
    async def acknowledge_alert(alert_id: InPath) -> dict[str, Any]:
        return await services.alerts.acknowledge(alert_id)

    @router.get("/callbacks")
    async def list_callbacks(
        tenant: Filter = None,
        state: Literal["pending", "delivered", "dead", "dropped"] | None = None,
        limit: Limit = 50,
    ) -> list[dict[str, Any]]:
        """Newest first."""
        require_tenant(tenant)
        return await find_callbacks(database, limit, tenant=tenant, state=state)

    @router.post("/callbacks/{verb}")
    async def close_dead_callbacks(
        verb: Literal["replay", "drop"], id: Filter = None, tenant: Filter = None
    ) -> dict[str, int]:
        """Send again, or give up, the dead callback with this `id`, or all dead ones."""
        require_tenant(tenant)
        count = await database.transact(
            lambda tx: close_dead(tx, replay=verb == "replay", id=id, tenant=tenant)
        )
        if id is not None and not count:
            raise Refusal("not_found", f"There is no dead callback {id}. See `callback list --state dead`.")
        return {"count": count}

"""The gateway's processes."""

from typing import Any

from fastapi import APIRouter

from agent_reach.api.admin.models import Limit
from agent_reach.api.admin.roles import Admin
from agent_reach.api.base import InPath
from agent_reach.api.services import Services
from agent_reach.ledger import nodes


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/nodes")
    async def list_nodes(_: Admin, limit: Limit = 50) -> list[dict[str, Any]]:
        """Those that have not ended come first, and then the newest."""
        return await nodes.list_nodes(services.database, limit)

    @router.post("/nodes/{node_id}/retire")
    async def retire_node(_: Admin, node_id: InPath) -> dict[str, Any]:
        """Say that a silent node, and every program that it started, is dead for good."""
        return await nodes.retire(services.database, node_id)

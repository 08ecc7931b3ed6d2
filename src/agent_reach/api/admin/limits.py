"""Limits. Each tenant has one document: its limits by name."""

from typing import Any

from fastapi import APIRouter

from agent_reach.api.admin.models import Body, Name
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.limits.document import Limit
from agent_reach.limits.store import as_document


class Document(Body):
    limits: dict[Name, Limit]


def add_routes(router: APIRouter, services: Services) -> None:
    limit_store = services.limits

    def document(tenant: str) -> dict[str, Any]:
        return {"limits": as_document(limit_store.of(tenant))}

    @router.get("/limits")
    async def list_limits(access: Viewer, tenant: Filter = None) -> list[dict[str, Any]]:
        tenants = access.tenants(tenant)
        return [
            {"tenant": each, "name": name, **limit}
            for each in sorted(limit_store.by_tenant if tenants is None else tenants)
            for name, limit in as_document(limit_store.of(each)).items()
        ]

    @router.get("/tenants/{tenant}/limits")
    async def show_limits(access: Viewer, tenant: InPath) -> dict[str, Any]:
        return document(access.require(tenant))

    @router.put("/tenants/{tenant}/limits")
    async def replace_limits(access: Maintainer, tenant: InPath, body: Document) -> dict[str, Any]:
        """Set the whole document. A maintainer's must hold the locked limits as they are."""
        await limit_store.replace(access.require(tenant), body.limits, by_admin=access.operator.admin)
        return document(tenant)

    @router.put("/tenants/{tenant}/limits/{name}")
    async def set_limit(access: Maintainer, tenant: InPath, name: Name, body: Limit) -> dict[str, Any]:
        await limit_store.set(access.require(tenant), name, body, by_admin=access.operator.admin)
        return document(tenant)

    @router.delete("/tenants/{tenant}/limits/{name}")
    async def delete_limit(access: Maintainer, tenant: InPath, name: InPath) -> dict[str, Any]:
        await limit_store.delete(access.require(tenant), name, by_admin=access.operator.admin)
        return document(tenant)

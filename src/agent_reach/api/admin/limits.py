"""Limits. Each tenant has one document: its limits by name."""

from typing import Any

from fastapi import APIRouter

from agent_reach.api.admin.models import Body, Name
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.limits.book import as_document
from agent_reach.limits.document import Limit


class Document(Body):
    limits: dict[Name, Limit]


def add_routes(router: APIRouter, services: Services) -> None:
    book = services.limits

    def document(tenant: str) -> dict[str, Any]:
        return {"limits": as_document(book.of(tenant))}

    @router.get("/limits")
    async def list_limits(warrant: Viewer, tenant: Filter = None) -> list[dict[str, Any]]:
        tenants = warrant.tenants(tenant)
        return [
            {"tenant": each, "name": name, **limit}
            for each in sorted(book.tariffs if tenants is None else tenants)
            for name, limit in as_document(book.of(each)).items()
        ]

    @router.get("/tenants/{tenant}/limits")
    async def show_limits(warrant: Viewer, tenant: InPath) -> dict[str, Any]:
        return document(warrant.require(tenant))

    @router.put("/tenants/{tenant}/limits")
    async def replace_limits(warrant: Maintainer, tenant: InPath, body: Document) -> dict[str, Any]:
        """Set the whole document. A maintainer's must hold the locked limits as they are."""
        await book.replace(warrant.require(tenant), body.limits, by_admin=warrant.operator.admin)
        return document(tenant)

    @router.put("/tenants/{tenant}/limits/{name}")
    async def set_limit(warrant: Maintainer, tenant: InPath, name: Name, body: Limit) -> dict[str, Any]:
        await book.set(warrant.require(tenant), name, body, by_admin=warrant.operator.admin)
        return document(tenant)

    @router.delete("/tenants/{tenant}/limits/{name}")
    async def delete_limit(warrant: Maintainer, tenant: InPath, name: InPath) -> dict[str, Any]:
        await book.delete(warrant.require(tenant), name, by_admin=warrant.operator.admin)
        return document(tenant)

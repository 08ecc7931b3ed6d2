"""Credentials."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from agent_reach.api.admin.models import Body, Name, Words
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.credentials.keeper import AnyProviderConfig


class NewCredential(Body):
    tenant: Name
    name: Name
    connectors: Annotated[Words, Field(min_length=1)]
    scopes: Words = []
    provider: AnyProviderConfig


def add_routes(router: APIRouter, services: Services) -> None:
    keeper = services.keeper

    @router.post("/credentials")
    async def set_credential(warrant: Maintainer, body: NewCredential) -> dict[str, Any]:
        """Store or replace a credential. Its value is never shown back."""
        warrant.require(body.tenant)
        if body.provider.touches_host:
            warrant.require_admin("This provider reads the gateway's machine or uses the gateway's identity")
        return await keeper.set(body.tenant, body.name, body.provider, body.connectors, body.scopes)

    @router.get("/credentials")
    async def list_credentials(warrant: Viewer, tenant: Filter = None) -> list[dict[str, Any]]:
        return keeper.describe(warrant.tenants(tenant))

    @router.delete("/credentials/{name}")
    async def delete_credential(warrant: Maintainer, name: InPath, tenant: Name) -> dict[str, Any]:
        await keeper.delete(warrant.require(tenant), name)
        return {"tenant": tenant, "name": name, "deleted": True}

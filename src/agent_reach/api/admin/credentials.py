"""Credentials."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from agent_reach.api.admin.models import Body, Name, Words
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.catalog.releases.origin_bindings import adopt_origins
from agent_reach.credentials.store import AnyProviderConfig


class NewCredential(Body):
    tenant: Name
    name: Name
    connectors: Annotated[Words, Field(min_length=1)]
    scopes: Words = []
    provider: AnyProviderConfig
    allow_new_origin: bool = False


def add_routes(router: APIRouter, services: Services) -> None:
    credential_store = services.credential_store

    @router.post("/credentials")
    async def set_credential(access: Maintainer, body: NewCredential) -> dict[str, Any]:
        """Store or replace a credential. Its value is never shown back."""
        access.require(body.tenant)
        if body.provider.touches_host:
            access.require_admin("This provider reads the gateway's machine or uses the gateway's identity")
        operator = access.operator
        check = partial(adopt_origins, operator, body.allow_new_origin, body.tenant, body.name)
        return await credential_store.set(
            body.tenant,
            body.name,
            body.provider,
            body.connectors,
            body.scopes,
            by_admin=operator.admin,
            check=check,
        )

    @router.get("/credentials")
    async def list_credentials(access: Viewer, tenant: Filter = None) -> list[dict[str, Any]]:
        return credential_store.describe(access.tenants(tenant))

    @router.delete("/credentials/{name}")
    async def delete_credential(access: Maintainer, name: InPath, tenant: Name) -> dict[str, Any]:
        await credential_store.delete(access.require(tenant), name)
        return {"tenant": tenant, "name": name, "deleted": True}

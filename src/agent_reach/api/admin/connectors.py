"""Connectors and their credentials."""

import asyncio
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from agent_reach.api.admin.models import Body, Name, Words
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.catalog.doctor import Doctor
from agent_reach.catalog.lint import lint
from agent_reach.catalog.versions import Version
from agent_reach.credentials.keeper import AnyProviderConfig
from agent_reach.protocol.replies import Refusal


class NewCredential(Body):
    tenant: Name
    name: Name
    connectors: Annotated[Words, Field(min_length=1)]
    scopes: Words = []
    provider: AnyProviderConfig


class ConnectorFile(Body):
    tenant: Name
    filename: str = Field(pattern=r"^[^\x00-\x1f]+$", max_length=1024)
    text: str


def add_routes(router: APIRouter, services: Services) -> None:
    require_tenant, keeper, registry = services.directory.require_tenant, services.keeper, services.registry

    def health_of(version: Version) -> dict[str, Any]:
        return {"health": services.health.describe(version.tenant, version)}

    @router.post("/credentials")
    async def set_credential(body: NewCredential) -> dict[str, Any]:
        """Store or replace a credential. Its value is never shown back."""
        require_tenant(body.tenant)
        return await keeper.set(body.tenant, body.name, body.provider, body.connectors, body.scopes)

    @router.get("/credentials")
    async def list_credentials(tenant: Filter = None) -> list[dict[str, Any]]:
        require_tenant(tenant)
        return keeper.describe(tenant)

    @router.delete("/credentials/{name}")
    async def delete_credential(name: InPath, tenant: Name) -> dict[str, Any]:
        await keeper.delete(tenant, name)
        return {"tenant": tenant, "name": name, "deleted": True}

    @router.post("/connectors")
    async def register_connector(body: ConnectorFile) -> dict[str, Any]:
        """Serve a manifest, or the classes in a file whose name ends in `.py`."""
        require_tenant(body.tenant)
        return await registry.register(body.tenant, body.filename, body.text)

    @router.get("/connectors")
    async def list_connectors(tenant: Filter = None) -> list[dict[str, Any]]:
        require_tenant(tenant)
        return [version.describe() | health_of(version) for version in registry.served(tenant)]

    @router.get("/connectors/{name}")
    async def show_connector(name: InPath, tenant: Filter = None) -> dict[str, Any]:
        version = registry.named(name, tenant)
        return await registry.show(version) | health_of(version)

    @router.post("/connectors/{name}/doctor")
    async def examine_connector(name: InPath, tenant: Filter = None) -> dict[str, Any]:
        """Try DNS, connecting, TLS, the credentials and the health check, from this gateway."""
        version = registry.named(name, tenant)
        steps = await Doctor(keeper, services.health).examine(version.tenant, version)
        return {"ok": all(step.status != "failed" for step in steps), "steps": list(map(asdict, steps))}

    @router.get("/lint")
    async def lint_connectors(tenant: Filter = None, connector: Filter = None) -> dict[str, Any]:
        """What would mislead a model in a tenant's tools, or in one connector's."""
        require_tenant(tenant)
        if connector is not None:
            tenant = registry.named(connector, tenant).tenant
        elif tenant is None:
            raise Refusal(
                "invalid_request", "Name a file, a registered connector, or a tenant with --tenant."
            )
        manifests = [version.manifest for version in registry.served(tenant)]
        return await asyncio.to_thread(lint, manifests, connector)

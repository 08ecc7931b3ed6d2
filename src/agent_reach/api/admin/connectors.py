"""Connectors."""

import asyncio
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from agent_reach.api.admin.models import Body, Name
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.catalog.doctor import Doctor
from agent_reach.catalog.lint import lint
from agent_reach.catalog.versions import Version
from agent_reach.protocol.replies import Refusal


class ConnectorFile(Body):
    tenant: Name
    filename: str = Field(pattern=r"^[^\x00-\x1f]+$", max_length=1024)
    text: str


def add_routes(router: APIRouter, services: Services) -> None:
    keeper, registry = services.keeper, services.registry

    def health_of(version: Version) -> dict[str, Any]:
        return {"health": services.health.describe(version.tenant, version)}

    @router.post("/connectors")
    async def register_connector(warrant: Maintainer, body: ConnectorFile) -> dict[str, Any]:
        """Serve a manifest, or the classes in a file whose name ends in `.py`."""
        return await registry.register(warrant, warrant.require(body.tenant), body.filename, body.text)

    @router.get("/connectors")
    async def list_connectors(warrant: Viewer, tenant: Filter = None) -> list[dict[str, Any]]:
        return [
            version.describe() | health_of(version) for version in registry.served(warrant.tenants(tenant))
        ]

    @router.get("/connectors/{name}")
    async def show_connector(warrant: Viewer, name: InPath, tenant: Filter = None) -> dict[str, Any]:
        version = registry.named(name, warrant.tenants(tenant))
        return await registry.show(version) | health_of(version)

    @router.post("/connectors/{name}/doctor")
    async def examine_connector(warrant: Maintainer, name: InPath, tenant: Filter = None) -> dict[str, Any]:
        """Try DNS, connecting, TLS, the credentials and the health check, from this gateway."""
        version = registry.named(name, warrant.tenants(tenant))
        steps = await Doctor(keeper, services.health).examine(version.tenant, version)
        return {"ok": all(step.status != "failed" for step in steps), "steps": list(map(asdict, steps))}

    @router.get("/lint")
    async def lint_connectors(
        warrant: Viewer, tenant: Filter = None, connector: Filter = None
    ) -> dict[str, Any]:
        """What would mislead a model in a tenant's tools, or in one connector's."""
        if connector is not None:
            tenant = registry.named(connector, warrant.tenants(tenant)).tenant
        elif tenant is None:
            raise Refusal(
                "invalid_request", "Name a file, a registered connector, or a tenant with --tenant."
            )
        manifests = [version.manifest for version in registry.served(warrant.tenants(tenant))]
        return await asyncio.to_thread(lint, manifests, connector)

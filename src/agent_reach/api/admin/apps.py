"""Apps."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import AfterValidator

from agent_reach.access.origins import origin_of
from agent_reach.api.admin.models import Body, Name, Words
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services


class Grants(Body):
    scopes: Words = []
    callback_origins: list[Annotated[str, AfterValidator(origin_of)]] = []


class NewApp(Grants):
    tenant: Name
    name: Name
    require_signature: bool = False


def add_routes(router: APIRouter, services: Services) -> None:
    directory = services.directory

    @router.post("/apps", status_code=201)
    async def create_app(warrant: Maintainer, body: NewApp) -> dict[str, Any]:
        """The answer holds the app's secrets, which are never shown again."""
        warrant.require(body.tenant)
        return await directory.create_app(**body.model_dump())

    @router.get("/apps")
    async def list_apps(warrant: Viewer, tenant: Filter = None) -> list[dict[str, Any]]:
        return [app.describe() for app in directory.apps(warrant.tenants(tenant))]

    @router.get("/apps/{app}")
    async def show_app(warrant: Viewer, app: InPath, tenant: Filter = None) -> dict[str, Any]:
        """`app` is an id, or a name, which needs `tenant` if several tenants use it."""
        found = directory.app_named(app, warrant.tenants(tenant))
        return found.describe() | {"actions": [action.name for action in services.catalog.permitted(found)]}

    @router.post("/apps/{app}/grant")
    async def grant(warrant: Maintainer, app: InPath, body: Grants, tenant: Filter = None) -> dict[str, Any]:
        return await directory.grant(directory.app_named(app, warrant.tenants(tenant)), **body.model_dump())

    @router.post("/apps/{app}/revoke")
    async def revoke(warrant: Maintainer, app: InPath, body: Grants, tenant: Filter = None) -> dict[str, Any]:
        return await directory.revoke(directory.app_named(app, warrant.tenants(tenant)), **body.model_dump())

    @router.post("/apps/{app}/rotate")
    async def rotate(warrant: Maintainer, app: InPath, tenant: Filter = None) -> dict[str, Any]:
        """New secrets. The old ones stop working."""
        return await directory.rotate(directory.app_named(app, warrant.tenants(tenant)))

    @router.post("/apps/{app}/disable")
    async def disable(warrant: Maintainer, app: InPath, tenant: Filter = None) -> dict[str, Any]:
        return await directory.set_disabled(directory.app_named(app, warrant.tenants(tenant)), True)

    @router.post("/apps/{app}/enable")
    async def enable(warrant: Maintainer, app: InPath, tenant: Filter = None) -> dict[str, Any]:
        return await directory.set_disabled(directory.app_named(app, warrant.tenants(tenant)), False)

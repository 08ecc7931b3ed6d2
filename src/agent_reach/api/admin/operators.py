"""Tenants, operators, and the audit trail."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter

from agent_reach.api.admin.models import Body, Limit, Name
from agent_reach.api.admin.roles import Admin, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.identity.operators import Role
from agent_reach.identity.tenants import TenantRules
from agent_reach.store.sealed import opened_row
from agent_reach.store.tables import audit


class NewTenant(TenantRules):
    name: Name


class RoleGrant(Body):
    role: Role
    tenants: list[Name] = []


class NewOperator(RoleGrant):
    name: Name


class RoleRemoval(Body):
    admin: bool = False
    tenants: list[Name] = []


def add_routes(router: APIRouter, services: Services) -> None:
    tenants, operators = services.tenants, services.operators

    @router.post("/tenants", status_code=201)
    async def create_tenant(_: Admin, body: NewTenant) -> dict[str, Any]:
        rules = body.model_dump(exclude={"name"}, exclude_unset=True)
        return (await tenants.create(body.name, rules)).describe()

    @router.patch("/tenants/{tenant}")
    async def set_tenant_rules(_: Admin, tenant: InPath, body: TenantRules) -> dict[str, Any]:
        """Rules that the body leaves out stay as they are."""
        return (await tenants.set_rules(tenant, body.model_dump(exclude_unset=True))).describe()

    @router.get("/tenants")
    async def list_tenants(access: Viewer) -> list[dict[str, Any]]:
        return [
            each.describe()
            for name, each in sorted(tenants.by_name.items())
            if access.operator.holds("viewer", name)
        ]

    @router.get("/whoami")
    async def whoami(access: Viewer) -> dict[str, Any]:
        return asdict(access.operator)

    @router.post("/operators", status_code=201)
    async def create_operator(access: Admin, body: NewOperator) -> dict[str, Any]:
        """The answer holds the operator's token, which is never shown again."""
        return await operators.create(body.name, body.role, list(map(access.require, body.tenants)))

    @router.get("/operators")
    async def list_operators(_: Admin) -> list[dict[str, Any]]:
        return [asdict(each) for _, each in sorted(operators.by_name.items())]

    @router.post("/operators/{name}/grant")
    async def grant_role(access: Admin, name: InPath, body: RoleGrant) -> dict[str, Any]:
        """It replaces their role in those tenants."""
        return await operators.grant(name, body.role, list(map(access.require, body.tenants)))

    @router.post("/operators/{name}/revoke")
    async def revoke_role(_: Admin, name: InPath, body: RoleRemoval) -> dict[str, Any]:
        return await operators.revoke(name, body.admin, body.tenants)

    @router.post("/operators/{name}/rotate")
    async def rotate_token(_: Admin, name: InPath) -> dict[str, Any]:
        return await operators.rotate(name)

    @router.post("/operators/{name}/disable")
    async def disable_operator(_: Admin, name: InPath) -> dict[str, Any]:
        return await operators.set_disabled(name, True)

    @router.post("/operators/{name}/enable")
    async def enable_operator(_: Admin, name: InPath) -> dict[str, Any]:
        return await operators.set_disabled(name, False)

    @router.get("/audit")
    async def list_audit(
        access: Viewer,
        tenant: Filter = None,
        actor: Filter = None,
        change: Filter = None,
        subject: Filter = None,
        before: Filter = None,
        limit: Limit = 50,
    ) -> list[dict[str, Any]]:
        """Newest first. For the next page, pass the last entry's id as `before`."""
        older = [audit.c.id < before] if before else []
        wanted = {"tenant": access.tenants(tenant), "actor": actor, "change": change, "subject": subject}
        rows = await services.database.newest(audit, limit, *older, **wanted)
        return [opened_row(services.cipher, audit, row) for row in rows]

"""Tenants, operators, and the audit trail."""

from dataclasses import asdict
from typing import Any

from agent_reach.api.admin.models import Body, Limit, Name
from agent_reach.api.admin.operation import operation
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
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


@operation("tenant.create", "POST /tenants", "admin", status=201)
async def create_tenant(services: Services, access: OperatorScope, body: NewTenant) -> dict[str, Any]:
    rules = body.model_dump(exclude={"name"}, exclude_unset=True)
    return (await services.tenants.create(body.name, rules)).describe()


@operation("tenant.set", "PATCH /tenants/{tenant}", "admin")
async def set_tenant_rules(
    services: Services, access: OperatorScope, tenant: InPath, body: TenantRules
) -> dict[str, Any]:
    """Rules that the body leaves out stay as they are."""
    return (await services.tenants.set_rules(tenant, body.model_dump(exclude_unset=True))).describe()


@operation("tenant.list", "GET /tenants", "viewer")
async def list_tenants(services: Services, access: OperatorScope) -> list[dict[str, Any]]:
    return [
        each.describe()
        for name, each in sorted(services.tenants.by_name.items())
        if access.operator.holds("viewer", name)
    ]


@operation("operator.whoami", "GET /whoami", "viewer")
async def whoami(services: Services, access: OperatorScope) -> dict[str, Any]:
    return asdict(access.operator)


@operation("operator.create", "POST /operators", "admin", status=201)
async def create_operator(services: Services, access: OperatorScope, body: NewOperator) -> dict[str, Any]:
    """The answer holds the operator's token, which is never shown again."""
    return await services.operators.create(body.name, body.role, list(map(access.require, body.tenants)))


@operation("operator.list", "GET /operators", "admin")
async def list_operators(services: Services, access: OperatorScope) -> list[dict[str, Any]]:
    return [asdict(each) for _, each in sorted(services.operators.by_name.items())]


@operation("operator.grant", "POST /operators/{name}/grant", "admin")
async def grant_role(
    services: Services, access: OperatorScope, name: InPath, body: RoleGrant
) -> dict[str, Any]:
    """It replaces their role in those tenants."""
    return await services.operators.grant(name, body.role, list(map(access.require, body.tenants)))


@operation("operator.revoke", "POST /operators/{name}/revoke", "admin")
async def revoke_role(
    services: Services, access: OperatorScope, name: InPath, body: RoleRemoval
) -> dict[str, Any]:
    return await services.operators.revoke(name, body.admin, body.tenants)


@operation("operator.rotate", "POST /operators/{name}/rotate", "admin")
async def rotate_token(services: Services, access: OperatorScope, name: InPath) -> dict[str, Any]:
    return await services.operators.rotate(name)


@operation("operator.disable", "POST /operators/{name}/disable", "admin")
async def disable_operator(services: Services, access: OperatorScope, name: InPath) -> dict[str, Any]:
    return await services.operators.set_disabled(name, True)


@operation("operator.enable", "POST /operators/{name}/enable", "admin")
async def enable_operator(services: Services, access: OperatorScope, name: InPath) -> dict[str, Any]:
    return await services.operators.set_disabled(name, False)


@operation("audit.list", "GET /audit", "viewer")
async def list_audit(
    services: Services,
    access: OperatorScope,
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

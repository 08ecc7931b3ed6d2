"""Limits. Each tenant has one document: its limits by name."""

from collections.abc import Iterable
from typing import TypedDict

from agent_reach.api.admin.models import Body, Name
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, by_tenant_and_name, page_of_list
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.limits.document import Limit, LimitView
from agent_reach.limits.store import as_document


class Document(Body):
    limits: dict[Name, Limit]


class TenantLimits(TypedDict):
    limits: dict[str, LimitView]


class NamedLimit(LimitView):
    tenant: str
    name: str


def document(services: Services, tenant: str) -> TenantLimits:
    return {"limits": as_document(services.limits.of(tenant))}


@operation("limit.list", "GET /limits", "viewer")
async def list_limits(
    services: Services, access: OperatorScope, tenant: Filter = None, paging: Paged = Paging()
) -> Page[NamedLimit]:
    tenants = access.tenants(tenant)
    found: Iterable[NamedLimit] = (
        {"tenant": each, "name": name, **limit}
        for each in (services.limits.by_tenant if tenants is None else tenants)
        for name, limit in as_document(services.limits.of(each)).items()
    )
    return page_of_list(found, paging, by_tenant_and_name, view=NamedLimit)


@operation("limit.show", "GET /tenants/{tenant}/limits", "viewer")
async def show_limits(services: Services, access: OperatorScope, tenant: InPath) -> TenantLimits:
    return document(services, access.require(tenant))


@operation("limit.replace", "PUT /tenants/{tenant}/limits", "maintainer")
async def replace_limits(
    services: Services, access: OperatorScope, tenant: InPath, body: Document
) -> TenantLimits:
    """Set the whole document. A maintainer's must hold the locked limits as they are."""
    await services.limits.replace(access.require(tenant), body.limits, by_admin=access.operator.admin)
    return document(services, tenant)


@operation("limit.set", "PUT /tenants/{tenant}/limits/{name}", "maintainer")
async def set_limit(
    services: Services, access: OperatorScope, tenant: InPath, name: Name, body: Limit
) -> TenantLimits:
    await services.limits.set(access.require(tenant), name, body, by_admin=access.operator.admin)
    return document(services, tenant)


@operation("limit.delete", "DELETE /tenants/{tenant}/limits/{name}", "maintainer")
async def delete_limit(
    services: Services, access: OperatorScope, tenant: InPath, name: InPath
) -> TenantLimits:
    await services.limits.delete(access.require(tenant), name, by_admin=access.operator.admin)
    return document(services, tenant)

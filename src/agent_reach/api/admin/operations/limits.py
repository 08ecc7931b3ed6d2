"""Limits. Each tenant has one document: its limits by name."""

import asyncio
from collections.abc import Iterable
from functools import cache, partial
from typing import TypedDict

from agent_reach.api.admin.models import Body, Name
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import DEFAULT_LIMIT, Page, Paged, Paging, by_tenant_and_name, page_of_list
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.limits.document import Limit, LimitView
from agent_reach.limits.store import as_document
from agent_reach.limits.usage import LimitUsage, usage_of


class Document(Body):
    limits: dict[Name, Limit]


class TenantLimits(TypedDict):
    limits: dict[str, LimitView]


class _Named(TypedDict):
    tenant: str
    name: str


class NamedLimit(LimitView, _Named):
    pass


def document(services: Services, tenant: str) -> TenantLimits:
    return {"limits": as_document(services.limits.of(tenant))}


@operation("limit.list", "GET /limits", "viewer")
async def list_limits(
    services: Services, access: OperatorScope, tenant: Filter = None, paging: Paged = Paging()
) -> Page[NamedLimit]:
    return page_of_list(
        _limits(services, access.tenants(tenant)), paging, by_tenant_and_name, view=NamedLimit
    )


@operation("limit.usage", "GET /limits/usage", "viewer")
async def list_limit_usage(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    name: Filter = None,
    paging: Paged = Paging(),
) -> Page[LimitUsage]:
    """How much of each limit is used now. It pages as the list of limits does."""
    wanted = (each for each in _limits(services, access.tenants(tenant)) if name in (None, each["name"]))
    page = page_of_list(wanted, paging, by_tenant_and_name, view=_Named, limit=DEFAULT_LIMIT)
    found, names = [], cache(partial(_counted_by, services))
    for each in page.items:
        # One may have been deleted while the others were read.
        if each["name"] in services.limits.of(owner := each["tenant"]):
            found.append(await usage_of(services.limiter, owner, each["name"], *names(owner)))
        await asyncio.sleep(0)
    return page.of(found)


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


def _limits(services: Services, tenants: list[str] | None) -> Iterable[NamedLimit]:
    return (
        {"tenant": each, "name": name, **limit}
        for each in (services.limits.by_tenant if tenants is None else tenants)
        for name, limit in as_document(services.limits.of(each)).items()
    )


def _counted_by(services: Services, tenant: str) -> tuple[list[str], set[tuple[str, str]]]:
    """The apps and actions under which the tenant's calls can be counted."""
    store = services.app_store
    apps = [*store.apps([tenant]), *(store.operator_app(name, tenant) for name in services.operators.by_name)]
    versions = (version for offer in services.catalog.offers(tenant) for version in offer.versions.values())
    return [app.name for app in apps], {(each.name, action) for each in versions for action in each.actions}

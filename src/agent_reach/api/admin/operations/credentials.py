"""Credentials."""

from functools import partial
from typing import Annotated, Any

from pydantic import Field

from agent_reach.api.admin.models import Body, Deleted, Name, Words
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, by_tenant_and_name, page_of_list
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.catalog.releases.origin_bindings import adopt_origins
from agent_reach.credentials.store import AnyProviderConfig, CredentialInFull, CredentialView
from agent_reach.identity.operator_scope import OperatorScope


class NewCredential(Body):
    tenant: Name
    name: Name
    connectors: Annotated[Words, Field(min_length=1)]
    scopes: Words = []
    provider: AnyProviderConfig
    allow_new_origin: bool = False


class CredentialEdit(Body):
    """What is left out stays as it is."""

    connectors: Annotated[Words, Field(min_length=1)] | None = None
    scopes: Words | None = None
    settings: dict[Name, Any] = Field({}, description="Of its provider, and no secret. Null is the default.")
    allow_new_origin: bool = False


@operation("credential.set", "POST /credentials", "maintainer")
async def set_credential(services: Services, access: OperatorScope, body: NewCredential) -> CredentialView:
    """Store or replace a credential. Its value is never shown back."""
    access.require(body.tenant)
    if body.provider.touches_host:
        access.require_admin("This provider reads the gateway's machine or uses the gateway's identity")
    operator = access.operator
    check = partial(adopt_origins, operator, body.allow_new_origin, body.tenant, body.name)
    return await services.credential_store.set(
        body.tenant,
        body.name,
        body.provider,
        body.connectors,
        body.scopes,
        by_admin=operator.admin,
        check=check,
    )


@operation("credential.list", "GET /credentials", "viewer")
async def list_credentials(
    services: Services, access: OperatorScope, tenant: Filter = None, paging: Paged = Paging()
) -> Page[CredentialView]:
    found = services.credential_store.describe(access.tenants(tenant))
    return page_of_list(found, paging, by_tenant_and_name, view=CredentialView)


@operation("credential.show", "GET /credentials/{name}", "viewer")
async def show_credential(
    services: Services, access: OperatorScope, name: InPath, tenant: Name
) -> CredentialInFull:
    """With the settings that are no secret."""
    return _in_full(services, access, access.require(tenant), name)


@operation("credential.edit", "PATCH /credentials/{name}", "maintainer")
async def edit_credential(
    services: Services, access: OperatorScope, name: InPath, tenant: Name, body: CredentialEdit
) -> CredentialInFull:
    """Change a credential and keep its secret. Only an admin may edit one that an admin set."""
    await services.credential_store.edit(
        access.require(tenant), name, **body.model_dump(), by_admin=access.operator.admin
    )
    return _in_full(services, access, tenant, name)


@operation("credential.delete", "DELETE /credentials/{name}", "maintainer")
async def delete_credential(services: Services, access: OperatorScope, name: InPath, tenant: Name) -> Deleted:
    await services.credential_store.delete(access.require(tenant), name)
    return {"tenant": tenant, "name": name, "deleted": True}


def _in_full(services: Services, access: OperatorScope, tenant: str, name: str) -> CredentialInFull:
    maintainer, admin = access.operator.holds("maintainer", tenant), access.operator.admin
    return services.credential_store.in_full(tenant, name, maintainer=maintainer, admin=admin)

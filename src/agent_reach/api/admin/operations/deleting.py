"""Deleting connectors, apps and tenants, and the list of what `apply --prune` may delete."""

from typing import Literal, NotRequired, TypedDict

from pydantic import Field
from sqlalchemy import select

from agent_reach.api.admin.models import Body, Deleted, Name
from agent_reach.api.admin.operation import operation
from agent_reach.api.base import Filter, InPath
from agent_reach.api.deleting import removal
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction
from agent_reach.store.tables import applied

Kind = Literal["app", "client", "connector", "idp", "limit", "policy"]


class Made(Body):
    made: dict[Kind, list[Name]] = Field(description="Names, by kind. A policy has its tenant's name.")


class Applied(TypedDict):
    tenant: str
    made: dict[str, list[str]]
    obstacles: NotRequired[list[str]]


@operation("connector.delete", "DELETE /connectors/{name}", "maintainer")
async def delete_connector(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None
) -> Deleted:
    """With all its versions. It is refused while unfinished work, or anything that names it, needs it."""
    tenants = access.tenants(tenant)
    # Also one that cannot be loaded, and so is in no list.
    if not (tenant and (tenant, name) in services.catalog.owned):
        tenant, offer = services.catalog.named(name, tenants)
        if offer.owner != tenant:
            raise Refusal(
                "forbidden", f"{name} belongs to tenant {offer.owner}. Give it up with `connector unshare`."
            )
    await removal.delete_connector(services, access, tenant, name)
    return {"tenant": tenant, "name": name, "deleted": True}


@operation("app.delete", "DELETE /apps/{app}", "maintainer")
async def delete_app(
    services: Services, access: OperatorScope, app: InPath, tenant: Filter = None
) -> Deleted:
    """With its keys, OAuth clients and consents. It is refused while unfinished work needs it."""
    found = services.app_store.app_named(app, access.tenants(tenant))
    await removal.delete_app(services, found)
    return {"tenant": found.tenant, "name": found.name, "deleted": True}


@operation("tenant.delete", "DELETE /tenants/{tenant}", "admin")
async def delete_tenant(services: Services, access: OperatorScope, tenant: InPath) -> Deleted:
    """With all that it has but its audit trail. Its tasks, traces and files go in the background."""
    await removal.delete_tenant(services, access.require(tenant))
    return {"tenant": tenant, "name": tenant, "deleted": True}


@operation("apply.show", "GET /tenants/{tenant}/applied", "viewer")
async def show_applied(
    services: Services, access: OperatorScope, tenant: InPath, app: Filter = None, connector: Filter = None
) -> Applied:
    """What `apply` made. With an `app` or a `connector`, also the work that would refuse its delete."""
    made: dict[str, list[str]] = {}
    its = select(applied).filter_by(tenant=access.require(tenant)).order_by(applied.c.kind, applied.c.name)
    for row in await services.database.rows(its):
        made.setdefault(row["kind"], []).append(row["name"])
    if name := app or connector:
        found = await removal.foreseen(services, tenant, "app" if app else "connector", name)
        return {"tenant": tenant, "made": made, "obstacles": found}
    return {"tenant": tenant, "made": made}


@operation("apply.record", "POST /tenants/{tenant}/applied", "maintainer")
async def record_applied(services: Services, access: OperatorScope, tenant: InPath, body: Made) -> Applied:
    """Adds to what `apply` made, and so to what `apply --prune` may delete."""
    audit = Audit(access.require(tenant), tenant)
    made = {str(kind): names for kind, names in body.made.items()}

    def record(tx: Transaction) -> None:
        rows = [(tenant, kind, name) for kind, names in made.items() for name in names]
        tx.insert("applied", ("tenant", "kind", "name"), rows, "ON CONFLICT DO NOTHING")
        audit.keep(tx, None, made)

    await services.database.transact(record)
    return {"tenant": tenant, "made": made}

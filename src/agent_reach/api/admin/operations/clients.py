"""OAuth clients."""

from functools import partial
from typing import Annotated, TypedDict

from pydantic import AfterValidator, Field
from sqlalchemy import RowMapping, delete, select, update

from agent_reach.api.admin.models import Body, Deleted, Name
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, page_of_table
from agent_reach.api.base import PRINTABLE, Filter, InPath
from agent_reach.api.oauth import clients
from agent_reach.api.oauth.rules import MAX_REDIRECTS, checked_redirect
from agent_reach.api.services import Services
from agent_reach.identity.access_tokens import CHANGE, remove_consents
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.tokens import CLIENT_SECRET, new_token
from agent_reach.store import tombstones
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction
from agent_reach.store.tables import oauth_client, oauth_consent

Redirects = Annotated[
    list[Annotated[str, AfterValidator(checked_redirect)]], Field(min_length=1, max_length=MAX_REDIRECTS)
]


class ClientChanges(Body):
    redirect_uris: Redirects


class NewClient(ClientChanges):
    tenant: Name
    name: Name
    app: Annotated[str, Field(max_length=255, pattern=PRINTABLE)]
    confidential: bool = False


class ClientView(TypedDict):
    tenant: str
    name: str
    app: str
    client_id: str
    kind: clients.Kind
    title: str
    redirect_uris: list[str]
    confidential: bool
    mcp_url: str
    created_at: float
    used_at: float | None


class IssuedClient(ClientView):
    client_secret: str | None


@operation("client.create", "POST /clients", "maintainer", status=201)
async def create_client(services: Services, access: OperatorScope, body: NewClient) -> IssuedClient:
    """People see its name when they consent. A confidential one's secret is given only now."""
    app = services.app_store.app_named(body.app, [access.require(body.tenant)])
    secret, audit = new_token(CLIENT_SECRET) if body.confidential else None, Audit(app.tenant, body.name)
    client = clients.new_client(app, "operator", body.name, tuple(body.redirect_uris), secret)
    named = select(oauth_client).filter_by(tenant=app.tenant, name=body.name)

    def create(tx: Transaction) -> RowMapping:
        if tx.rows(named):
            raise Refusal("conflict", "This tenant has a client of that name. Choose another, or delete it.")
        clients.add(tx, client._replace(name=body.name))
        audit.keep(tx, None, body.model_dump())
        return tx.rows(named)[0]

    return {**_view(services, await services.revision.change(create)), "client_secret": secret}


@operation("client.list", "GET /clients", "viewer")
async def list_clients(
    services: Services, access: OperatorScope, tenant: Filter = None, paging: Paged = Paging()
) -> Page[ClientView]:
    """Those that operators made, and those that a user has let in."""
    column, tenants = oauth_client.c, access.tenants(tenant)
    query = select(oauth_client).where((column.kind == "operator") | column.used_at.is_not(None))
    query = query if tenants is None else query.where(column.tenant.in_(tenants))
    orders = {"tenant": (column.tenant, column.name), "name": (column.name, column.tenant)}
    page = await page_of_table(
        services.database, query, paging, orders, names=(column.name, column.title), count=True
    )
    return page.of(map(partial(_view, services), page.items))


@operation("client.set", "PATCH /clients/{name}", "maintainer")
async def set_client(
    services: Services, access: OperatorScope, name: InPath, body: ClientChanges, tenant: Filter = None
) -> ClientView:
    """Its id, its secret and its users' consents stay."""
    row = await _existing(services, access, name, tenant)
    if row["kind"] != "operator":
        raise Refusal("conflict", "This client describes itself. It can only be deleted.")
    audit, after = Audit(row["tenant"], name), " ".join(body.redirect_uris)

    def change(tx: Transaction) -> None:
        tx.change(update(oauth_client).filter_by(tenant=row["tenant"], name=name).values(redirect_uris=after))
        audit.keep(tx, {"redirect_uris": row["redirect_uris"].split()}, body.model_dump())

    await services.database.transact(change)
    return {**_view(services, row), "redirect_uris": body.redirect_uris}


@operation("client.delete", "DELETE /clients/{name}", "maintainer")
async def delete_client(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None
) -> Deleted:
    """Ends every consent to it, and all its tokens."""
    row = await _existing(services, access, name, tenant)
    audit = Audit(row["tenant"], name)

    def remove(tx: Transaction) -> None:
        tx.change(delete(oauth_client).filter_by(tenant=row["tenant"], name=name))
        tombstones.forget_applied(tx, row["tenant"], "client", [name])
        remove_consents(tx, oauth_consent.c.client == name, oauth_consent.c.app_id == row["app_id"])
        audit.keep(tx, _view(services, row))

    await services.revision.change(remove, (CHANGE, name))
    return {"tenant": row["tenant"], "name": name, "deleted": True}


async def _existing(services: Services, access: OperatorScope, name: str, tenant: str | None) -> RowMapping:
    query, tenants = select(oauth_client).filter_by(name=name).limit(2), access.tenants(tenant)
    rows = await services.database.rows(
        query if tenants is None else query.where(oauth_client.c.tenant.in_(tenants))
    )
    if not rows:
        raise Refusal("not_found", "There is no such client. `client list` has their names.")
    if rows[1:]:
        raise Refusal("invalid_request", "Several tenants have a client of that name. Name the tenant.")
    return rows[0]


def _view(services: Services, row: RowMapping) -> ClientView:
    app = services.app_store.app_by_id(row["app_id"])
    return {
        "tenant": row["tenant"],
        "name": row["name"],
        "app": app.name if app else row["app_id"],
        "client_id": row["client_id"],
        "kind": row["kind"],
        "title": row["title"],
        "redirect_uris": row["redirect_uris"].split(),
        "confidential": row["secret_hash"] is not None,
        "mcp_url": f"{services.public_url}/apps/{row['app_id']}/mcp",
        "created_at": row["created_at"],
        "used_at": row["used_at"],
    }

"""`client`."""

from typing import Annotated

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.options import AnyTenant, ClientName, Tenant, group
from agent_reach.cli.output import AsJson, emit, table
from agent_reach.cli.paging import Paging, paged, show_page

client = group("client", "OAuth clients, through which users reach an app's MCP address.")

Redirects = Annotated[list[str], typer.Option(help="An address to which it gets its codes. Repeatable.")]


@client.command()
def create(
    name: ClientName,
    tenant: Tenant,
    app: Annotated[str, typer.Option(help="The app that it may ask users for.")],
    redirect_uri: Redirects,
    confidential: Annotated[
        bool, typer.Option("--confidential", help="Give it a secret, shown once.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Register a client beforehand. Most register themselves, and need none of this."""
    body = {"tenant": tenant, "name": name, "app": app, "confidential": confidential}
    emit(run("client.create", body=body | {"redirect_uris": redirect_uri}), as_json)


@client.command("list")
@paged
def list_clients(paging: Paging, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the clients that operators made, and those that a user has let in."""
    show = table("name", "tenant", "app", "kind", "title", "client_id", "used_at", empty="No clients.")
    show_page(AdminRequest("client.list", tenant=tenant), paging, as_json, show)


@client.command("set")
def set_client(
    name: ClientName, redirect_uri: Redirects, tenant: AnyTenant = None, as_json: AsJson = False
) -> None:
    """Replace a client's redirects. Its id, its secret and its users' consents stay."""
    emit(run("client.set", name=name, tenant=tenant, body={"redirect_uris": redirect_uri}), as_json)


@client.command()
def delete(name: ClientName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Delete a client, which ends every consent to it and all its tokens."""
    emit(run("client.delete", name=name, tenant=tenant), as_json)

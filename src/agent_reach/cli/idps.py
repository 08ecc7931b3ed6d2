"""`idp`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.files import document_in
from agent_reach.cli.options import AnyTenant, IdpName, group
from agent_reach.cli.output import AsJson, emit, emit_diagnosis, print_fields, print_steps, printable, table
from agent_reach.cli.paging import Paging, paged, show_page

idp = group("idp", "Idps: the OpenID Connect providers that prove users and operators.")

Whose = Annotated[
    str | None, typer.Option("--tenant", help="Whose users it proves. With none, it signs operators in.")
]


@idp.command("set")
def set_idp(
    name: IdpName,
    file: Annotated[Path, typer.Option(help="A YAML or JSON file with its issuer and client.")],
    tenant: Whose = None,
    new_issuer: Annotated[
        bool, typer.Option("--allow-new-issuer", help="Change its issuer, which makes everybody a new user.")
    ] = False,
    unchecked: Annotated[bool, typer.Option("--unchecked", help="Store it without asking the idp.")] = False,
    as_json: AsJson = False,
) -> None:
    """Store an idp, or replace it, and show the redirect address to register there."""
    stored = run(
        "idp.set",
        name=name,
        tenant=tenant,
        body=document_in(file),
        allow_new_issuer=new_issuer,
        unchecked=unchecked,
    )
    emit(stored, as_json, _print_stored)


@idp.command("list")
@paged
def list_idps(paging: Paging, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the idps."""
    shown = table("tenant", "name", "issuer", "apps", empty="No idps yet. See `idp set`.")
    show_page(AdminRequest("idp.list", tenant=tenant), paging, as_json, shown)


@idp.command()
def show(name: IdpName, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Show an idp, without its secret."""
    emit(run("idp.show", name=name, tenant=tenant), as_json)


@idp.command()
def doctor(name: IdpName, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Try discovery, the keys and the client's secret, and say what fails."""
    emit_diagnosis(run("idp.doctor", name=name, tenant=tenant), as_json)


@idp.command()
def delete(name: IdpName, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Delete an idp that no app uses."""
    emit(run("idp.delete", name=name, tenant=tenant), as_json)


def _print_stored(stored: dict[str, Any]) -> None:
    print_fields({name: value for name, value in stored.items() if name != "steps"})
    print()
    print_steps(stored)
    print(printable(f"Register this redirect address at the idp: {stored['redirect_uri']}"))

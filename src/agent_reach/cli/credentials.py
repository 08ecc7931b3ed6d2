"""`credential`."""

import getpass
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.files import document_in
from agent_reach.cli.options import AnyTenant, Tenant, group
from agent_reach.cli.output import AsJson, CommandError, emit, table
from agent_reach.cli.paging import Paging, paged, show_page

credential = group("credential", "Credentials, which connectors use and agents never see.")


@credential.command("set")
def set_credential(
    name: str,
    tenant: Tenant,
    connectors: Annotated[
        list[str],
        typer.Option("--connector", help="A connector that may use it; * matches any text. Repeatable."),
    ],
    scopes: Annotated[
        list[str] | None, typer.Option("--scope", help="A scope in which it may be asked for. Repeatable.")
    ] = None,
    stdin: Annotated[bool, typer.Option("--stdin", help="Read a static value from standard input.")] = False,
    file: Annotated[Path | None, typer.Option(help="A YAML or JSON file that describes a provider.")] = None,
    new_origin: Annotated[
        bool,
        typer.Option(
            "--allow-new-origin", help="For an admin: let it go where a maintainer's connector sends it."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Store a credential, or replace it."""
    if stdin == (file is not None):
        raise CommandError("Give either --stdin, for a static value, or --file, for a provider.")
    provider = document_in(file) if file else {"type": "static", "value": _secret_from_stdin()}
    body = {
        "tenant": tenant,
        "name": name,
        "connectors": connectors,
        "scopes": scopes or [],
        "provider": provider,
        "allow_new_origin": new_origin,
    }
    emit(run("credential.set", body=body), as_json)


@credential.command("list")
@paged
def list_credentials(paging: Paging, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the credentials, without their values."""
    shown = table(
        "tenant", "name", "type", "connectors", "scopes", empty="No credentials yet. See `credential set`."
    )
    show_page(AdminRequest("credential.list", tenant=tenant), paging, as_json, shown)


@credential.command()
def delete(name: str, tenant: Tenant, as_json: AsJson = False) -> None:
    """Delete a credential."""
    emit(run("credential.delete", name=name, tenant=tenant), as_json)


def _secret_from_stdin() -> str:
    try:
        value = (
            getpass.getpass("Value: ") if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig")
        )
    except UnicodeDecodeError:
        raise CommandError("Standard input is not UTF-8. Send the value as UTF-8 text.") from None
    if not value.strip():
        raise CommandError("Standard input was empty. Pipe the value in.")
    return value.strip()

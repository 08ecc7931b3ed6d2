"""`credential`."""

import getpass
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.files import document_in
from agent_reach.cli.options import AnyTenant, CredentialName, Tenant, group
from agent_reach.cli.output import AsJson, CommandError, emit, table
from agent_reach.cli.paging import Paging, paged, show_page
from agent_reach.protocol import jsonio

credential = group("credential", "Credentials, which connectors use and agents never see.")


@credential.command("set")
def set_credential(
    name: CredentialName,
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
def show(name: CredentialName, tenant: Tenant, as_json: AsJson = False) -> None:
    """Show a credential, with the settings that are no secret."""
    emit(run("credential.show", name=name, tenant=tenant), as_json)


@credential.command()
def edit(
    name: CredentialName,
    tenant: Tenant,
    connectors: Annotated[
        list[str] | None, typer.Option("--connector", help="Replaces its connectors. Repeatable.")
    ] = None,
    scopes: Annotated[
        list[str] | None, typer.Option("--scope", help="Replaces its scopes. Repeatable.")
    ] = None,
    any_scope: Annotated[bool, typer.Option("--any-scope", help="Let it be asked for in any scope.")] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", help="KEY=VALUE, for its provider. No value: the default. Repeatable."),
    ] = None,
    new_origin: Annotated[
        bool, typer.Option("--allow-new-origin", help="For an admin: let its secret go to a changed address.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Change a credential, and keep its secret."""
    if scopes and any_scope:
        raise CommandError("Give either --scope or --any-scope.")
    if not (connectors or scopes or any_scope or settings):
        raise CommandError("Say what to change, with --connector, --scope, --any-scope or --set.")
    body = {
        "connectors": connectors or None,
        "scopes": [] if any_scope else scopes or None,
        "settings": dict(map(_setting, settings or [])),
        "allow_new_origin": new_origin,
    }
    emit(run("credential.edit", name=name, tenant=tenant, body=body), as_json)


@credential.command()
def delete(name: CredentialName, tenant: Tenant, as_json: AsJson = False) -> None:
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


def _setting(pair: str) -> tuple[str, Any]:
    """A list or an object is written as JSON."""
    key, equals, value = pair.partition("=")
    if not equals:
        raise CommandError("Write each --set as KEY=VALUE, such as cache=30.")
    try:
        return key, jsonio.loads(value) if value[:1] in ("[", "{") else value or None
    except jsonio.JsonError:
        raise CommandError(f"The value of {key} is not valid JSON. Check its quotes and brackets.") from None

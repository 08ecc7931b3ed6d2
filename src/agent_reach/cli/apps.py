"""`app`."""

from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminClient
from agent_reach.cli.options import AnyTenant, Tenant, group
from agent_reach.cli.output import AsJson, CommandError, emit, print_fields, table

app = group("Apps: the identities under which agents call.")

AppName = Annotated[str, typer.Argument(help="The app's name or id.")]
Scopes = Annotated[
    list[str] | None, typer.Option("--scope", help="A scope, in which * matches any text. Repeatable.")
]
Origins = Annotated[
    list[str] | None,
    typer.Option("--callback-origin", help="Where callbacks may go, as http://host:port. Repeatable."),
]


@app.command("create")
def create_app(
    name: str,
    tenant: Tenant,
    scopes: Scopes = None,
    origins: Origins = None,
    require_signature: Annotated[
        bool, typer.Option("--require-signature", help="Refuse the API key.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make an app, and show its secrets, once."""
    body = {"tenant": tenant, "name": name, "require_signature": require_signature} | _grants(scopes, origins)
    emit(AdminClient.find().post("apps", body=body), as_json, _with_secrets)


@app.command("list")
def list_apps(tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the apps."""
    shown = table("tenant", "name", "app_id", "disabled", "scopes", empty="No apps yet. See `app create`.")
    emit(AdminClient.find().get("apps", tenant=tenant), as_json, shown)


@app.command()
def show(name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Show an app, and the actions that it may call."""
    emit(AdminClient.find().get("apps", name, tenant=tenant), as_json)


@app.command()
def grant(
    name: AppName,
    tenant: AnyTenant = None,
    scopes: Scopes = None,
    origins: Origins = None,
    as_json: AsJson = False,
) -> None:
    """Give an app more scopes or callback origins."""
    emit(_change_grants("grant", name, tenant, _grants(scopes, origins)), as_json)


@app.command()
def revoke(
    name: AppName,
    tenant: AnyTenant = None,
    scopes: Scopes = None,
    origins: Origins = None,
    as_json: AsJson = False,
) -> None:
    """Take scopes or callback origins from an app."""
    emit(_change_grants("revoke", name, tenant, _grants(scopes, origins)), as_json)


@app.command()
def rotate(name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Replace an app's secrets, and show the new ones, once."""
    emit(AdminClient.find().post("apps", name, "rotate", tenant=tenant), as_json, _with_secrets)


@app.command()
def disable(name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Refuse all of an app's requests."""
    emit(AdminClient.find().post("apps", name, "disable", tenant=tenant), as_json)


@app.command()
def enable(name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Undo `disable`."""
    emit(AdminClient.find().post("apps", name, "enable", tenant=tenant), as_json)


def _grants(scopes: list[str] | None, origins: list[str] | None) -> dict[str, Any]:
    return {"scopes": scopes or [], "callback_origins": origins or []}


def _change_grants(change: str, name: str, tenant: str | None, grants: dict[str, Any]) -> Any:
    if not any(grants.values()):
        raise CommandError(
            f"Say what to {change}, with --scope or --callback-origin. To stop an app, use `app disable`."
        )
    return AdminClient.find().post("apps", name, change, body=grants, tenant=tenant)


def _with_secrets(created: dict[str, Any]) -> None:
    print_fields(created)
    print("\nKeep these secrets now: they are not shown again.")

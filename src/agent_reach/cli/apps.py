"""`app`."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.expiry import ExpiresAt, ExpiresIn, expiry
from agent_reach.cli.options import AnyTenant, Tenant, group, read_text
from agent_reach.cli.output import AsJson, CommandError, emit, print_fields, table
from agent_reach.cli.paging import Paging, paged, show_page

app = group("app", "Apps: the identities under which agents call.")

AppName = Annotated[str, typer.Argument(help="The app's name or id.")]
Scopes = Annotated[
    list[str] | None, typer.Option("--scope", help="A scope, in which * matches any text. Repeatable.")
]
Origins = Annotated[
    list[str] | None,
    typer.Option("--callback-origin", help="Where callbacks may go, as http://host:port. Repeatable."),
]
AllowFrom = Annotated[
    list[str] | None,
    typer.Option("--allow-from", help="An address or network that it may call from, or `any`. Repeatable."),
]
Idp = Annotated[str | None, typer.Option("--idp", help="The tenant's idp that proves its users.")]
Groups = Annotated[
    list[str] | None, typer.Option("--group", help="A user must be in one of these at the idp. Repeatable.")
]
RequireUser = Annotated[
    bool | None, typer.Option("--require-user/--no-require-user", help="Refuse calls with no proven user.")
]
Vouch = Annotated[
    bool | None,
    typer.Option(
        "--vouch-for-users/--no-vouch-for-users", help="Its `user_id` counts as proven. For admins."
    ),
]
PublicKey = Annotated[
    Path | None, typer.Option("--public-key", help="A file with the Ed25519 public key that it signs for.")
]


@app.command("create")
def create_app(
    name: AppName,
    tenant: Tenant,
    scopes: Scopes = None,
    origins: Origins = None,
    require_signature: Annotated[
        bool, typer.Option("--require-signature", help="Refuse the API key.")
    ] = False,
    public_key: PublicKey = None,
    allow_from: AllowFrom = None,
    expires_in: ExpiresIn = None,
    expires_at: ExpiresAt = None,
    idp: Idp = None,
    groups: Groups = None,
    require_user: RequireUser = None,
    vouch: Vouch = None,
    as_json: AsJson = False,
) -> None:
    """Make an app, and show its secrets, once."""
    body = {"tenant": tenant, "name": name} | _grants(_one_each(scopes), origins) | _public_key(public_key)
    body |= _rules(require_signature, allow_from, expires_in, expires_at)
    body |= _user_rules(idp, groups, require_user, vouch)
    emit(run("app.create", body=body), as_json, _with_secrets)


@app.command("list")
@paged
def list_apps(paging: Paging, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the apps."""
    columns = ("tenant", "name", "app_id", "disabled", "expires_at", "scopes")
    shown = table(*columns, empty="No apps yet. See `app create`.")
    show_page(AdminRequest("app.list", tenant=tenant), paging, as_json, shown)


@app.command()
def show(name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Show an app, and the actions that it may call."""
    emit(run("app.show", app=name, tenant=tenant), as_json)


@app.command()
@paged
def permissions(paging: Paging, name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the tenant's actions, with the scopes that an app lacks for each."""
    shown = table("name", "connector", "effect", "needs", "lacks", empty="No actions yet.")
    show_page(AdminRequest("app.permissions", app=name, tenant=tenant), paging, as_json, shown)


@app.command()
def grant(
    name: AppName,
    tenant: AnyTenant = None,
    scopes: Scopes = None,
    origins: Origins = None,
    as_json: AsJson = False,
) -> None:
    """Give an app more scopes or callback origins."""
    body = _something_to("grant", _grants(_one_each(scopes), origins))
    emit(run("app.grant", app=name, tenant=tenant, body=body), as_json)


@app.command()
def revoke(
    name: AppName,
    tenant: AnyTenant = None,
    scopes: Scopes = None,
    origins: Origins = None,
    old_keys: Annotated[bool, typer.Option("--old-keys", help="End a rotation's overlap now.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take scopes, callback origins or replaced keys from an app."""
    body = _something_to("revoke", _grants(scopes, origins) | {"old_keys": old_keys})
    emit(run("app.revoke", app=name, tenant=tenant, body=body), as_json)


@app.command("set")
def set_rules(
    name: AppName,
    tenant: AnyTenant = None,
    require_signature: Annotated[
        bool | None,
        typer.Option("--require-signature/--no-require-signature", help="Refuse the API key, or take it."),
    ] = None,
    allow_from: AllowFrom = None,
    expires_in: ExpiresIn = None,
    expires_at: ExpiresAt = None,
    idp: Idp = None,
    no_idp: Annotated[bool, typer.Option("--no-idp", help="Take its idp away.")] = False,
    groups: Groups = None,
    any_group: Annotated[bool, typer.Option("--any-group", help="Let in every user of its idp.")] = False,
    require_user: RequireUser = None,
    vouch: Vouch = None,
    as_json: AsJson = False,
) -> None:
    """Change how, from where, until when and for whom an app may call. A list replaces the whole list."""
    if idp and no_idp:
        raise CommandError("Give --idp or --no-idp, but not both.")
    if groups and any_group:
        raise CommandError("Give --group or --any-group, but not both.")
    rules = _rules(require_signature, allow_from, expires_in, expires_at)
    rules |= _user_rules(idp, groups, require_user, vouch)
    rules |= ({"idp": None} if no_idp else {}) | ({"groups": []} if any_group else {})
    if not rules:
        raise CommandError("Say what to set. See `app set --help`.")
    emit(run("app.set", app=name, body=rules, tenant=tenant), as_json)


@app.command()
def rotate(
    name: AppName,
    tenant: AnyTenant = None,
    overlap: Annotated[int, typer.Option(min=0, help="Seconds for which the old keys still work.")] = 0,
    public_key: PublicKey = None,
    no_public_key: Annotated[
        bool, typer.Option("--no-public-key", help="Go back from Ed25519 to a secret.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Replace an app's keys and secrets, and show the new ones, once."""
    if public_key and no_public_key:
        raise CommandError("Give --public-key or --no-public-key, but not both.")
    body = {"overlap": overlap} | ({"public_key": None} if no_public_key else _public_key(public_key))
    emit(run("app.rotate", app=name, body=body, tenant=tenant), as_json, _with_secrets)


@app.command()
def disable(name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Refuse all of an app's requests."""
    emit(run("app.disable", app=name, tenant=tenant), as_json)


@app.command()
def enable(name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Undo `disable`."""
    emit(run("app.enable", app=name, tenant=tenant), as_json)


def _one_each(scopes: list[str] | None) -> list[str] | None:
    for scope in scopes or ():
        if len(parts := re.split("[,，、]", scope)) > 1:
            options = " ".join(f"--scope {shlex.quote(part.strip())}" for part in parts if part.strip())
            raise CommandError(f"A comma does not separate scopes. Give each by itself: {options}")
    return scopes


def _grants(scopes: list[str] | None, origins: list[str] | None) -> dict[str, Any]:
    return {"scopes": scopes or [], "callback_origins": origins or []}


def _something_to(change: str, grants: dict[str, Any]) -> dict[str, Any]:
    if not any(grants.values()):
        raise CommandError(
            f"Say what to {change}, with --scope or --callback-origin. To stop an app, use `app disable`."
        )
    return grants


def _rules(
    require_signature: bool | None,
    allow_from: list[str] | None,
    expires_in: int | None,
    expires_at: str | None,
) -> dict[str, Any]:
    """Those that were given."""
    rules: dict[str, Any] = {} if require_signature is None else {"require_signature": require_signature}
    if allow_from:
        listed = [each.strip() for given in allow_from for each in given.split(",")]
        rules["allow_from"] = [] if listed == ["any"] else listed
    return rules | expiry(expires_in, expires_at)


def _user_rules(
    idp: str | None, groups: list[str] | None, require_user: bool | None, vouch: bool | None
) -> dict[str, Any]:
    rules = {"idp": idp, "groups": groups or None, "require_user": require_user, "vouch_for_users": vouch}
    return {name: value for name, value in rules.items() if value is not None}


def _public_key(file: Path | None) -> dict[str, Any]:
    if file is None:
        return {}
    from agent_reach.identity.public_keys import public_key_of

    # Checked here too, so that a private key given by mistake does not leave this machine.
    try:
        return {"public_key": public_key_of(read_text(file))}
    except ValueError as error:
        raise CommandError(f"{file}: {error}.") from None


def _with_secrets(created: dict[str, Any]) -> None:
    print_fields(created)
    print("\nKeep these secrets now: they are not shown again.")

"""The `connector` commands that compare, review, promote, withdraw and share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import run
from agent_reach.cli.connectors import NewOrigin, connector, is_file, print_connectors, upload
from agent_reach.cli.files import manifests_in
from agent_reach.cli.options import AnyTenant, ConnectorName
from agent_reach.cli.output import AsJson, CommandError, emit, print_document, printable, table

Only = Annotated[str | None, typer.Option("--version", help="Do it only if this is the version concerned.")]
Receiver = Annotated[str, typer.Option("--with", help="The other tenant.")]


@connector.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="FILE_OR_NAME", help="A manifest, or a connector's name.")],
    new: Annotated[
        Path | None, typer.Argument(metavar="[NEW_FILE]", help="The manifest to compare it with.")
    ] = None,
    tenant: AnyTenant = None,
    version: Annotated[
        str | None, typer.Option(help="With a name: this version, against the one before it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare two files offline, a file with what is served, or a connector's last two versions.

    Exits 1 if a change breaks callers and the major version is not new.
    """
    if version and (new or is_file(old)):
        raise CommandError("--version goes with a connector's name, not with a file.")
    if new is not None:
        answer = {"connectors": _offline(Path(old), new)}
    elif not is_file(old):
        answer = run("connector.diff", name=old, tenant=tenant, new=version)
    elif tenant is None:
        raise CommandError("Add --tenant to compare this file with what is served, or name a second file.")
    else:
        answer = run("connector.diff-file", body=upload(Path(old), tenant))
    emit(answer, as_json, _print_changes)
    if not all(each["allowed"] for each in answer["connectors"]):
        raise typer.Exit(1)


@connector.command()
def manifest(
    name: ConnectorName,
    tenant: AnyTenant = None,
    version: Annotated[
        str | None, typer.Option(help="By default: the one in review, the canary, or the stable one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show any version's manifest."""
    stored = run("connector.manifest", name=name, tenant=tenant, version=version)
    emit(stored, as_json, lambda _: print_document(stored["manifest"]))


@connector.command()
def approve(
    name: ConnectorName, tenant: AnyTenant = None, version: Only = None, as_json: AsJson = False
) -> None:
    """Approve the version that awaits review."""
    emit(run("connector.approve", name=name, tenant=tenant, version=version), as_json, _print_one)


@connector.command()
def reject(
    name: ConnectorName, tenant: AnyTenant = None, version: Only = None, as_json: AsJson = False
) -> None:
    """Turn down the version that awaits review."""
    emit(run("connector.reject", name=name, tenant=tenant, version=version), as_json, _print_one)


@connector.command()
def canary(
    name: ConnectorName,
    tenant: AnyTenant = None,
    percent: Annotated[float | None, typer.Option(min=0, max=100, help="This share of sessions.")] = None,
    app: Annotated[list[str] | None, typer.Option(help="These apps. Repeatable; '' for none.")] = None,
    for_tenant: Annotated[
        list[str] | None, typer.Option(help="These tenants. Repeatable; '' for none.")
    ] = None,
    version: Only = None,
    as_json: AsJson = False,
) -> None:
    """Change who gets the canary. What is left out stays as it is."""
    if percent is None and not (app or for_tenant):
        raise CommandError("Say what to change, with --percent, --app or --for-tenant.")
    lists = {"apps": app, "tenants": for_tenant}
    body = {"percent": percent} | {key: list(filter(None, names)) for key, names in lists.items() if names}
    emit(run("connector.canary", name=name, tenant=tenant, version=version, body=body), as_json, _print_one)


@connector.command()
def promote(
    name: ConnectorName, tenant: AnyTenant = None, version: Only = None, as_json: AsJson = False
) -> None:
    """Give the canary to everyone."""
    emit(run("connector.promote", name=name, tenant=tenant, version=version), as_json, _print_one)


@connector.command()
def rollback(
    name: ConnectorName, tenant: AnyTenant = None, version: Only = None, as_json: AsJson = False
) -> None:
    """Withdraw the canary, or else go back to the version before."""
    emit(run("connector.rollback", name=name, tenant=tenant, version=version), as_json, _print_one)


@connector.command()
def disable(name: ConnectorName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Stop every call to a connector, and hide its tools."""
    emit(run("connector.disable", name=name, tenant=tenant), as_json, _print_one)


@connector.command()
def enable(name: ConnectorName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Serve a disabled connector again."""
    emit(run("connector.enable", name=name, tenant=tenant), as_json, _print_one)


@connector.command()
def share(
    name: ConnectorName,
    receiver: Receiver,
    tenant: AnyTenant = None,
    new_origin: NewOrigin = False,
    as_json: AsJson = False,
) -> None:
    """Serve a connector in another tenant too, with that tenant's own credentials and limits."""
    body = {"tenant": receiver, "allow_new_origin": new_origin}
    emit(run("connector.share", name=name, tenant=tenant, body=body), as_json, _print_one)


@connector.command()
def unshare(
    name: ConnectorName, receiver: Receiver, tenant: AnyTenant = None, as_json: AsJson = False
) -> None:
    """Stop serving a connector in another tenant."""
    body = {"tenant": receiver}
    emit(run("connector.unshare", name=name, tenant=tenant, body=body), as_json, _print_one)


def _print_one(row: dict[str, Any]) -> None:
    print_connectors([row])


def _offline(old: Path, new: Path) -> Sequence[Mapping[str, Any]]:
    from agent_reach.catalog.releases.comparing import report

    before, after = ({each.name: each for each in manifests_in(file)} for file in (old, new))
    if gone := before.keys() - after.keys():
        raise CommandError(f"{new} has no connector {min(gone)}. Name two versions of the same file.")
    for manifest in (*before.values(), *after.values()):
        if not (manifest.actions or manifest.feature_specs):
            raise CommandError(
                f"{manifest.name} takes its actions from its system. Compare one file, with --tenant."
            )
    return [report(before.get(name), manifest) for name, manifest in after.items()]


def _print_changes(answer: dict[str, Any]) -> None:
    for each in answer["connectors"]:
        print(f"{each['name']} {each['from'] or '(new)'} -> {each['to']}")
        for change in each["changes"]:
            label = "BREAKING" if change["breaking"] else "behaves" if change["behaviour"] else "change"
            print(printable(f"  {label:8}  {change['action']}: {change['message']}"))
            for line in change["lines"]:
                print(printable(f"{'':14}{line}"))
        if not each["changes"]:
            print("  The two do and say the same.")
        if each["breaking"] and "apps" in each:
            empty = "No app called those actions in the last week."
            table("tenant", "app", "action", "calls", "last_at", empty=empty)(each["apps"])
        if not each["allowed"]:
            print("This needs a new major version.")

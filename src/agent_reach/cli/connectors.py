"""`connector` and `credential`."""

import getpass
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminClient
from agent_reach.cli.options import AnyTenant, Tenant, group, read_text
from agent_reach.cli.output import AsJson, CommandError, emit, print_document, printable, table, warn

if TYPE_CHECKING:
    from agent_reach.connectors.manifest import Manifest

connector = group("Connectors: the outside systems, and their actions.")
credential = group("Credentials, which connectors use and agents never see.")


@connector.command()
def register(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON manifest, or a Python file.")],
    tenant: Tenant,
    as_json: AsJson = False,
) -> None:
    """Serve a connector, or a new version of one. ${VAR} in a manifest is filled from the environment."""
    text = read_text(file) if file.suffix.lower() == ".py" else _filled(file)
    body = {"tenant": tenant, "filename": file.name, "text": text}
    emit(AdminClient.find().post("connectors", body=body), as_json, _print_registered)


@connector.command("list")
def list_connectors(tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the connectors that are being served."""
    emit(AdminClient.find().get("connectors", tenant=tenant), as_json, _print_connectors)


@connector.command()
def doctor(name: str, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Try DNS, connecting, TLS, the credentials and the health check, and say what fails."""
    report = AdminClient.find().post("connectors", name, "doctor", tenant=tenant)
    emit(report, as_json, _print_steps)
    if not report["ok"]:
        raise typer.Exit(1)


@connector.command()
def show(name: str, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Show a connector's versions and manifest."""
    emit(AdminClient.find().get("connectors", name, tenant=tenant), as_json, print_document)


@connector.command()
def lint(
    target: Annotated[
        str | None, typer.Argument(help="A connector's file, or the name of a registered connector.")
    ] = None,
    tenant: AnyTenant = None,
    as_json: AsJson = False,
) -> None:
    """Find what would mislead a model, in a file, a connector or a whole tenant. Exits 1 on any finding."""
    if target and ("/" in target or target.lower().endswith((".yaml", ".yml", ".json", ".py"))):
        from agent_reach.catalog.lint import lint as lint_manifests

        report = lint_manifests(_manifests(Path(target)))
    else:
        report = AdminClient.find().get("lint", tenant=tenant, connector=target)
    emit(report, as_json, _print_findings)
    if report["findings"]:
        raise typer.Exit(1)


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
    as_json: AsJson = False,
) -> None:
    """Store a credential, or replace it."""
    if stdin == (file is not None):
        raise CommandError("Give either --stdin, for a static value, or --file, for a provider.")
    provider = _document(file) if file else {"type": "static", "value": _secret_from_stdin()}
    body = {
        "tenant": tenant,
        "name": name,
        "connectors": connectors,
        "scopes": scopes or [],
        "provider": provider,
    }
    emit(AdminClient.find().post("credentials", body=body), as_json)


@credential.command("list")
def list_credentials(tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the credentials, without their values."""
    shown = table(
        "tenant", "name", "type", "connectors", "scopes", empty="No credentials yet. See `credential set`."
    )
    emit(AdminClient.find().get("credentials", tenant=tenant), as_json, shown)


@credential.command()
def delete(name: str, tenant: Tenant, as_json: AsJson = False) -> None:
    """Delete a credential."""
    emit(AdminClient.find().request("DELETE", ("credentials", name), None, {"tenant": tenant}), as_json)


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


@contextmanager
def _file_problems() -> Iterator[None]:
    from agent_reach.connectors.base import InvalidConnector

    try:
        yield
    except InvalidConnector as error:
        raise CommandError(str(error)) from None


def _filled(file: Path) -> str:
    from agent_reach.connectors.variables import fill_variables

    with _file_problems():
        return fill_variables(read_text(file), file.name, os.environ, file.parent)


def _document(file: Path) -> dict[str, Any]:
    from agent_reach.connectors.documents import read_document

    with _file_problems():
        return read_document(_filled(file), file.name)


def _manifests(file: Path) -> "list[Manifest]":
    import asyncio

    from agent_reach.connectors.base import InvalidConnector
    from agent_reach.connectors.loading import fill_variables, load_manifest
    from agent_reach.connectors.sandbox import describe_file

    text = read_text(file)
    with _file_problems():
        if file.suffix.lower() == ".py":
            return asyncio.run(describe_file(text, file.name))
        # Most variables are addresses, which lint does not look at, so they need not be set.
        stand_ins = dict.fromkeys(re.findall(r"\$\{(\w+)", text), "http://unset.invalid")
        try:
            return [load_manifest(fill_variables(text, file.name, stand_ins | dict(os.environ)), file.name)]
        except InvalidConnector:
            return [load_manifest(_filled(file), file.name)]


def _print_findings(report: dict[str, Any]) -> None:
    for finding in report["findings"]:
        print(printable("{action}: {rule}: {message}\n  Fix: {fix}".format_map(finding)))
    print(f"Actions checked: {report['actions']}. Findings: {len(report['findings'])}.")


def _print_registered(answer: dict[str, Any]) -> None:
    for served in answer["connectors"]:
        print(f"Serving {served['name']} {served['version']} in {served['tenant']}.")
        table("name", "effect", "required_scopes", empty="")(served["actions"])
    for warning in answer["warnings"]:
        warn(f"Warning: {warning}")


def _print_connectors(rows: list[dict[str, Any]]) -> None:
    columns = ("tenant", "name", "version", "kind", "actions", "health")
    table(*columns, empty="No connectors yet. See `connector register`.")(
        [row | {"actions": len(row["actions"]), "health": row["health"]["state"]} for row in rows]
    )
    for row in rows:
        if row["health"]["state"] == "unhealthy":
            print(
                printable(f"{row['name']}: {row['health']['reason']} Try `connector doctor {row['name']}`.")
            )


def _print_steps(report: dict[str, Any]) -> None:
    for step in report["steps"]:
        print(printable(f"{step['step']:10}  {step['status']:7}  {step['detail']}"))
        if step["advice"]:
            print(f"{'':21}{step['advice']}")

"""`connector`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminClient
from agent_reach.cli.files import filled_text, manifests_in
from agent_reach.cli.options import AnyTenant, Tenant, group, read_text
from agent_reach.cli.output import AsJson, emit, print_document, printable, table, warn

connector = group("Connectors: the outside systems, and their actions.")


@connector.command()
def register(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON manifest, or a Python file.")],
    tenant: Tenant,
    as_json: AsJson = False,
) -> None:
    """Serve a connector, or a new version of one. ${VAR} in a manifest is filled from the environment."""
    text = read_text(file) if file.suffix.lower() == ".py" else filled_text(file)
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

        report = lint_manifests(manifests_in(Path(target)))
    else:
        report = AdminClient.find().get("lint", tenant=tenant, connector=target)
    emit(report, as_json, _print_findings)
    if report["findings"]:
        raise typer.Exit(1)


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

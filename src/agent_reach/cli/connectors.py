"""`connector`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.files import filled_text, manifests_in
from agent_reach.cli.options import AnyTenant, ConnectorName, Tenant, group, read_text
from agent_reach.cli.output import (
    AsJson,
    CommandError,
    emit,
    emit_diagnosis,
    print_document,
    printable,
    table,
    warn,
)
from agent_reach.cli.paging import Paging, paged, show_page
from agent_reach.manifest.foreign import foreign_format

connector = group("connector", "Connectors: the outside systems, and their actions.")
_STAGES = {
    "stable": "Serving {name} {version} in {tenant}.",
    "canary": "Serving {name} {version} in {tenant} as a canary. `connector promote` gives it to everyone.",
    "review": "{name} {version} awaits `connector approve` by {approvals_needed} other operator(s).",
}
NewOrigin = Annotated[
    bool, typer.Option("--allow-new-origin", help="As an admin, let its credentials go to another origin.")
]
Unsandboxed = Annotated[
    bool,
    typer.Option("--allow-unsandboxed", help="Let a script or MCP program run where there is no Landlock."),
]


def is_file(target: str) -> bool:
    return "/" in target or target.lower().endswith((".yaml", ".yml", ".json", ".py"))


def upload(file: Path, tenant: str) -> dict[str, Any]:
    text = read_text(file)
    if file.suffix.lower() != ".py":
        # Before its variables are looked for, and before the secrets in it are sent anywhere.
        if advice := foreign_format(text):
            raise CommandError(f"{file}: {advice}")
        text = filled_text(file)
    return {"tenant": tenant, "filename": file.name, "text": text}


@connector.command()
def register(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON manifest, or a Python file.")],
    tenant: Tenant,
    canary_percent: Annotated[
        float | None, typer.Option(min=0, max=100, help="Only for this share of sessions.")
    ] = None,
    canary_app: Annotated[list[str] | None, typer.Option(help="Only for this app. Repeatable.")] = None,
    canary_tenant: Annotated[list[str] | None, typer.Option(help="Only for this tenant. Repeatable.")] = None,
    new_origin: NewOrigin = False,
    unsandboxed: Unsandboxed = False,
    as_json: AsJson = False,
) -> None:
    """Serve a connector, or a new version of one. ${VAR} in a manifest is filled from the environment."""
    body = upload(file, tenant) | {
        "canary_percent": canary_percent,
        "canary_apps": canary_app or [],
        "canary_tenants": canary_tenant or [],
        "allow_new_origin": new_origin,
        "allow_unsandboxed": unsandboxed,
    }
    emit(run("connector.register", body=body), as_json, _print_registered)


@connector.command("list")
@paged
def list_connectors(
    paging: Paging,
    tenant: AnyTenant = None,
    state: Annotated[
        str | None, typer.Option(help="serving, canary, in_review, awaits_you, withdrawn or disabled.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the connectors that are being served."""
    show_page(AdminRequest("connector.list", tenant=tenant, state=state), paging, as_json, print_connectors)


@connector.command()
def doctor(name: ConnectorName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Try DNS, connecting, TLS, the credentials and the health check, and say what fails."""
    emit_diagnosis(run("connector.doctor", name=name, tenant=tenant), as_json)


@connector.command()
def show(name: ConnectorName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Show a connector's versions and manifest."""
    emit(run("connector.show", name=name, tenant=tenant), as_json, print_document)


@connector.command()
def lint(
    target: Annotated[
        str | None, typer.Argument(help="A connector's file, or the name of a registered connector.")
    ] = None,
    tenant: AnyTenant = None,
    as_json: AsJson = False,
) -> None:
    """Find what would mislead a model, in a file, a connector or a whole tenant. Exits 1 on any finding."""
    if target and is_file(target):
        from agent_reach.tools.lint import lint as lint_manifests

        report = lint_manifests(manifests_in(Path(target)))
    else:
        report = run("connector.lint", tenant=tenant, connector=target)
    emit(report, as_json, _print_findings)
    if report["findings"]:
        raise typer.Exit(1)


def _print_findings(report: dict[str, Any]) -> None:
    for finding in report["findings"]:
        print(printable("{action}: {rule}: {message}\n  Fix: {fix}".format_map(finding)))
    print(f"Actions checked: {report['actions']}. Findings: {len(report['findings'])}.")


def _print_registered(answer: dict[str, Any]) -> None:
    for served in answer["connectors"]:
        print(_STAGES[served["stage"]].format_map(served))
        table("name", "effect", "required_scopes", empty="")(served["actions"])
    for warning in answer["warnings"]:
        warn(f"Warning: {warning}")


def print_connectors(rows: list[dict[str, Any]]) -> None:
    columns = ("tenant", "name", "state", "version", "canary", "review", "kind", "actions", "health")
    table(*columns, empty="No connectors yet. See `connector register`.")(list(map(_in_brief, rows)))
    for row in rows:
        if row["health"]["state"] == "unhealthy":
            print(
                printable(f"{row['name']}: {row['health']['reason']} Try `connector doctor {row['name']}`.")
            )


def _in_brief(row: dict[str, Any]) -> dict[str, Any]:
    canary, review = row["canary"], row.get("review")
    percent = canary and canary.get("rollout", {}).get("percent")
    return row | {
        "version": row["stable"],
        "canary": canary and canary["version"] + (f" ({percent:g}%)" if percent else ""),
        "review": review and f"{review['version']} ({len(review['approvals'])}/{review['approvals_needed']})",
        "actions": len(row["actions"]),
        "health": row["health"]["state"],
    }

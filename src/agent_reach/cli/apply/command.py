"""The command: plan everything, and only then change anything."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import run
from agent_reach.cli.apply.plan import ApplyPlan, PlannedChange
from agent_reach.cli.connectors import NewOrigin, Unsandboxed
from agent_reach.cli.options import top_level
from agent_reach.cli.output import AsJson, CommandError, emit, print_fields, printable, warn

commands = top_level()
_SECRETS = ("tenant", "name", "app_id", "api_key", "app_secret", "webhook_secret")


@commands.command()
def apply(
    folder: Annotated[Path, typer.Argument(help="Holds TENANT/tenant.yaml for each tenant.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete what `apply` made, and the folder no longer lists.")
    ] = False,
    new_origin: NewOrigin = False,
    unsandboxed: Unsandboxed = False,
    as_json: AsJson = False,
) -> None:
    """Make tenants, apps' grants, limits, connectors and policies match a folder."""
    from agent_reach.cli.apply.planning import plan_for

    plan = plan_for(folder, new_origin, unsandboxed, prune)
    report: dict[str, Any] = {
        "dry_run": dry_run,
        "changes": [change.describe() for change in plan.changes] if dry_run else [],
        "held": list(map(asdict, plan.held)),
        "left": list(map(asdict, plan.left)),
        "new_apps": [],
        "warnings": plan.warnings if dry_run else plan.own_warnings,
    }
    if not dry_run:
        _carry_out(plan, report, as_json)
    emit(report, as_json, _print_report)


def _carry_out(plan: ApplyPlan, report: dict[str, Any], as_json: bool) -> None:
    for change in plan.changes:
        try:
            _make(change, report)
        except (CommandError, KeyboardInterrupt) as error:
            # The report must get out, as it holds the only copy of the new apps' secrets.
            if not as_json:
                _print_outcome(report)
            stopped = CommandError(
                f"{_line(change.describe())}: {str(error) or 'Interrupted.'}\n"
                f"{len(report['changes'])} of {len(plan.changes)} changes were made. Apply again to go on."
            )
            stopped.document |= report
            raise stopped from None


def _make(change: PlannedChange, report: dict[str, Any]) -> None:
    answer = change.request.send()
    report["changes"].append(change.describe())
    report["warnings"] += answer.get("warnings", [])
    if "api_key" in answer:
        report["new_apps"].append({key: answer[key] for key in _SECRETS})
    if change.makes and change.kind != "tenant":
        run("apply.record", tenant=change.tenant, body={"made": {change.kind: change.makes}})


def _line(item: dict[str, str]) -> str:
    return printable("{tenant}: {kind} {name}: {detail}".format_map(item))


def _print_outcome(report: dict[str, Any]) -> None:
    for key, label in (("changes", "change"), ("held", "held"), ("left", "left")):
        for item in report[key]:
            print(f"{label:6}  {_line(item)}")
    for app in report["new_apps"]:
        print()
        print_fields(app)
    if report["new_apps"]:
        print("\nKeep these secrets now: they are not shown again.")
    for warning in report["warnings"]:
        warn(f"Warning: {warning}")


def _print_report(report: dict[str, Any]) -> None:
    _print_outcome(report)
    if not (count := len(report["changes"])):
        print("Nothing to change.")
    else:
        print(f"Changes to make: {count}. None was made." if report["dry_run"] else f"Changes made: {count}.")

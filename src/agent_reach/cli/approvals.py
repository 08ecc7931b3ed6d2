"""`approval`."""

from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import run
from agent_reach.cli.options import AnyTenant, Limit, group
from agent_reach.cli.output import AsJson, emit, table

approval = group("Calls that await a person's approval.")
Reason = Annotated[str | None, typer.Option(help="Why. It goes in the audit trail.")]


@approval.command("list")
def list_approvals(tenant: AnyTenant = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List the calls that await approval, with their params."""
    shown = table(
        "task_id", "tenant", "app", "action", "expires_at", "params", empty="Nothing awaits approval."
    )
    emit(run("approval.list", tenant=tenant, limit=limit), as_json, shown)


@approval.command()
def reveal(task: str, as_json: AsJson = False) -> None:
    """Show a held call's params with their sensitive values. It goes in the audit trail."""
    emit(run("approval.reveal", task_id=task), as_json)


@approval.command()
def approve(task: str, reason: Reason = None, as_json: AsJson = False) -> None:
    """Let the call run, once, with exactly its params and version."""
    emit(run("approval.approve", task_id=task, body={"reason": reason}), as_json, _print_state)


@approval.command()
def reject(task: str, reason: Reason = None, as_json: AsJson = False) -> None:
    """End the call unsent. The app is told the reason."""
    emit(run("approval.reject", task_id=task, body={"reason": reason}), as_json, _print_state)


def _print_state(task: dict[str, Any]) -> None:
    print(f"Task {task['task_id']} is {task['state']}.")

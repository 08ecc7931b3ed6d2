"""`approval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.options import AnyTenant, HeldTask, OfApp, group
from agent_reach.cli.output import AsJson, emit, print_fields
from agent_reach.cli.paging import Paging, paged, show_page

approval = group("approval", "Calls that await a person's approval.")
Reason = Annotated[str | None, typer.Option(help="Why. It goes in the audit trail.")]
Attempt = Annotated[int | None, typer.Option(help="As it was listed. Refused if it was held anew since.")]
_ALWAYS_SHOWN = ("task_id", "tenant", "app", "action", "attempt", "expires_at", "params")
_FATES = {
    "read": "changed nothing",
    "unsettled": "is not settled yet",
    "undoable": "was done, and is to be undone",
    "undoing": "was done, and is being undone",
    "undone": "was undone",
    "stays": "was done, and stays",
}


@approval.command("list")
@paged
def list_approvals(
    paging: Paging,
    tenant: AnyTenant = None,
    app: OfApp = None,
    action: Annotated[str | None, typer.Option(help="Only calls of this action.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the calls that await approval, with their params."""
    request = AdminRequest("approval.list", tenant=tenant, app=app, action=action)
    show_page(request, paging, as_json, _print_held)


@approval.command()
def reveal(task: HeldTask, as_json: AsJson = False) -> None:
    """Show a held call's params with their sensitive values. It goes in the audit trail."""
    emit(run("approval.reveal", task_id=task), as_json)


@approval.command()
def download(
    task: HeldTask,
    file: Annotated[str, typer.Argument(help="Its id or its reference, as in the call's params.")],
    to: Annotated[Path, typer.Option(help="Where to save it.")],
    as_json: AsJson = False,
) -> None:
    """Save a file that a call would send. It goes in the audit trail."""
    AdminRequest("approval.download", task_id=task, file_id=file.rpartition("/")[2]).save(to)
    emit({"saved": str(to)}, as_json, lambda _: print(f"Saved {to}."))


@approval.command()
def approve(task: HeldTask, reason: Reason = None, attempt: Attempt = None, as_json: AsJson = False) -> None:
    """Approve the call. With all its approvals it runs, once, with exactly its params and version."""
    emit(
        run("approval.approve", task_id=task, body={"reason": reason, "attempt": attempt}),
        as_json,
        _print_state,
    )


@approval.command()
def reject(task: HeldTask, reason: Reason = None, attempt: Attempt = None, as_json: AsJson = False) -> None:
    """End the call unsent. The app is told the reason."""
    emit(
        run("approval.reject", task_id=task, body={"reason": reason, "attempt": attempt}),
        as_json,
        _print_state,
    )


def _print_state(task: dict[str, Any]) -> None:
    print(f"Task {task['task_id']} is {task['state']}.")
    if (error := task["result"]["error"]) and error["code"] == "denied":
        print(f"It was not run, as the policy's rule {error['details']['rule']} no longer allows it.")
    if awaited := _awaited(task):
        print(f"It still awaits {awaited}.")
    if (workflow := task["workflow"]) and task["state"] == "CANCELLED":
        print(f"Its workflow is task {workflow['task_id']}.")
        for each in workflow["steps"]:
            print(f"Step {each['step']} ({each['action']}) {_FATES[each['fate']]}.")


def _print_held(tasks: list[dict[str, Any]]) -> None:
    """A line for each field: reasons and params must be read whole, and are too long for a table."""
    if not tasks:
        print("Nothing awaits approval.")
    for number, task in enumerate(tasks):
        if number:
            print()
        notes = {
            "awaits": _awaited(task),
            "why": "; ".join(each["why"] for each in task["approvals"] if each["why"]),
            "workflow": _workflow_of(task),
            "files": ", ".join(f"{each['name']} ({each['size']:,} bytes)" for each in task["files"]),
        }
        # A reason quotes the agent's values, which must not pass for a line of the list.
        lines = {name: text.replace("\n", "\\n") for name, text in notes.items() if text}
        print_fields({name: task[name] for name in _ALWAYS_SHOWN} | lines)


def _awaited(task: dict[str, Any]) -> str:
    return "; ".join(
        f"{', '.join(each['approvers']) or 'operators'} ({len(each['approved_by'])}/{each['count']})"
        for each in task["approvals"]
    )


def _workflow_of(task: dict[str, Any]) -> str | None:
    return f"{workflow['action']} {workflow['task_id']}" if (workflow := task["workflow"]) else None

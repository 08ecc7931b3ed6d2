"""`task`, `callback` and `alert`."""

from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminClient
from agent_reach.cli.options import AnyTenant, Limit, OfAction, OfApp, group
from agent_reach.cli.output import AsJson, CommandError, emit, print_document, table

task = group("Tasks: the calls that have a row in the ledger.")
callback = group("Callbacks: the webhooks that tell an app how its tasks ended.")
alert = group("Alerts: what needs a person.")

OneCallback = Annotated[str | None, typer.Argument(help="A dead callback's id.")]
AllDead = Annotated[bool, typer.Option("--all", help="Every dead callback.")]


@task.command("list")
def list_tasks(
    tenant: AnyTenant = None,
    app: OfApp = None,
    action: OfAction = None,
    state: Annotated[str | None, typer.Option(help="Only in this state, such as UNKNOWN.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List tasks."""
    found = AdminClient.find().get(
        "tasks", tenant=tenant, app=app, action=action, state=state and state.upper(), limit=limit
    )
    emit(
        found,
        as_json,
        table("created_at", "task_id", "state", "tenant", "app", "action", empty="No such tasks."),
    )


@task.command("show")
def show_task(task_id: str, as_json: AsJson = False) -> None:
    """Show a task, with its params, current reply, checks and callbacks."""
    emit(AdminClient.find().get("tasks", task_id), as_json, print_document)


@task.command()
def cancel(task_id: str, as_json: AsJson = False) -> None:
    """Cancel a task. A write that was already sent ends UNKNOWN."""
    emit(AdminClient.find().post("tasks", task_id, "cancel"), as_json, print_document)


@task.command()
def resolve(
    task_id: str,
    applied: Annotated[bool, typer.Option("--applied/--not-applied", help="Whether the write took effect.")],
    data: Annotated[str | None, typer.Option(help="With --applied: the result, as JSON.")] = None,
    reason: Annotated[str | None, typer.Option(help="How you know. It is kept with the task.")] = None,
    as_json: AsJson = False,
) -> None:
    """Settle an UNKNOWN write, once you have looked in the system."""
    from agent_reach.protocol import jsonio

    try:
        body = {"applied": applied, "data": None if data is None else jsonio.loads(data), "reason": reason}
    except jsonio.JsonError as error:
        raise CommandError(f"--data is not valid JSON: {error}. Put it in single quotes.") from None
    emit(AdminClient.find().post("tasks", task_id, "resolve", body=body), as_json, print_document)


@task.command()
def reconcile(
    task_id: Annotated[str | None, typer.Argument(help="Default: every unknown or recent write.")] = None,
    tenant: AnyTenant = None,
    as_json: AsJson = False,
) -> None:
    """Ask the system now what really happened."""
    if task_id:
        emit(AdminClient.find().post("tasks", task_id, "reconcile"), as_json, print_document)
    else:
        emit(AdminClient.find().post("reconcile", tenant=tenant), as_json)


@callback.command("list")
def list_callbacks(
    tenant: AnyTenant = None,
    state: Annotated[str | None, typer.Option(help="pending, delivered, dead or dropped.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List callbacks."""
    found = AdminClient.find().get("callbacks", tenant=tenant, state=state and state.lower(), limit=limit)
    columns = ("created_at", "id", "state", "attempts", "task_id", "url", "last_error")
    emit(found, as_json, table(*columns, empty="No such callbacks."))


@callback.command()
def replay(
    callback_id: OneCallback = None, every: AllDead = False, tenant: AnyTenant = None, as_json: AsJson = False
) -> None:
    """Send dead callbacks again, under the same ids."""
    emit(_for_dead("replay", callback_id, every, tenant), as_json)


@callback.command()
def drop(
    callback_id: OneCallback = None, every: AllDead = False, tenant: AnyTenant = None, as_json: AsJson = False
) -> None:
    """Give up dead callbacks, so that their tasks can be pruned."""
    emit(_for_dead("drop", callback_id, every, tenant), as_json)


@alert.command("list")
def list_alerts(
    tenant: AnyTenant = None,
    acknowledged: Annotated[bool, typer.Option("--all", help="Acknowledged ones too.")] = False,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List the open alerts."""
    found = AdminClient.find().get("alerts", tenant=tenant, acknowledged=acknowledged, limit=limit)
    emit(found, as_json, table("last_at", "id", "tenant", "kind", "count", "message", empty="No alerts."))


@alert.command()
def ack(alert_id: str, as_json: AsJson = False) -> None:
    """Close an alert. The same trouble then raises a new one."""
    emit(AdminClient.find().post("alerts", alert_id, "ack"), as_json)


def _for_dead(verb: str, callback_id: str | None, every: bool, tenant: str | None) -> Any:
    if every == (callback_id is not None):
        raise CommandError("Give either a callback's id or --all.")
    return AdminClient.find().post("callbacks", verb, id=callback_id, tenant=tenant)

"""`task`, `callback` and `alert`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.options import AnyTenant, OfAction, OfApp, group
from agent_reach.cli.output import AsJson, CommandError, emit, print_document, print_fields, table
from agent_reach.cli.paging import Paging, paged, show_page

task = group("task", "Tasks: the calls that have a row in the ledger.")
callback = group("callback", "Callbacks: the webhooks that tell an app how its tasks ended.")
alert = group("alert", "Alerts: what needs a person.")


def _not_blank(given: str | None) -> str | None:
    """An unset shell variable must not turn a command on one thing into a command on all."""
    if given is not None and not given.strip():
        raise typer.BadParameter("it is empty.")
    return given and given.strip()


TaskId = Annotated[str, typer.Argument(help="From a reply, or from `task list`.", callback=_not_blank)]
OneCallback = Annotated[str | None, typer.Argument(help="A dead callback's id.", callback=_not_blank)]
AllDead = Annotated[bool, typer.Option("--all", help="Every dead callback.")]

_QUEUED = "Checks queued: {queued}. See `task list --state unknown` and `alert list` for what they find."
_REPLAYED = "Callbacks queued again: {count}. See `callback list` for how they fare."
_AFTER_CANCEL = {
    "cancelled": None,
    "requested": "It was asked to stop, and has not yet. See `task show`.",
    "too_late": "It came too late. Settle an UNKNOWN task with `task reconcile` or `task resolve`.",
    "had_ended": "It had ended, so nothing was cancelled.",
}


@task.command("list")
@paged
def list_tasks(
    paging: Paging,
    tenant: AnyTenant = None,
    app: OfApp = None,
    action: OfAction = None,
    state: Annotated[str | None, typer.Option(help="Only in this state, such as UNKNOWN.")] = None,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first."""
    request = AdminRequest("task.list", tenant=tenant, app=app, action=action, state=state and state.upper())
    show_page(
        request,
        paging,
        as_json,
        table("created_at", "task_id", "state", "tenant", "app", "action", empty="No such tasks."),
    )


@task.command("show")
def show_task(task_id: TaskId, as_json: AsJson = False) -> None:
    """Show a task, with its params, current reply, checks and callbacks."""
    emit(run("task.show", task_id=task_id), as_json, print_document)


@task.command()
def cancel(task_id: TaskId, as_json: AsJson = False) -> None:
    """Cancel a task. A write that was already sent ends UNKNOWN."""
    emit(run("task.cancel", task_id=task_id), as_json, _print_cancelled)


@task.command()
def resolve(
    task_id: TaskId,
    applied: Annotated[
        bool | None, typer.Option("--applied/--not-applied", help="Whether the write took effect. Required.")
    ] = None,
    data: Annotated[str | None, typer.Option(help="With --applied: the result, as JSON.")] = None,
    reason: Annotated[str | None, typer.Option(help="How you know. It is kept with the task.")] = None,
    as_json: AsJson = False,
) -> None:
    """Settle an UNKNOWN write, once you have looked in the system."""
    from agent_reach.protocol import jsonio

    if applied is None:
        raise typer.BadParameter("say what you found, with --applied or --not-applied.")
    if data is not None and not applied:
        raise CommandError("A write that did not happen has no result. Leave out --data, or use --applied.")
    try:
        body = {"applied": applied, "data": None if data is None else jsonio.loads(data), "reason": reason}
    except jsonio.JsonError as error:
        raise CommandError(f"--data is not valid JSON: {error}. Put it in single quotes.") from None
    emit(run("task.resolve", task_id=task_id, body=body), as_json, _print_outcome)


@task.command()
def reconcile(
    task_id: Annotated[
        str | None, typer.Argument(help="Default: every unknown or recent write.", callback=_not_blank)
    ] = None,
    tenant: AnyTenant = None,
    as_json: AsJson = False,
) -> None:
    """Ask the system now what really happened."""
    if task_id:
        emit(run("task.reconcile", task_id=task_id), as_json, _print_checked)
    else:
        emit(run("task.reconcile-all", tenant=tenant), as_json, _say(_QUEUED))


@callback.command("list")
@paged
def list_callbacks(
    paging: Paging,
    tenant: AnyTenant = None,
    app: OfApp = None,
    state: Annotated[str | None, typer.Option(help="pending, delivered, dead or dropped.")] = None,
    as_json: AsJson = False,
) -> None:
    """List callbacks, newest first."""
    request = AdminRequest("callback.list", tenant=tenant, app=app, state=state and state.lower())
    columns = ("created_at", "id", "state", "attempts", "task_id", "url", "last_error")
    show_page(request, paging, as_json, table(*columns, empty="No such callbacks."))


@callback.command()
def replay(
    callback_id: OneCallback = None, every: AllDead = False, tenant: AnyTenant = None, as_json: AsJson = False
) -> None:
    """Send dead callbacks again, under the same ids."""
    answer = run("callback.replay", id=_one_or_all(callback_id, every), tenant=tenant)
    emit(answer, as_json, _say(_REPLAYED))


@callback.command()
def drop(
    callback_id: OneCallback = None, every: AllDead = False, tenant: AnyTenant = None, as_json: AsJson = False
) -> None:
    """Give up dead callbacks, so that their tasks can be pruned."""
    answer = run("callback.drop", id=_one_or_all(callback_id, every), tenant=tenant)
    emit(answer, as_json, _say("Callbacks dropped: {count}."))


@alert.command("list")
@paged
def list_alerts(
    paging: Paging,
    tenant: AnyTenant = None,
    kind: Annotated[str | None, typer.Option(help="Only this kind, such as unknown_write.")] = None,
    acknowledged: Annotated[bool, typer.Option("--all", help="Acknowledged ones too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the open alerts."""
    request = AdminRequest("alert.list", tenant=tenant, kind=kind, acknowledged=acknowledged)
    columns = ("last_at", "id", *(["acknowledged_at"] if acknowledged else []), "tenant", "kind", "count")
    empty = "No alerts." if acknowledged else "No open alerts."
    # A message is several sentences, which are read in a pager or a job's log too.
    show_page(request, paging, as_json, table(*columns, "message", empty=empty, piped_width=120))


@alert.command()
def ack(
    alert_id: Annotated[str, typer.Argument(help="From `alert list`.", callback=_not_blank)],
    as_json: AsJson = False,
) -> None:
    """Close an alert. The same trouble then raises a new one."""
    emit(run("alert.ack", alert_id=alert_id), as_json, _say("Closed the {kind} alert {id}."))


def _one_or_all(callback_id: str | None, every: bool) -> str | None:
    if every == (callback_id is not None):
        raise CommandError("Give either a callback's id or --all.")
    return callback_id


def _say(sentence: str) -> Callable[[dict[str, Any]], None]:
    return lambda answer: print(sentence.format_map(answer))


def _print_outcome(found: dict[str, Any], **more: str | None) -> None:
    """Where the task stands now. `task show` has the rest."""
    data, error = found["result"]["data"], found["result"]["error"]
    fields = {name: found[name] for name in ("task_id", "action", "state")}
    fields |= {"data": data, "error": error and f"{error['code']}: {error['message']}", **more}
    print_fields({name: value for name, value in fields.items() if value is not None})


def _print_cancelled(found: dict[str, Any]) -> None:
    _print_outcome(found, note=_AFTER_CANCEL[found["cancellation"]])


def _print_checked(found: dict[str, Any]) -> None:
    check = found["checks"][-1] if found["checks"] else {}
    finding, note = check.get("finding"), None
    if finding == "inconclusive":
        note = check.get("problem") or (check.get("error") or {}).get("message")
    elif finding == "not_applied" and found["state"] == "UNKNOWN":
        note = "It may still be on its way, so this counts only after the action's `settle_after`."
    _print_outcome(found, finding=finding, note=note)

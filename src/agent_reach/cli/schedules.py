"""`schedule`."""

from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.options import AnyTenant, ScheduleName, Tenant, group
from agent_reach.cli.output import AsJson, CommandError, emit, print_fields, table
from agent_reach.cli.paging import Paging, paged, show_page
from agent_reach.protocol import jsonio

schedule = group("schedule", "Schedules: actions that run by the clock, as an app.")


@schedule.command()
def create(
    name: ScheduleName,
    tenant: Tenant,
    app: Annotated[str, typer.Option(help="Run as this app, with its scopes.")],
    action: Annotated[str, typer.Option(help="The action to run.")],
    cron: Annotated[str, typer.Option(help="Such as '0 9 * * MON'. With six fields, seconds come first.")],
    timezone: Annotated[str, typer.Option(help="An IANA name, such as Asia/Shanghai.")] = "UTC",
    params: Annotated[str, typer.Option(help="One JSON object.")] = "{}",
    slot_params: Annotated[
        str | None, typer.Option(help="JMESPath for params that vary, such as '{week: last_week.name}'.")
    ] = None,
    user_id: Annotated[str | None, typer.Option(help="The user that its calls are for.")] = None,
    user_key: Annotated[str | None, typer.Option(help="Run as this proven user. It takes an admin.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a schedule, after checking the action, the app's scopes and the params."""
    body = {"tenant": tenant, "name": name, "app": app, "action": action, "cron": cron, "timezone": timezone}
    order = {"params": _parsed(params), "slot_params": slot_params, "user_id": user_id, "user_key": user_key}
    emit(run("schedule.create", body=body | order), as_json, _print_one)


@schedule.command("set")
def set_schedule(
    name: ScheduleName,
    tenant: AnyTenant = None,
    app: Annotated[str | None, typer.Option(help="Run as this app, with its scopes.")] = None,
    action: Annotated[str | None, typer.Option(help="The action to run.")] = None,
    cron: Annotated[str | None, typer.Option(help="Such as '0 9 * * MON'.")] = None,
    timezone: Annotated[str | None, typer.Option(help="An IANA name, such as Asia/Shanghai.")] = None,
    params: Annotated[
        str | None, typer.Option(help="All its params. A value left masked, as `show` gives it, is kept.")
    ] = None,
    slot_params: Annotated[
        str | None, typer.Option(help="JMESPath for params that vary. '' for none.")
    ] = None,
    user_id: Annotated[str | None, typer.Option(help="The user that its calls are for. '' for none.")] = None,
    user_key: Annotated[str | None, typer.Option(help="Run as this proven user. '' for none.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change a schedule. What is not named stays, as do its last run and a pause."""
    terms = {"app": app, "action": action, "cron": cron, "timezone": timezone}
    body: dict[str, Any] = {field: value for field, value in terms.items() if value is not None}
    optional = {"slot_params": slot_params, "user_id": user_id, "user_key": user_key}
    body |= {field: value or None for field, value in optional.items() if value is not None}
    if params is not None:
        body["params"] = _parsed(params)
    emit(run("schedule.set", name=name, tenant=tenant, body=body), as_json, _print_one)


@schedule.command("list")
@paged
def list_schedules(paging: Paging, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List schedules, with the next run and the last task of each."""
    columns = (
        "name",
        "tenant",
        "action",
        "cron",
        "timezone",
        "next_run",
        "last_run",
        "last_task_id",
        "last_task_state",
    )
    show = table(*columns, empty="No schedules.")
    request = AdminRequest("schedule.list", tenant=tenant)
    show_page(request, paging, as_json, lambda rows: show([_for_people(row) for row in rows]))


@schedule.command()
def show(name: ScheduleName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Show a schedule, with its params and what came of its last slot."""
    emit(run("schedule.show", name=name, tenant=tenant), as_json, _print_one)


@schedule.command()
def pause(name: ScheduleName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Start no more runs. One that has begun goes on."""
    emit(run("schedule.pause", name=name, tenant=tenant), as_json, _print_one)


@schedule.command()
def resume(name: ScheduleName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Go on from the next slot. Those that passed meanwhile are not run."""
    emit(run("schedule.resume", name=name, tenant=tenant), as_json, _print_one)


@schedule.command("run")
def run_now(name: ScheduleName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Queue one extra run, even if the schedule is paused."""
    emit(run("schedule.run", name=name, tenant=tenant), as_json, _print_one)


@schedule.command()
def delete(name: ScheduleName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Delete a schedule. Its tasks stay, and one that has begun goes on."""
    emit(run("schedule.delete", name=name, tenant=tenant), as_json)


def _parsed(params: str) -> Any:
    try:
        return jsonio.loads(params)
    except ValueError as error:
        raise CommandError(f"--params is not valid JSON ({error}). Give one JSON object.") from None


def _print_one(found: dict[str, Any]) -> None:
    print_fields(_for_people(found))


def _for_people(found: dict[str, Any]) -> dict[str, Any]:
    last = found["last_run"] or {}
    shown = {name: value for name, value in found.items() if name not in ("app_id", "paused", "next_at")}
    shown |= {"next_run": found["next_run"] or "paused", "last_run": last.get("outcome")}
    shown["last_slot_at"] = last.get("slot_at")
    return shown | ({"last_error": last["error"]["message"]} if last.get("error") else {})

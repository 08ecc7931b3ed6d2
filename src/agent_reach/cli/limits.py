"""`limit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.files import document_in
from agent_reach.cli.options import AnyTenant, LimitName, Tenant, group
from agent_reach.cli.output import AsJson, emit, table
from agent_reach.cli.paging import Paging, paged, show_page

limit = group("limit", "Limits on a tenant's calls: rates, daily quotas, session budgets and concurrency.")

_COLUMNS = ("name", "rate", "daily", "budget", "concurrency", "window", "per", "app", "connector", "action")
_EMPTY = "No limits. See `limit set`."


@limit.command("set")
def set_limit(
    name: LimitName,
    tenant: Tenant,
    rate: Annotated[int | None, typer.Option(help="Calls in each --window.")] = None,
    daily: Annotated[int | None, typer.Option(help="Calls in each UTC day.")] = None,
    budget: Annotated[int | None, typer.Option(help="Calls of one session, in --window.")] = None,
    concurrency: Annotated[int | None, typer.Option(help="Calls under way at once.")] = None,
    window: Annotated[
        float | None, typer.Option(help="Seconds. Default: 60 for a rate, a day for a budget.")
    ] = None,
    per: Annotated[
        list[str] | None,
        typer.Option(help="Count each app, user, session, connector or action apart. Repeatable."),
    ] = None,
    app: Annotated[str | None, typer.Option(help="Only apps of this name; * matches any text.")] = None,
    connector: Annotated[str | None, typer.Option(help="Only connectors of this name.")] = None,
    action: Annotated[str | None, typer.Option(help="Only actions of this name.")] = None,
    unlocked: Annotated[bool, typer.Option("--unlocked", help="Let maintainers change it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a limit, or replace the one of this name. Only an admin can change what an admin set."""
    amount = {"rate": rate, "daily": daily, "budget": budget, "concurrency": concurrency, "window": window}
    scope = {"per": per or [], "app": app, "connector": connector, "action": action}
    body = amount | scope | {"locked": False if unlocked else None}
    emit(run("limit.set", tenant=tenant, name=name, body=body), as_json, _print_document)


@limit.command("list")
@paged
def list_limits(paging: Paging, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the limits."""
    shown = table("tenant", *_COLUMNS, "locked", empty=_EMPTY)
    show_page(AdminRequest("limit.list", tenant=tenant), paging, as_json, shown)


@limit.command()
@paged
def usage(
    paging: Paging,
    name: Annotated[str | None, typer.Argument(help="Only the limit of this name.")] = None,
    tenant: AnyTenant = None,
    as_json: AsJson = False,
) -> None:
    """Show how much of each limit is used now. One that counts by user or session has no figure."""
    shown = table("tenant", "name", "kind", "calls", "used", "complete", "counted_in", empty=_EMPTY)
    show_page(AdminRequest("limit.usage", tenant=tenant, name=name), paging, as_json, shown)


@limit.command()
def delete(name: LimitName, tenant: Tenant, as_json: AsJson = False) -> None:
    """Delete a limit."""
    emit(run("limit.delete", tenant=tenant, name=name), as_json, _print_document)


@limit.command()
def replace(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON file.")],
    tenant: Tenant,
    as_json: AsJson = False,
) -> None:
    """Make a tenant's limits those of a YAML or JSON file, and delete the rest."""
    emit(run("limit.replace", tenant=tenant, body=document_in(file)), as_json, _print_document)


def _print_document(document: dict[str, Any]) -> None:
    rows = [{"name": name, **each} for name, each in document["limits"].items()]
    table(*_COLUMNS, "locked", empty=_EMPTY)(rows)

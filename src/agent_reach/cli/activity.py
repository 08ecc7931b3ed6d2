"""`call`, `trace` and `stats`."""

import re
import time
from collections.abc import Callable
from dataclasses import astuple
from datetime import datetime
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.options import AnyTenant, OfAction, OfApp, Tenant, group, top_level
from agent_reach.cli.output import AsJson, CommandError, emit, print_document, printable, table
from agent_reach.cli.paging import Paging, paged, show_page, tell_of_more

commands = top_level()
trace = group("trace", "Traces: what each call did.")
stats = group("stats", "Statistics of calls.")

Moment = Annotated[str | None, typer.Option(help="A time such as 2026-03-01T09:30, or an age: 30m, 2h, 7d.")]
Period = Annotated[str, typer.Option(help="1h, 6h, 24h, 7d, 30d or 90d.")]
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@commands.command()
def call(
    action: Annotated[str, typer.Argument(help="The action's name.")],
    tenant: Tenant,
    params: Annotated[str, typer.Option(help="One JSON object.")] = "{}",
    app: Annotated[
        str | None, typer.Option(help="Call as this app, with its scopes. Default: every scope.")
    ] = None,
    idempotency_key: Annotated[str | None, typer.Option(help="Makes it safe to repeat the call.")] = None,
    user_id: Annotated[str | None, typer.Option(help="The user that the call is for.")] = None,
    session_id: Annotated[str | None, typer.Option(help="The conversation that the call is in.")] = None,
    allow_duplicate: Annotated[bool, typer.Option("--allow-duplicate", help="Send a write again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Call an action for real, and wait for its end. Exits 0 only on success."""
    metadata = {
        "idempotency_key": idempotency_key,
        "user_id": user_id,
        "session_id": session_id,
        "allow_duplicate": allow_duplicate,
        "wait": 3600,
    }
    body = {"action": action, "params": params, "metadata": metadata}
    reply = run("call", body=body, tenant=tenant, app=app)
    emit(reply, as_json, print_document)
    raise typer.Exit(0 if reply["status"] == "success" else 1)


@trace.command("list")
@paged
def list_traces(
    paging: Paging,
    tenant: AnyTenant = None,
    app: OfApp = None,
    action: OfAction = None,
    connector: Annotated[str | None, typer.Option(help="Only this connector's.")] = None,
    version: Annotated[str | None, typer.Option(help="Only on this version of a connector.")] = None,
    status: Annotated[list[str] | None, typer.Option(help="Only with this status. Repeatable.")] = None,
    session_id: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    user_id: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    user_key: Annotated[str | None, typer.Option(help="Only this proven user's. See `user list`.")] = None,
    since: Moment = None,
    until: Moment = None,
    before: Annotated[str | None, typer.Option(help="Only those older than the entry with this id.")] = None,
    as_json: AsJson = False,
) -> None:
    """List calls, newest first."""
    request = AdminRequest(
        "trace.list",
        tenant=tenant,
        app=app,
        session_id=session_id,
        user_id=user_id,
        user_key=user_key,
        action=action,
        connector=connector,
        version=version,
        status=status,
        since=_seconds(since),
        until=_seconds(until),
        before=before,
    )
    columns = ("started_at", "trace_id", "tenant", "app", "action", "status", "code", "duration_ms")
    show_page(request, paging, as_json, table(*columns, empty="No such calls."))


@trace.command("show")
def show_trace(
    trace_id: Annotated[str, typer.Argument(help="The id in a reply, or from `trace list`.")],
    as_json: AsJson = False,
) -> None:
    """Show the calls under a trace id, with what each attempt sent and what came back."""
    emit(run("trace.show", trace_id=trace_id), as_json, print_trace)


@stats.command()
def overview(tenant: AnyTenant = None, period: Period = "24h", as_json: AsJson = False) -> None:
    """Show each tenant's success rate, p95 in seconds and undelivered callbacks, and missed targets."""
    report = run("stats.overview", tenant=tenant, period=period)
    rows = [
        each
        | each["totals"]
        | {"missed": [name for name, own in each["targets"].items() if own["met"] is False]}
        for each in report["tenants"]
    ]
    columns = ("calls", "success_rate", "business_error", "rejected", "p95_sync", "p95_async", "undelivered")
    emit(report, as_json, lambda _: _figures(rows, "tenant", *columns, "missed"))


@stats.command()
def connectors(tenant: AnyTenant = None, period: Period = "24h", as_json: AsJson = False) -> None:
    """Show calls, success rate and p95 in seconds, by connector and version."""
    report = run("stats.connectors", tenant=tenant, period=period)
    rows = [each | version for each in report["connectors"] for version in each["versions"]]
    columns = (
        "tenant",
        "connector",
        "version",
        "calls",
        "success_rate",
        "regressed",
        "p95_sync",
        "p95_async",
    )
    emit(report, as_json, lambda _: _figures(rows, *columns))


@stats.command()
@paged
def usage(
    paging: Paging,
    tenant: AnyTenant = None,
    app: OfApp = None,
    period: Period = "24h",
    as_json: AsJson = False,
) -> None:
    """Show calls, and bytes given to models, by app and action."""
    search, sort, limit, after = astuple(paging)
    report = run(
        "stats.usage", tenant=tenant, app=app, period=period, q=search, sort=sort, limit=limit, after=after
    )
    emit(report, as_json, lambda _: _figures(report["usage"], "tenant", "app", "action", "calls", "bytes"))
    tell_of_more(report["next"], report["rows"])


def _rounded_down(share: float) -> str:
    """So that 100% means no failure at all."""
    return f"{int(share * 10_000 + 1e-9) / 100:.2f}%"


def _figures(rows: list[dict[str, Any]], *columns: str) -> None:
    formats: dict[str, Callable[[float], str]] = {
        "success_rate": _rounded_down,
        "p95_sync": "~{:.3f}".format,
        "p95_async": "~{:.3f}".format,
    }
    shown = [
        row | {name: how(row[name]) for name, how in formats.items() if row.get(name) is not None}
        for row in rows
    ]
    table(*columns, empty="No calls in this period.")(shown)


def _seconds(moment: str | None) -> float | None:
    if moment is None:
        return None
    if age := re.fullmatch(r"([0-9]{1,9})([smhd])", moment):
        return max(time.time() - int(age[1]) * _UNITS[age[2]], 0)
    try:
        return datetime.fromisoformat(moment).timestamp()
    except ValueError:
        raise CommandError(f"{moment} is not a time. Give one such as 2026-03-01T09:30, or 2h.") from None


def print_trace(trace: dict[str, Any]) -> None:
    if not any(call.get("parent") for call in trace["calls"]):
        print_document(trace)
        return
    # A task has several entries. It stands where it began, with its last outcome.
    latest: dict[str, dict[str, Any]] = {}
    for number, call in enumerate(trace["calls"]):
        key = call["task_id"] or str(number)
        if call["kind"] not in ("probe", "poll", "lookup") and (
            key not in latest or call["status"] != "accepted"
        ):
            latest[key] = call

    def parent_of(call: dict[str, Any]) -> str | None:
        parent = (call.get("parent") or {}).get("task_id")
        return parent if parent in latest else None

    def branch(parent: str | None, depth: int) -> None:
        for key, call in latest.items():
            if parent_of(call) == parent:
                place = call.get("parent")
                step = f"{'undo ' if place['undo'] else ''}{place['step']}: " if place else ""
                outcome = " ".join(filter(None, (call["status"], call["code"])))
                parts = (
                    step + str(call["action"]),
                    outcome,
                    f"{call['duration_ms']:.0f} ms",
                    call["task_id"] or "",
                )
                print(printable("  " * depth + "  ".join(parts)))
                branch(key, depth + 1)

    branch(None, 0)
    print("For params, requests, answers and results, add --json.")

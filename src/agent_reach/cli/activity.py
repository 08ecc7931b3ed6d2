"""`call` and `trace`."""

from typing import Annotated

import typer

from agent_reach.cli.admin_client import AdminClient
from agent_reach.cli.options import AnyTenant, Limit, OfAction, OfApp, Tenant, group
from agent_reach.cli.output import AsJson, emit, print_document, table
from agent_reach.cli.trace_tree import print_trace

trace = group("Traces: what each call did.")


def call(
    action: str,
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
    reply = AdminClient.find().post("invoke", body=body, tenant=tenant, app=app)
    emit(reply, as_json, print_document)
    raise typer.Exit(0 if reply["status"] == "success" else 1)


@trace.command("list")
def list_traces(
    tenant: AnyTenant = None,
    app: OfApp = None,
    action: OfAction = None,
    status: Annotated[str | None, typer.Option(help="Only with this status, such as unknown.")] = None,
    session_id: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    user_id: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List calls."""
    caller = {"tenant": tenant, "app": app, "session_id": session_id, "user_id": user_id}
    found = AdminClient.find().get("traces", **caller, action=action, status=status, limit=limit)
    columns = ("started_at", "trace_id", "tenant", "app", "action", "status", "code", "duration_ms")
    emit(found, as_json, table(*columns, empty="No such calls."))


@trace.command("show")
def show_trace(trace_id: str, as_json: AsJson = False) -> None:
    """Show the calls under a trace id, with their params, attempts and results."""
    emit(AdminClient.find().get("traces", trace_id), as_json, print_trace)

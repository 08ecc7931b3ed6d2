"""`tenant`, `operator` and `audit`."""

from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.expiry import ExpiresAt, ExpiresIn, expiry
from agent_reach.cli.options import AnyTenant, OperatorName, TenantName, group
from agent_reach.cli.output import AsJson, CommandError, emit, print_fields, table
from agent_reach.cli.paging import Paging, paged, show_page
from agent_reach.protocol import jsonio
from agent_reach.protocol.jsonio import given

tenant = group("tenant", "Tenants, which see nothing of each other.")
operator = group("operator", "Operators: the people who administer.")
audit = group("audit", "The audit trail of changes and manual decisions.")


class _Role(StrEnum):
    admin = "admin"
    maintainer = "maintainer"
    approver = "approver"
    viewer = "viewer"


Role = Annotated[_Role, typer.Option(help="An admin's holds everywhere; the others need --tenant.")]
Tenants = Annotated[list[str] | None, typer.Option("--tenant", help="A tenant. Repeatable.")]
Reviews = Annotated[
    int | None, typer.Option(min=0, max=10, help="How many other operators must approve a changed contract.")
]
Dynamic = Annotated[
    bool | None,
    typer.Option(
        "--require-dynamic-credentials/--allow-static-credentials",
        help="Whether an action that changes something may use a static credential.",
    ),
]


@tenant.command("create")
def create_tenant(
    name: TenantName, reviews: Reviews = None, dynamic: Dynamic = None, as_json: AsJson = False
) -> None:
    """Make a tenant."""
    body = given(name=name, reviews=reviews, require_dynamic_credentials=dynamic)
    emit(run("tenant.create", body=body), as_json, _print_new_tenant)


@tenant.command("set")
def set_rules(
    name: TenantName,
    reviews: Reviews = None,
    dynamic: Dynamic = None,
    success_target: Annotated[float | None, typer.Option(help="The success rate, such as 0.995.")] = None,
    sync_p95_target: Annotated[float | None, typer.Option(help="Seconds.")] = None,
    async_p95_target: Annotated[float | None, typer.Option(help="Seconds, with the wait.")] = None,
    undelivered_target: Annotated[int | None, typer.Option(help="Dead callbacks.")] = None,
    max_file_bytes: Annotated[int | None, typer.Option(help="The largest file.")] = None,
    file_quota_bytes: Annotated[int | None, typer.Option(help="All of its files together.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change a tenant's rules."""
    rules = given(reviews=reviews, require_dynamic_credentials=dynamic)
    rules |= given(success_target=success_target, undelivered_target=undelivered_target)
    rules |= given(sync_p95_target=sync_p95_target, async_p95_target=async_p95_target)
    rules |= given(max_file_bytes=max_file_bytes, file_quota_bytes=file_quota_bytes)
    if not rules:
        raise CommandError("Say which rule to change. See `tenant set --help`.")
    emit(run("tenant.set", tenant=name, body=rules), as_json)


@tenant.command()
def usage(name: TenantName, as_json: AsJson = False) -> None:
    """Show what a tenant's files take of its quota."""
    emit(run("tenant.usage", tenant=name), as_json)


@tenant.command("list")
@paged
def list_tenants(paging: Paging, as_json: AsJson = False) -> None:
    """List the tenants."""
    empty = "No tenants yet. Make one with `agent-reach tenant create NAME`."
    shown = table("name", "reviews", "require_dynamic_credentials", "created_at", empty=empty)
    show_page(AdminRequest("tenant.list"), paging, as_json, shown)


@operator.command()
def create(
    name: OperatorName,
    role: Role,
    tenants: Tenants = None,
    expires_in: ExpiresIn = None,
    expires_at: ExpiresAt = None,
    as_json: AsJson = False,
) -> None:
    """Make an operator, and show their token, once."""
    body = {"name": name, "role": role, "tenants": tenants or []} | expiry(expires_in, expires_at)
    emit(run("operator.create", body=body), as_json, _with_token)


@operator.command("list")
@paged
def list_operators(paging: Paging, as_json: AsJson = False) -> None:
    """List the operators."""
    shown = table("name", "admin", "disabled", "roles", "expires_at", "expired", empty="")
    show_page(AdminRequest("operator.list"), paging, as_json, shown)


@operator.command()
def whoami(as_json: AsJson = False) -> None:
    """Show whose token is in use, and their roles."""
    emit(run("operator.whoami"), as_json)


@operator.command()
def grant(name: OperatorName, role: Role, tenants: Tenants = None, as_json: AsJson = False) -> None:
    """Give an operator a role, in place of the one that they had in those tenants."""
    body = {"role": role, "tenants": tenants or []}
    emit(run("operator.grant", name=name, body=body), as_json)


@operator.command()
def revoke(
    name: OperatorName,
    tenants: Tenants = None,
    admin: Annotated[bool, typer.Option("--admin", help="Take the admin role.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take roles from an operator."""
    body = {"admin": admin, "tenants": tenants or []}
    emit(run("operator.revoke", name=name, body=body), as_json)


@operator.command()
def rotate(
    name: OperatorName, expires_in: ExpiresIn = None, expires_at: ExpiresAt = None, as_json: AsJson = False
) -> None:
    """Replace an operator's token, and show the new one, once."""
    emit(run("operator.rotate", name=name, body=expiry(expires_in, expires_at)), as_json, _with_token)


@operator.command()
def disable(name: OperatorName, as_json: AsJson = False) -> None:
    """Refuse an operator's token."""
    emit(run("operator.disable", name=name), as_json)


@operator.command()
def enable(name: OperatorName, as_json: AsJson = False) -> None:
    """Undo `disable`."""
    emit(run("operator.enable", name=name), as_json)


@audit.command("list")
@paged
def list_audit(
    paging: Paging,
    tenant: AnyTenant = None,
    actor: Annotated[str | None, typer.Option(help="Only this operator's.")] = None,
    change: Annotated[str | None, typer.Option(help="Only this kind, such as app.grant.")] = None,
    subject: Annotated[str | None, typer.Option(help="Only those to this app, task or other thing.")] = None,
    before: Annotated[str | None, typer.Option(help="Only those older than the entry with this id.")] = None,
    as_json: AsJson = False,
) -> None:
    """List who changed what, newest first. --json has the values before and after in full."""
    shown = table(
        "id", "created_at", "actor", "change", "tenant", "subject", "difference", empty="Nothing matches."
    )
    show_page(
        AdminRequest(
            "audit.list",
            tenant=tenant,
            actor=actor,
            change=change,
            subject=subject,
            before=before,
        ),
        paging,
        as_json,
        lambda rows: shown([row | {"difference": _difference(row["before"], row["after"])} for row in rows]),
    )


def _print_new_tenant(made: dict[str, Any]) -> None:
    name = made["name"]
    print(f"Made the tenant {name}.")
    if reviews := made["reviews"]:
        print(f"A changed contract is served only after a review by {reviews} of the other operators.")
    if made["require_dynamic_credentials"]:
        print("An action that changes something needs a credential that Vault issues for each call.")
    print(f"Connect a system to it:  agent-reach connector register FILE --tenant {name}")
    print(f"Give an agent a key:     agent-reach app create NAME --tenant {name} --scope ACTION")


def _difference(before: Any, after: Any) -> list[str]:
    if not isinstance(before, dict) or not isinstance(after, dict):
        return []
    shown = partial(jsonio.styled, ensure_ascii=False)
    return [
        f"{key}: {shown(before.get(key))} -> {shown(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _with_token(created: dict[str, Any]) -> None:
    print_fields(created)
    print("\nKeep this token now: it is not shown again. Commands read it from AGENT_REACH_ADMIN_TOKEN.")

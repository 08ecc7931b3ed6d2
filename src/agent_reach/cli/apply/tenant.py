"""The difference in a tenant's rules, apps and limits. What the folder leaves unsaid is never loosened."""

from agent_reach.cli.admin_client import AdminRequest
from agent_reach.cli.apply.folder import AppEntry, TenantFile
from agent_reach.cli.apply.plan import ApplyPlan, Note, PlannedChange, differences, saying
from agent_reach.cli.apply.state import GatewayState, Row
from agent_reach.identity.tenants import TenantRules
from agent_reach.limits.document import Limit, settled
from agent_reach.protocol.replies import Refusal

_GRANTS = ("scopes", "callback_origins")
_APP_RULES = ("require_signature", "allow_from")


def plan_tenant(plan: ApplyPlan, state: GatewayState, name: str, wanted: TenantFile) -> None:
    rules = wanted.model_dump(include=set(TenantRules.model_fields), exclude_unset=True)
    about = name, "tenant", name
    if (now := state.tenants.get(name)) is None:
        plan.changes.append(
            PlannedChange(
                *about, saying("create", rules), AdminRequest("tenant.create", body={"name": name} | rules)
            )
        )
        return
    if detail := differences(now, rules):
        plan.changes.append(
            PlannedChange(*about, detail, AdminRequest("tenant.set", tenant=name, body=rules))
        )
        if not state.is_admin:
            plan.problems.append(f"{name}: only an admin may change a tenant's rules ({detail}). Ask one.")
    defaults = TenantRules().model_dump()
    if unsaid := {key: now[key] for key in defaults if key not in rules and now[key] != defaults[key]}:
        plan.left.append(Note(*about, saying("has", unsaid)))


def plan_apps(plan: ApplyPlan, state: GatewayState, tenant: str, wanted: dict[str, AppEntry]) -> None:
    for name, entry in wanted.items():
        if now := state.apps.get((tenant, name)):
            _plan_app(plan, now, entry)
        else:
            given = entry.model_dump(exclude_defaults=True)
            body = {"tenant": tenant, "name": name} | given
            plan.changes.append(
                PlannedChange(
                    tenant, "app", name, saying("create", given), AdminRequest("app.create", body=body)
                )
            )
    plan.left += [
        Note(tenant, "app", name, "not in the folder")
        for where, name in state.apps
        if where == tenant and name not in wanted
    ]


def _plan_app(plan: ApplyPlan, now: Row, entry: AppEntry) -> None:
    about, wanted = (now["tenant"], "app", now["name"]), entry.model_dump()
    rules = entry.model_dump(include=set(_APP_RULES), exclude_unset=True)
    if detail := differences(now, rules):
        plan.changes.append(
            PlannedChange(*about, detail, AdminRequest("app.set", app=now["app_id"], body=rules))
        )
    # Granting first, so that `crm.*` can give way to `crm.read` with no call refused between the two.
    for verb, these, those in (("grant", wanted, now), ("revoke", now, wanted)):
        body = {key: extra for key in _GRANTS if (extra := sorted(set(these[key]).difference(those[key])))}
        if body:
            request = (
                AdminRequest("app.grant", app=now["app_id"], body=body)
                if verb == "grant"
                else AdminRequest("app.revoke", app=now["app_id"], body=body)
            )
            plan.changes.append(PlannedChange(*about, saying(verb, body), request))
    if unsaid := {
        key: now[key] for key in (*_APP_RULES, "disabled", "expired") if key not in rules and now[key]
    }:
        plan.left.append(Note(*about, saying("has", unsaid)))


def plan_limits(plan: ApplyPlan, state: GatewayState, tenant: str, wanted: dict[str, Limit]) -> None:
    now = {name: Limit.model_validate(each) for name, each in state.limits.get(tenant, {}).items()}
    # A lock that the folder leaves unsaid stays as it is, or admins and maintainers would undo each other.
    kept = {
        name: each.model_copy(update={"locked": now[name].locked})
        for name, each in wanted.items()
        if each.locked is None and name in now
    }
    try:
        after = settled(now, now | wanted | kept, by_admin=state.is_admin)
    except Refusal as refusal:
        plan.problems.append(f"{tenant}: {refusal}")
        return
    for name, limit in after.items():
        if name not in wanted:
            plan.left.append(Note(tenant, "limit", name, "not in the folder"))
        elif limit != now.get(name):
            body = limit.model_dump(exclude_defaults=True)
            detail = (
                differences(now[name].model_dump(), limit.model_dump())
                if name in now
                else saying("create", body)
            )
            plan.changes.append(
                PlannedChange(
                    tenant,
                    "limit",
                    name,
                    detail,
                    AdminRequest("limit.set", tenant=tenant, name=name, body=body),
                )
            )

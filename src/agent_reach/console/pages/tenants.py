"""Tenants."""

from decimal import Decimal

from agent_reach.api.admin.operations import deleting
from agent_reach.api.admin.operations.tenants import (
    NewTenant,
    create_tenant,
    list_tenants,
    set_tenant_rules,
    show_tenant_usage,
)
from agent_reach.console.figures import in_percent
from agent_reach.console.forms import Form
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest, url
from agent_reach.identity.tenants import TenantRules
from agent_reach.protocol.jsonio import given

_NUMBERS = (
    "reviews",
    "success_target",
    "sync_p95_target",
    "async_p95_target",
    "undelivered_target",
    "max_file_bytes",
    "file_quota_bytes",
)
_TAKEN = InputError("A tenant of this name exists.", field="name")


@page(
    "/tenants",
    "tenants.html",
    Link("Tenants", "administer", 140, "M5 21V4h10v17M15 10h4v11M3 21h18M9 9h2M9 14h2"),
)
async def tenants(request: PageRequest) -> Context:
    return {"tenants": await list_tenants(request.actor, request.paging())}


@tenants.does("create", runs=create_tenant, explains={"conflict": _TAKEN})
async def create(request: PageRequest) -> Done:
    made = await create_tenant(
        request.actor, NewTenant.model_validate({"name": request.form["name"].strip()})
    )
    return Done(
        "The tenant is created: {name}. Next, create an app and register a connector.", name=made["name"]
    )


@page("/tenants/{tenant}", "tenant.html")
async def tenant(request: PageRequest) -> Context:
    for each in request.tenants:
        if each["name"] == request.path["tenant"]:
            defaults = TenantRules.model_validate({}).model_dump()
            usage = await show_tenant_usage(request.actor, each["name"])
            return {"tenant": each, "usage": usage, "typed": _as_typed(each), "defaults": _as_typed(defaults)}
    raise InputError("It is not there, or not any more.", status=404)


@tenant.does("delete", runs=deleting.delete_tenant)
async def delete(request: PageRequest) -> Done:
    gone = await deleting.delete_tenant(request.actor, request.path["tenant"])
    return Done("The tenant {name} is deleted.", to=url("tenants"), name=gone["name"])


def _as_typed(rules: Context) -> Form:
    return Form.showing(rules | {"success_target": in_percent(rules["success_target"])})


@tenant.does("set", runs=set_tenant_rules)
async def set_rules(request: PageRequest) -> Done:
    form = request.form
    typed = given(**{name: form.number(name) for name in _NUMBERS})
    if percent := typed.get("success_target"):
        if percent > 100:
            raise InputError("Enter {le} or less.", field="success_target", le=100)
        # In binary, 99.9 / 100 is not 0.999.
        typed["success_target"] = float(Decimal(form["success_target"]).scaleb(-2))
    typed["require_dynamic_credentials"] = form.ticked("require_dynamic_credentials")
    # Every rule is sent, so that one which was emptied goes back to its default.
    rules = TenantRules.model_validate(TenantRules.model_validate(typed).model_dump())
    now = await set_tenant_rules(request.actor, request.path["tenant"], rules)
    if typed.keys() >= set(_NUMBERS):
        return Done("The rules of {name} are changed.", name=now["name"])
    return Done("The rules of {name} are changed. What you emptied is back at its default.", name=now["name"])

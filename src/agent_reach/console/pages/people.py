"""Tenants, operators, and the audit trail."""

from typing import Any

from agent_reach.console.forms import Form, given
from agent_reach.console.page import Context, Done, page
from agent_reach.console.paging import newest, slice_of
from agent_reach.console.visit import Visit

_NUMBERS = ("reviews", "success_target", "sync_p95_target", "async_p95_target", "undelivered_target")


@page("/tenants", "tenants.html")
async def tenants(visit: Visit) -> Context:
    return {"tenants": slice_of(visit, visit.tenants)}


@tenants.does("create")
async def create_tenant(visit: Visit) -> Done:
    await visit.admin.post("tenants", {"name": visit.form["name"].strip()})
    return Done("The tenant is created. Next, create an app and register a connector.")


@tenants.does("set")
async def set_rules(visit: Visit) -> Done:
    form = visit.form
    rules = given(**{name: form.number(name) for name in _NUMBERS})
    rules["require_dynamic_credentials"] = "require_dynamic_credentials" in form
    await visit.admin.send("PATCH", ("tenants", form["id"]), rules)
    return Done("Saved.")


@page("/operators", "operators.html")
async def operators(visit: Visit) -> Context:
    return {"operators": slice_of(visit, await visit.admin.get("operators"))}


@operators.does("create")
async def create_operator(visit: Visit) -> Context:
    body = {"name": visit.form["name"].strip()} | _role(visit.form)
    return {"issued": await visit.admin.post("operators", body)}


@operators.does("rotate")
async def rotate_token(visit: Visit) -> Context:
    return {"issued": await visit.admin.post(("operators", visit.form["id"], "rotate"))}


@operators.does("grant", "revoke", "disable", "enable")
async def change_operator(visit: Visit) -> Done:
    form = visit.form
    bodies = {"grant": _role(form), "revoke": {"admin": "admin" in form, "tenants": form.words("tenants")}}
    await visit.admin.post(("operators", form["id"], form["do"]), bodies.get(form["do"]))
    return Done("Saved.")


@page("/audit", "audit.html")
async def audit(visit: Visit) -> Context:
    wanted = {name: visit.query.text(name) for name in ("tenant", "actor", "change", "subject")}
    return {"entries": await newest(visit, "audit", **wanted)}


def _role(form: Form) -> dict[str, Any]:
    return {"role": form["role"], "tenants": form.words("tenants")}

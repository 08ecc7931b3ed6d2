"""Tenants, operators, and the audit trail."""

from typing import Any

from agent_reach.console.forms import Form, given
from agent_reach.console.page import Context, Done, Link, newest, page, slice_of
from agent_reach.console.request import PageRequest

_NUMBERS = ("reviews", "success_target", "sync_p95_target", "async_p95_target", "undelivered_target")


@page(
    "/tenants",
    "tenants.html",
    Link("Tenants", "administer", 140, "M5 21V4h10v17M15 10h4v11M3 21h18M9 9h2M9 14h2"),
)
async def tenants(request: PageRequest) -> Context:
    return {"tenants": slice_of(request, request.tenants)}


@tenants.does("create")
async def create_tenant(request: PageRequest) -> Done:
    await request.admin.post("tenants", {"name": request.form["name"].strip()})
    return Done("The tenant is created. Next, create an app and register a connector.")


@tenants.does("set")
async def set_rules(request: PageRequest) -> Done:
    form = request.form
    rules = given(**{name: form.number(name) for name in _NUMBERS})
    rules["require_dynamic_credentials"] = "require_dynamic_credentials" in form
    await request.admin.send("PATCH", ("tenants", form["id"]), rules)
    return Done("Saved.")


@page(
    "/operators",
    "operators.html",
    Link("Operators", "administer", 150, "M12 4a4 4 0 100 8 4 4 0 000-8zM4 21c1-7 15-7 16 0", admins=True),
)
async def operators(request: PageRequest) -> Context:
    return {"operators": slice_of(request, await request.admin.get("operators"))}


@operators.does("create")
async def create_operator(request: PageRequest) -> Context:
    body = {"name": request.form["name"].strip()} | _role(request.form)
    return {"issued": await request.admin.post("operators", body)}


@operators.does("rotate")
async def rotate_token(request: PageRequest) -> Context:
    return {"issued": await request.admin.post(("operators", request.form["id"], "rotate"))}


@operators.does("grant", "revoke", "disable", "enable")
async def change_operator(request: PageRequest) -> Done:
    form = request.form
    bodies = {"grant": _role(form), "revoke": {"admin": "admin" in form, "tenants": form.words("tenants")}}
    await request.admin.post(("operators", form["id"], form["do"]), bodies.get(form["do"]))
    return Done("Saved.")


@page("/audit", "audit.html", Link("Audit trail", "administer", 170, "M6 3h9l4 4v14H6zM10 12h5M10 16h5"))
async def audit(request: PageRequest) -> Context:
    wanted = {name: request.query.text(name) for name in ("tenant", "actor", "change", "subject")}
    return {"entries": await newest(request, "audit", **wanted)}


def _role(form: Form) -> dict[str, Any]:
    return {"role": form["role"], "tenants": form.words("tenants")}

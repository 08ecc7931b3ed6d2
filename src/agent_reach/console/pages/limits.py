"""Limits."""

from agent_reach.console.forms import given
from agent_reach.console.page import Context, Done, page, slice_of
from agent_reach.console.request import PageRequest


@page("/limits", "limits.html")
async def limits(request: PageRequest) -> Context:
    found = slice_of(request, await request.admin.get("limits", tenant=request.tenant))
    return {"limits": found, "kinds": ("rate", "daily", "budget", "concurrency")}


@limits.does("set")
async def set_limit(request: PageRequest) -> Done:
    form = request.form
    body = given(
        window=form.number("window"),
        per=form.words("per"),
        locked="locked" in form,
        **{name: form.text(name) for name in ("app", "connector", "action")},
    )
    body[form["kind"]] = form.number("calls")
    await request.admin.send("PUT", ("tenants", form["tenant"], "limits", form["name"].strip()), body)
    return Done("Saved.")


@limits.does("delete")
async def delete_limit(request: PageRequest) -> Done:
    await request.admin.send("DELETE", ("tenants", request.form["tenant"], "limits", request.form["id"]))
    return Done("Deleted.")

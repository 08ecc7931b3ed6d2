"""Limits."""

from agent_reach.console.forms import given
from agent_reach.console.page import Context, Done, page
from agent_reach.console.paging import slice_of
from agent_reach.console.visit import Visit


@page("/limits", "limits.html")
async def limits(visit: Visit) -> Context:
    found = slice_of(visit, await visit.admin.get("limits", tenant=visit.tenant))
    return {"limits": found, "kinds": ("rate", "daily", "budget", "concurrency")}


@limits.does("set")
async def set_limit(visit: Visit) -> Done:
    form = visit.form
    body = given(
        window=form.number("window"),
        per=form.words("per"),
        locked="locked" in form,
        **{name: form.text(name) for name in ("app", "connector", "action")},
    )
    body[form["kind"]] = form.number("calls")
    await visit.admin.send("PUT", ("tenants", form["tenant"], "limits", form["name"].strip()), body)
    return Done("Saved.")


@limits.does("delete")
async def delete_limit(visit: Visit) -> Done:
    await visit.admin.send("DELETE", ("tenants", visit.form["tenant"], "limits", visit.form["id"]))
    return Done("Deleted.")

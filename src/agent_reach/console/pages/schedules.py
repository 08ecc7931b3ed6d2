"""Schedules."""

from agent_reach.console.forms import given
from agent_reach.console.page import Context, Done, page
from agent_reach.console.paging import slice_of
from agent_reach.console.visit import Visit, url

_TEXTS = ("tenant", "name", "app", "action", "cron", "timezone", "slot_params", "user_id")


@page("/schedules", "schedules.html")
async def schedules(visit: Visit) -> Context:
    return {"schedules": slice_of(visit, await visit.admin.get("schedules", tenant=visit.tenant))}


@schedules.does("create")
async def create(visit: Visit) -> Done:
    form = visit.form
    body = given(params=form.json("params"), **{name: form.text(name) for name in _TEXTS})
    made = await visit.admin.post("schedules", body)
    return Done("Saved.", url("schedules", made["name"], tenant=made["tenant"]))


@page("/schedules/{name}", "schedule.html")
async def schedule(visit: Visit) -> Context:
    return {"schedule": await visit.admin.get(("schedules", visit.path["name"]), tenant=visit.tenant)}


@schedule.does("pause", "resume", "run")
async def control(visit: Visit) -> Done:
    await visit.admin.post(("schedules", visit.path["name"], visit.form["do"]), tenant=visit.tenant)
    return Done("One run is queued." if visit.form["do"] == "run" else "Saved.")


@schedule.does("delete")
async def delete(visit: Visit) -> Done:
    await visit.admin.send("DELETE", ("schedules", visit.path["name"]), tenant=visit.tenant)
    return Done("Deleted.", url("schedules", tenant=visit.tenant))

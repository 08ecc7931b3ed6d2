"""Schedules."""

from agent_reach.console.forms import given
from agent_reach.console.page import Context, Done, Link, page, slice_of
from agent_reach.console.request import PageRequest, url

_TEXTS = ("tenant", "name", "app", "action", "cron", "timezone", "slot_params", "user_id")


@page(
    "/schedules",
    "schedules.html",
    Link("Schedules", "operate", 70, "M12 3a9 9 0 100 18 9 9 0 000-18zM12 7v5l3 2"),
)
async def schedules(request: PageRequest) -> Context:
    return {"schedules": slice_of(request, await request.admin.get("schedules", tenant=request.tenant))}


@schedules.does("create")
async def create(request: PageRequest) -> Done:
    form = request.form
    body = given(params=form.json("params"), **{name: form.text(name) for name in _TEXTS})
    made = await request.admin.post("schedules", body)
    return Done("Saved.", to=url("schedules", made["name"], tenant=made["tenant"]))


@page("/schedules/{name}", "schedule.html")
async def schedule(request: PageRequest) -> Context:
    return {"schedule": await request.admin.get(("schedules", request.path["name"]), tenant=request.tenant)}


@schedule.does("pause", "resume", "run")
async def control(request: PageRequest) -> Done:
    await request.admin.post(("schedules", request.path["name"], request.form["do"]), tenant=request.tenant)
    return Done("One run is queued." if request.form["do"] == "run" else "Saved.")


@schedule.does("delete")
async def delete(request: PageRequest) -> Done:
    await request.admin.send("DELETE", ("schedules", request.path["name"]), tenant=request.tenant)
    return Done("Deleted.", to=url("schedules", tenant=request.tenant))

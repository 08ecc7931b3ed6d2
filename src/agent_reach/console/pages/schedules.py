"""Schedules."""

from typing import Any

from agent_reach.api.admin.operations.schedules import (
    NewSchedule,
    ScheduleChanges,
    create_schedule,
    delete_schedule,
    list_schedules,
    pause_schedule,
    resume_schedule,
    run_schedule,
    set_schedule,
    show_schedule,
)
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest, url
from agent_reach.protocol.jsonio import given

_EXPLAINED = {
    "app": InputError("Name an app of this tenant that is enabled and has not expired.", field="app"),
    "action": InputError("Name an action that this app may call."),
    "cron": InputError(
        "Give minute, hour, day, month and weekday, for a date that exists. For example: 0 9 * * MON"
    ),
    "timezone": InputError("Name a time zone, such as Asia/Shanghai or UTC."),
    "slot_params": InputError(
        "Give an expression that makes an object with no null in it, as the example does."
    ),
    "masked_params": InputError(
        "A list or text with a masked value was changed. Leave it as it was, or enter all its values.",
        field="params",
    ),
}
_EXPLAINED["not_found"] = _EXPLAINED["app"]
_TAKEN = InputError("This name is taken, or the tenant has as many schedules as it may.", field="name")
_BUSY = InputError("A run is being started, or the schedule has just changed. Nothing was saved. Try again.")
_GOING = InputError("Its last run has not ended, so no other was started.")
_ICON = "M12 3a9 9 0 100 18 9 9 0 000-18zM12 7v5l3 2"


@page("/schedules", "schedules.html", Link("Schedules", "operate", 70, _ICON))
async def schedules(request: PageRequest) -> Context:
    return {"schedules": await list_schedules(request.actor, tenant=request.tenant, paging=request.paging())}


@schedules.does("create", runs=create_schedule, explains=_EXPLAINED | {"conflict": _TAKEN})
async def create(request: PageRequest) -> Done:
    named = {name: request.form[name].strip() for name in ("tenant", "name")}
    made = await create_schedule(
        request.actor, NewSchedule.model_validate(given(**named, **_terms_in(request)))
    )
    to = url("schedules", made["name"], tenant=made["tenant"])
    return Done(
        "The schedule {name} is created in {tenant}.", to=to, name=made["name"], tenant=made["tenant"]
    )


@page("/schedules/{name}", "schedule.html")
async def schedule(request: PageRequest) -> Context:
    return {"schedule": await show_schedule(request.actor, request.path["name"], request.tenant)}


@schedule.does("edit", runs=set_schedule, explains=_EXPLAINED | {"conflict": _BUSY})
async def edit(request: PageRequest) -> Done:
    body = ScheduleChanges.model_validate(_terms_in(request))
    after = await set_schedule(request.actor, request.path["name"], body, request.tenant)
    return Done("The schedule {name} is changed.", name=after["name"])


@schedule.does("pause", runs=pause_schedule)
async def pause(request: PageRequest) -> Done:
    after = await pause_schedule(request.actor, request.path["name"], request.tenant)
    return Done("The schedule {name} is paused. A run that has begun goes on.", name=after["name"])


@schedule.does("resume", runs=resume_schedule)
async def resume(request: PageRequest) -> Done:
    after = await resume_schedule(request.actor, request.path["name"], request.tenant)
    return Done("The schedule {name} is resumed.", name=after["name"])


@schedule.does("run", runs=run_schedule, explains={"conflict": _GOING})
async def run(request: PageRequest) -> Done:
    after = await run_schedule(request.actor, request.path["name"], request.tenant)
    if after["last_task_state"] == "AWAITING_APPROVAL":
        return Done("One run of {name} awaits approval.", tone="warn", name=after["name"])
    return Done("One run of {name} is queued.", name=after["name"])


@schedule.does("delete", runs=delete_schedule)
async def delete(request: PageRequest) -> Done:
    gone = await delete_schedule(request.actor, request.path["name"], request.tenant)
    to = url("schedules", tenant=gone["tenant"])
    return Done(
        "The schedule {name} is deleted from {tenant}.", to=to, name=gone["name"], tenant=gone["tenant"]
    )


def _terms_in(request: PageRequest) -> dict[str, Any]:
    form = request.form
    return {
        **{name: form[name].strip() for name in ("app", "action", "cron", "timezone")},
        **{name: form.text(name) for name in ("slot_params", "user_id")},
        "params": form.json("params") if form.text("params") else {},
    }

"""Tasks."""

from contextlib import suppress
from typing import Any, get_args

from agent_reach.api.admin.operations.tasks import (
    Resolution,
    StepSummary,
    TaskView,
    cancel_task,
    list_tasks,
    reconcile_all,
    reconcile_task,
    resolve_task,
    show_task,
)
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest
from agent_reach.protocol.replies import Refusal, TaskState

_STEPS_OPENED = 25
_NOT_NOW = InputError("The task has changed since this page was shown. Nothing was done.")


def named(found: TaskView) -> dict[str, Any]:
    """How a notice names a task."""
    return {"action": found["action"], "app": found["app"]}


@page("/tasks", "tasks.html", Link("Tasks", "operate", 50, "M4 7l2 2 3-4M4 17l2 2 3-4M13 7h7M13 17h7"))
async def tasks(request: PageRequest) -> Context:
    wanted: dict[str, Any] = {name: request.query.text(name) for name in ("tenant", "app", "action", "state")}
    found = await list_tasks(request.actor, paging=request.paging(), **wanted)
    return {"tasks": found, "states": get_args(TaskState)}


@tasks.does("reconcile", runs=reconcile_all)
async def check_all(request: PageRequest) -> Done:
    if queued := (await reconcile_all(request.actor, tenant=request.tenant))["queued"]:
        return Done("Checks queued: {count}.", count=queued)
    return Done("Nothing was queued. No unknown or recent write has a way to be checked.", tone="plain")


@page("/tasks/{task}", "task.html")
async def task(request: PageRequest) -> Context:
    found = await show_task(request.actor, request.path["task"])
    return {"task": found, "steps": await _steps_under(request, found)}


async def _steps_under(request: PageRequest, run: TaskView) -> list[tuple[int, StepSummary]]:
    """Each with its depth. Only asking shows that a step is a workflow too, so the first few are asked."""
    rows: list[tuple[int, StepSummary]] = []
    ahead = [(0, step) for step in reversed(run["steps"])]
    while ahead:
        rows.append(row := ahead.pop())
        if len(rows) <= _STEPS_OPENED:
            with suppress(Refusal):
                inner = await show_task(request.actor, row[1]["task_id"])
                ahead += [(row[0] + 1, step) for step in reversed(inner["steps"])]
    return rows


@task.does("cancel", runs=cancel_task)
async def cancel(request: PageRequest) -> Done:
    after = await cancel_task(request.actor, request.path["task"])
    names = named(after)
    match after["cancellation"]:
        case "cancelled":
            return Done("Cancelled {action} for {app}.", **names)
        case "requested":
            return Done("{action} for {app} was asked to stop, and has not yet.", tone="warn", **names)
        case "had_ended":
            return Done("{action} for {app} had already ended. Nothing was cancelled.", tone="warn", **names)
    return Done(
        "It was too late to cancel {action} for {app} cleanly. See how it ended.", tone="warn", **names
    )


@task.does("reconcile", runs=reconcile_task, explains={"conflict": _NOT_NOW})
async def check(request: PageRequest) -> Done:
    after = await reconcile_task(request.actor, request.path["task"])
    names, finding = named(after), after["checks"][-1]["finding"] if after["checks"] else None
    if after["state"] == "UNKNOWN":
        return Done("The system was asked, and {action} for {app} is still unknown.", tone="warn", **names)
    if finding == "applied":
        tone: Any = "good" if after["state"] == "SUCCEEDED" else "warn"
        return Done("The system has what {action} for {app} asked for.", tone=tone, **names)
    if finding == "not_applied":
        return Done("The system does not have what {action} for {app} asked for.", tone="warn", **names)
    return Done("The system's answer settles nothing about {action} for {app}.", tone="warn", **names)


@task.does("resolve", runs=resolve_task, explains={"conflict": _NOT_NOW})
async def resolve(request: PageRequest) -> Done:
    form = request.form
    if form["applied"] not in ("true", "false"):
        raise InputError("Say whether it took effect.", field="applied")
    body = Resolution(applied=form["applied"] == "true", data=form.json("data"), reason=form.text("reason"))
    after = await resolve_task(request.actor, request.path["task"], body)
    if after["state"] == "SUCCEEDED":
        return Done("{action} for {app} is settled as done.", **named(after))
    return Done("{action} for {app} is settled as not done.", **named(after))

"""Tasks, and what they leave for a person: approvals, callbacks and alerts."""

from contextlib import suppress
from typing import Any, get_args

from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest
from agent_reach.protocol.replies import Refusal, TaskState

# These routes give only their newest rows. Filters reach the others.
SHOWN = 100
_STEPS_OPENED = 25


@page("/tasks", "tasks.html", Link("Tasks", "operate", 50, "M4 7l2 2 3-4M4 17l2 2 3-4M13 7h7M13 17h7"))
async def tasks(request: PageRequest) -> Context:
    wanted = {name: request.query.text(name) for name in ("tenant", "app", "action", "state")}
    found = await request.admin.get("tasks", limit=SHOWN, **wanted)
    return {"tasks": found, "states": get_args(TaskState), "most": SHOWN}


@tasks.does("reconcile")
async def reconcile_all(request: PageRequest) -> Done:
    await request.admin.post("reconcile", tenant=request.tenant)
    return Done("The checks are queued.")


@page("/tasks/{task}", "task.html")
async def task(request: PageRequest) -> Context:
    found = await request.admin.get(("tasks", request.path["task"]))
    return {"task": found, "steps": await _steps_under(request, found)}


async def _steps_under(request: PageRequest, run: dict[str, Any]) -> list[tuple[int, dict[str, Any]]]:
    """Each with its depth. Only asking shows that a step is a workflow too, so the first few are asked."""
    rows: list[tuple[int, dict[str, Any]]] = []
    ahead = [(0, step) for step in reversed(run["steps"])]
    while ahead:
        rows.append(row := ahead.pop())
        if len(rows) <= _STEPS_OPENED:
            with suppress(Refusal):
                inner = await request.admin.get(("tasks", row[1]["task_id"]))
                ahead += [(row[0] + 1, step) for step in reversed(inner["steps"])]
    return rows


@task.does("cancel", "reconcile")
async def nudge(request: PageRequest) -> Done:
    await request.admin.post(("tasks", request.path["task"], request.form["do"]))
    return Done(
        "The system was asked." if request.form["do"] == "reconcile" else "The task was told to stop."
    )


@task.does("resolve")
async def resolve(request: PageRequest) -> Done:
    form = request.form
    body = {"applied": form.json("applied"), "data": form.json("data"), "reason": form.text("reason")}
    await request.admin.post(("tasks", request.path["task"], "resolve"), body)
    return Done("The task is settled.")


@page(
    "/approvals",
    "approvals.html",
    Link("Approvals", "operate", 40, "M12 3l8 3v6c0 4-3 8-8 9-5-1-8-5-8-9V6zM9 12l2 2 4-4"),
)
async def approvals(request: PageRequest) -> Context:
    return {
        "approvals": await request.admin.get("approvals", tenant=request.tenant, limit=SHOWN),
        "most": SHOWN,
    }


@task.does("reveal")
@approvals.does("reveal")
async def reveal(request: PageRequest) -> Context:
    return {"revealed": await request.admin.post(("approvals", request.form["id"], "reveal"))}


@task.does("decide")
@approvals.does("decide")
async def decide(request: PageRequest) -> Done:
    form = request.form
    await request.admin.post(("approvals", form["id"], form["verdict"]), {"reason": form.text("reason")})
    return Done(
        "Approved. The call is on its way." if form["verdict"] == "approve" else "Rejected. Nothing was sent."
    )


@page(
    "/callbacks", "callbacks.html", Link("Callbacks", "operate", 60, "M9 5L4 10l5 5M4 10h10a5 5 0 010 10h-2")
)
async def callbacks(request: PageRequest) -> Context:
    found = await request.admin.get(
        "callbacks", tenant=request.tenant, state=request.query["state"], limit=SHOWN
    )
    return {"callbacks": found, "most": SHOWN}


@task.does("replay", "drop")
@callbacks.does("replay", "drop")
async def close_callbacks(request: PageRequest) -> Done:
    await request.admin.post(("callbacks", request.form["do"]), id=request.form["id"], tenant=request.tenant)
    return Done("Queued to be sent again." if request.form["do"] == "replay" else "Given up.")


@page("/alerts", "alerts.html", Link("Alerts", "operate", 80, "M6 17v-6a6 6 0 0112 0v6l2 1H4zM10 21h4"))
async def alerts(request: PageRequest) -> Context:
    closed = request.query["acknowledged"]
    found = await request.admin.get("alerts", tenant=request.tenant, acknowledged=closed, limit=SHOWN)
    return {"alerts": found, "most": SHOWN}


@alerts.does("ack")
async def acknowledge(request: PageRequest) -> Done:
    await request.admin.post(("alerts", request.form["id"], "ack"))
    return Done("Acknowledged.")

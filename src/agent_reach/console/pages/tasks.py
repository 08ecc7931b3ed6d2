"""Tasks, and what they leave for a person: approvals, callbacks and alerts."""

from contextlib import suppress
from typing import Any, get_args

from agent_reach.console.page import Context, Done, page
from agent_reach.console.visit import Visit
from agent_reach.protocol.replies import Refusal, TaskState

# These routes give only their newest rows. Filters reach the others.
SHOWN = 100
_STEPS_OPENED = 25


@page("/tasks", "tasks.html")
async def tasks(visit: Visit) -> Context:
    wanted = {name: visit.query.text(name) for name in ("tenant", "app", "action", "state")}
    found = await visit.admin.get("tasks", limit=SHOWN, **wanted)
    return {"tasks": found, "states": get_args(TaskState), "most": SHOWN}


@tasks.does("reconcile")
async def reconcile_all(visit: Visit) -> Done:
    await visit.admin.post("reconcile", tenant=visit.tenant)
    return Done("The checks are queued.")


@page("/tasks/{task}", "task.html")
async def task(visit: Visit) -> Context:
    found = await visit.admin.get(("tasks", visit.path["task"]))
    return {"task": found, "steps": await _steps_under(visit, found)}


async def _steps_under(visit: Visit, run: dict[str, Any]) -> list[tuple[int, dict[str, Any]]]:
    """Each with its depth. Only asking shows that a step is a workflow too, so the first few are asked."""
    rows: list[tuple[int, dict[str, Any]]] = []
    ahead = [(0, step) for step in reversed(run["steps"])]
    while ahead:
        rows.append(row := ahead.pop())
        if len(rows) <= _STEPS_OPENED:
            with suppress(Refusal):
                inner = await visit.admin.get(("tasks", row[1]["task_id"]))
                ahead += [(row[0] + 1, step) for step in reversed(inner["steps"])]
    return rows


@task.does("cancel", "reconcile")
async def nudge(visit: Visit) -> Done:
    await visit.admin.post(("tasks", visit.path["task"], visit.form["do"]))
    return Done("The system was asked." if visit.form["do"] == "reconcile" else "The task was told to stop.")


@task.does("resolve")
async def resolve(visit: Visit) -> Done:
    form = visit.form
    body = {"applied": form.json("applied"), "data": form.json("data"), "reason": form.text("reason")}
    await visit.admin.post(("tasks", visit.path["task"], "resolve"), body)
    return Done("The task is settled.")


@page("/approvals", "approvals.html")
async def approvals(visit: Visit) -> Context:
    return {"approvals": await visit.admin.get("approvals", tenant=visit.tenant, limit=SHOWN), "most": SHOWN}


@task.does("decide")
@approvals.does("decide")
async def decide(visit: Visit) -> Done:
    form = visit.form
    await visit.admin.post(("approvals", form["id"], form["verdict"]), {"reason": form.text("reason")})
    return Done(
        "Approved. The call is on its way." if form["verdict"] == "approve" else "Rejected. Nothing was sent."
    )


@page("/callbacks", "callbacks.html")
async def callbacks(visit: Visit) -> Context:
    found = await visit.admin.get("callbacks", tenant=visit.tenant, state=visit.query["state"], limit=SHOWN)
    return {"callbacks": found, "most": SHOWN}


@task.does("replay", "drop")
@callbacks.does("replay", "drop")
async def close_callbacks(visit: Visit) -> Done:
    await visit.admin.post(("callbacks", visit.form["do"]), id=visit.form["id"], tenant=visit.tenant)
    return Done("Queued to be sent again." if visit.form["do"] == "replay" else "Given up.")


@page("/alerts", "alerts.html")
async def alerts(visit: Visit) -> Context:
    closed = visit.query["acknowledged"]
    found = await visit.admin.get("alerts", tenant=visit.tenant, acknowledged=closed, limit=SHOWN)
    return {"alerts": found, "most": SHOWN}


@alerts.does("ack")
async def acknowledge(visit: Visit) -> Done:
    await visit.admin.post(("alerts", visit.form["id"], "ack"))
    return Done("Acknowledged.")

"""Tasks."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from msgspec import to_builtins
from pydantic import Field, StrictBool

from agent_reach.api.admin.models import Body, Limit
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse
from agent_reach.calls.present import present_task, sampled
from agent_reach.calls.records import run_for
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.ledger.evidence import evidence_of
from agent_reach.ledger.task import TaskRecord
from agent_reach.observe.outbox import find_callbacks
from agent_reach.protocol.replies import Refusal, TaskState
from agent_reach.store.audit import Audit


class Resolution(Body):
    applied: StrictBool
    data: Any = None
    reason: str | None = Field(None, max_length=2000)


async def existing_task(services: Services, access: OperatorScope, task_id: str) -> TaskRecord:
    task = await services.ledger.by_id(task_id)
    missing = Refusal("not_found", f"There is no task {task_id}. See `task list`.")
    if task is None:
        raise missing
    access.require_over(task.tenant, missing)
    return task


async def as_it_stands(services: Services, access: OperatorScope, task_id: str) -> Response:
    """Reads again if the task moved meanwhile, so that no check is shown beside the state from before it."""
    task = await existing_task(services, access, task_id)
    while True:
        shown, before = await _in_full(services, task), task
        task = await existing_task(services, access, task_id)
        if (task.state, task.result) == (before.state, before.result):
            return shown


async def masked_view_of(services: Services, task: TaskRecord) -> dict[str, Any]:
    """The task's params, metadata and result, as an operator sees them."""
    run = await run_for(task, services.catalog)
    mask = services.masker.of(run, sampled((await present_task(task, run.action)).result))
    metadata = to_builtins(task.call.metadata)
    if reason := metadata.get("reason"):
        metadata["reason"] = mask.clean(reason)
    return {"params": mask.params, "metadata": metadata, "result": mask.reply}


async def _in_full(services: Services, task: TaskRecord) -> Response:
    steps = await services.ledger.steps_of(task)
    details = {
        **await masked_view_of(services, task),
        "parent": task.call.origin.parent,
        "steps": [summary_of(each) | {"step": place, "undo": undo > 0} for place, undo, each in steps],
        "checks": await evidence_of(services.database, task.id),
        "callbacks": await find_callbacks(services.database, 100, task_id=task.id),
    }
    return JsonResponse(summary_of(task) | details)


def add_routes(router: APIRouter, services: Services) -> None:
    async def asked(verb: str, access: OperatorScope, task_id: str) -> TaskRecord:
        """Audits a request first, as what comes of it can take several commits."""
        task = await existing_task(services, access, task_id)
        audit = Audit(f"task.{verb}", task.tenant, task.id)
        await services.database.transact(partial(audit.keep, before={"state": task.state}))
        return task

    @router.get("/tasks")
    async def list_tasks(
        access: Viewer,
        tenant: Filter = None,
        app: Filter = None,
        action: Filter = None,
        state: TaskState | None = None,
        limit: Limit = 50,
    ) -> list[dict[str, Any]]:
        """Newest first."""
        app_id = services.app_store.app_filter(app, access.tenants(tenant))
        found = await services.ledger.find(
            limit=limit, tenant=access.tenants(tenant), app_id=app_id, action=action, state=state
        )
        return [summary_of(task) for task in found]

    @router.get("/tasks/{task_id}")
    async def show_task(access: Viewer, task_id: InPath) -> Response:
        return await as_it_stands(services, access, task_id)

    @router.post("/tasks/{task_id}/cancel")
    async def cancel_task(access: Maintainer, task_id: InPath) -> Response:
        return await _in_full(services, await services.control.cancel(await asked("cancel", access, task_id)))

    @router.post("/tasks/{task_id}/resolve")
    async def resolve_task(access: Maintainer, task_id: InPath, body: Resolution) -> Response:
        """Settle an `UNKNOWN` write."""
        task = await existing_task(services, access, task_id)
        return await _in_full(
            services, await services.control.resolve(task, operator=access.operator.name, **dict(body))
        )

    @router.post("/tasks/{task_id}/reconcile")
    async def reconcile_task(access: Maintainer, task_id: InPath) -> Response:
        """Ask the system now, and answer with the task as it then is."""
        await services.reconciler.check_one(await asked("reconcile", access, task_id))
        return await as_it_stands(services, access, task_id)

    @router.post("/reconcile")
    async def reconcile_all(access: Maintainer, tenant: Filter = None) -> dict[str, int]:
        """Queue a check of every unknown write, and of those that ended in the last day."""
        tenants, total = access.tenants(tenant), 0
        # An entry for each tenant, whose viewers see no other's.
        for each in list(services.tenants.by_name) if tenants is None else tenants:
            queued = await services.reconciler.check_all([each])
            audit = Audit("task.reconcile", each, "*")
            await services.database.transact(partial(audit.keep, after={"queued": queued}))
            total += queued
        return {"queued": total}


def summary_of(task: TaskRecord) -> dict[str, Any]:
    shown = (
        "state",
        "tenant",
        "app_id",
        "action",
        "effect",
        "attempt",
        "trace_id",
        "created_at",
        "updated_at",
    )
    return {"task_id": task.id, "app": task.call.app} | {name: getattr(task, name) for name in shown}

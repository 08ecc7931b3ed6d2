"""Tasks."""

from functools import partial
from typing import Any, TypedDict

from msgspec import to_builtins
from pydantic import Field, StrictBool
from sqlalchemy import select

from agent_reach.api.admin.models import Body
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, page_of_table
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.approvals.decisions import ApprovalProgress, Obstacle
from agent_reach.approvals.files import FileView
from agent_reach.approvals.voters import label_of
from agent_reach.calls.present import outcome_of, presented, sampled
from agent_reach.calls.records import run_for
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.ledger.evidence import CheckView, evidence_of
from agent_reach.ledger.polls import PollView, poll_of
from agent_reach.ledger.store import BY_STATE
from agent_reach.ledger.task import UNFINISHED, Parent, TaskRecord
from agent_reach.observe.outbox import CallbackView, callbacks_of
from agent_reach.protocol.replies import Refusal, Reply, TaskState
from agent_reach.store.audit import Audit
from agent_reach.store.database import matching
from agent_reach.store.tables import task as tasks
from agent_reach.tasks.control import Cancellation, cancellation
from agent_reach.workflows.standing import Standing, standing_of


class Resolution(Body):
    applied: StrictBool
    data: Any = None
    reason: str | None = Field(None, max_length=2000)


class TaskSummary(TypedDict):
    task_id: str
    app: str
    state: TaskState
    tenant: str
    app_id: str
    action: str
    effect: str
    attempt: int
    trace_id: str
    created_at: float
    updated_at: float


class StepSummary(TaskSummary):
    step: str
    undo: bool


class MaskedCall(TypedDict):
    params: Any
    metadata: dict[str, Any]


class MaskedTask(MaskedCall):
    result: Reply


class Circumstances(TypedDict):
    version: str
    # The proven user who asked.
    asked_by: str | None
    expires_at: float | None
    obstacle: Obstacle | None
    # While it is held: what it needs, and who has approved.
    approvals: list[ApprovalProgress]
    workflow: Standing | None
    files: list[FileView]


class TaskView(TaskSummary, MaskedTask, Circumstances):
    # The reasons of the rules that hold or held it.
    held_because: list[str]
    possible: list[str]
    parent: Parent | None
    steps: list[StepSummary]
    poll: PollView | None
    checks: list[CheckView]
    callbacks: list[CallbackView]


class CancelledTask(TaskView):
    cancellation: Cancellation


class QueuedChecks(TypedDict):
    queued: int


async def existing_task(services: Services, access: OperatorScope, task_id: str) -> TaskRecord:
    task = await services.ledger.by_id(task_id)
    missing = Refusal("not_found", f"There is no task {task_id}. See `task list`.")
    if task is None:
        raise missing
    access.require_over(task.tenant, missing)
    return task


async def as_it_stands(services: Services, access: OperatorScope, task_id: str) -> TaskView:
    """Reads again if the task moved meanwhile, so that no check is shown beside the state from before it."""
    task = await existing_task(services, access, task_id)
    while True:
        shown, before = await _in_full(services, task), task
        task = await existing_task(services, access, task_id)
        if (task.state, task.result) == (before.state, before.result):
            return shown


async def masked_view_of(services: Services, task: TaskRecord) -> MaskedTask:
    """The task's params, metadata and result, as an operator sees them."""
    run = await run_for(task, services.catalog)
    held = await services.ledger.held_step(task) if run.action.calls else None
    reply = await presented(task.tenant, outcome_of(task, held), run.action, task.call.metadata.fields)
    reply.version = run.action.version.number
    mask = services.masker.of(run, sampled(reply))
    metadata = to_builtins(task.call.metadata)
    if reason := metadata.get("reason"):
        metadata["reason"] = mask.clean(reason)
    return {"params": mask.params, "metadata": metadata, "result": mask.reply}


async def circumstances_of(services: Services, task: TaskRecord) -> Circumstances:
    """What whoever decides on it must know beside its params."""
    held = task.state == "AWAITING_APPROVAL"
    standing = await standing_of(task, services.ledger, services.catalog, services.masker)
    return {
        "version": (await services.catalog.version(task.version_id)).number,
        "asked_by": label_of(task.call.user) if task.call.user else None,
        "expires_at": task.expires_at,
        "obstacle": await services.approvals.obstacle(task) if held else None,
        "approvals": await services.approvals.progress(task) if held else [],
        "workflow": standing,
        "files": await services.task_files.listed(task),
    }


async def _possible(services: Services, task: TaskRecord) -> list[str]:
    """What an operator could do to it now."""
    action, going = await services.catalog.action_of(task.version_id, task.action), task.state in UNFINISHED
    by_fallback = task.result is not None and task.result.degraded
    allowed = {
        "cancel": going and not (task.cancel_requested or task.restored),
        "reconcile": not (going or by_fallback or task.call.erased) and action.spec.reconcile is not None,
        "resolve_applied": task.state == "UNKNOWN",
        "resolve_not_applied": task.state == "UNKNOWN" and not task.senders,
    }
    return [name for name, holds in allowed.items() if holds]


async def _in_full(services: Services, task: TaskRecord) -> TaskView:
    steps = await services.ledger.steps_of(task)
    return {
        **summary_of(task),
        **await masked_view_of(services, task),
        **await circumstances_of(services, task),
        "held_because": [
            each.why if each.name == task.action else f"{each.why} ({each.name})"
            for each in (*task.call.approved, *task.call.approvals)
            if each.why
        ],
        "possible": await _possible(services, task),
        "parent": task.call.origin.parent,
        "steps": [{**summary_of(each), "step": place, "undo": undo > 0} for place, undo, each in steps],
        "poll": await poll_of(services.database, task),
        "checks": await evidence_of(services.database, task.id),
        "callbacks": await callbacks_of(services.database, task.id),
    }


async def asked(services: Services, access: OperatorScope, task_id: str) -> TaskRecord:
    """Audits a request first, as what comes of it can take several commits."""
    task = await existing_task(services, access, task_id)
    audit = Audit(task.tenant, task.id)
    await services.database.transact(partial(audit.keep, before={"state": task.state}))
    return task


@operation("task.list", "GET /tasks", "viewer")
async def list_tasks(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    app: Filter = None,
    action: Filter = None,
    state: TaskState | None = None,
    paging: Paged = Paging(),
) -> Page[TaskSummary]:
    """Newest first."""
    tenants = access.tenants(tenant)
    app_id = services.app_store.app_filter(app, tenants)
    wanted = matching(tasks, tenant=tenants, app_id=app_id, action=action, state=state)
    page = await page_of_table(
        services.database,
        select(tasks).where(*wanted, *([BY_STATE] if state else [])),
        paging,
        {"-created_at": [tasks.c.id]},
        names=[tasks.c.action, tasks.c.id],
        # Tasks pile up only in the states in which they end.
        count=state not in (None, "SUCCEEDED", "FAILED", "TIMEOUT", "CANCELLED"),
    )
    return page.of(summary_of(services.ledger.codec.task(row)) for row in page.items)


@operation("task.show", "GET /tasks/{task_id}", "viewer")
async def show_task(services: Services, access: OperatorScope, task_id: InPath) -> TaskView:
    return await as_it_stands(services, access, task_id)


@operation("task.cancel", "POST /tasks/{task_id}/cancel", "maintainer")
async def cancel_task(services: Services, access: OperatorScope, task_id: InPath) -> CancelledTask:
    """`cancellation` says what came of it: `cancelled`, `requested`, `too_late` or `had_ended`."""
    before = await asked(services, access, task_id)
    after = await services.control.cancel(before)
    return {**await _in_full(services, after), "cancellation": cancellation(before, after)}


@operation("task.resolve", "POST /tasks/{task_id}/resolve", "maintainer")
async def resolve_task(
    services: Services, access: OperatorScope, task_id: InPath, body: Resolution
) -> TaskView:
    """Settle an `UNKNOWN` write."""
    task = await existing_task(services, access, task_id)
    return await _in_full(
        services, await services.control.resolve(task, operator=access.operator.name, **dict(body))
    )


@operation("task.reconcile", "POST /tasks/{task_id}/reconcile", "maintainer")
async def reconcile_task(services: Services, access: OperatorScope, task_id: InPath) -> TaskView:
    """Ask the system now, and answer with the task as it then is."""
    await services.reconciler.check_one(await asked(services, access, task_id))
    return await as_it_stands(services, access, task_id)


@operation("task.reconcile-all", "POST /reconcile", "maintainer")
async def reconcile_all(services: Services, access: OperatorScope, tenant: Filter = None) -> QueuedChecks:
    """Queue a check of every unknown write, and of those that ended in the last day."""
    tenants, total = access.tenants(tenant), 0
    # An entry for each tenant, whose viewers see no other's.
    for each in list(services.tenants.by_name) if tenants is None else tenants:
        queued = await services.reconciler.check_all([each])
        audit = Audit(each, "*", change="task.reconcile")
        await services.database.transact(partial(audit.keep, after={"queued": queued}))
        total += queued
    return {"queued": total}


def summary_of(task: TaskRecord) -> TaskSummary:
    return {
        "task_id": task.id,
        "app": task.call.app,
        "state": task.state,
        "tenant": task.tenant,
        "app_id": task.app_id,
        "action": task.action,
        "effect": task.effect,
        "attempt": task.attempt,
        "trace_id": task.trace_id,
        "created_at": task.created_at,
        "updated_at": task.updated_at,
    }

"""The checks made on tasks: when they are due, and what each one found."""

from typing import Any, NotRequired, TypedDict, cast

from sqlalchemy import Select, bindparam, delete, insert, literal_column, select, tuple_, update

from agent_reach.credentials.scrubber import Scrubber
from agent_reach.observe.trace_rows import PREMASKED
from agent_reach.protocol.ids import new_id
from agent_reach.schema.secret_names import MASKED, hide_named, named_in_error
from agent_reach.store.database import Database, Transaction, matching
from agent_reach.store.sealed import opened_row, sealed_row
from agent_reach.store.tables import evidence, task

KEPT_PER_TASK = 100

_INSERT = insert(evidence)
_OF_TASK = evidence.c.task_id == bindparam("of_task")
_OLDEST_KEPT = (
    select(evidence.c.id).where(_OF_TASK).order_by(evidence.c.id.desc()).offset(KEPT_PER_TASK - 1).limit(1)
)
_TRIM = delete(evidence).where(_OF_TASK, evidence.c.id < _OLDEST_KEPT.scalar_subquery())


class CheckView(TypedDict):
    """What a probe or a poll found, or what a person decided."""

    checked_at: float
    finding: str
    operator: NotRequired[str]
    # An approver who is no operator: their name, and their key as a user.
    approver: NotRequired[str]
    user: NotRequired[str]
    # The name of a user who settled their own write.
    settled_by: NotRequired[str]
    reason: NotRequired[str | None]
    # The task's state when the probe asked.
    recorded: NotRequired[str]
    probe: NotRequired[str]
    poll: NotRequired[str]
    problem: NotRequired[str]
    # Of the probe's own call.
    params: NotRequired[Any]
    status: NotRequired[str]
    data: NotRequired[Any]
    error: NotRequired[Any]


def keep(tx: Transaction, task_id: str, finding: str, detail: dict[str, Any]) -> None:
    detail = detail | {PREMASKED: True}
    row = {"id": new_id(), "task_id": task_id, "finding": finding, "detail": detail, "created_at": tx.now}
    tx.change(_INSERT, sealed_row(tx.cipher, evidence, row))
    tx.change(_TRIM, {"of_task": task_id})


def check_never(tx: Transaction, task_id: str, attempt: int) -> None:
    tx.change(update(task).where(task.c.id == task_id, task.c.attempt == attempt).values(check_at=None))


def unknown_versions(tenants: list[str] | None) -> Select[str, str]:
    # The second condition lets the index of states serve.
    unknown = task.c.state == "UNKNOWN", task.c.state != literal_column("''")
    return (
        select(task.c.tenant, task.c.version_id).where(*unknown, *matching(task, tenant=tenants)).distinct()
    )


def check_now(tx: Transaction, actions: list[tuple[str, str]], since: float) -> int:
    """Make a check due for these (tenant, action)s' unknown tasks, and those that ended after `since`."""
    recent = task.c.state.in_(["SUCCEEDED", "FAILED"]) & (task.c.updated_at > since)
    chosen = tuple_(task.c.tenant, task.c.action).in_(actions)
    return tx.change(update(task).where(chosen, (task.c.state == "UNKNOWN") | recent).values(check_at=tx.now))


async def evidence_of(database: Database, task_id: str) -> list[CheckView]:
    stored = await database.newest(evidence, KEPT_PER_TASK, task_id=task_id)
    rows = [opened_row(database.cipher, evidence, row) for row in stored]
    return [
        cast(
            "CheckView", {"checked_at": row["created_at"], "finding": row["finding"], **_shown(row["detail"])}
        )
        for row in reversed(rows)
    ]


def _shown(detail: dict[str, Any]) -> dict[str, Any]:
    if detail.pop(PREMASKED, False):
        return detail
    # A value may be quoted too, or stand in a text that was cut and so is no JSON.
    quoted = Scrubber((each for each in named_in_error("", detail, ()) if isinstance(each, str)), MASKED)
    return dict(quoted.clean(hide_named(detail, [], ())))

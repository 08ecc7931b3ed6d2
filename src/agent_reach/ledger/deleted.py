"""Keeps out of the ledger a call whose tenant, app or connector is deleted, though its node may not know.

A first commit shares the locks that a delete takes alone, and then looks for tombstones. So either the delete
sees the task, or the task sees the delete.
"""

from collections.abc import Mapping

from agent_reach.ledger.task import TaskRecord
from agent_reach.protocol.replies import Refusal
from agent_reach.store import tombstones


def locks_of(task: TaskRecord) -> tuple[str, str]:
    return tombstones.of_tenant(task.tenant), tombstones.connector_lock(task.lane.partition("/")[2])


def ids_of(task: TaskRecord) -> tuple[str, str, str]:
    return tombstones.of_tenant(task.tenant), task.app_id, task.version_id


def refusal(
    found: Mapping[str | None, str], task: TaskRecord, other_key: str | None, blocked_by_recent: bool
) -> Refusal | None:
    """`found` has the kinds of the tombstones, by id."""
    if tombstones.of_tenant(task.tenant) in found or task.app_id in found:
        return Refusal("forbidden", "This app has been deleted. Nothing was done.")
    if task.version_id in found:
        return Refusal("unknown_action", f"{task.action} is no longer served. Use a name from the tool list.")
    if task.key in found or found.get(other_key) == "key":
        return key_of_deleted("tenant")
    if blocked_by_recent and task.fingerprint in found:
        return Refusal(
            "duplicate_write",
            "This exact write ran a moment ago, in a deleted tenant of the same name. Do not send it again.",
        )
    return None


def key_of_deleted(what: str) -> Refusal:
    return Refusal(
        "idempotency_conflict",
        f"A deleted {what} of the same name used this idempotency key, and that call may have taken effect. "
        "This one was not run. Look in the system before you use a new key.",
    )

"""Webhooks that are owed. A row is `pending`, `delivered`, `dead`, or `dropped` by a newer one or by hand."""

from typing import Literal, TypedDict

from sqlalchemy import bindparam, insert, update

from agent_reach.protocol.ids import new_id
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, Transaction, Wanted, matching
from agent_reach.store.sealed import Row, opened_view, sealed_row
from agent_reach.store.tables import callback

CallbackState = Literal["pending", "delivered", "dead", "dropped"]

_INSERT = insert(callback)
_DROP_OLDER = (
    update(callback)
    .where(callback.c.task_id == bindparam("of_task"), callback.c.state.in_(["pending", "dead"]))
    .values(state="dropped", due_at=None)
)
_AFTER_ATTEMPT = update(callback).where(callback.c.id == bindparam("own_id"), callback.c.state == "pending")


class CallbackView(TypedDict):
    """One with no app is an alert's, to the operators."""

    id: str
    tenant: str | None
    app_id: str | None
    task_id: str | None
    trace_id: str | None
    url: str | None
    state: CallbackState
    attempts: int
    due_at: float | None
    last_error: str | None
    created_at: float


def owe(tx: Transaction, body: str, lane: str, **about: str | None) -> None:
    """`about` are the further columns of a task's callback."""
    if "task_id" in about:
        # An old `UNKNOWN` that arrived after the settlement would undo it at the receiver.
        tx.change(_DROP_OLDER, {"of_task": about["task_id"]})
    row = {"id": new_id(), "lane": lane, "body": body, "state": "pending", "attempts": 0}
    tx.change(
        _INSERT, sealed_row(tx.cipher, callback, row | about | {"due_at": tx.now, "created_at": tx.now})
    )


def record_attempt(tx: Transaction, row: Row, error: str | None, again_in: float | None) -> bool:
    state = "delivered" if error is None else "dead" if again_in is None else "pending"
    due_at = tx.now + again_in if again_in is not None else None
    values = {"state": state, "attempts": row["attempts"] + 1, "due_at": due_at, "last_error": error}
    stored = sealed_row(tx.cipher, callback, values | {"id": row["id"]})
    return bool(tx.change(_AFTER_ATTEMPT, {"own_id": stored.pop("id"), **stored}))


def close_dead(tx: Transaction, *, replay: bool, **equal: Wanted) -> list[str | None]:
    """Send the matching dead callbacks again, from the start, or give them up. Gives each one's tenant."""
    wanted = matching(callback, **equal)
    values = {"state": "pending", "attempts": 0, "due_at": tx.now} if replay else {"state": "dropped"}
    closing = update(callback).where(callback.c.state == "dead", *wanted).values(values)
    return [row["tenant"] for row in tx.rows(closing.returning(callback.c.tenant))]


async def callbacks_of(database: Database, task_id: str) -> list[CallbackView]:
    return [
        callback_view(database.cipher, row) for row in await database.newest(callback, 100, task_id=task_id)
    ]


def callback_view(cipher: Cipher, row: Row) -> CallbackView:
    return opened_view(CallbackView, cipher, callback, row)

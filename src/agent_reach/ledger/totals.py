"""The sums of a policy's totals. They change in the transaction that changes a task, under the sum's lock."""

from decimal import Context, Decimal, Inexact
from typing import Literal

from sqlalchemy import select

from agent_reach.ledger.task import FOREVER, UNFINISHED, Charge, TaskRecord
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects
from agent_reach.store.database import Database, Transaction
from agent_reach.store.sealed import TOTAL_ENTRY, TOTAL_SUM
from agent_reach.store.tables import total_sum

# Entries that have left their window are taken off a sum so many at a time, and by one call so many times.
BATCH = 200
MAX_BATCHES = 10
_PRUNED_AT_ONCE = 20
# An amount has at most 60 digits, so nothing is ever rounded.
_EXACT = Context(prec=100, traps=[Inexact])
_SAVE_SUM = "ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed, seconds = excluded.seconds"
_SAVE_ENTRY = "ON CONFLICT (task_id, sum_id) DO UPDATE SET sealed = excluded.sealed, since = excluded.since"
_OLD = "SELECT task_id, sealed FROM total_entry WHERE sum_id = ? AND since <= ? ORDER BY since LIMIT ?"
_BEHIND = "A total of the policy is being brought up to date. Nothing was done. Try again."


class OverTotal(Exception):
    """The call would take these totals past their `max`."""

    def __init__(self, charges: list[Charge]) -> None:
        self.charges = charges


def check(tx: Transaction, task: TaskRecord, charges: tuple[Charge, ...]) -> OverTotal | Refusal | None:
    """Whether these amounts of it fit. Their sums stay locked, so the answer holds until the commit."""
    _lock(tx, charges)
    over = []
    for charge in charges:
        total = _Sum(tx, charge.sum_id, charge.window)
        for _ in range(MAX_BATCHES):
            is_current = total.drop_old()
            if (fits := _fits(tx, task, charge, total)) or is_current:
                break
        else:
            return Refusal("unavailable", _BEHIND)
        if not fits:
            over.append(charge)
    return OverTotal(over) if over else None


def follow(tx: Transaction, before: TaskRecord | None, task: TaskRecord) -> None:
    """Makes the sums agree with a transition. What has happened is counted whether it fits or not."""
    was, standing = _standing(before) if before else None, _standing(task)
    former, charges = before.call.totals if before else (), task.call.totals
    if task.call.erased or (was == standing and (former == charges or not standing)):
        return
    if was == "open" and (standing == "over" or former != charges):
        tx.run("UPDATE total_entry SET since = ? WHERE task_id = ? AND since = ?", tx.now, task.id, FOREVER)
        if standing == "over" and former == charges:
            return
    _lock(tx, (*former, *charges))
    if standing:
        for each in charges:
            since = FOREVER if standing == "open" else tx.now
            _Sum(tx, each.sum_id, each.window).put(task.id, Decimal(each.amount), since)
    else:
        for each in former:
            _Sum(tx, each.sum_id).remove(task.id)


async def prune(database: Database, now: float) -> bool:
    """Looks at a few sums that no call may come for. Says whether there may be more."""
    due = select(total_sum.c.id).where(total_sum.c.due_at <= now).order_by(total_sum.c.due_at)
    ids = [row["id"] for row in await database.rows(due.limit(_PRUNED_AT_ONCE))]

    def tidy(tx: Transaction) -> None:
        dialects.lock(tx.connection, ids)
        for each in ids:
            _Sum(tx, each).tidy()

    if ids:
        await database.transact(tidy)
    return bool(ids)


def _standing(task: TaskRecord) -> Literal["open", "over"] | None:
    """None: it does not count. `open`: it may yet be sent, so its window has not begun."""
    if task.state == "AWAITING_APPROVAL":
        # Or else calls that nobody will approve could use a total up.
        return "open" if task.uncertain else None
    if task.state in UNFINISHED:
        return "open"
    if task.blocks_until is None and task.code != "compensated":
        return None
    # A probe that finds nothing may have it sent again.
    return "open" if task.senders or (task.state == "UNKNOWN" and task.check_at) else "over"


def _fits(tx: Transaction, task: TaskRecord, charge: Charge, total: "_Sum") -> bool:
    amount, own = Decimal(charge.amount), total.entry(task.id)
    # The repeat of a write in doubt adds nothing.
    if charge.max is None or (own is not None and own >= amount):
        return True
    others, origin = _EXACT.subtract(total.value, own or 0), task.call.origin
    if origin.kind == "fallback" and origin.serves:
        # The write that it stands in for did nothing, and gives its amount back only once this has ended.
        failed = origin.serves[-1]
        if tx.run("SELECT 1 FROM task WHERE id = ? AND state = 'EXECUTING'", failed).fetchall():
            others = _EXACT.subtract(others, total.entry(failed) or 0)
    return _EXACT.add(others, amount) <= Decimal(charge.max)


def _lock(tx: Transaction, charges: tuple[Charge, ...]) -> None:
    dialects.lock(tx.connection, [each.sum_id for each in charges])


class _Sum:
    """One that is locked. Its value is always the sum of its entries."""

    def __init__(self, tx: Transaction, sum_id: str, window: float | None = None) -> None:
        self._tx, self._id = tx, sum_id
        rows = tx.run("SELECT sealed, seconds FROM total_sum WHERE id = ?", sum_id).fetchall()
        sealed, seconds = rows[0] if rows else (None, 0.0)
        self._window: float = window or seconds
        self.value = Decimal(TOTAL_SUM.open(tx.cipher, {"id": sum_id, "sealed": sealed}) or 0)

    def entry(self, task_id: str) -> Decimal | None:
        found = "SELECT sealed FROM total_entry WHERE task_id = ? AND sum_id = ?"
        rows = self._tx.run(found, task_id, self._id).fetchall()
        return self._amount(task_id, rows[0][0]) if rows else None

    def put(self, task_id: str, amount: Decimal, since: float) -> None:
        self._add(_EXACT.subtract(amount, self.entry(task_id) or 0))
        sealed = TOTAL_ENTRY.seal(self._tx.cipher, {"task_id": task_id, "sum_id": self._id}, str(amount))
        columns = "task_id", "sum_id", "sealed", "since"
        self._tx.insert("total_entry", columns, [(task_id, self._id, sealed, since)], _SAVE_ENTRY)

    def remove(self, task_id: str) -> None:
        if (amount := self.entry(task_id)) is not None:
            self._drop({task_id: amount})

    def drop_old(self) -> bool:
        """Says whether that was all of them."""
        rows = self._tx.run(_OLD, self._id, self._tx.now - self._window, BATCH).fetchall()
        if rows:
            self._drop({task_id: self._amount(task_id, sealed) for task_id, sealed in rows})
        return len(rows) < BATCH

    def tidy(self) -> None:
        self.drop_old()
        tx = self._tx
        [(oldest,)] = tx.run("SELECT min(since) FROM total_entry WHERE sum_id = ?", self._id).fetchall()
        if oldest is None:
            tx.run("DELETE FROM total_sum WHERE id = ?", self._id)
        else:
            tx.run(
                "UPDATE total_sum SET due_at = ? WHERE id = ?", min(oldest, tx.now) + self._window, self._id
            )

    def _drop(self, amounts: dict[str, Decimal]) -> None:
        self._tx.run(
            "DELETE FROM total_entry WHERE task_id IN (?...) AND sum_id = ?", list(amounts), self._id
        )
        change = Decimal(0)
        for each in amounts.values():
            change = _EXACT.subtract(change, each)
        self._add(change)

    def _add(self, change: Decimal) -> None:
        tx, self.value = self._tx, _EXACT.add(self.value, change)
        sealed = TOTAL_SUM.seal(tx.cipher, {"id": self._id}, str(self.value))
        row = self._id, sealed, self._window, tx.now + self._window
        tx.insert("total_sum", ("id", "sealed", "seconds", "due_at"), [row], _SAVE_SUM)

    def _amount(self, task_id: str, sealed: str) -> Decimal:
        row = {"task_id": task_id, "sum_id": self._id, "sealed": sealed}
        return Decimal(TOTAL_ENTRY.open(self._tx.cipher, row))

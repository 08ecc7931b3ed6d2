"""Tables used as queues. Rows are in lanes, so that one lane's backlog never hides another's rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    RowMapping,
    Table,
    bindparam,
    func,
    select,
    text,
    update,
)

from agent_reach.ledger.store import CALLBACK_LEASE, CHECK_LEASE, LEASE
from agent_reach.store import dialects
from agent_reach.store.database import Database, Transaction
from agent_reach.store.tables import callback, task, workflow_run

_NOW = bindparam("now", type_=Double)


class Queue:
    """`member` is the condition of a partial index on `lane`, spelt the same so that the index is used."""

    def __init__(
        self,
        database: Database,
        table: Table,
        *,
        member: str,
        due: Sequence[ColumnElement[bool]] = (),
        order: Sequence[ColumnElement[Any]],
        claim: dict[str, Any],
    ) -> None:
        self._database = database
        lane, is_member = table.c.lane, text(member)
        # Hops from lane to lane along the index, where DISTINCT would read every row.
        first = select(lane).where(is_member).order_by(lane).limit(1)
        lanes = select(first.scalar_subquery().label("name")).cte(recursive=True)
        following = first.where(lane > lanes.c.name).scalar_subquery()
        lanes = lanes.union_all(select(following).where(lanes.c.name.is_not(None)))
        self._lanes = select(lanes.c.name).where(
            select(lane).where(is_member, lane == lanes.c.name, *due).exists()
        )
        self.has_due = self._lanes.exists()
        self._choose = (
            select(table.c.id)
            .where(is_member, lane == bindparam("in_lane"), *due)
            .order_by(*order)
            .limit(bindparam("room"))
            .with_for_update(skip_locked=True)
        )
        self._claim = (
            update(table)
            .where(table.c.id.in_(bindparam("ids", expanding=True)))
            .values(claim)
            .returning(table)
        )
        self._depths = select(lane, func.count()).where(is_member).group_by(lane)

    async def lanes(self) -> list[str]:
        """Those with a row that is due."""

        def query(connection: Connection) -> list[str]:
            return list(connection.scalars(self._lanes, {"now": dialects.clock(connection)}))

        return await self._database.read(query)

    async def claim(self, room: dict[str, int]) -> list[RowMapping]:
        """Take up to so many rows from each lane, in the queue's order. No other process gets them."""

        def take(tx: Transaction) -> list[RowMapping]:
            ids = [
                row["id"]
                for lane, count in room.items()
                for row in tx.rows(self._choose, {"in_lane": lane, "room": count, "now": tx.now})
            ]
            claimed = (
                {row["id"]: row for row in tx.rows(self._claim, {"ids": ids, "now": tx.now})} if ids else {}
            )
            return [claimed[each] for each in ids]

        return await self._database.transact(take)

    async def depths(self) -> dict[str, int]:
        return await self._database.read(lambda connection: dict(connection.execute(self._depths).all()))


class QueuePoller:
    """Asks about every queue in one query, so that an idle process has little to do."""

    def __init__(self, database: Database, wakers: Mapping[Queue, Callable[[], None]]) -> None:
        self._database = database
        self._wakers = list(wakers.values())
        self._due = select(*[queue.has_due for queue in wakers])

    async def look(self) -> None:
        """Call the waker of each queue with a row that is due."""

        def query(connection: Connection) -> Sequence[Any]:
            return connection.execute(self._due, {"now": dialects.clock(connection)}).one()

        for wake, is_due in zip(self._wakers, await self._database.read(query), strict=True):
            if is_due:
                wake()


def pending_tasks(database: Database) -> Queue:
    return Queue(
        database,
        task,
        member="state = 'PENDING'",
        order=[task.c.rank, task.c.id],
        claim={
            "state": "EXECUTING",
            "lease_until": _NOW + LEASE,
            "deadline": func.coalesce(task.c.deadline, _NOW + task.c.budget),
            "updated_at": _NOW,
        },
    )


def due_checks(database: Database, *, unknown: bool) -> Queue:
    """Unknown writes have a queue of their own, so that they never wait behind routine checks."""
    return Queue(
        database,
        task,
        member=f"state {'=' if unknown else '<>'} 'UNKNOWN' AND check_at IS NOT NULL",
        due=[task.c.check_at <= _NOW],
        order=[task.c.check_at],
        claim={"check_at": _NOW + CHECK_LEASE},
    )


def due_runs(database: Database) -> Queue:
    run = workflow_run.c
    return Queue(
        database,
        workflow_run,
        member="1 = 1",
        due=[run.wake_at <= _NOW, run.lease_until <= _NOW],
        order=[run.wake_at, run.id],
        claim={"turn": run.turn + 1, "wake_at": _NOW + LEASE, "lease_until": _NOW + LEASE},
    )


def due_callbacks(database: Database) -> Queue:
    return Queue(
        database,
        callback,
        member="due_at IS NOT NULL",
        due=[callback.c.due_at <= _NOW],
        order=[callback.c.due_at],
        claim={"due_at": _NOW + CALLBACK_LEASE},
    )

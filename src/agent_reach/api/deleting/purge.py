"""Removes a deleted tenant's rows and files in batches, and tombstones once nothing needs them.

A node holds a purge under a lease. If it dies another begins again, and finds less to do.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, Table, delete, select, tuple_, update

from agent_reach.api.services import Services
from agent_reach.files import quota
from agent_reach.files.store import forget
from agent_reach.net.data_folders import remove_deleted
from agent_reach.store import tables, tombstones
from agent_reach.store.database import Transaction
from agent_reach.store.revision import EVERYTHING
from agent_reach.store.tables import task, tombstone

BATCH = 500
LEASE = 15.0
# A read that was under way may store its trace this much later, as may a node that was cut off.
LINGER = 3600.0
_LOOK_AGAIN = 86400.0
# So many rows of a table that all tenants share are searched by one query.
_WINDOW = 20 * BATCH
# By the table of their owner, the columns of the rows that go with it.
DEPENDENTS = {
    "task": (
        *("approval_wait.task_id", "approval_vote.task_id", "approval_notice.task_id", "evidence.task_id"),
        *("notice.task_id", "poll.id", "workflow_run.id", "workflow_step.run_id", "file_hold.task_id"),
    ),
    "tenant_user": ("disabled_user.id",),
    "agent_session": ("session_fact.session",),
}
# Read along their ids, as no index begins with the tenant.
_LARGE = ("task", "trace", "callback")


class _Stopped(Exception):
    """The gateway is stopping, or the purge is no longer this node's."""


async def go_on(services: Services, stop: asyncio.Event) -> None:
    database = services.database
    due = select(tombstone).where(tombstone.c.due_at <= await database.now())
    for row in await database.rows(due.where(tombstone.c.kind == "tenant").limit(1)):
        try:
            await _Purge(services, row, stop).run()
        except _Stopped:
            return
    rows = await database.rows(due.where(tombstone.c.kind != "tenant").limit(BATCH))
    needed = await _still_needed(services, rows)
    unneeded = [row["id"] for row in rows if row["id"] not in needed]

    def prune(tx: Transaction) -> None:
        over = delete(tombstone).where(tombstone.c.id.in_(unneeded), tombstone.c.due_at <= tx.now)
        gone = [row["id"] for row in tx.rows(over.returning(tombstone.c.id))]
        tx.change(delete(tables.connector_version).where(tables.connector_version.c.id.in_(gone)))
        tx.change(update(tombstone).where(tombstone.c.id.in_(needed)).values(due_at=tx.now + _LOOK_AGAIN))

    if rows:
        await database.transact(prune)


async def _still_needed(services: Services, rows: list[RowMapping]) -> list[str]:
    needed = []
    for row in rows:
        # Ids begin with the time in milliseconds.
        old = select(task.c.id).where(task.c.id < f"{int(row['created_at'] * 1000) + 1:012x}")
        totals = select(tables.total_entry.c.task_id).where(tables.total_entry.c.since <= row["created_at"])
        if row["kind"] == "version":
            uses = [old.where(task.c.version_id == row["id"])]
        elif row["kind"] == "app_name":
            # Nothing says whose a total's entry is.
            uses = [old.where(task.c.app_id.startswith(row["value"])), totals]
        else:
            continue
        if any([await services.database.rows(each.limit(1)) for each in uses]):
            needed.append(row["id"])
    return needed


class _Purge:
    def __init__(self, services: Services, row: RowMapping, stop: asyncio.Event) -> None:
        self._services, self._database, self._stop = services, services.database, stop
        self._id, self._is_first = row["id"], row["value"] == tombstones.PURGING
        self._tenant = row["id"].removeprefix(tombstones.of_tenant(""))
        self._due_at: float = row["due_at"]

    async def run(self) -> None:
        await self._commit(lambda _: None)
        await self._remove_files()
        # Each node's sweeper does this too, but here it is sure to be done before the name is free.
        if scratch := self._services.off_limits.files.scratch:
            await asyncio.to_thread(remove_deleted, scratch.parent, [self._tenant])
        for table in tables.metadata.tables.values():
            if "tenant" in table.c and table is not tables.audit:
                await self._empty(table)

        def finish(tx: Transaction) -> None:
            self._hold(tx)
            if self._is_first:
                tombstones.put(tx, "tenant", {self._id: tx.now + LINGER})
            else:
                tx.change(delete(tombstone).filter_by(id=self._id))

        await self._services.revision.change(finish, EVERYTHING)

    def _hold(self, tx: Transaction) -> float:
        """Making the tenant again deletes its tombstone, so no batch can reach the new one's rows."""
        mine = update(tombstone).filter_by(id=self._id, due_at=self._due_at)
        if not tx.change(mine.values(due_at=tx.now + LEASE)):
            raise _Stopped
        return tx.now + LEASE

    async def _commit(self, work: Callable[[Transaction], object]) -> None:
        def held(tx: Transaction) -> float:
            due_at = self._hold(tx)
            work(tx)
            return due_at

        if self._stop.is_set():
            raise _Stopped
        self._due_at = await self._database.transact(held)

    async def _remove_files(self) -> None:
        files = tables.file
        some = select(files.c.id, files.c.place).filter_by(tenant=self._tenant).limit(BATCH // 10)
        while rows := await self._database.rows(some):
            ids = [row["id"] for row in rows]
            await self._commit(partial(quota.condemn, file_ids=ids))
            for row in rows:
                if blobs := self._services.file_store.places.get(row["place"]):
                    await blobs.delete(row["id"])
            await self._commit(partial(forget, file_ids=ids))

    async def _empty(self, table: Table) -> None:
        if table.name not in _LARGE:
            await self._remove_all(table)
            return
        after = ""
        while True:
            ahead = select(table.c.id).where(table.c.id > after).order_by(table.c.id)
            if not (last := await self._database.rows(ahead.offset(_WINDOW - 1).limit(1))):
                await self._remove_all(table, table.c.id > after)
                return
            await self._remove_all(table, table.c.id > after, table.c.id <= last[0]["id"])
            await self._commit(lambda _: None)
            after = last[0]["id"]

    async def _remove_all(self, table: Table, *within: ColumnElement[bool]) -> None:
        its = table.c.tenant == self._tenant
        some = select(*table.primary_key).where(its, *within).limit(BATCH)
        while rows := await self._database.rows(some):
            await self._commit(partial(self._remove, table, [tuple(row.values()) for row in rows]))

    def _remove(self, table: Table, keys: list[tuple[Any, ...]], tx: Transaction) -> None:
        ids = [key[0] for key in keys]
        if table is task:
            self._keep_keys(tx, ids)
        for name, _, column in (each.partition(".") for each in DEPENDENTS.get(table.name, ())):
            dependent = tables.metadata.tables[name]
            tx.change(delete(dependent).where(dependent.c[column].in_(ids)))
        first, *others = table.primary_key
        narrowed = [tuple_(first, *others).in_(keys)] if others else []
        tx.change(delete(table).where(first.in_(set(ids)), *narrowed))

    def _keep_keys(self, tx: Transaction, ids: list[str]) -> None:
        """Hashes alone, for as long as their tasks would have held them."""
        columns = task.c.key, task.c.app_key, task.c.fingerprint, task.c.blocks_until, task.c.updated_at
        rows = tx.rows(select(*columns).where(task.c.id.in_(ids), task.c.effect != "read"))
        kept = self._services.retention.of_tasks
        for kind in ("key", "app_key"):
            tombstones.put(tx, kind, {row[kind]: row["updated_at"] + kept for row in rows if row[kind]})
        blocking = sorted(
            (row["blocks_until"], row["fingerprint"])
            for row in rows
            if row["fingerprint"] and (row["blocks_until"] or 0) > tx.now
        )
        tombstones.put(tx, "write", {fingerprint: until for until, fingerprint in blocking})

"""Bringing every stored value under the data key that seals: after an upgrade, and after a rotation.

One process at a time walks the tables. Each batch commits with its place in the walk, in that key's row, and
replaces a value only if it is still the one that was read.
"""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from operator import add
from typing import Any, Literal, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from msgspec.structs import replace
from sqlalchemy import Connection, RowMapping, select, tuple_, update

from agent_reach.store import dialects, tables
from agent_reach.store.cipher import MARK, Cipher, KeyNotLoaded
from agent_reach.store.database import Database, Transaction
from agent_reach.store.overwriting import Overwriter
from agent_reach.store.sealed import BY_TABLE, Row, is_keyed, keyed
from agent_reach.store.tables import data_key, node

TABLES = list(BY_TABLE)
BATCH_ROWS = 100
_BATCH_BYTES = 256 * 1024
# A value that was sealed just before its node changed keys is stored, or refused, within this time.
GRACE = dialects.LOCK_WAIT + 1.0
# A node, or the holder of the walk, that has been silent for this long is not waited for.
_SILENCE = 8.0
_TURN = 1.0
# It rests this many times as long as it works, so that calls keep most of the database.
_REST = 2
_KEYS = select(data_key.c.id, data_key.c.seals, data_key.c.resealing)


class Progress(msgspec.Struct, frozen=True):
    stage: Literal["waiting", "resealing", "overwriting", "done"] = "waiting"
    # When the stage began.
    since: float = 0.0
    # No node has sealed under another key since the walk began. If one may have, it is made again.
    complete: bool = False
    table: str = TABLES[0]
    after: tuple[Any, ...] = ()
    rows: int = 0
    unreadable: int = 0
    too_large: tuple[str, ...] = ()
    holder: str = ""
    held_until: float = 0.0

    @classmethod
    def of(cls, key: Row) -> "Progress":
        return msgspec.json.decode(key["resealing"] or "{}", type=cls)

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


NOTHING_TO_DO = Progress("done", complete=True)


class _Batch(NamedTuple):
    # Each row as it was read, and its new values.
    changes: list[tuple[RowMapping, dict[str, str]]]
    unreadable: int
    # None at the end of the table.
    last: tuple[Any, ...] | None


class _Overtaken(Exception):
    """Another process has the walk, or another key seals."""


class Resealer:
    def __init__(self, database: Database, salt: str) -> None:
        self._database, self._salt = database, salt
        self._name = os.urandom(6).hex()
        self._steps: AsyncIterator[None] | None = None
        self._key, self._progress = "", Progress()
        self._stored: str | None = None
        # Set while there is more to do at once.
        self.busy = asyncio.Event()

    async def turn(self) -> None:
        steps, self._steps = self._steps or self._walk(), None
        end = time.monotonic() + _TURN
        try:
            while (start := time.monotonic()) < end:
                await anext(steps)
                await asyncio.sleep(min(_REST * (time.monotonic() - start), _TURN))
        except (StopAsyncIteration, _Overtaken):
            return
        self._steps = steps
        self.busy.set()

    async def _walk(self) -> AsyncIterator[None]:
        if not await self._is_due():
            return
        while self._progress.stage == "resealing":
            batch = await self._database.read(self._read)
            self._progress = await self._database.transact(partial(self._write, batch))
            self._stored = self._progress.text
            yield None
        overwriter = Overwriter(self._database, [*TABLES, "data_key"], self._progress.since)
        async for _ in overwriter.steps():
            await self._save()
            yield None
        await self._save(stage="done", too_large=tuple(overwriter.too_large))
        if self._progress.unreadable:
            logging.getLogger(__name__).error("%d damaged rows were not resealed", self._progress.unreadable)

    async def _is_due(self) -> bool:
        self._key = self._database.cipher.sealing
        keys = await self._database.rows(_KEYS)
        if (own := next((each for each in keys if each["seals"] and each["id"] == self._key), None)) is None:
            return False
        self._progress, self._stored = progress, _ = Progress.of(own), own["resealing"]
        if progress.stage == "done" and progress.complete and len(keys) == 1:
            return False
        now, behind = await self._database.now(), await self._database.read(partial(nodes_behind, self._key))
        if behind and progress.complete:
            await self._save(complete=False, held_until=0.0)
        elif progress.stage == "done":
            if not (behind or progress.complete):
                self._progress = Progress()
                await self._save()
        elif progress.stage != "waiting":
            return progress.holder == self._name or progress.held_until < now
        elif any(each["seen_at"] > now - _SILENCE for each in behind):
            if progress.since:
                await self._save(since=0.0)
        elif not progress.since and len(keys) > 1:
            await self._save(since=now)
        elif abs(now - progress.since) >= GRACE:
            await self._save(stage="resealing", since=now, complete=not behind)
            return True
        return False

    async def _save(self, **changes: Any) -> None:
        self._progress = await self._database.transact(partial(self._keep, **changes))
        self._stored = self._progress.text

    def _keep(self, tx: Transaction, **changes: Any) -> Progress:
        held = {"holder": self._name, "held_until": tx.now + _SILENCE}
        progress = replace(self._progress, **held | changes)
        same = data_key.c.id == self._key, data_key.c.seals, data_key.c.resealing == self._stored
        if not tx.change(update(data_key).where(*same).values(resealing=progress.text)):
            raise _Overtaken
        return progress

    def _read(self, connection: Connection) -> _Batch:
        table, cipher = tables.metadata.tables[self._progress.table], self._database.cipher
        names = table.primary_key.columns
        later = [tuple_(*names) > tuple_(*self._progress.after)] if self._progress.after else []
        # The sizes come first, as a row can hold megabytes.
        size = reduce(
            add, (dialects.size_of(connection, table.c[each.name]) for each in BY_TABLE[table.name])
        )
        sizes = connection.execute(
            select(*names, size).where(*later).order_by(*names).limit(BATCH_ROWS)
        ).all()
        last, total = None, 0
        for *name, own in sizes:
            last, total = tuple(name), total + own
            if total >= _BATCH_BYTES:
                break
        if last is None:
            return _Batch([], 0, None)
        changes, unreadable = [], 0
        for row in connection.execute(
            select(table).where(*later, tuple_(*names) <= tuple_(*last)).order_by(*names)
        ).mappings():
            values, damaged = _renewed(cipher, table.name, row)
            if table is tables.task and not is_keyed(row["key"]):
                values["key"] = keyed(row["key"], self._salt)
            unreadable += damaged
            if values:
                changes.append((row, values))
        return _Batch(changes, unreadable, last)

    def _write(self, batch: _Batch, tx: Transaction) -> Progress:
        progress, table = self._progress, self._progress.table
        with _audit_unlocked(tx) if table == "audit" and batch.changes else nullcontext():
            written = sum(_replace(tx, table, row, values) for row, values in batch.changes)
        rows = progress.rows + written
        if written < len(batch.changes):
            # A row has changed since it was read, and may still hold an old value beside the new one.
            return self._keep(tx, rows=rows)
        if batch.last is not None:
            return self._keep(
                tx, rows=rows, after=batch.last, unreadable=progress.unreadable + batch.unreadable
            )
        if table != TABLES[-1]:
            return self._keep(tx, table=TABLES[TABLES.index(table) + 1], after=())
        return self._keep(tx, stage="overwriting", since=tx.now, after=())


def nodes_behind(key_id: str, connection: Connection) -> list[RowMapping]:
    """Those that are not known to have ended, and did not seal with this key when last heard from."""
    behind = select(node).where(node.c.ended_at.is_(None), node.c.data_key.is_distinct_from(key_id))
    return list(connection.execute(behind.order_by(node.c.id)).mappings())


def restart_unfinished(tx: Transaction) -> None:
    """For a copy, whose rows may sort in another order."""
    for key in tx.rows(_KEYS):
        if Progress.of(key).stage != "done":
            tx.change(update(data_key).where(data_key.c.id == key["id"]).values(resealing=None))


def overwrite_again(tx: Transaction) -> None:
    """After a wrapped key was deleted or replaced. A walk that is under way would lose its place."""
    for key in tx.rows(_KEYS.where(data_key.c.seals).with_for_update()):
        if (progress := Progress.of(key)).stage in ("overwriting", "done"):
            again = replace(progress, stage="overwriting", since=tx.now, held_until=0.0)
            tx.change(update(data_key).where(data_key.c.id == key["id"]).values(resealing=again.text))


def _renewed(cipher: Cipher, table: str, row: Row) -> tuple[dict[str, str], bool]:
    """The values that are not yet under the key that seals, and whether any opens under no key."""
    current, values, damaged = f"{MARK}{cipher.sealing}:", {}, False
    for column in BY_TABLE[table]:
        if not (row[column.name] or current).startswith(current):
            try:
                values[column.name] = column.resealed(cipher, row)
            except (InvalidTag, ValueError, KeyNotLoaded):
                damaged = True
    return values, damaged


def _replace(tx: Transaction, table: str, row: Row, values: dict[str, str]) -> int:
    same = [*tables.metadata.tables[table].primary_key.columns.keys(), *values]
    sets = [f'"{name}" = ?' for name in values]
    if dialects.is_sqlite(tx.connection):
        # A row that grows in place splits its page, which leaves copies of its neighbours in the gaps.
        # Moved to the end, the rows leave their old pages empty, and those are zeroed.
        sets.append(f"rowid = (SELECT max(rowid) + 1 FROM {table})")
    where = " AND ".join(f'"{name}" = ?' for name in same)
    sql = f"UPDATE {table} SET {', '.join(sets)} WHERE {where}"
    return int(tx.run(sql, *values.values(), *(row[name] for name in same)).rowcount)


@contextmanager
def _audit_unlocked(tx: Transaction) -> Iterator[None]:
    """Within this transaction alone: no other ever sees the trail without its trigger."""
    run = tx.connection.exec_driver_sql
    if dialects.is_sqlite(tx.connection):
        own = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND name = 'audit_no_UPDATE'"
        trigger = run(own).scalar_one()
        run("DROP TRIGGER audit_no_UPDATE")
        yield
        run(trigger)
    else:
        run("ALTER TABLE audit DISABLE TRIGGER audit_append_only")
        yield
        run("ALTER TABLE audit ENABLE TRIGGER audit_append_only")

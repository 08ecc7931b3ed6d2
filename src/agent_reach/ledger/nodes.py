"""The processes that send. A node is one of them, from its start to its end.

Silence does not prove that a node is dead: it may be frozen, and send when it thaws. Only its lock, found
free on its own machine, or an admin's word does.
"""

import itertools
import os
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Literal, TypedDict, TypeVar

from sqlalchemy import RowMapping, delete, insert, select, text, update

from agent_reach.ledger.node_locks import Mark, NodeLocks
from agent_reach.ledger.task import LEASE
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, StoreUnavailable, Transaction
from agent_reach.store.tables import node as nodes
from agent_reach.store.tables import task

T = TypeVar("T")

KEPT = 30 * 86400.0
# The lease of a task whose sender is proven dead.
ENDED_LEASE = 0.0
# How long a node that found no other home's node goes by that.
_ALONE_FOR = 2.0
NodeState = Literal["running", "silent", "stopped", "dead", "retired"]
_ENDINGS: dict[str, NodeState] = {"stop": "stopped", "lock": "dead", "retire": "retired"}
_LIVING = nodes.c.ended_at.is_(None)
# A node that was retired, and lives after all, counts as living again.
_BEAT = """
    UPDATE node SET beats = beats + 1, seen_at = ?, data_key = ?, ended_at = NULL, ended_by = NULL
    WHERE id = ? RETURNING beats
"""


class NodeView(TypedDict):
    id: str
    state: NodeState
    host: str | None
    pid: int | None
    started_at: float
    seen_at: float
    ended_at: float | None


class Node:
    """This process. `distrust` is told when the database turns out to be a copy from before some time."""

    def __init__(
        self,
        database: Database,
        locks: NodeLocks,
        database_id: str,
        distrust: Callable[[Transaction, float], object],
        *,
        only_home: bool,
    ) -> None:
        self._database = database
        self._locks = locks
        self._distrust = distrust
        # The database is in the home, so no node can have another.
        self._only_home = only_home
        self.id = os.urandom(6).hex()
        self._identity = locks.hold(self.id)
        self._mark = Mark(database_id, self.id, 0, 0.0)
        self._serials = itertools.count(1)
        # Each run that may still send, and its task. It is here before the ledger names it.
        self.sending: dict[str, str] = {}
        # At the last look, every node that had not ended was of this home.
        self.was_alone = only_home
        self._alone_since = self._alone_until = 0.0
        # From then on no other home's node takes itself to be alone. On `time.monotonic`.
        self.known_to_all_at = 0.0

    def new_sender(self, task_id: str) -> str:
        sender = f"{self.id}:{next(self._serials)}"
        self.sending[sender] = task_id
        return sender

    async def join(self) -> None:
        mark = self._locks.read_mark()

        def join(tx: Transaction) -> None:
            strangers = self._copied(tx) if self._only_home else []
            if strangers:
                tx.change(update(nodes).where(nodes.c.id.in_(strangers)).values(lock=None))
                self._distrust(tx, tx.now)
            elif mark and mark.database == self._mark.database and _lacks(tx, mark):
                self._distrust(tx, mark.at)
            self._insert(tx, 0)

        await self._database.transact(join)
        if not self._only_home:
            self.known_to_all_at = time.monotonic() + _ALONE_FOR
        await self.beat([])

    async def look_for_others(self) -> None:
        """A silent one counts, since it may thaw."""
        asked_at = time.monotonic()
        living = await self._database.rows(select(nodes.c.id, nodes.c.lock).where(_LIVING))
        self.was_alone = all(self._locks.is_here(row["id"], row["lock"]) for row in living)
        if time.monotonic() > self._alone_until:
            self._alone_since = asked_at
        self._alone_until = asked_at + _ALONE_FOR if self.was_alone else 0.0

    def alone_since(self) -> float | None:
        """Since when this home has certainly been the only one. None if it may not be now."""
        return self._alone_since if self._only_home or time.monotonic() < self._alone_until else None

    async def beat(self, open_breakers: list[str]) -> None:
        own = update(nodes).where(nodes.c.id == self.id)

        def beat(tx: Transaction) -> None:
            tx.change(own.values(open_breakers=open_breakers))
            # A standby can be made synchronous, or cease to be, on the same timeline.
            if note := self._database.on_new_timeline:
                note(tx)

        await self.transact(beat)

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        """With a beat, which the home then remembers: a copy of the database from before this will show."""
        known = self._mark

        def with_beat(tx: Transaction) -> tuple[Mark, T]:
            beats = next(iter(tx.run(_BEAT, tx.now, tx.cipher.sealing, self.id).fetchall()), (0,))[0]
            if beats <= known.beats:
                self._distrust(tx, known.at)
                beats = self._insert(tx, known.beats + 1)
            return Mark(known.database, self.id, beats, tx.now), work(tx)

        mark, result = await self._database.transact(with_beat)
        if mark.beats > self._mark.beats:
            self._mark = mark
            self._locks.write_mark(mark)
        return result

    async def prove_deaths(self) -> None:
        """Ends the nodes of this home whose locks are free."""
        for row in await self._database.rows(select(nodes.c.id, nodes.c.lock).where(_LIVING)):
            if row["id"] != self.id and self._locks.is_free(row["id"], row["lock"]):
                await self._end(row["id"], "lock")

    async def leave(self) -> None:
        """If a child of it lives on, another node proves its death later."""
        self._locks.let_go()
        if self._locks.is_free(self.id, self._identity):
            with suppress(StoreUnavailable):
                await self._end(self.id, "stop")

    async def _end(self, node: str, how: str) -> None:
        await self._database.transact(lambda tx: _end(tx, node, how))
        self._locks.remove(node)

    def _copied(self, tx: Transaction) -> list[str]:
        """The nodes that were running, and not here, when this database was last written."""
        running = tx.rows(select(nodes).where(_LIVING, nodes.c.lock.is_not(None)))
        return [row["id"] for row in running if not self._locks.is_here(row["id"], row["lock"])]

    def _insert(self, tx: Transaction, beats: int) -> int:
        tx.change(delete(nodes).where(nodes.c.id == self.id))
        who = {"id": self.id, "host": socket.gethostname(), "pid": os.getpid(), "lock": self._identity}
        tx.change(
            insert(nodes),
            who | {"started_at": tx.now, "seen_at": tx.now, "beats": beats, "data_key": tx.cipher.sealing},
        )
        return beats


async def ended_among(database: Database, ids: Collection[str]) -> set[str]:
    ended = select(nodes.c.id).where(nodes.c.id.in_(ids), ~_LIVING)
    return {row["id"] for row in await database.rows(ended)}


async def open_elsewhere(database: Database, own: str) -> list[list[str]]:
    """The open breakers of each other node that is at work."""
    now = await database.now()
    others = select(nodes.c.open_breakers).where(_LIVING, nodes.c.id != own, nodes.c.seen_at > now - LEASE)
    return [row["open_breakers"] or [] for row in await database.rows(others)]


async def list_nodes(database: Database) -> list[NodeView]:
    rows = await database.rows(select(nodes))
    now = await database.now()
    return [_shown(row, now) for row in rows]


async def retire(database: Database, node: str) -> NodeView:
    """An admin's word that it and its children are dead."""
    audit = Audit(None, node)

    def retire(tx: Transaction) -> NodeView:
        own = select(nodes).where(nodes.c.id == node).with_for_update()
        if not (found := tx.rows(own)):
            raise Refusal("not_found", f"There is no node {node}. See `node list`.")
        before = _shown(found[0], tx.now)
        if before["state"] == "running":
            raise Refusal("conflict", f"Node {node} was heard from a moment ago. Stop it first.")
        if before["state"] == "silent":
            _end(tx, node, "retire")
            audit.keep(tx, {"state": "silent"}, {"state": "retired"})
        return _shown(tx.rows(own)[0], tx.now)

    return await database.transact(retire)


def retire_all(tx: Transaction) -> None:
    """For `restore`, which is an admin's word that the gateway that it came from has stopped."""
    for row in tx.rows(select(nodes.c.id).where(_LIVING)):
        _end(tx, row["id"], "retire")


async def prune_nodes(database: Database, now: float) -> None:
    if await database.rows(select(nodes.c.id).where(nodes.c.ended_at < now - KEPT).limit(1)):
        await database.transact(lambda tx: tx.change(delete(nodes).where(nodes.c.ended_at < now - KEPT)))


def _end(tx: Transaction, node: str, how: str) -> None:
    tx.change(update(nodes).where(nodes.c.id == node, _LIVING).values(ended_at=tx.now, ended_by=how))
    running = select(task.c.id, task.c.senders).where(text("lease_until IS NOT NULL"))
    for row in tx.rows(running.where(task.c.senders.contains(f"{node}:"))):
        if row["senders"].split()[-1].startswith(f"{node}:"):
            same = (task.c.id == row["id"], task.c.senders == row["senders"], task.c.state == "EXECUTING")
            tx.change(update(task).where(*same).values(lease_until=ENDED_LEASE))


def _lacks(tx: Transaction, mark: Mark) -> bool:
    found = tx.rows(select(nodes.c.beats).where(nodes.c.id == mark.node))
    return bool(found[0]["beats"] < mark.beats) if found else mark.at > tx.now - KEPT


def _shown(row: RowMapping, now: float) -> NodeView:
    return {
        "id": row["id"],
        "state": _ENDINGS.get(row["ended_by"], "running" if row["seen_at"] > now - LEASE else "silent"),
        "host": row["host"],
        "pid": row["pid"],
        "started_at": row["started_at"],
        "seen_at": row["seen_at"],
        "ended_at": row["ended_at"],
    }

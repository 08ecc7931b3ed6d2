"""What a session has called and knows, in the database that all nodes share.

Every row stands for something that lets a call through: a value that is known, or a glob of `after` under
which nothing has been called yet. A call deletes its globs' rows. So whatever is lost, or was never written,
only makes more rules match.
"""

import asyncio
import hashlib
import hmac
import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, Select, delete, func, insert, select, update

from agent_reach.policy.document import PolicyDocument
from agent_reach.protocol import jsonio
from agent_reach.protocol.requests import Caller
from agent_reach.store import dialects
from agent_reach.store.database import Database, Transaction
from agent_reach.store.tables import agent_session, session_fact

LIFETIME = 86400.0
MAX_VALUES = 20_000
MAX_SESSIONS = 100_000
PRUNE_INTERVAL = 60.0
_ISSUED = "ses_"
# Facts that one commit of pruning deletes, unless a single session has more. Calls share that commit.
_PRUNED_AT_ONCE = 5000
_PRUNING_TIME = 2.0
_FACTS = (
    "SELECT fact FROM session_fact JOIN agent_session ON id = session "
    "WHERE id = ? AND expires_at > ? AND fact IN (?...)"
)


class SessionFacts(NamedTuple):
    """Of the globs and the values that were asked about."""

    called: frozenset[str]
    known: frozenset[str]


class SessionStore:
    """Values are given as `known.canonical` makes them. Any method may raise `StoreUnavailable`."""

    def __init__(self, database: Database, salt: str) -> None:
        self._database = database
        self._key = hmac.digest(salt.encode(), b"sessions", "sha256")

    async def start(self, caller: Caller, policy: PolicyDocument) -> str:
        """The id of a new session, which has called nothing that the policy watches."""
        session_id = _ISSUED + secrets.token_hex(16)
        session = self._id(caller, session_id)
        facts = [(session, each) for each in _uncalled(watched_by(policy))]

        def add(tx: Transaction) -> None:
            _open(tx, session, caller)
            tx.insert("session_fact", ("session", "fact"), facts)

        await self._database.transact(add)
        return session_id

    async def facts(self, caller: Caller, globs: Collection[str], values: Collection[str]) -> SessionFacts:
        """In at most one query."""
        if not (has_session(caller) and (values or (globs and is_issued(caller)))):
            return SessionFacts(frozenset(globs), frozenset())
        session = self._id(caller, caller.session_id)
        uncalled = dict(zip(_uncalled(globs), globs, strict=True))

        def query(connection: Connection) -> SessionFacts:
            known = {self._hash(session, each): each for each in values}
            asked = session, dialects.clock(connection), [*uncalled, *known]
            found = {row[0] for row in dialects.run_prepared(connection, _FACTS, asked).fetchall()}
            return SessionFacts(
                frozenset(glob for fact, glob in uncalled.items() if fact not in found),
                frozenset(value for fact, value in known.items() if fact in found),
            )

        return await self._database.read(query)

    async def record(self, caller: Caller, globs: Collection[str]) -> None:
        """The session has called something under each of these globs."""
        if globs and is_issued(caller):
            await self._database.write(_record, (self._id(caller, caller.session_id), _uncalled(globs)))

    async def learn(self, caller: Caller, values: Sequence[str]) -> bool:
        """Makes them known, the first ones first. False if the session has no room for them all."""
        if not (values and has_session(caller)):
            return True
        session = self._id(caller, caller.session_id)

        def new_facts(connection: Connection) -> list[str]:
            facts = list(dict.fromkeys(self._hash(session, each) for each in values[:MAX_VALUES]))
            asked = session, dialects.clock(connection), facts
            there = {row[0] for row in dialects.run_prepared(connection, _FACTS, asked).fetchall()}
            return [each for each in facts if each not in there]

        def add(tx: Transaction) -> bool:
            room = MAX_VALUES - _open(tx, session, caller)
            rows = [(session, each) for each in facts[:room]]
            tx.insert("session_fact", ("session", "fact"), rows, "ON CONFLICT DO NOTHING")
            grown = update(agent_session).values(size=agent_session.c.size + len(rows))
            tx.change(grown.where(agent_session.c.id == session))
            return len(facts) <= room

        # A poll or a cached read usually brings nothing new, and then costs no commit.
        facts = await self._database.read(new_facts)
        return (not facts or await self._database.transact(add)) and len(values) <= MAX_VALUES

    async def prune(self) -> None:
        """Deletes those that have expired, and the oldest of an app that has too many."""
        columns, give_up = agent_session.c, time.monotonic() + _PRUNING_TIME
        some = select(columns.id, columns.size).limit(500)
        crowded = select(columns.app_id).group_by(columns.app_id).having(func.count() > MAX_SESSIONS)
        queries: list[Select[tuple[str, int]]] = [
            some.filter_by(app_id=row["app_id"]).order_by(columns.expires_at.desc()).offset(MAX_SESSIONS)
            for row in await self._database.rows(crowded)
        ]
        for query in (*queries, some.where(columns.expires_at <= await self._database.now())):
            while time.monotonic() < give_up and (rows := await self._database.rows(query)):
                ids, room = [], _PRUNED_AT_ONCE
                for row in rows:
                    ids.append(row["id"])
                    if (room := room - row["size"]) < 0:
                        break
                await self._database.transact(partial(_delete, ids))
                await asyncio.sleep(0.01)

    def _id(self, caller: Caller, session_id: str | None) -> str:
        # Only a proven user sets a session apart. Else a new `user_id` would hide a call from it.
        return self._hash(caller.app_id, caller.user.key if caller.user else None, session_id or None)

    def _hash(self, *parts: str | None) -> str:
        return hmac.digest(self._key, jsonio.dumps(parts), "sha256")[:16].hex()


def has_session(caller: Caller) -> bool:
    return bool(caller.session_id or caller.user)


def is_issued(caller: Caller) -> bool:
    """Whether its session's id may be one of ours. No other can have a glob that it has not called."""
    return (caller.session_id or "").startswith(_ISSUED)


def watched_by(policy: PolicyDocument) -> set[str]:
    return {glob for rule in policy.rules for glob in rule.after or ()}


def begin_watching(tx: Transaction, tenant: str, before: PolicyDocument, after: PolicyDocument) -> None:
    """A glob may be back from an earlier policy, and what was called in between was not recorded."""
    if gained := watched_by(after) - watched_by(before):
        theirs = session_fact.c.session.in_(select(agent_session.c.id).filter_by(tenant=tenant))
        tx.change(delete(session_fact).where(theirs, session_fact.c.fact.in_(_uncalled(gained))))


def _uncalled(globs: Iterable[str]) -> list[str]:
    return [hashlib.sha256(f"uncalled {each}".encode()).hexdigest()[:32] for each in globs]


def _open(tx: Transaction, session: str, caller: Caller) -> int:
    """Begins it anew unless it is there and in time. Says how many values it knows."""
    dialects.lock(tx.connection, [session])
    for row in tx.rows(select(agent_session).filter_by(id=session).with_for_update()):
        if row["expires_at"] > tx.now:
            return int(row["size"])
        _delete([session], tx)
    whose = {"tenant": caller.tenant, "app_id": caller.app_id, "user_key": caller.user and caller.user.key}
    tx.change(insert(agent_session).values(id=session, size=0, expires_at=tx.now + LIFETIME, **whose))
    return 0


def _record(tx: Transaction, calls: list[tuple[str, list[str]]]) -> list[None]:
    for session, facts in sorted(calls):
        tx.run("DELETE FROM session_fact WHERE session = ? AND fact IN (?...)", session, facts)
    return [None] * len(calls)


def _delete(ids: list[str], tx: Transaction) -> None:
    tx.change(delete(agent_session).where(agent_session.c.id.in_(ids)))

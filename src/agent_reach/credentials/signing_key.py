"""The keys that sign completion URLs, and what must outlast them. All the gateway's processes share them.

A task's id begins with its time, and picks the key. So its URL stays the same through a rotation, and an
earlier key is of no use for later tasks.
"""

import hashlib
import hmac
import secrets
from typing import TypedDict

import msgspec
from msgspec.structs import replace
from sqlalchemy import insert, select, text, update

from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects
from agent_reach.store.audit import Audit
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Revision
from agent_reach.store.tables import secret, task

NAME = "signing key"
# A new key signs nothing sooner, so that every process has it by then.
SPREAD = 2.0
# A process that learns of it late signs with the one before, which therefore counts for this much longer.
OVERLAP = 60.0
_STORED = select(secret.c.sealed).where(secret.c.name == NAME)
_AWAITED = ("AWAITING_APPROVAL", "PENDING", "EXECUTING", "WAITING", "UNKNOWN")


class SigningKeyView(TypedDict):
    id: str
    signs: bool
    since_at: float | None


class _Key(msgspec.Struct, frozen=True):
    id: str
    hex: str
    # It signs for the tasks that begin from then on.
    since: float


class _Stored(msgspec.Struct, frozen=True):
    # Oldest first.
    keys: tuple[_Key, ...]
    salt: str
    database_id: str


class SigningKeys:
    _stored: _Stored

    def __init__(self, database: Database, revision: Revision) -> None:
        self._database, self._revision = database, revision

    async def open(self) -> "SigningKeys":
        def load(tx: Transaction) -> _Stored:
            dialects.lock(tx.connection, [NAME])
            if not tx.rows(_STORED):
                tx.change(
                    insert(secret).values(name=NAME, sealed=tx.cipher.seal(secrets.token_hex(32), NAME))
                )
            return _current(tx)

        self._stored = await self._database.transact(load)
        self._revision.follow(self._reload)
        return self

    @property
    def salt(self) -> str:
        """Goes into stored hashes, or a short value could be found by trying them all.

        It never changes: a hash that two nodes made differently would let a write be done twice.
        """
        return self._stored.salt

    @property
    def database_id(self) -> str:
        return self._stored.database_id

    def for_task(self, task_id: str) -> list[bytes]:
        """The key that signs for it, and then any other that may have."""
        keys = self._stored.keys
        ends = [_id_at(later.since + OVERLAP) for later in keys[1:]]
        fitting = [
            bytes.fromhex(key.hex)
            for key, end in zip(keys, [*ends, None], strict=True)
            if (key is keys[0] or task_id >= _id_at(key.since)) and (end is None or task_id < end)
        ]
        return fitting[::-1]

    def describe(self) -> list[SigningKeyView]:
        keys = self._stored.keys
        return [{"id": key.id, "signs": key is keys[-1], "since_at": key.since or None} for key in keys]

    async def rotate(self) -> None:
        audit, key_id, key = Audit(None, "signing key"), new_id(), secrets.token_hex(32)

        def add(tx: Transaction) -> None:
            stored = _current(tx)
            last = stored.keys[-1]
            _store(
                tx, replace(stored, keys=(*stored.keys, _Key(key_id, key, max(tx.now + SPREAD, last.since))))
            )
            audit.keep(tx, {"signing_key": last.id}, {"signing_key": key_id})

        await self._revision.change(add)

    async def retire(self, key_id: str) -> None:
        audit = Audit(None, "signing key")

        def remove(tx: Transaction) -> None:
            stored = _current(tx)
            oldest, *later = stored.keys
            if not later or later[-1].id == key_id or later[0].since > tx.now:
                raise Refusal(
                    "conflict", f"Key {key_id} still signs. Run `key rotate-signing`, and wait 2 s."
                )
            if oldest.id != key_id:
                raise Refusal("conflict", f"Signing keys are retired oldest first. Retire {oldest.id}.")
            of_its_time = task.c.id < _id_at(later[0].since + OVERLAP), task.c.state.in_(_AWAITED)
            for row in tx.rows(
                select(task.c.id, task.c.state).where(text("state <> ''"), *of_its_time).limit(1)
            ):
                raise Refusal(
                    "conflict",
                    f"Task {row['id']} is {row['state']}, and key {key_id} may have signed its completion "
                    "URL. Wait for its end, or cancel or resolve it.",
                )
            _store(tx, replace(stored, keys=tuple(later)))
            audit.keep(tx, {"signing_key": key_id}, None)

        await self._revision.change(remove)

    async def _reload(self) -> None:
        [row] = await self._database.rows(_STORED)
        self._stored = _opened(self._database.cipher, row["sealed"])


def salt_in(cipher: Cipher, sealed: str) -> str:
    """From their row in the table `secret`."""
    return _opened(cipher, sealed).salt


def _current(tx: Transaction) -> _Stored:
    return _opened(tx.cipher, tx.rows(_STORED)[0]["sealed"])


def _store(tx: Transaction, stored: _Stored) -> None:
    tx.change(update(secret).where(secret.c.name == NAME).values(sealed=tx.cipher.seal(stored, NAME)))


def _opened(cipher: Cipher, sealed: str) -> _Stored:
    value = cipher.unseal(sealed, NAME)
    if not isinstance(value, str):
        return msgspec.convert(value, _Stored)
    # Until the first rotation there is one key, from which the rest follows.
    key = bytes.fromhex(value)
    return _Stored(
        (_Key(hmac.digest(key, b"id", "sha256")[:16].hex(), value, 0.0),),
        hmac.digest(key, b"fingerprints", "sha256").hex(),
        hashlib.sha256(b"database" + key).hexdigest()[:16],
    )


def _id_at(moment: float) -> str:
    return f"{int(moment * 1000):012x}"

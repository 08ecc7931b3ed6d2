"""The data keys: opening them at start-up, following other processes' changes, and rotating.

A data key is never deleted, so whatever it sealed stays readable wherever that is kept.
"""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import RowMapping, insert, select, update

from agent_reach.credentials.cipher import Cipher, decrypt, encrypt
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.master_keys import MasterKey, MasterKeyError
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Revision
from agent_reach.store.tables import data_key

# Each costs a request to the provider at start-up.
MAX_DATA_KEYS = 1000
# A change reaches every process within this time. A key seals nothing sooner, or one could meet a value
# that it cannot open.
SPREAD = 2.0
# For this long a key is also stored under the one before it. A running process thus learns it with no
# master key, so neither a provider's outage nor an outdated setting can leave the process behind.
HANDOVER = 600.0

Masters = Callable[[bool], Sequence[MasterKey]]
"""The master key, then any old one, as configured at this moment. It is told whether the database is new."""

_ALL = select(data_key).order_by(data_key.c.created_at, data_key.c.id)


class Keyring:
    cipher: Cipher

    def __init__(self, database: Database, revision: Revision, masters: Masters) -> None:
        self._database, self._revision, self._masters = database, revision, masters
        self._keys: dict[str, bytes] = {}
        self._rows: list[RowMapping] = []

    async def open(self) -> None:
        """Call it before anything else follows the revision. Raises `MasterKeyError`."""
        if not await self._database.rows(_ALL):
            await self._make_first()
        self.cipher = Cipher(self._keys, await self._load())
        self._revision.follow(self._reload)

    def describe(self) -> dict[str, Any]:
        sealing = _sealing(self._rows)
        keys = [
            {"id": row["id"], "seals": row is sealing, "created_at": row["created_at"]} for row in self._rows
        ]
        return {"master_key": sealing["master"], "data_keys": keys}

    async def rotate_data_key(self) -> dict[str, Any]:
        rows = self._rows
        if len(rows) >= MAX_DATA_KEYS:
            raise Refusal("conflict", f"There are {MAX_DATA_KEYS} data keys, which is the most allowed.")
        audit, before = Audit("key.rotate-data", None, "data key"), _sealing(rows)
        key_id, key = new_id(), os.urandom(32)
        # Under the master key that wraps the others, which is the one that every process can start with.
        master = (await self.unwrap(before, self._masters(False)))[0]
        added = await _wrapped(master, key_id, key) | {
            "handover": f"{before['id']}:{encrypt(AESGCM(self._keys[before['id']]), key, key_id)}"
        }

        def add(tx: Transaction) -> None:
            _unchanged(tx, rows)
            tx.change(insert(data_key).values(id=key_id, **added, created_at=tx.now))

        def begin_sealing(tx: Transaction) -> None:
            audit.keep(tx, {"data_key": _sealing(tx.rows(_ALL))["id"]}, {"data_key": key_id})
            tx.change(update(data_key).values(seals=data_key.c.id == key_id))

        await self._revision.change(add)
        await asyncio.sleep(SPREAD)
        await self._revision.change(begin_sealing)
        return self.describe()

    async def rotate_master_key(self) -> dict[str, Any]:
        """Wrap every data key under the configured master key, all or none."""
        rows, masters = self._rows, self._masters(False)
        audit, before = Audit("key.rotate-master", None, "master key"), _sealing(rows)
        # A process whose settings are out of date must not undo a rotation, and lock the others out.
        await self.unwrap(before, masters)
        wrapped = {row["id"]: await _wrapped(masters[0], row["id"], self._keys[row["id"]]) for row in rows}

        def replace(tx: Transaction) -> None:
            _unchanged(tx, rows)
            for key_id, values in wrapped.items():
                tx.change(update(data_key).where(data_key.c.id == key_id).values(values))
            audit.keep(tx, {"master_key": before["master"]}, {"master_key": masters[0].name})

        await self._revision.change(replace)
        return self.describe() | {"previous_master_key": before["master"]}

    async def end_handovers(self) -> None:
        """Afterwards an old data key tells nothing about a later one."""

        def erase(tx: Transaction) -> None:
            due = data_key.c.handover.is_not(None) & (data_key.c.created_at < tx.now - HANDOVER)
            tx.change(update(data_key).where(due).values(handover=None))

        if await self._database.rows(select(data_key.c.id).where(data_key.c.handover.is_not(None))):
            await self._database.transact(erase)

    async def _make_first(self) -> None:
        key_id = new_id()
        first = await _wrapped(self._masters(True)[0], key_id, os.urandom(32))

        def add(tx: Transaction) -> None:
            dialects.lock(tx.connection, ["data keys"])
            if not tx.rows(_ALL):
                tx.change(insert(data_key).values(id=key_id, **first, seals=True, created_at=tx.now))

        await self._database.transact(add)

    async def _reload(self) -> None:
        self.cipher.use(self._keys, await self._load())

    async def _load(self) -> str:
        """Learn the keys that are new to this process, and say which one seals."""
        rows = await self._database.rows(_ALL)
        masters: Sequence[MasterKey] = ()
        for row in rows:
            if row["id"] in self._keys:
                continue
            earlier, _, handed = (row["handover"] or "").partition(":")
            if earlier in self._keys:
                self._keys[row["id"]] = decrypt(AESGCM(self._keys[earlier]), handed, row["id"])
            else:
                masters = masters or self._masters(False)
                self._keys[row["id"]] = (await self.unwrap(row, masters))[1]
        self._rows = rows
        return str(_sealing(rows)["id"])

    @staticmethod
    async def unwrap(row: Mapping[Any, Any], masters: Sequence[MasterKey]) -> tuple[MasterKey, bytes]:
        stored, failures = row["master"], []
        for master in masters:
            # A KMS key has several names: its id, its ARN and its aliases.
            if master.name == stored or all(name.startswith("aws-kms:") for name in (master.name, stored)):
                try:
                    return master, await master.unwrap(row["wrapped"], row["id"])
                except CredentialError as error:
                    failures.append(f"{master.name}: {error}")
        if failures:
            raise MasterKeyError(
                f"this database's master key, {stored}, could not be used ({'; '.join(failures)}): "
                "check that the key exists, and that the gateway can reach it and may decrypt with it"
            )
        raise MasterKeyError(
            f"this database was encrypted under another master key, {stored}, and not {masters[0].name}: "
            "put that key in master.key or AGENT_REACH_MASTER_KEY, or, to rotate away from it, "
            "in master.key.old or AGENT_REACH_OLD_MASTER_KEY"
        )


async def _wrapped(master: MasterKey, key_id: str, key: bytes) -> dict[str, str]:
    try:
        wrapped = await master.wrap(key, key_id)
        # With leave to encrypt but not to decrypt, all would seem well until the next start.
        if await master.unwrap(wrapped, key_id) != key:
            raise CredentialError("it did not give back what it encrypted")
    except CredentialError as error:
        raise MasterKeyError(
            f"the master key {master.name} could not be used ({error}): check that the key exists, "
            "and that the gateway can reach it and may encrypt and decrypt with it"
        ) from None
    return {"master": master.name, "wrapped": wrapped}


def _sealing(rows: list[RowMapping]) -> RowMapping:
    return next(row for row in rows if row["seals"])


def _unchanged(tx: Transaction, rows: list[RowMapping]) -> None:
    if [row["wrapped"] for row in tx.rows(_ALL)] != [row["wrapped"] for row in rows]:
        raise Refusal("conflict", "Another rotation came first. See `key list`, and try again if need be.")

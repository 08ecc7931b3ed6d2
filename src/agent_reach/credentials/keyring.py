"""The data keys: opening them at start-up, following other processes' changes, rotating and retiring."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypedDict

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import RowMapping, delete, insert, select, update

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.master_keys import MasterKey, MasterKeyError
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects
from agent_reach.store.audit import Audit
from agent_reach.store.cipher import Cipher, decrypt, encrypt
from agent_reach.store.database import Database, Transaction
from agent_reach.store.resealing import NOTHING_TO_DO, TABLES, Progress, nodes_behind, overwrite_again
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


class DataKeyView(TypedDict):
    id: str
    seals: bool
    created_at: float


class KeyringView(TypedDict):
    # Its name.
    master_key: str
    data_keys: list[DataKeyView]


class ResealingView(TypedDict):
    stage: Literal["waiting", "resealing", "overwriting", "done"]
    table: str | None
    tables_done: int
    tables: int
    rows: int
    unreadable_rows: int
    too_large_to_rewrite: tuple[str, ...]
    nodes_behind: list[str]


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
        self.cipher = self._database.cipher = Cipher(self._keys, await self._load())
        self._revision.follow(self._reload)

    def describe(self) -> KeyringView:
        sealing = _sealing(self._rows)
        keys: list[DataKeyView] = [
            {"id": row["id"], "seals": row is sealing, "created_at": row["created_at"]} for row in self._rows
        ]
        return {"master_key": sealing["master"], "data_keys": keys}

    async def resealing(self) -> ResealingView:
        """How far what is stored has been brought under the key that seals."""
        sealing = _sealing(await self._database.rows(_ALL))
        progress, behind = (
            Progress.of(sealing),
            await self._database.read(partial(nodes_behind, sealing["id"])),
        )
        # A walk that a node may have spoilt is about to be made again.
        stage = (
            "waiting" if progress.stage == "done" and not (progress.complete or behind) else progress.stage
        )
        return {
            "stage": stage,
            "table": progress.table if stage == "resealing" else None,
            "tables_done": {"waiting": 0, "resealing": TABLES.index(progress.table)}.get(stage, len(TABLES)),
            "tables": len(TABLES),
            "rows": progress.rows,
            "unreadable_rows": progress.unreadable,
            "too_large_to_rewrite": progress.too_large,
            "nodes_behind": [each["id"] for each in behind],
        }

    async def retire(self, key_id: str) -> None:
        """Delete a data key that nothing needs any more. A backup has its own copy."""
        audit = Audit(None, "data key")

        def remove(tx: Transaction) -> None:
            _require_unused(tx, key_id)
            tx.change(delete(data_key).where(data_key.c.id == key_id))
            tx.change(
                update(data_key).where(data_key.c.handover.startswith(f"{key_id}:")).values(handover=None)
            )
            audit.keep(tx, {"data_key": key_id}, None)
            overwrite_again(tx)

        await self._revision.change(remove)

    async def rotate_data_key(self) -> KeyringView:
        rows = self._rows
        if len(rows) >= MAX_DATA_KEYS:
            raise Refusal(
                "conflict",
                f"There are {MAX_DATA_KEYS} data keys, which is the most allowed. See `key retire`.",
            )
        audit, before = Audit(None, "data key"), _sealing(rows)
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
            rows = tx.rows(_ALL)
            if all(row["id"] != key_id for row in rows):
                raise Refusal("conflict", "The new key was retired before it began to seal. Try again.")
            audit.keep(tx, {"data_key": _sealing(rows)["id"]}, {"data_key": key_id})
            tx.change(update(data_key).values(seals=data_key.c.id == key_id))

        await self._revision.change(add)
        await asyncio.sleep(SPREAD)
        await self._revision.change(begin_sealing)
        return self.describe()

    async def rotate_master_key(self) -> str:
        """Wrap every data key under the configured master key, all or none. Gives the former one's name."""
        rows, masters = self._rows, self._masters(False)
        audit, before = Audit(None, "master key"), _sealing(rows)
        # A process whose settings are out of date must not undo a rotation, and lock the others out.
        await self.unwrap(before, masters)
        wrapped = {row["id"]: await _wrapped(masters[0], row["id"], self._keys[row["id"]]) for row in rows}

        def replace(tx: Transaction) -> None:
            _unchanged(tx, rows)
            for key_id, values in wrapped.items():
                tx.change(update(data_key).where(data_key.c.id == key_id).values(values))
            audit.keep(tx, {"master_key": before["master"]}, {"master_key": masters[0].name})
            overwrite_again(tx)

        await self._revision.change(replace)
        return str(before["master"])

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
                tx.change(
                    insert(data_key).values(
                        id=key_id, **first, seals=True, created_at=tx.now, resealing=NOTHING_TO_DO.text
                    )
                )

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


def _require_unused(tx: Transaction, key_id: str) -> None:
    rows = tx.rows(_ALL.with_for_update())
    sealing = _sealing(rows)
    if all(row["id"] != key_id for row in rows):
        raise Refusal("not_found", f"There is no key {key_id}. See `key list`.")
    if sealing["id"] == key_id:
        raise Refusal("conflict", f"Key {key_id} is the one that seals. Run `key rotate-data` first.")
    if behind := nodes_behind(sealing["id"], tx.connection):
        raise Refusal(
            "conflict",
            f"Node {behind[0]['id']} may still seal with an earlier key. Give it a moment, or if it is gone "
            "for good, run `node retire`.",
        )
    progress = Progress.of(sealing)
    if not (progress.complete and progress.stage in ("overwriting", "done")):
        raise Refusal(
            "conflict",
            f"Rows may still be sealed with key {key_id}. Wait until `key list` says that resealing is done.",
        )


def _unchanged(tx: Transaction, rows: list[RowMapping]) -> None:
    if [row["wrapped"] for row in tx.rows(_ALL)] != [row["wrapped"] for row in rows]:
        raise Refusal("conflict", "Another rotation came first. See `key list`, and try again if need be.")

"""Encryption at rest. Secrets are sealed with a data key, which is stored wrapped by the master key."""

import base64
import os
from collections.abc import Callable
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import insert, select

from agent_reach.protocol import jsonio
from agent_reach.protocol.ids import new_id
from agent_reach.store import dialects
from agent_reach.store.database import Transaction
from agent_reach.store.tables import data_key


class WrongMasterKey(Exception):
    pass


class Cipher:
    """`place` says where a value is kept, so that one copied to another row does not open."""

    def __init__(self, keys: dict[str, AESGCM]) -> None:
        self._keys = keys
        self._newest = max(keys)

    def seal(self, value: Any, place: str) -> str:
        return f"{self._newest}:{_encrypt(self._keys[self._newest], jsonio.dumps(value), place)}"

    def unseal(self, sealed: str, place: str) -> Any:
        key_id, _, text = sealed.partition(":")
        return jsonio.trusted_loads(_decrypt(self._keys[key_id], text, place))


def load_cipher(transaction: Transaction, master_key: Callable[[bool], str]) -> Cipher:
    """Unwrap the data keys. If there is none, `master_key` is told that it may make a new one."""
    dialects.lock(transaction.connection, ["data keys"])
    wrapped = {row["id"]: row["wrapped"] for row in transaction.rows(select(data_key))}
    # A key that was moved from its file into the environment often brings its line break along.
    secret = master_key(not wrapped).strip().encode()
    master = AESGCM(HKDF(SHA256(), 32, None, b"agent-reach master key").derive(secret))
    if not wrapped:
        key_id = new_id()
        wrapped[key_id] = _encrypt(master, os.urandom(32), key_id)
        transaction.change(
            insert(data_key).values(id=key_id, wrapped=wrapped[key_id], created_at=transaction.now)
        )
    try:
        return Cipher({key_id: AESGCM(_decrypt(master, text, key_id)) for key_id, text in wrapped.items()})
    except InvalidTag:
        raise WrongMasterKey(
            "this database was encrypted under another master key: restore its master.key, "
            "or set AGENT_REACH_MASTER_KEY to that key"
        ) from None


def _encrypt(key: AESGCM, plain: bytes, place: str) -> str:
    nonce = os.urandom(12)
    return base64.b64encode(nonce + key.encrypt(nonce, plain, place.encode())).decode()


def _decrypt(key: AESGCM, text: str, place: str) -> bytes:
    raw = base64.b64decode(text)
    return key.decrypt(raw[:12], raw[12:], place.encode())

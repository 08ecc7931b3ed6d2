"""Encryption at rest. A sealed value names the data key that opens it. `Keyring` looks after the keys.

A value reads `$KEY:SALT:TEXT`. Random nonces are safe for only some billions of values under one key, so each
process seals under a key that it derives from the data key and a salt. Release 0.1.0 wrote `KEY:TEXT`.
"""

import hmac
import os
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from agent_reach.protocol import jsonio
from agent_reach.store.dialects import StoreUnavailable

MARK = "$"
_NONCE = 12
# Nonces are drawn many at a time: each system call would hand the GIL to another thread.
_DRAWN = 256
_DRAWS_PER_SALT = 2**20
_MAX_DERIVED = 4096


class KeyNotLoaded(StoreUnavailable):
    """The process has yet to catch up with the database."""


class Cipher:
    """`place` says where a value is kept, so that one copied to another row does not open."""

    def __init__(self, keys: Mapping[str, bytes] | None = None, sealing: str | None = None) -> None:
        self._keys: dict[str, bytes] = {}
        self._derived: dict[str, AESGCM] = {}
        self._nonces: list[bytes] = []
        self._draws = 0
        self._sealer: tuple[str, AESGCM] | None = None
        # The id of the data key that seals.
        self.sealing = ""
        if keys:
            self.use(keys, sealing or max(keys))

    def use(self, keys: Mapping[str, bytes], sealing: str) -> None:
        self._keys = dict(keys)
        if sealing != self.sealing:
            self._salt_anew(sealing)
            self.sealing = sealing

    def seal(self, value: Any, place: str) -> str:
        return self.seal_json(jsonio.dumps(value), place)

    def seal_json(self, plain: bytes, place: str) -> str:
        if self._sealer is None:
            raise KeyNotLoaded("no data key has been loaded yet")
        head, key = self._sealer
        try:
            nonce = self._nonces.pop()
        except IndexError:
            nonce = self._draw()
        return head + b2a_base64(nonce + key.encrypt(nonce, plain, place.encode()), newline=False).decode()

    def unseal(self, sealed: str, place: str) -> Any:
        return jsonio.trusted_loads(self.unseal_json(sealed, place))

    def unseal_json(self, sealed: str, place: str) -> bytes:
        head, _, text = sealed.rpartition(":")
        return decrypt(self._derived.get(head) or self._derive(head), text, place)

    def _derive(self, head: str) -> AESGCM:
        key_id, _, salt = head.removeprefix(MARK).partition(":")
        if (key := self._keys.get(key_id)) is None:
            # The process was cut off from the database during a rotation, and has yet to catch up.
            raise KeyNotLoaded("a data key has not been loaded yet")
        if len(self._derived) >= _MAX_DERIVED:
            self._derived = {}
        derived = self._derived[head] = AESGCM(hmac.digest(key, salt.encode(), "sha256") if salt else key)
        return derived

    def _salt_anew(self, key_id: str) -> None:
        head = f"{MARK}{key_id}:{os.urandom(6).hex()}"
        # One assignment, because the database's threads seal too.
        self._sealer, self._draws = (f"{head}:", self._derive(head)), 0

    def _draw(self) -> bytes:
        self._draws += 1
        if self._draws > _DRAWS_PER_SALT:
            self._salt_anew(self.sealing)
        drawn = os.urandom(_NONCE * _DRAWN)
        self._nonces = [drawn[start : start + _NONCE] for start in range(_NONCE, len(drawn), _NONCE)]
        return drawn[:_NONCE]


def encrypt(key: AESGCM, plain: bytes, place: str) -> str:
    nonce = os.urandom(_NONCE)
    return b2a_base64(nonce + key.encrypt(nonce, plain, place.encode()), newline=False).decode()


def decrypt(key: AESGCM, text: str, place: str) -> bytes:
    raw = a2b_base64(text)
    return key.decrypt(raw[:_NONCE], raw[_NONCE:], place.encode())

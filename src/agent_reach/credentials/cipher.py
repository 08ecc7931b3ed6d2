"""Encryption at rest. A sealed value names the data key that opens it. `keyring` looks after the keys."""

import base64
import os
from collections.abc import Mapping
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from agent_reach.protocol import jsonio
from agent_reach.store.database import StoreUnavailable


class Cipher:
    """`place` says where a value is kept, so that one copied to another row does not open."""

    def __init__(self, keys: Mapping[str, bytes], sealing: str | None = None) -> None:
        self.use(keys, sealing or max(keys))

    def use(self, keys: Mapping[str, bytes], sealing: str) -> None:
        # One assignment, because the database's threads seal too.
        self._state = {key_id: AESGCM(key) for key_id, key in keys.items()}, sealing

    def seal(self, value: Any, place: str) -> str:
        keys, sealing = self._state
        return f"{sealing}:{encrypt(keys[sealing], jsonio.dumps(value), place)}"

    def unseal(self, sealed: str, place: str) -> Any:
        key_id, _, text = sealed.partition(":")
        if (key := self._state[0].get(key_id)) is None:
            # The process was cut off from the database during a rotation, and has yet to catch up.
            raise StoreUnavailable("a data key has not been loaded yet")
        return jsonio.trusted_loads(decrypt(key, text, place))


def encrypt(key: AESGCM, plain: bytes, place: str) -> str:
    nonce = os.urandom(12)
    return base64.b64encode(nonce + key.encrypt(nonce, plain, place.encode())).decode()


def decrypt(key: AESGCM, text: str, place: str) -> bytes:
    raw = base64.b64decode(text)
    return key.decrypt(raw[:12], raw[12:], place.encode())

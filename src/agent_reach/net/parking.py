"""Bytes that wait for memory, on disk. The file has no name, and its key is only in this process."""

import os
import tempfile
from contextlib import ExitStack
from typing import IO

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

# Each key is used once.
_NONCE = bytes(12)


class Parked:
    """Both steps block. If the disk has no room, the bytes stay in memory."""

    def __init__(self, data: bytes) -> None:
        self._key = AESGCM(os.urandom(32))
        self._kept: IO[bytes] | bytes = data
        try:
            with ExitStack() as unwritten:
                file = unwritten.enter_context(tempfile.TemporaryFile())
                file.write(self._key.encrypt(_NONCE, data, None))
                file.seek(0)
                unwritten.pop_all()
        except OSError:
            return
        self._kept = file

    def read(self) -> bytes:
        kept = self._kept
        return kept if isinstance(kept, bytes) else self._key.decrypt(_NONCE, kept.read(), None)

    def close(self) -> None:
        if not isinstance(self._kept, bytes):
            self._kept.close()

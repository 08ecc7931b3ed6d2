"""Remembering used nonces, across the workers of one machine and across restarts.

They are kept in a hash table in a sparse file that is never synced, so a check costs a few
microseconds in the page cache, and a read still waits for no database and no disk.
"""

import fcntl
import hashlib
import os
import struct
from pathlib import Path

from agent_reach.protocol.replies import Refusal

# With each nonce kept for five minutes, this holds about 9,000 signed requests a second.
BUCKETS = 65536
SLOTS = 64
_DIGEST = 8
# A bucket is its digests, then the second at which each expires.
_EXPIRIES = struct.Struct(f"<{SLOTS}I")
_DIGESTS_SIZE = SLOTS * _DIGEST
_BUCKET_SIZE = _DIGESTS_SIZE + _EXPIRIES.size


class Nonces:
    def __init__(self, path: Path, buckets: int = BUCKETS) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._buckets = buckets
        # Buckets that a full disk would not take. This process, at least, still refuses their nonces.
        self._unsaved: dict[int, bytearray] = {}

    def use(self, app_id: str, nonce: str, *, expires: int, now: float) -> bool:
        """Whether this is the nonce's first use by that app, under whichever of its keys."""
        hashed = hashlib.blake2b(f"{app_id}\n{nonce}".encode(), digest_size=_DIGEST + 4).digest()
        digest, offset = hashed[:_DIGEST], int.from_bytes(hashed[_DIGEST:]) % self._buckets * _BUCKET_SIZE
        # Locking the one bucket means that a frozen worker holds up almost nobody.
        fcntl.lockf(self._file, fcntl.LOCK_EX, _BUCKET_SIZE, offset)
        try:
            bucket = self._unsaved.get(offset) or bytearray(
                os.pread(self._file, _BUCKET_SIZE, offset).ljust(_BUCKET_SIZE, b"\0")
            )
            expiries = _EXPIRIES.unpack_from(bucket, _DIGESTS_SIZE)
            found = bucket.find(digest, 0, _DIGESTS_SIZE)
            slot = found // _DIGEST if found >= 0 else expiries.index(min(expiries))
            if expiries[slot] >= now:
                if found >= 0:
                    return False
                raise Refusal(
                    "unavailable", "The gateway is getting too many signed requests. Try again shortly."
                )
            bucket[slot * _DIGEST : (slot + 1) * _DIGEST] = digest
            struct.pack_into("<I", bucket, _DIGESTS_SIZE + 4 * slot, expires)
            try:
                os.pwrite(self._file, bucket, offset)
                self._unsaved.pop(offset, None)
            except OSError:
                self._unsaved[offset] = bucket
            return True
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, _BUCKET_SIZE, offset)

    def close(self) -> None:
        os.close(self._file)

"""The memory that request bodies may take while they arrive, which is before anyone is authenticated."""

import asyncio
from collections import Counter

MAX_BYTES = 64 * 1024 * 1024


class Upload:
    def __init__(self, address: str, timeout: asyncio.Timeout) -> None:
        self.address, self.timeout = address, timeout
        self.body = bytearray()
        self.dropped = False


class Uploads:
    """Past the bound, the address that holds the most loses its oldest upload.

    To make further ones wait would let a few slow senders keep out all the quick ones.
    """

    def __init__(self, most: int) -> None:
        self._left = most
        self._held = Counter[str]()
        self._by_address: dict[str, dict[Upload, None]] = {}

    def add(self, upload: Upload, data: bytes) -> None:
        if upload.dropped or not data:
            return
        self._by_address.setdefault(upload.address, {})[upload] = None
        upload.body += data
        self._held[upload.address] += len(data)
        self._left -= len(data)
        while self._left < 0:
            oldest = next(iter(self._by_address[max(self._held, key=self._held.__getitem__)]))
            self.end(oldest)
            oldest.dropped = True
            if not oldest.timeout.expired():
                oldest.timeout.reschedule(0)

    def end(self, upload: Upload) -> None:
        address, size = upload.address, len(upload.body)
        if not size:
            return
        upload.body.clear()
        self._left += size
        self._held[address] -= size
        del self._by_address[address][upload]
        if not self._held[address]:
            del self._held[address], self._by_address[address]

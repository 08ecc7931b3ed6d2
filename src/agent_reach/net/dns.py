"""One host name's addresses: cached, refreshed in the background, and kept while the resolver fails."""

import asyncio
import math
import socket
import time
from collections.abc import Awaitable, Callable

Lookup = Callable[[str], Awaitable[list[str]]]

TTL = 30.0
# How soon a failed lookup, or one whose addresses are all dead, is tried again.
RETRY_AFTER = 1.0
# After a long quiet spell the old addresses may be someone else's, so new ones are worth this short wait.
_GRACE = 0.25


async def system_lookup(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(info[4][0]) for info in found))


class CachedName:
    def __init__(self, host: str, lookup: Lookup, timeout: float, pinned: list[str] | None = None) -> None:
        self._host, self._lookup, self._timeout = host, lookup, timeout
        self._addresses = pinned or []
        self._pinned = bool(pinned)
        self._asked_at = 0.0
        self._fresh_until = math.inf if pinned else 0.0
        self._refresh: asyncio.Task[None] | None = None

    async def addresses(self, patience: float | None = None) -> list[str]:
        """The likeliest first. Empty if the name has never resolved, nor does within `patience`."""
        now = time.monotonic()
        self.keep_fresh(now)
        if self._refresh is not None:
            if not self._addresses:
                await asyncio.wait([self._refresh], timeout=patience)
            elif now > self._fresh_until + TTL:
                await asyncio.wait([self._refresh], timeout=min(_GRACE, patience or _GRACE))
        return self._addresses

    def keep_fresh(self, now: float) -> None:
        if now >= self._fresh_until and self._refresh is None:
            self._refresh = asyncio.create_task(self._ask())

    def failed(self, address: str) -> None:
        self._addresses = sorted(self._addresses, key=lambda each: each == address)
        if not self._pinned:
            self._fresh_until = min(self._fresh_until, self._asked_at + RETRY_AFTER)

    async def close(self) -> None:
        self._pinned, self._fresh_until = True, math.inf
        if self._refresh is not None:
            self._refresh.cancel()
            await asyncio.wait([self._refresh])

    async def _ask(self) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                found = await self._lookup(self._host)
        except (OSError, UnicodeError):
            found = []
        finally:
            self._refresh = None
        self._asked_at = time.monotonic()
        self._fresh_until = self._asked_at + (TTL if found else RETRY_AFTER)
        if found and set(found) != set(self._addresses):
            self._addresses = found

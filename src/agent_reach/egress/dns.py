"""One host name's addresses: cached, refreshed in the background, and kept while the resolver fails."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable

Lookup = Callable[[str], Awaitable[list[str]]]

TTL = 30.0
# How soon a failed lookup, or one whose addresses are all dead, is tried again.
RETRY_AFTER = 1.0


async def system_lookup(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(info[4][0]) for info in found))


class Name:
    def __init__(self, host: str, lookup: Lookup, timeout: float, pinned: list[str] | None = None) -> None:
        self._host, self._lookup, self._timeout = host, lookup, timeout
        self._addresses = pinned or []
        self._pinned = bool(pinned)
        self._asked_at = self._fresh_until = 0.0
        self._refresh: asyncio.Task[None] | None = None

    async def addresses(self) -> list[str]:
        """The likeliest first. Empty if the name has never resolved. Only the first lookup is waited for."""
        if not self._pinned and self._refresh is None and time.monotonic() >= self._fresh_until:
            self._refresh = asyncio.create_task(self._ask())
        if not self._addresses and self._refresh is not None:
            await asyncio.shield(self._refresh)
        return self._addresses

    def failed(self, address: str) -> None:
        self._addresses = sorted(self._addresses, key=lambda each: each == address)
        self._fresh_until = min(self._fresh_until, self._asked_at + RETRY_AFTER)

    async def close(self) -> None:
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

"""Costly requests, such as for a long list of tools, are worked on one at a time for each tenant."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary


class TenantTurns:
    def __init__(self) -> None:
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    @asynccontextmanager
    async def of(self, tenant: str) -> AsyncIterator[Callable[[], Any]]:
        """Gives what ends the turn early. End it before sending, as a client may not read."""
        async with AsyncExitStack() as turn:
            await turn.enter_async_context(self._locks.setdefault(tenant, asyncio.Lock()))
            # A burst of requests that never wait would otherwise all run in one turn of the event loop.
            await asyncio.sleep(0)
            yield turn.aclose

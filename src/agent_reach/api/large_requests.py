"""The memory that large requests may take. Their params are trees for as long as their calls last."""

import asyncio
from collections import Counter
from typing import Any

from agent_reach.api.wire import parse_json
from agent_reach.net.budget import Budget
from agent_reach.net.offload import in_turn
from agent_reach.protocol.jsonio import LARGE_BYTES
from agent_reach.protocol.replies import Refusal

MAX_WAIT = 30.0
# For each tenant. Every one of them holds its body.
MAX_WAITING = 64
_MEMORY = Budget(256 * 1024 * 1024, 128 * 1024 * 1024)
_waiting = Counter[str]()


class LargeRequest:
    """One whose body is above `jsonio.MEDIUM_BYTES`. Whoever parses it must `end` it."""

    def __init__(self, tenant: str) -> None:
        self._tenant, self._held = tenant, 0

    async def parse(self, body: bytes) -> Any:
        """As `parse_json`."""
        if len(body) > LARGE_BYTES:
            self._held = await _memory_for(self._tenant, body)
        try:
            return await in_turn(self._tenant, len(body), parse_json, body)
        except BaseException:
            self.end()
            raise

    def end(self) -> None:
        held, self._held = self._held, 0
        if held:
            _MEMORY.give_back(self._tenant, held)


async def _memory_for(tenant: str, body: bytes) -> int:
    _waiting[tenant] += 1
    try:
        async with asyncio.timeout(MAX_WAIT if _waiting[tenant] <= MAX_WAITING else 0):
            return await _MEMORY.take(tenant, await in_turn(tenant, len(body), _weight, body))
    except TimeoutError:
        refusal = Refusal(
            "unavailable", "Too many large requests are under way, so this was not run. Try again."
        )
        assert refusal.reply.error is not None
        refusal.reply.error.retry_after = 1
        raise refusal from None
    finally:
        _waiting[tenant] -= 1


def _weight(body: bytes) -> int:
    """Roughly what it takes as it was sent and as it was repaired, in Python's objects and as text."""
    return 4 * len(body) + 2 * (80 * body.count(b"[") + 200 * body.count(b"{") + 40 * body.count(b","))

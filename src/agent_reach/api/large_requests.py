"""The memory that large requests may take. Their params are trees for as long as their calls last."""

import asyncio
import re
from collections import Counter
from typing import Any

from agent_reach.api.wire import parse_json, too_many_large
from agent_reach.net.budget import Budget
from agent_reach.net.offload import in_turn
from agent_reach.protocol.jsonio import LARGE_BYTES, weight
from agent_reach.protocol.replies import Refusal

MAX_WAIT = 30.0
# For each tenant. Every one of them holds its body.
MAX_WAITING = 64
# The garbage collector stops every call while it walks them. Only tiny ones fit so many in a request.
MAX_CONTAINERS = 150_000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_MEMORY = Budget(256 * 1024 * 1024, 128 * 1024 * 1024)
_waiting = Counter[str]()


class LargeRequest:
    """One whose body is above `jsonio.MEDIUM_BYTES`. Whoever parses it must `end` it."""

    def __init__(self, tenant: str) -> None:
        self._tenant, self._held = tenant, 0

    async def parse(self, body: bytes) -> Any:
        """As `parse_json`."""
        self._held = await _memory_for(self._tenant, body)
        try:
            return await in_turn(self._tenant, len(body), _parsed, body)
        except BaseException:
            self.end()
            raise

    def end(self) -> None:
        held, self._held = self._held, 0
        if held:
            _MEMORY.give_back(self._tenant, held)


def _parsed(body: bytes) -> Any:
    def containers(text: bytes) -> int:
        return text.count(b"[") + text.count(b"{")

    if containers(body) > MAX_CONTAINERS and containers(_STRING.sub(b"", body)) > MAX_CONTAINERS:
        raise Refusal(
            "too_large", f"The request has over {MAX_CONTAINERS:,} lists and objects. Send it in parts."
        )
    return parse_json(body)


async def _memory_for(tenant: str, body: bytes) -> int:
    _waiting[tenant] += 1
    try:
        async with asyncio.timeout(MAX_WAIT if _waiting[tenant] <= MAX_WAITING else 0):
            large = len(body) > LARGE_BYTES
            wanted = await in_turn(tenant, len(body), weight, body) if large else weight(body)
            return await _MEMORY.take(tenant, wanted)
    except TimeoutError:
        raise too_many_large() from None
    finally:
        _waiting[tenant] -= 1

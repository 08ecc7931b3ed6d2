"""The memory that large answers may take, from their first bytes until they are cut to size."""

from agent_reach.connectors.base import MAX_UPSTREAM_BYTES
from agent_reach.net.budget import Budget

_MIB = 1024 * 1024
# Apart, so that an answer of up to 1 MiB never waits for larger ones. A run takes the light before the heavy,
# so no two can wait for each other.
_LIGHT, _HEAVY = Budget(32 * _MIB, 16 * _MIB), Budget(96 * _MIB, 48 * _MIB)


class Room:
    """What one run holds."""

    def __init__(self, tenant: str, urgent: bool) -> None:
        self._tenant, self._urgent = tenant, urgent
        self._held: dict[Budget, int] = {}
        # Others' answers were in its way, so its system is not to blame if its time runs out.
        self.waited = False

    @property
    def size(self) -> int:
        return max(self._held.values(), default=0)

    def is_free(self, size: int) -> bool:
        return size <= self.size or _budget_for(size).has_room(self._tenant, size)

    async def make(self, size: int, whole: int | None) -> int:
        """As `Invocation.make_room`."""
        if size > self.size:
            wanted = max(whole, size) if whole else _MIB if size <= _MIB else MAX_UPSTREAM_BYTES
            budget = _budget_for(wanted)
            self.waited = self.waited or not self.is_free(wanted)
            if budget in self._held:
                budget.give_back(self._tenant, self._held.pop(budget))
            self._held[budget] = await budget.take(self._tenant, wanted, urgent=self._urgent)
        return self.size

    def leave(self) -> None:
        while self._held:
            budget, amount = self._held.popitem()
            budget.give_back(self._tenant, amount)


def _budget_for(size: int) -> Budget:
    return _LIGHT if size <= _MIB else _HEAVY

"""A bound on what a process holds in memory for its callers, shared so that no one lane takes it all."""

from collections import defaultdict

from agent_reach.protocol.replies import Refusal

SIZE = 20_000


class Capacity:
    """A lane, named `tenant/connector`, gets half of what the others leave, and a tenant three quarters.

    That is at priority 0. The lowest priority is refused from a third and three fifths, and the highest
    from two thirds and six sevenths. So no priority takes the room of another tenant.
    """

    def __init__(self, holding: str) -> None:
        self._holding = holding
        self._free = SIZE
        self._held = defaultdict[str, int](int)

    def fits(self, lane: str, priority: int | None = None) -> bool:
        share = self._free * 2 ** (priority / (abs(priority) + 4)) if priority else self._free
        return self._held[lane] < share and self._held[lane.partition("/")[0]] < 3 * share

    def require(self, lane: str, priority: int | None = None) -> None:
        # With nine tenths free, every lane fits at any priority.
        if self._free * 10 < SIZE * 9 and not self.fits(lane, priority):
            refusal = Refusal(
                "unavailable",
                f"The gateway has too many {self._holding} for this connector. Try again shortly.",
            )
            assert refusal.reply.error is not None
            refusal.reply.error.retry_after = 1
            raise refusal

    def enter(self, lane: str) -> None:
        self._free -= 1
        self._held[lane] += 1
        self._held[lane.partition("/")[0]] += 1

    def leave(self, lane: str) -> None:
        self._free += 1
        self._held[lane] -= 1
        self._held[lane.partition("/")[0]] -= 1

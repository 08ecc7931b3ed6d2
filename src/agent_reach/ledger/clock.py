"""The database's clock, watched against this process's own, which nobody can set."""

import math
import time

from agent_reach.ledger.task import LEASE
from agent_reach.store.database import Database

# A larger difference between the two clocks is a step, and a slower reading is too vague to compare with.
_TOLERANCE = 0.25


class LedgerClock:
    def __init__(self, database: Database) -> None:
        self._database = database
        # The bounds of the database's time less ours.
        self._offset = (-math.inf, math.inf)
        self._steady_since = self._in_touch_since = self._read_at = time.monotonic()

    @property
    def steady_for(self) -> float:
        """For how long, up to the last reading, it has run with no step."""
        return self._read_at - self._steady_since

    @property
    def leases_hold(self) -> bool:
        """False just after a step or an outage, in which every lease lapses though its holder is well."""
        return self._read_at - max(self._steady_since, self._in_touch_since) >= LEASE / 2

    async def now(self) -> float:
        asked = time.monotonic()
        now = await self._database.now()
        answered = time.monotonic()
        low, high = now - answered, now - asked
        stepped = low > self._offset[1] + _TOLERANCE or high < self._offset[0] - _TOLERANCE
        if stepped or self._offset[1] == math.inf:
            self._steady_since = answered
        if high - low < _TOLERANCE or stepped or self._offset[1] == math.inf:
            # A vague reading could hide a step, so the next sharp one is compared with its near edge.
            self._offset = (low, min(high, low + _TOLERANCE))
        if answered - self._read_at > LEASE / 2:
            self._in_touch_since = answered
        self._read_at = answered
        return now

"""How much a connector may log. A child keeps to it, and the gateway checks."""

import time

_PER_SECOND = 256 * 1024
_BURST = 1024 * 1024
_LEAST_COST = 256  # A line costs the gateway's time however short it is.


class LogBudget:
    def __init__(self, slack: int = 1) -> None:
        self._rate, self._burst = _PER_SECOND * slack, _BURST * slack
        self._left = float(self._burst)
        self._counted = time.monotonic()
        self._noticed = float("-inf")

    def admits(self, size: int) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._counted) * self._rate)
        self._counted = now
        if (cost := max(size, _LEAST_COST)) > self._left:
            return False
        self._left -= cost
        return True

    def notice(self) -> str | None:
        """What to log in place of a line that was refused, at most every few seconds."""
        if self._counted - self._noticed < 5:
            return None
        self._noticed = self._counted
        return "The connector logs too much, so some lines are dropped"

"""Weighing a canary's failures against the stable version's over the same stretch of time."""

import math
from collections import deque
from typing import Literal, NamedTuple

# `refused`: by an open breaker.
Result = Literal["success", "business_error", "system_error", "refused"]

# A stretch begins this many canary failures ago. Short ones catch a broken version, long ones a shaky one.
STRETCHES = (5, 10, 20, 50, 100)
# "Clearly worse": by this share of calls, and with a log likelihood ratio that chance reaches about once in
# five million looks. The bar is high because the counts are looked at after every call.
MARGIN = 0.05
EVIDENCE = 13.0
# This many system failures in a row on the stable version are the system's own outage.
OUTAGE = 3


class CallCounts(NamedTuple):
    canary_calls: int = 0
    canary_failures: int = 0
    stable_calls: int = 0
    stable_failures: int = 0

    def since(self, then: "CallCounts") -> "CallCounts":
        return CallCounts(*(now - before for now, before in zip(self, then, strict=True)))

    @property
    def clearly_worse(self) -> bool:
        calls, failures, others, other_failures = self
        if not others or failures / calls < other_failures / others + MARGIN:
            return False
        apart = _fit(failures, calls) + _fit(other_failures, others)
        return apart - _fit(failures + other_failures, calls + others) >= EVIDENCE


def _fit(failures: int, calls: int) -> float:
    return sum(count * math.log(count / calls) for count in (failures, calls - failures) if count)


class CanaryStats:
    def __init__(self) -> None:
        self.total = CallCounts()
        # The totals just before each of the canary's recent failures.
        self._marks: deque[CallCounts] = deque(maxlen=STRETCHES[-1])
        # The canary's calls, in an outage too, and their number just before each recent regression.
        self._heard = 0
        self._regressions: deque[int] = deque(maxlen=STRETCHES[-1])
        self._stable_streak = 0
        # An outage opened the canary's breaker, which may stay open after the stable version's has closed.
        self._excused = False

    def canary(self, result: Result) -> None:
        self._heard += 1
        if result != "refused":
            self._excused = self._stable_streak >= OUTAGE
        if self._excused:
            return
        failed, total = result != "success", self.total
        if failed:
            self._marks.append(total)
        self.total = CallCounts(total[0] + 1, total[1] + failed, total[2], total[3])

    def regressed(self) -> CallCounts | None:
        """It refused a call that the stable version would have taken. Gives the counts that condemn it.

        These need no call of the stable version, which would have refused none of the same calls.
        """
        self._regressions.append(self._heard)
        self.canary("refused")
        if len(self._regressions) < STRETCHES[0]:
            return None
        for length in STRETCHES:
            refused = min(length, len(self._regressions))
            calls = self._heard - self._regressions[-refused]
            if (counts := CallCounts(calls, refused, calls, 0)).clearly_worse:
                return counts
        return None

    def stable(self, result: Result) -> CallCounts | None:
        """The counts that condemn the canary, if any. Only a stable success shows that the system is up."""
        total = self.total
        self.total = CallCounts(total[0], total[1], total[2] + 1, total[3] + (result != "success"))
        self._stable_streak = self._stable_streak + 1 if result in ("system_error", "refused") else 0
        if self._stable_streak >= OUTAGE:
            self._excused = True
            self._marks.clear()
        if result != "success" or len(self._marks) < STRETCHES[0]:
            return None
        starts = (self._marks[-min(length, len(self._marks))] for length in STRETCHES)
        return next((each for each in map(self.total.since, starts) if each.clearly_worse), None)

    @property
    def lacks_comparison(self) -> bool:
        """The canary keeps failing, and the stable version is hardly being called."""
        if len(self._marks) < OUTAGE:
            return False
        lately = self.total.since(self._marks[-OUTAGE])
        return lately.canary_calls <= 2 * OUTAGE and lately.stable_calls < OUTAGE

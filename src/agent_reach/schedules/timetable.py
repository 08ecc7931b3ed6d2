"""When a schedule's slots are. The library matches times on a clock face, and this places them in a zone."""

import math
from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from agent_reach.protocol.replies import Refusal


class Timetable:
    """Slots are whole Unix seconds. Raises `Refusal` for an expression or a zone that cannot be used."""

    def __init__(self, cron: str, timezone: str) -> None:
        try:
            hours = CronSim(cron, datetime.min).hours
        except (CronSimError, ValueError) as error:
            raise Refusal(
                "invalid_request",
                f"The cron expression cannot be read ({error}). "
                "Give minute, hour, day of month, month and day of week, such as `0 9 * * MON`.",
                field="cron",
            ) from None
        self._cron, self._hourly = cron, len(hours) == 24
        self.zone = ZoneInfo(timezone)

    def after(self, moment: float) -> int | None:
        """The first slot after it. None if no date matches."""
        local = datetime.fromtimestamp(math.floor(moment), self.zone)
        face = local.replace(tzinfo=None, fold=0)
        # Where the clock is about to go back, times that it has just shown are still to come.
        again = timedelta(seconds=local.replace(fold=1).timestamp() - local.timestamp())
        found: list[int] = []
        for match in CronSim(self._cron, face - again):
            ahead = [slot for slot in self._slots_at(match) if slot > moment]
            found += ahead
            if ahead and match > face:
                break
        return min(found, default=None)

    def latest(self, due: int, now: float) -> int:
        """The last slot up to `now`, given that `due` is one. It takes few steps however many lie between."""
        seconds = range(due, math.floor(now) + 1)

        def none_follows(second: int) -> bool:
            return (self.after(second) or math.inf) > now

        return due if none_follows(due) else seconds[bisect_left(seconds, True, key=none_follows)]

    def _slots_at(self, face: datetime) -> list[int]:
        first, second = (int(face.replace(tzinfo=self.zone, fold=fold).timestamp()) for fold in (0, 1))
        if first <= second:
            return [first, second] if self._hourly else [first]
        if self._hourly:
            return []
        # The clock skips this time. Its two readings lie on either side of the jump.
        around = range(second, first + 1)
        return [around[bisect_left(around, True, key=lambda at: self._face(at) > face)]]

    def _face(self, moment: int) -> datetime:
        return datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None)


def require_zone(name: str) -> None:
    """The first call reads the disk."""
    if name not in _zones():
        raise Refusal(
            "invalid_request",
            f"There is no time zone {name}. Give an IANA name, such as Asia/Shanghai or UTC.",
            field="timezone",
        )


@cache
def _zones() -> set[str]:
    # `localtime` may differ from node to node.
    return available_timezones() - {"localtime"}

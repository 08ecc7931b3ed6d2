"""A trace's entries on one time axis, each workflow step under its run."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

Entry = dict[str, Any]
# In percent. A shorter bar could not be seen.
_THINNEST = 0.6


@dataclass(frozen=True, slots=True)
class Axis:
    start: float
    ms: float

    def bar(self, at: float, ms: float) -> tuple[float, float]:
        """Its left edge and width, in percent."""
        width = min(max(100 * ms / self.ms, _THINNEST), 100)
        return round(min(100_000 * (at - self.start) / self.ms, 100 - width), 2), round(width, 2)


def axis_of(entries: list[Entry]) -> Axis:
    start = min(each["started_at"] for each in entries)
    ends = ((each["started_at"] - start) * 1000 + each["duration_ms"] for each in entries)
    return Axis(start, max(0.001, *ends))


def tree_of(entries: list[Entry]) -> list[tuple[int, Entry]]:
    """Each entry with its depth. Steps follow the first entry of their run, if the trace has one."""
    tasks = {each["task_id"] for each in entries}
    under: dict[str | None, list[Entry]] = defaultdict(list)
    for each in entries:
        run = (each.get("parent") or {}).get("task_id")
        under[run if run in tasks else None].append(each)

    def walk(run: str | None, depth: int) -> list[tuple[int, Entry]]:
        return [
            row for each in under.pop(run, ()) for row in [(depth, each), *walk(each["task_id"], depth + 1)]
        ]

    return walk(None, 0)

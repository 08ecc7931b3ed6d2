"""A long list, a screenful at a time."""

from dataclasses import dataclass
from typing import Any

from agent_reach.console.visit import Visit

ROWS = 50


@dataclass(frozen=True, slots=True)
class Slice:
    items: list[Any]
    # Addresses, where there is such a page.
    back: str | None = None
    on: str | None = None


def slice_of(visit: Visit, items: list[Any], name: str = "page", size: int = ROWS) -> Slice:
    """For a list that the API gives whole."""
    asked, last = visit.query[name], max(len(items) - 1, 0) // size
    number = min(int(asked), last) if asked.isdecimal() and len(asked) < 9 else 0
    back = visit.here(**{name: number - 1}) if number else None
    on = visit.here(**{name: number + 1}) if number < last else None
    return Slice(items[number * size : (number + 1) * size], back, on)


async def newest(visit: Visit, path: str, **query: Any) -> Slice:
    """For a route that takes the last entry's id as `before`."""
    before = visit.query["before"]
    items = await visit.admin.get(path, limit=ROWS + 1, before=before, **query)
    on = visit.here(before=items[ROWS - 1]["id"]) if len(items) > ROWS else None
    return Slice(items[:ROWS], visit.here(before=None) if before else None, on)

"""The `fields` of a call's metadata: top-level names or dotted paths, which pass through lists."""

from functools import cached_property
from typing import Any

from agent_reach.schema.faults import listing

_NOTHING: Any = object()


class _Wanted:
    """What is left of each field's path at one place in the data."""

    def __init__(self, rests: dict[tuple[str, str], None], found: set[str]) -> None:
        self._rests = rests
        self._found = found

    @cached_property
    def _steps(self) -> dict[str, "_Wanted"]:
        # A key may itself hold dots, as in `@odata.count`, so every dot is only a possible step.
        steps: dict[str, dict[tuple[str, str], None]] = {}
        for field, rest in self._rests:
            ends = [index for index, char in enumerate(rest) if char == "."]
            for end in (*ends, len(rest)) if rest else ():
                steps.setdefault(rest[:end], {})[field, rest[end + 1 :]] = None
        return {key: _Wanted(rests, self._found) for key, rests in steps.items()}

    @cached_property
    def _ending(self) -> list[str]:
        return [field for field, rest in self._rests if not rest]

    def pick(self, value: Any) -> Any:
        if self._ending:
            self._found.update(self._ending)
            if len(self._ending) < len(self._rests):
                self._inside(value)
            return value
        return self._inside(value)

    def _inside(self, value: Any) -> Any:
        if value is None or value == []:
            # An empty answer does not show that a name is wrong.
            self._found.update(field for field, _ in self._rests)
            return value
        if isinstance(value, list):
            return [picked for child in value if (picked := self._inside(child)) is not _NOTHING]
        if not isinstance(value, dict):
            return _NOTHING
        steps = self._steps
        return {
            key: picked
            for key, child in value.items()
            if key in steps and (picked := steps[key].pick(child)) is not _NOTHING
        }


def pick_fields(data: Any, fields: list[str]) -> tuple[Any, list[str]]:
    """Only these fields of the data, and a warning if some match nothing."""
    names = list(dict.fromkeys(filter(None, fields)))
    if not names:
        return data, []
    found: set[str] = set()
    picked = _Wanted({(name, name): None for name in names}, found).pick(data)
    missing = [name for name in names if name not in found]
    if not missing:
        return picked, []
    warning = f"These `fields` match nothing in the result: {listing(missing, 300)}."
    sample = data[0] if isinstance(data, list) and data else data
    if isinstance(sample, dict) and sample:
        warning += f" It has {listing(list(sample), 300)}."
    return data if picked is _NOTHING else picked, [warning]

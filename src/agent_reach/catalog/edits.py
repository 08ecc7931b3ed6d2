"""Where two JSON documents differ, in words."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from agent_reach.protocol import jsonio

MISSING: Any = object()
_QUOTED = 2000
# Matching lines takes quadratic time.
_MATCHED_LINES = 3000


@dataclass(frozen=True)
class Edit:
    path: tuple[str | int, ...]
    old: Any
    new: Any

    @property
    def key(self) -> str:
        return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)[1:]

    @cached_property
    def texts(self) -> tuple[str | None, str | None]:
        """A null is a key that is not set, unless the key is all that came or went."""
        unset = MISSING if self.old is MISSING or self.new is MISSING else None
        old, new = (None if value is unset else jsonio.text(value) for value in (self.old, self.new))
        return old, new

    @cached_property
    def lines(self) -> list[str]:
        """As a unified diff, if it is a text of several lines, such as code or a statement."""
        old, new = ("" if value is MISSING or value is None else value for value in (self.old, self.new))
        if not (isinstance(old, str) and isinstance(new, str) and "\n" in old.strip() + new.strip()):
            return []
        before, after = (text.split("\n") if text else [] for text in (old, new))
        if min(len(before), len(after)) > _MATCHED_LINES:
            return [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
        return list(islice(difflib.unified_diff(before, after, n=2, lineterm=""), 2, None))

    @property
    def message(self) -> str:
        was, now = map(_quoted, self.texts)
        return f"{self.key} was {was}, and is {now}."


def edits_between(old: Any, new: Any, ordered: bool, path: tuple[str | int, ...] = ()) -> Iterator[Edit]:
    """`ordered`: below the top, the order of keys matters, as it does for XML."""
    if isinstance(old, dict) and isinstance(new, dict):
        if ordered and path and [key for key in old if key in new] != [key for key in new if key in old]:
            yield Edit(path, old, new)
            return
        for key in old | new:
            yield from edits_between(old.get(key, MISSING), new.get(key, MISSING), ordered, (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        found = [
            edit
            for place, (before, after) in enumerate(zip(old, new, strict=True))
            for edit in edits_between(before, after, ordered, (*path, place))
        ]
        # A command line is read whole, and steps one at a time.
        yield from [Edit(path, old, new)] if found and not isinstance(old[0], dict) else found
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Edit(path, old, new)


def _quoted(text: str | None) -> str:
    if text is None:
        return "absent"
    rest = len(text) - _QUOTED
    return f"{text[:_QUOTED]}… ({rest} more characters in `connector manifest`)" if rest > 0 else text

"""Patterns in which `*` matches any text, dots too, and nothing else is special."""

from collections.abc import Iterable
from functools import lru_cache

# Only those with several stars are tried one by one. The others are looked up by how they start and end.
MAX_WITH_SEVERAL_STARS = 100
# Every call asks about its scope and its connector, so this many short matches are kept.
_REMEMBERED = 64
_SHORT = 256


class Globs:
    def __init__(self, globs: frozenset[str]) -> None:
        self._globs = globs
        # The globs without a star, and some of the texts that have matched another.
        self._matches: set[str] = set()
        self._by_ends: dict[str, dict[str, list[list[str]]]] = {}
        for glob in globs:
            if "*" in glob:
                start, *inner, end = glob.split("*")
                self._by_ends.setdefault(start, {}).setdefault(end, []).append(inner)
            else:
                self._matches.add(glob)
        self._most_matches = len(self._matches) + _REMEMBERED
        self._start_lengths = sorted(set(map(len, self._by_ends)))
        self._end_lengths = {start: sorted(set(map(len, ends))) for start, ends in self._by_ends.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Globs) and self._globs == other._globs

    def __hash__(self) -> int:
        return hash(self._globs)

    def match(self, text: str) -> bool:
        if text in self._matches:
            return True
        found = self._match_with_star(text)
        if found and len(text) <= _SHORT and len(self._matches) < self._most_matches:
            self._matches.add(text)
        return found

    def _match_with_star(self, text: str) -> bool:
        for first in self._start_lengths:
            if first > len(text):
                break
            for length in self._end_lengths.get(start := text[:first], ()):
                if (last := len(text) - length) < first:
                    break
                for inner in self._by_ends[start].get(text[last:], ()):
                    if not inner or _in_order(inner, text, first, last):
                        return True
        return False


# Many users' credentials name the same connectors.
_shared = lru_cache(maxsize=512)(Globs)


def any_of(globs: Iterable[str]) -> Globs:
    """With no globs, nothing matches."""
    return _shared(frozenset(globs))


def few_enough(globs: list[str]) -> list[str]:
    """Raises `ValueError`."""
    if sum(glob.count("*") > 1 for glob in globs) > MAX_WITH_SEVERAL_STARS:
        raise ValueError(f"at most {MAX_WITH_SEVERAL_STARS} patterns may have more than one *; join some")
    return globs


def _in_order(pieces: list[str], text: str, at: int, end: int) -> bool:
    for piece in pieces:
        if (at := text.find(piece, at, end)) < 0:
            return False
        at += len(piece)
    return True

"""Ranking by words.

Rarity and mean length are worked out for each search, over only the tools that it may find. So the order is
the one that a catalog of just those tools would give, and says nothing about the others.
"""

import math
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import compress

from cachetools import LRUCache, cachedmethod

from agent_reach.catalog.versions import Action
from agent_reach.tools.search.texts import description_text, params_text
from agent_reach.tools.search.words import fragments, terms

_K1 = 2.5
_B = 0.4
# Counts are kept in halves, so that they are small integers.
_ONE = 2
_NAME, _DESCRIPTION, _PARAMS = 4, 2, 1
# The weight of a fragment, and of a word that people put in a request whatever it is about.
_WEAK = 0.2
_CHATTER = frozenset(
    terms(
        "able appreciate assist based ensure give good great help including interested know like looking "
        "make one particular possible provide regarding related specific sure tell trying use "
        "various way well"
    )
)
_MAX_SUBSETS = 8
_MAX_COUNT = 255
# A fragment that is in more of the tools than this costs much time and tells them apart little.
_COMMON_SHARE, _COMMON_FLOOR = 0.1, 250


class WordIndex:
    """Its tools never change, so any thread may search it."""

    def __init__(self) -> None:
        self.rows: dict[Action, int] = {}
        self._lengths: list[int] = []
        self._postings: dict[str, tuple[array[int], bytes]] = {}
        self._subsets = LRUCache[object, tuple[list[int], list[float]]](_MAX_SUBSETS)
        # Searches run on several threads.
        self._lock = threading.Lock()

    def including(self, actions: Iterable[Action]) -> "WordIndex":
        """A new index with these too. Only those that this one lacks are read."""
        index = WordIndex()
        index.rows, index._lengths, index._postings = {**self.rows}, [*self._lengths], {**self._postings}
        added: dict[str, tuple[array[int], bytearray]] = defaultdict(lambda: (array("I"), bytearray()))
        fragments_of = cache(fragments)
        for action in actions:
            if action in index.rows:
                continue
            row = index.rows[action] = len(index.rows)
            counts = _weighted_terms(action)
            index._lengths.append(sum(counts.values()))
            for term, count in list(counts.items()):
                for fragment in fragments_of(term):
                    counts[fragment] += count
            for term, count in counts.items():
                rows, weights = added[term]
                rows.append(row)
                weights.append(min(count, _MAX_COUNT))
        for term, (rows, weights) in added.items():
            old_rows, old_weights = self._postings.get(term, (array("I"), b""))
            index._postings[term] = old_rows + rows, old_weights + weights
        return index

    @cachedmethod(lambda self: self._subsets, lock=lambda self: self._lock)
    def _damping(self, among: tuple[Action, ...]) -> tuple[list[int], list[float]]:
        """The rows of these tools, and for every row what its length costs it, or zero if it is not one."""
        chosen = [self.rows[action] for action in among]
        mean_length = sum(self._lengths[row] for row in chosen) / len(chosen) or 1.0
        damping = [0.0] * len(self.rows)
        for row in chosen:
            damping[row] = _ONE * _K1 * (1 - _B + _B * self._lengths[row] / mean_length)
        return chosen, damping

    def scores(self, query: str, among: Sequence[Action]) -> list[float]:
        """A score for each of `among`: zero if it shares nothing with the query."""
        chosen, damping = self._damping(tuple(among))
        common = max(_COMMON_SHARE * len(chosen), _COMMON_FLOOR)
        totals = [0.0] * len(self.rows)
        whole = {term: _WEAK if term in _CHATTER else 1.0 for term in terms(query)}
        parts = {part: _WEAK for term in whole if term not in _CHATTER for part in fragments(term)}
        for term, weight in (whole | parts).items():
            rows: Sequence[int]
            rows, counts = self._postings.get(term, ((), b""))
            if len(chosen) < len(totals):
                allowed = [damping[row] for row in rows]
                rows, counts = list(compress(rows, allowed)), bytes(compress(counts, allowed))
            if term in parts and len(rows) > common:
                continue
            rarity = weight * math.log(1 + (len(chosen) - len(rows) + 0.5) / (len(rows) + 0.5))
            for row, count in zip(rows, counts, strict=True):
                totals[row] += rarity * count / (count + damping[row])
        return [totals[row] for row in chosen]


def _weighted_terms(action: Action) -> dict[str, int]:
    counts: dict[str, int] = defaultdict(int)
    fields = (action.name, _NAME), (description_text(action), _DESCRIPTION), (params_text(action), _PARAMS)
    for text, weight in fields:
        for term, times in Counter(terms(text)).items():
            counts[term] += weight * times
    return counts

"""Ranking by words.

Rarity and mean length are worked out for each search, over only the tools that it may find. So the order is
the one that a catalog of just those tools would give, and says nothing about the others.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence

from agent_reach.catalog.search.texts import description_text, params_text
from agent_reach.catalog.search.words import terms
from agent_reach.catalog.versions import Action

_K1 = 2.5
_B = 0.4
_NAME, _DESCRIPTION, _PARAMS = 2.0, 1.0, 0.5


class WordIndex:
    """Never changes once built, so any thread may search it."""

    def __init__(self, actions: Iterable[Action]) -> None:
        self.rows = {action: row for row, action in enumerate(dict.fromkeys(actions))}
        self._lengths: list[float] = []
        self._postings: dict[str, tuple[array[int], array[float]]] = {}
        for action, row in self.rows.items():
            counts = _weighted_terms(action)
            self._lengths.append(sum(counts.values()))
            for term, count in counts.items():
                if term not in self._postings:
                    self._postings[term] = array("I"), array("f")
                rows, weights = self._postings[term]
                rows.append(row)
                weights.append(count)

    def scores(self, query: str, among: Sequence[Action]) -> list[float]:
        """A score for each of `among`: zero if it shares no term with the query."""
        chosen = [self.rows[action] for action in among]
        mean_length = sum(self._lengths[row] for row in chosen) / len(chosen) or 1.0
        # Zero marks a tool that this search may not find.
        damping = [0.0] * len(self.rows)
        for row in chosen:
            damping[row] = _K1 * (1 - _B + _B * self._lengths[row] / mean_length)
        totals = [0.0] * len(self.rows)
        for term in dict.fromkeys(terms(query)):
            rows, counts = self._postings.get(term, ((), ()))
            holders = len(rows) if len(chosen) == len(totals) else sum(1 for row in rows if damping[row])
            rarity = math.log(1 + (len(chosen) - holders + 0.5) / (holders + 0.5))
            for row, count in zip(rows, counts, strict=True):
                totals[row] += rarity * count / (count + damping[row])
        return [totals[row] for row in chosen]


def _weighted_terms(action: Action) -> dict[str, float]:
    counts: dict[str, float] = defaultdict(float)
    fields = (action.name, _NAME), (description_text(action), _DESCRIPTION), (params_text(action), _PARAMS)
    for text, weight in fields:
        for term in terms(text):
            counts[term] += weight
    return counts

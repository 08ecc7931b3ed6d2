"""Ranking by meaning as well as words. This needs the `embeddings` extra."""

import hashlib
import time
from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np

from agent_reach.catalog.versions import Action
from agent_reach.tools.search.model import Model, Vector
from agent_reach.tools.search.texts import description_text, params_text
from agent_reach.tools.search.words import spaced

_MODEL_WEIGHT = 0.7
_MAX_TEXT = 2000
# How long one turn of embedding may keep a stopping gateway waiting.
_TURN = 0.5


class Meaning:
    """A vector for each tool that is being served."""

    def __init__(self, model_name: str) -> None:
        self._model = Model(model_name)
        self._vectors: dict[Action, Vector] = {}
        # A new version of a connector mostly repeats the old one's texts.
        self._by_text = WeakValueDictionary[bytes, Vector]()

    def catch_up(self, served: Sequence[Action]) -> bool:
        """Embed for one turn, and say whether every tool has its vector. One thread at a time."""
        end = time.monotonic() + _TURN
        for action in served:
            if action in self._vectors:
                continue
            if time.monotonic() > end:
                return False
            text = f"{spaced(action.name)}: {description_text(action)} {params_text(action)}"[:_MAX_TEXT]
            digest = hashlib.sha256(text.encode()).digest()
            vector = self._by_text.get(digest)
            if vector is None:
                vector = self._by_text[digest] = self._model.embed(text)
            self._vectors[action] = vector
        self._vectors = {action: self._vectors[action] for action in served}
        return True

    def blend(self, query: str, among: Sequence[Action], by_words: list[float]) -> list[float] | None:
        """Scores from both words and meaning, or None if the model cannot help yet, or with this query."""
        vectors = self._vectors
        weight = _MODEL_WEIGHT * self._model.readable_share(query) ** 2
        if not weight or not all(action in vectors for action in among):
            return None
        by_meaning = np.array([vectors[action] for action in among]) @ self._model.embed(query)
        blended = weight * _standard(by_meaning) + (1 - weight) * _standard(np.array(by_words, np.float32))
        scores: list[float] = blended.tolist()
        return scores


def _standard(scores: Vector) -> Vector:
    spread: Vector = (scores - scores.mean()) / (scores.std() or np.float32(1))
    return spread

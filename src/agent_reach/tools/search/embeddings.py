"""Ranking by meaning as well as words, with a model in ONNX form. This needs the `embeddings` extra."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer

from agent_reach.catalog.versions import Action
from agent_reach.tools.search.texts import description_text, params_text
from agent_reach.tools.search.words import spaced

_MODEL_WEIGHT = 0.7
_MAX_TEXT = 2000
# How long one turn of embedding may keep a stopping gateway waiting.
_TURN = 0.5
Vector = NDArray[np.float32]

_MAX_TOKENS = 128
_WEIGHTS = ("onnx/model.onnx", "model.onnx")


class EmbeddingModel:
    def __init__(self, name: str) -> None:
        """`name` is a folder or a Hugging Face id. Only data is read from it, never code."""
        self._tokenizer = Tokenizer.from_file(_file(name, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        self._unknown = self._tokenizer.token_to_id(getattr(self._tokenizer.model, "unk_token", None) or "")
        options = onnxruntime.SessionOptions()
        # The other cores are for calls.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            _file(name, *_WEIGHTS), options, ["CPUExecutionProvider"]
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        # A model of another kind should fail now, not in a search.
        self.embed("test")

    def embed(self, text: str) -> Vector:
        """Of length one. Texts go singly: on a CPU, padding a batch costs more than it saves."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        vector: Vector = np.atleast_2d(output).mean(axis=0, dtype=np.float32)
        return vector / (np.linalg.norm(vector) or np.float32(1))

    def readable_share(self, text: str) -> float:
        """How much of the text is in the model's vocabulary. An English model lacks most Chinese."""
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return sum(token != self._unknown for token in ids) / (len(ids) or 1)


def _file(model: str, *names: str) -> str:
    """The first of these files that the model has. Once downloaded, it is used without the network."""
    folder = Path(model).expanduser()
    is_local = folder.exists() or model.startswith(("/", ".", "~"))
    for name in names:
        path = str(folder / name) if is_local else try_to_load_from_cache(model, name)
        if isinstance(path, str) and Path(path).is_file():
            return path
    if is_local:
        raise FileNotFoundError(f"there is no file {folder / names[0]}")
    try:
        return hf_hub_download(model, names[0])
    except OSError as error:
        if names[1:]:
            with suppress(OSError):
                return _file(model, *names[1:])
        raise FileNotFoundError(f"Hugging Face did not give its {names[0]}") from error


class EmbeddingIndex:
    """A vector for each tool that is being served."""

    def __init__(self, model_name: str) -> None:
        self._model = EmbeddingModel(model_name)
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

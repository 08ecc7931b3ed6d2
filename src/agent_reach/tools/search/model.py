"""A sentence-embedding model in ONNX form. This needs the `embeddings` extra."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer

Vector = NDArray[np.float32]

_MAX_TOKENS = 128
_WEIGHTS = ("onnx/model.onnx", "model.onnx")


class Model:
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

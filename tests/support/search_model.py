"""A real model for tool search."""

from pathlib import Path

from tests.support.services import missing

MODEL = "Xenova/all-MiniLM-L6-v2"


def model_folder():
    try:
        from huggingface_hub import hf_hub_download

        hf_hub_download(MODEL, "onnx/model.onnx")
        return str(Path(hf_hub_download(MODEL, "tokenizer.json")).parent)
    except (ImportError, OSError):
        missing(MODEL)

"""Embed text with a sentence-transformers model, which is imported only when it is asked for."""

from typing import Any

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.extras import require

_MODELS: dict[str, Any] = {}  # so that the folds of a comparison share one


def embedding_width(name: str) -> int:
    """Return a model's number of components. Only this, which a fit calls, may download it."""
    return len(_model(name, download=True).encode(["text"], show_progress_bar=False)[0])


def embed(name: str, texts: list[str], width: int) -> Array:
    """Return a row of length 1 for each text, and zeros for an empty one."""
    result = np.zeros((len(texts), width))
    if filled := [i for i, text in enumerate(texts) if text]:
        found = _model(name, download=False).encode(
            [texts[i] for i in filled], normalize_embeddings=True, show_progress_bar=False
        )
        if found.shape[1] != width:
            raise ValueError(
                f"The text encoder {name!r} gives {found.shape[1]} components, but gave {width} "
                "at fit. Put the model of the fit in its place, or refit."
            )
        result[filled] = found
    return result


def _model(name: str, download: bool) -> Any:
    if name in _MODELS:
        return _MODELS[name]
    load = require("sentence_transformers", f"The text encoder {name!r}").SentenceTransformer
    try:
        _MODELS[name] = load(name, local_files_only=not download, trust_remote_code=False)
    except Exception as error:  # the hub, the file formats and PyTorch each have their own
        advice = (
            "Give the name of a sentence-transformers model, or its folder."
            if download
            else "A fitted model downloads nothing. Put the folder back, or fetch the model once "
            f"with sentence_transformers.SentenceTransformer({name!r})."
        )
        cause = str(error).partition("\n")[0]
        raise ValueError(f"Cannot load the text encoder {name!r}. {advice} ({cause})") from error
    return _MODELS[name]

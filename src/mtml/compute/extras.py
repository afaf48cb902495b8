"""Import an optional package, or say how to get it."""

from importlib import import_module
from typing import Any

_PACKAGES = {
    "faiss": "faiss-cpu",
    "dask": '"dask[dataframe,distributed]"',
    "sentence_transformers": "sentence-transformers",
}


def require(module: str, purpose: str) -> Any:
    """Return the module, or raise ImportError with the command that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        root = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {root}: pip install {_PACKAGES.get(root, root)}"
        ) from error

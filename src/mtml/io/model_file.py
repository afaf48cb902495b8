"""Model files: an uncompressed .npz archive with a JSON header. Nothing in one is ever run."""

import io
import json
import os
import zipfile
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mtml.compute.arrays import Array
from mtml.compute.memory import require_memory
from mtml.core.estimator import TaskEstimator, last_step
from mtml.core.version import __version__
from mtml.exceptions import ModelFileError
from mtml.io.atomic import FilePath, replacing
from mtml.io.codec import Encoder, decode
from mtml.io.upgrade import upgrade

FORMAT_VERSION = 3
_LARGEST_HEADER = 2**28
_LARGEST_EXPANSION = 100


def save(model: Any, path: FilePath) -> None:
    """Write a fitted model to a file. An earlier file is replaced only once this one is whole.

    The file of a classifier, a search or a Bayesian learner holds its training rows.

    Parameters
    ----------
    model : fitted mtml estimator, or a Pipeline that ends in one
        Other Pipeline steps may be scikit-learn's scalers, `Normalizer`, `PCA` or `TruncatedSVD`.
    path : str or path
    """
    if not isinstance(last := last_step(model), TaskEstimator):
        raise TypeError(f"save takes a fitted mtml model, then a path; got {type(last).__name__}.")
    check_is_fitted(last)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        write = partial(add_array, archive)
        header = {"format": "mtml", "version": FORMAT_VERSION, "written_by": __version__}
        text = json.dumps(header | {"model": Encoder(write)(model)}, allow_nan=False).encode()
        if len(text) > _LARGEST_HEADER:
            raise ValueError("The model's names and labels exceed a file's limit of 256 MiB.")
        write("header", np.frombuffer(text, np.uint8))


def add_array(archive: zipfile.ZipFile, name: str, values: Array) -> None:
    """Write one array of a .npz archive, which need not then be in memory with the others."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
        np.save(entry, values, allow_pickle=False)


def load(path: FilePath) -> Any:
    """Read a model that `save` or `mtml fit` wrote.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        It gives the same results as the one that was saved.

    Raises
    ------
    mtml.exceptions.ModelFileError
        If the file is not a model, is damaged, is too large, or needs a newer mtml.
    """
    with open(path, "rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())  # a pipe
        if file.read(4) != b"PK\x03\x04":
            raise ModelFileError(f"{path} is not an mtml model file.")
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                return _read(archive, path, size)
        except (ModelFileError, ImportError, Warning):
            raise
        except MemoryError as error:
            raise ModelFileError(f"{path} is too large to load. {error}") from error
        except Exception as error:  # damage may show in the archive, the header or any class
            raise ModelFileError(f"{path} is truncated or damaged ({error}).") from error


def _read(archive: Any, path: FilePath, size: int) -> Any:
    sizes = {entry.filename: entry.file_size for entry in archive.zip.infolist()}
    if "header.npy" not in sizes:
        raise ModelFileError(f"{path} is an archive, but not an mtml model file: it has no header.")
    total = sum(sizes.values())
    if sizes["header.npy"] > _LARGEST_HEADER + 256 or total > _LARGEST_EXPANSION * size:
        raise ModelFileError(f"{path} unpacks to {total / 1e6:,.0f} MB: too large for its size.")
    require_memory(total, "It", "")
    # NumPy stops where an array's own header says, which may be before the checksum is tested.
    if damaged := archive.zip.testzip():
        raise ValueError(f"the checksum of {damaged} is wrong")
    header = json.loads(archive["header"].tobytes())
    if not isinstance(header, dict) or header.get("format") != "mtml":
        raise ModelFileError(f"{path} is not an mtml model file.")
    if header["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {header['version']}, from a newer mtml; this one reads "
            f"up to version {FORMAT_VERSION}. Upgrade mtml."
        )
    arrays = {name: archive[name] for name in archive.files}
    model = decode(upgrade(header["model"], header["version"], arrays), arrays)
    check_is_fitted(last_step(model))
    return model

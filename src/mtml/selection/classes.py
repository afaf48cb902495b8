"""The order of classes."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import scale

from mtml.compute.arrays import Array, Matrix
from mtml.compute.rows import group_means, squared_distances

_LEADING_NUMBER = re.compile(r"\s*[-+]?\d+(\.\d+)?")
_MOST_STEPS = 21  # more numbers than this are codes, and no scale
_CLEAR, _ALIKE = 2.0, 0.6  # on a scale, neighbours have a quarter of the squared distance or less


def find_order(given: Any, classes: Array, labels: Array, X: Matrix) -> Array | None:
    """Return the indices that put classes in the order of a Categorical, or of their numbers."""
    dtype = getattr(given, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        places = dtype.categories.get_indexer(pd.Index(classes))
        if places.min() >= 0:
            return np.argsort(places)
    matches = [_LEADING_NUMBER.match(str(name)) for name in classes]
    numbers = [float(match[0]) for match in matches if match]
    if not len(set(numbers)) == len(classes) <= _MOST_STEPS:
        return None
    order = np.argsort(numbers)
    return None if _are_codes(np.argsort(order)[labels], X) else order


def _are_codes(ranks: Array, X: Matrix) -> bool:
    """Say whether classes clearly differ, and neighbours in number as much as any others do."""
    if ranks.max() < 2 or sparse.issparse(X):
        return False
    means, counts = group_means(scale(X), ranks), np.bincount(ranks)
    noise = X.shape[1] * (1 / counts[:, None] + 1 / counts)
    ratios = squared_distances(means, means) / noise - 1
    steps = np.abs(np.arange(len(counts))[:, None] - np.arange(len(counts)))
    near, far = (np.average(ratios * noise, weights=it / noise) for it in (steps == 1, steps > 1))
    return bool(ratios[steps == 1].mean() > _CLEAR and near > _ALIKE * far)

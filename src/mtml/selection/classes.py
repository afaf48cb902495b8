"""The order of classes, and whether one of two is a rare event."""

import re
from typing import Any

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array

_LEADING_NUMBER = re.compile(r"\s*[-+]?\d+(\.\d+)?")
_MOST_STEPS = 21  # more numbers than this are codes, and no scale
_RARE = 0.2


def find_order(y: Any, classes: Array) -> Array | None:
    """Return the indices that put classes in the order of a Categorical, or of their numbers."""
    dtype = getattr(y, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        places = dtype.categories.get_indexer(pd.Index(classes))
        if places.min() >= 0:
            return np.argsort(places)
    matches = [_LEADING_NUMBER.match(str(name)) for name in classes]
    numbers = [float(match[0]) for match in matches if match]
    return np.argsort(numbers) if len(set(numbers)) == len(classes) <= _MOST_STEPS else None


def find_event(y: Array) -> tuple[int | None, bool]:
    """Return the code of the rarer of two classes, or None, and whether it is rare."""
    if len(counts := np.bincount(y)) != 2:
        return None, False
    return int(counts[1] <= counts[0]), bool(counts.min() < _RARE * len(y))

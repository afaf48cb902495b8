"""Check what comes beside a table: targets, weights and groups."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.columns.levels import without_point_zero
from mtml.compute.arrays import Array
from mtml.core.inputs import LARGEST_VALUE
from mtml.core.tasks import as_vector, encode
from mtml.core.text import quote


class Labelled(NamedTuple):
    """The rows that count, their targets and weights, and how many rows had no target.

    The weights have a mean of 1, and `scale` is the mean that the user gave them, if any.
    """

    positions: Array
    y: Array
    weights: Array
    n_unlabelled: int
    n_given: int
    scale: float | None

    def take(self, values: Any, name: str) -> Any:
        """Return those rows of a vector, or None for None."""
        return None if values is None else as_vector(values, name, self.n_given)[self.positions]

    def group_keys(self, groups: Any) -> Array | None:
        """Return a hash of each of those rows' group, so that the model need keep no names."""
        if groups is None:
            return None
        names, codes = encode(groups, "groups", self.n_given)
        return hashed(names)[codes[self.positions]]


def hashed(names: Array) -> Array:
    """Return a key for each name, whether it is typed as text or as a number."""
    texts = np.array([without_point_zero(str(name)) for name in names.tolist()], object)
    return pd.util.hash_array(texts).view(np.int64)


def read_labelled(y: Any, sample_weight: Any, n_rows: int, model: str) -> Labelled:
    """Leave out the rows that have no target, or no weight."""
    if y is None:
        raise ValueError(f"{model} requires y to be passed, but the target y is None.")
    y = as_vector(y, "y", n_rows)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if not (known := ~pd.isna(y)).any():
        raise ValueError("y holds only None or NaN, so no row has a target.")
    weights = np.ones(n_rows)
    if sample_weight is not None:
        given = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
        weights = as_vector(given, "sample_weight", n_rows).astype(float)
        if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise ValueError(
                f"sample_weight must be finite and not negative; row {bad.argmax()} has "
                f"{weights[bad.argmax()]}."
            )
    positions = np.flatnonzero(known & (weights > 0))
    if not len(positions):
        raise ValueError("sample_weight is zero for every row that has a target.")
    if not known.all() and y.dtype == object:  # the gaps alone made them objects
        kept = as_vector(y[positions].tolist(), "y", len(positions))
    else:
        kept = y[positions]
    weights = weights[positions] / (peak := weights.max())
    scale = None if sample_weight is None else float(peak * weights.mean())
    return Labelled(positions, kept, weights / weights.mean(), int((~known).sum()), n_rows, scale)


def read_numbers(y: Array, positions: Array) -> Array:
    """Return targets as floats, or name the first that is no usable number."""
    values = np.asarray(
        pd.to_numeric(
            pd.Series(y, dtype=y.dtype if y.dtype.kind in "biuf" else object), errors="coerce"
        ),
        float,
    )
    if (bad := ~(np.abs(values) <= LARGEST_VALUE)).any():
        raise ValueError(
            f"y must hold finite numbers up to {LARGEST_VALUE:g}, but row "
            f"{positions[bad.argmax()]} holds {quote([y[bad.argmax()]])}. "
            "For classes, use AutoClassifier."
        )
    return values

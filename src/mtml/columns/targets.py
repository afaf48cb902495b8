"""Tell a target that is a number from one that names classes."""

import re
from typing import Any

import numpy as np
import pandas as pd

from mtml.columns.codes import learn_codes
from mtml.columns.numbers import are_numbers, find_units, guess_numbers
from mtml.columns.values import typed_numbers, words
from mtml.compute.arrays import Array

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_MANY = 15  # distinct whole numbers


def is_measurement(labels: Any) -> bool:
    """Say whether labels, as numbers or as text, are amounts and not the codes of classes."""
    known = np.sort(_as_numbers(pd.Series(labels)))
    known = known[np.isfinite(known)]
    known = known[~learn_codes(known).mark(known)]
    values, counts = np.unique(known, return_counts=True)
    n_values, n_rows, n_single = len(values), counts.sum(), np.count_nonzero(counts == 1)
    n_fractions = np.count_nonzero(values != np.round(values))
    if n_fractions > min(10, max(5, n_values / 2)):
        return True
    if n_single >= 0.8 * n_rows and (n_fractions or n_values > 5):
        return True
    if n_values >= _MANY and _are_counts(values, counts):
        return True
    # Classes are numbered without gaps, or else each of them recurs.
    numbered = not n_fractions and n_values > 0 and np.ptp(values) < n_values
    many = n_values >= 20 and n_values >= min(n_rows / 5, 200)
    return bool(many and not numbered and n_single >= n_values / 4)


def as_integers(cells: pd.Series) -> pd.Series:
    """Return names as integers if that loses nothing (007 is not 7), and else as they are."""
    texts, codes = words(cells)
    if not all(_INTEGER.fullmatch(text) for text in texts if text):
        return cells
    values = np.array([int(text.partition(".")[0]) if text else None for text in texts], object)
    return pd.Series(values[codes], cells.index, name=cells.name).infer_objects()


def _are_counts(values: Array, counts: Array) -> bool:
    """Say whether numbers lie close together, and thin out or start where no numbering does."""
    span = np.ptp(values)
    if len(values) < 0.4 * span:
        return False
    if len(values) >= 20 and 1 < values[0] < 100:
        return True
    whole = np.bincount(np.rint(values - values[0]).astype(int), counts)
    thin = min(whole[-len(whole) // 4 :].mean(), 1.2 * whole[-3:].mean()) < whole.mean() / 2
    # Classes of unequal size may end thinly too, but not by degrees.
    logs = np.log1p(whole)
    return bool(thin and (np.diff(logs).var() < 1.3 * logs.var() or whole.max() < 3 * whole.mean()))


def _as_numbers(cells: pd.Series) -> Array:
    """Return a number for each cell, or none at all if the cells are names."""
    if (values := typed_numbers(cells)) is not None:
        return values
    read = words(cells)
    unit = min(find_units(counts := read.counts()), default="")
    return guess_numbers(read.texts, unit)[read.codes] if are_numbers(counts, unit) else np.zeros(0)

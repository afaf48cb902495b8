"""Find the columns that give the target away on their own."""

import numpy as np
from scipy.stats import rankdata

from mtml.compute.arrays import Array, ranks_of

_LEFT = 0.04  # of the mistakes that are made without the column
_FEWEST_MISTAKES, _FEWEST_ROWS = 15, 20
_UNEXPLAINED = 0.002  # of a number's variance within tasks


def give_classes_away(values: Array, nominal: Array, labels: Array, tasks: Array) -> Array:
    """Mark the columns by which rows sort into their classes.

    Rows must be distinct and in no meaningful order. An empty cell is NaN, and so a value of its
    own: a column may be filled in for one class only.
    """
    by_task = np.argsort(tasks, kind="stable")
    blind = np.count_nonzero((np.diff(labels[by_task]) != 0) & (np.diff(tasks[by_task]) == 0))
    blind -= (needed := len(np.unique(labels)) - 1)
    if blind < _FEWEST_MISTAKES:
        return np.zeros(values.shape[1], bool)
    order = np.argsort(values.T, kind="stable")
    changes = np.diff(labels[order]) != 0
    mistakes = changes.sum(axis=1) - needed
    for column in np.flatnonzero(nominal):  # levels have no order, so only equal ones compare
        equal = np.diff(np.nan_to_num(values[order[column], column], nan=-1)) == 0
        if equal.mean() > 2 / 3:
            mistakes[column] = np.count_nonzero(changes[column] & equal)
    return mistakes <= _LEFT * blind


def give_numbers_away(values: Array, nominal: Array, y: Array, tasks: Array) -> Array:
    """Mark the columns that rank the rows as the target does, or whose levels settle it."""
    found, ranks = np.zeros(values.shape[1], bool), rankdata(y)
    ranked = rankdata(np.nan_to_num(values, nan=np.inf), axis=0)  # empty cells come last
    for column in range(values.shape[1]):
        known = ~np.isnan(values[:, column])
        if (n := np.count_nonzero(known)) < max(_FEWEST_ROWS, len(y) / 2):
            continue
        own = ranked[known, column]
        target = ranks if n == len(y) else rankdata(y[known])
        if nominal[column]:
            levels = ranks_of(own)
            left = _scatter(target, levels) if levels.max() < n / 3 else np.inf
        else:
            left = min(np.square(target - own).sum(), np.square(n + 1 - target - own).sum())
        found[column] = left < _UNEXPLAINED * _scatter(target, tasks[known])
    return found


def _scatter(values: Array, groups: Array) -> float:
    """Return the sum of squares about each group's mean."""
    means = np.bincount(groups, values) / np.bincount(groups).clip(min=1)
    return float(np.square(values - means[groups]).sum())

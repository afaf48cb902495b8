"""Decide which classes belong to some tasks alone, and so are never given to another."""

import numpy as np

from mtml.compute.arrays import Array, Matrix, ranks_of

_CHANCE = 0.05
_UNMET = 0.01  # the share of rows that are their task's only one of a class that others have


def private_classes(table: Matrix) -> Array:
    """Mark the classes that a task is not given unless its own rows have them.

    That is all of them, unless the rows show that tasks draw on one set of classes. Even then, a
    class is private if it keeps to one task more closely than chance would have it. `table` is
    sparse, and counts each task's rows of each class.
    """
    cells, n_classes = table.tocoo(), table.shape[1]
    owners, classes, counts = ranks_of(cells.row), cells.col, cells.data
    sizes = np.bincount(owners, counts)
    n_tasks, n_rows, reach = (
        np.bincount(classes, weights, n_classes) for weights in (None, counts, sizes[owners])
    )
    lone = n_tasks == 1
    if len(sizes) == 1 or (np.count_nonzero(n_tasks) == 2 and (n_tasks > 1).any()):  # yes or no
        return np.zeros(n_classes, bool)
    by_chance = (reach / sizes.sum()) ** n_rows  # that all its rows fall in the tasks that have it
    if np.minimum(1 - by_chance, n_rows / 4)[lone].sum() > np.count_nonzero(n_tasks > 1):
        return np.ones(n_classes, bool)

    # Tasks that each chose a few classes from a long list lack many that they would have met, and
    # have no stray row of any (Good and Turing's estimate of meeting a new one).
    rates = (n_rows / reach.clip(min=1)).clip(max=0.999)
    lengths, repeats = np.unique(sizes, return_counts=True)
    expected = repeats @ (1 - (1 - rates) ** lengths[:, None]).sum(axis=1)
    lacking = expected - (1 - (1 - rates[classes]) ** sizes[owners]).sum()
    strays = np.count_nonzero((counts == 1) & ~lone[classes])
    if lacking > (n_tasks - 1).clip(min=0).sum() and strays < _UNMET * sizes.sum():
        return np.ones(n_classes, bool)
    return lone & (n_rows >= 3) & (by_chance < _CHANCE)

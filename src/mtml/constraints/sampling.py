"""Pairs and rows that labels give without a neighbour search."""

from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array, Matrix, bounds_of, spans
from mtml.constraints.operator import PairOperator
from mtml.constraints.problem import Problem

_LEAST_IN_CLASS = 10


class Pairs(NamedTuple):
    """A list of pairs, each similar (sign 1) or dissimilar (sign −1), with a weight."""

    pairs: PairOperator
    signs: Array
    weights: Array


def make_pairs(problem: Problem, X: Matrix, rows: Array, similar: Array) -> Pairs:
    """Return the operator for `rows`, of shape (pairs, 2), which are sorted by their first row."""
    first, second = rows.T.copy()
    signs = np.where(similar, 1, -1).astype(np.int8)
    pairs = PairOperator(X, problem.bounds, first, second[None])
    return Pairs(pairs, signs, problem.term_weights(first))


def all_pairs(problem: Problem, per_row: int, rng: np.random.Generator) -> Array:
    """Return every pair within a group, or a random `per_row` a row where there would be more.

    The choice does not depend on the rows' values or labels.
    """
    found = []
    for group in spans(problem.group_bounds):
        size = group.stop - group.start
        if size - 1 <= 2 * per_row:
            first, second = np.triu_indices(size, 1)
        else:
            first = np.repeat(np.arange(size), per_row)
            second = (first + rng.integers(1, size, len(first))) % size
        found.append(group.start + np.c_[first, second])
    return np.vstack(found)


def stratified_rows(problem: Problem, most: int, rng: np.random.Generator) -> Array:
    """Return the ascending positions of at most so many rows of each task.

    Classes keep their proportions, but each first gets ten distinct rows, so that a rare one is
    not lost. Where that is too many, some classes get their ten and the others none.
    """
    classes, originals = problem.classes, problem.originals
    order = np.lexsort((rng.random(len(classes)), ~originals, classes))
    ranks = np.argsort(order) - bounds_of(classes, 0)[classes]
    sizes = np.bincount(classes)
    luck, has_mates = rng.random(len(sizes))[classes], np.bincount(classes, originals)[classes] > 1
    is_first = (ranks < min(_LEAST_IN_CLASS, most // 2)) & originals & has_mates
    turns = np.where(is_first, -1 - luck, (ranks + luck) / sizes[classes])
    kept = [
        rows.start + np.argsort(turns[rows], kind="stable")[:most] for rows in spans(problem.bounds)
    ]
    return np.sort(np.concatenate(kept))


class ClassSampler:
    """Draws random rows of an anchor's own class, or of the other classes in its group."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        classes, self.rng = problem.classes, rng
        self._order = np.argsort(classes, kind="stable")  # classes are numbered group by group
        self._position = np.argsort(self._order)
        bounds, group_bounds = bounds_of(classes, 0), problem.group_bounds
        groups = np.searchsorted(group_bounds, np.arange(len(classes)), side="right") - 1
        self._class_start, self._group_start = bounds[classes], group_bounds[groups]
        self.n_mates = np.diff(bounds)[classes] - 1
        self.n_others = np.diff(group_bounds)[groups] - self.n_mates - 1

    def mates(self, anchors: Array) -> Array:
        """Return another row of each anchor's class; it must have one."""
        drawn = self._class_start[anchors] + self.rng.integers(self.n_mates[anchors])
        return self._order[drawn + (drawn >= self._position[anchors])]

    def others(self, anchors: Array) -> Array:
        """Return a row of another class for each anchor; there must be one."""
        drawn = self._group_start[anchors] + self.rng.integers(self.n_others[anchors])
        is_beyond = drawn >= self._class_start[anchors]
        return self._order[np.where(is_beyond, drawn + self.n_mates[anchors] + 1, drawn)]

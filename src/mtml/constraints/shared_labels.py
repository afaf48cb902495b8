"""Decide whether a label means the same in every task."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, blocks, thinned
from mtml.compute.rows import group_means, squared_distances
from mtml.constraints.problem import Problem

_MOST_ROWS = 20_000
_MOST_FEATURES = 1024


def labels_are_shared(problem: Problem, setting: str | bool) -> bool:
    """Return `setting`, or for "auto" test whether other tasks' labels predict each task's.

    Each row is given to the nearest class mean twice: among the other tasks' means, and among
    its own task's, computed without it. Labels are shared if the first beats chance by three
    standard errors, and by at least half as much as the second does.
    """
    if not isinstance(setting, str):
        return bool(setting)
    if problem.labels is None or problem.n_tasks == 1:
        return False
    found = agreement(problem, range(problem.n_tasks))
    return found.coverage >= 1 / 4 and found.is_plausible and found.borrowed_gain > 3 * found.error


class Agreement(NamedTuple):
    """Hits above chance with others' class means and with a task's own, over some of its rows."""

    borrowed_gain: float
    own_gain: float
    error: float  # the first gain's standard deviation under chance
    coverage: float  # the share of all rows that could be tested

    @property
    def is_plausible(self) -> bool:
        """Whether others' labels predict at least half as well as a task's own."""
        return self.borrowed_gain > max(self.own_gain / 2, 0)


def agreement(problem: Problem, tasks: Iterable[int]) -> Agreement:
    """Measure how well the other tasks' labels predict those of each of `tasks`."""
    names = problem.names[list(tasks)]
    problem = problem.thinned(_MOST_ROWS)
    assert problem.labels is not None
    X = _standardized(problem)
    counts = np.bincount(problem.labels)
    sums = group_means(X, problem.labels) * counts[:, None]
    totals = np.zeros(4)
    for task in (code for code in problem.codes_of(names) if code >= 0):
        rows = slice(*problem.bounds[task : task + 2])
        present, labels = np.unique(problem.labels[rows], return_inverse=True)
        sizes = np.bincount(labels)
        own = group_means(X[rows], labels)
        elsewhere = counts[present] - sizes
        common = np.flatnonzero(elsewhere)
        if len(common) > 1:
            borrowed = (sums[present] - own * sizes[:, None])[common] / elsewhere[common, None]
            asked = np.isin(labels, common)
            truth = np.searchsorted(common, labels[asked])
            totals += _tally(X[rows][asked], truth, own[common], borrowed)
    borrowed_gain, own_gain, variance, n_tested = totals.tolist()
    return Agreement(borrowed_gain, own_gain, variance**0.5, n_tested / len(problem.rows))


def _standardized(problem: Problem) -> Array:
    """Return dense rows in which no column counts for more because of its units."""
    X = problem.X[problem.rows].astype(np.float64)
    if sparse.issparse(X):
        X = _hashed(X).toarray()
    X = X.clip(*np.quantile(thinned(X, 1000), [0.01, 0.99], axis=0, method="nearest"))
    X -= X[0].copy()  # a constant column becomes exactly zero
    X -= X.mean(axis=0)
    tasks = problem.tasks  # an offset between tasks says nothing about a column's units
    spread = (X - group_means(X, tasks)[tasks]).std(axis=0)
    spread = np.where(spread > 1e-9 * X.std(axis=0), spread, np.inf)
    X /= spread
    return _hashed(X) if X.shape[1] > _MOST_FEATURES else X


def _hashed(X: Matrix) -> Matrix:
    """Add columns up at random into fewer, which barely changes distances."""
    rng, n_features = np.random.default_rng(0), X.shape[1]
    places = np.arange(n_features), rng.permutation(n_features) % min(n_features, _MOST_FEATURES)
    return X @ sparse.csr_array((rng.choice([-1.0, 1.0], n_features), places))


def _tally(X: Array, labels: Array, own: Array, borrowed: Array) -> Array:
    """Return both rules' hits above chance, the first's variance under chance, and the rows."""
    sizes = np.bincount(labels)
    # Centring removes what the tasks' offsets differ by.
    borrowed = borrowed - borrowed.mean(axis=0) + own.mean(axis=0)
    # Leaving a row out moves its own class's mean away from it.
    stretch = (sizes / np.maximum(sizes - 1, 1)) ** 2
    alone = np.where(sizes == 1, np.inf, 0)
    guesses, own_guesses = np.empty((2, len(X)), np.intp)
    for block in blocks(len(X), len(own)):
        guesses[block] = squared_distances(X[block], borrowed).argmin(axis=1)
        left_out, truth = squared_distances(X[block], own), labels[block]
        cells = np.arange(len(truth)), truth
        left_out[cells] = left_out[cells] * stretch[truth] + alone[truth]
        own_guesses[block] = left_out.argmin(axis=1)
    chance = sizes / len(X)
    gains = [(found == labels).sum() - chance[found].sum() for found in (guesses, own_guesses)]
    return np.array([*gains, (chance * (1 - chance))[guesses].sum(), len(X)])

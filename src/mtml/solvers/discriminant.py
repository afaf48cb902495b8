"""Multitask linear discriminants, in closed form."""

import numpy as np
from scipy.linalg import cho_solve

from mtml.compute.arrays import Array
from mtml.compute.rows import group_means

_LARGEST_RATIO = 8.0


def default_shrinkage(size: int, n_rows: float) -> float:
    """Return how far to shrink a covariance towards a sphere: more with fewer rows a dimension."""
    return float(np.clip(1.3 * np.sqrt(size / (size + n_rows)), 0.1, 0.9))


def between_factor(X: Array, classes: Array, groups: Array, weights: Array) -> Array:
    """Return a factor of the weighted scatter of class means, after centring each group."""
    centred = X - group_means(X, groups)[groups]
    return group_means(centred, classes) * np.sqrt(np.bincount(classes, weights))[:, None]


def discriminants(within: Array, between: Array, shrinkage: float) -> Array:
    """Solve Bv = wWv with vᵀWv = 1, for B = betweenᵀbetween and W = `within`, shrunk.

    Returns the rows √(w/(1 + w))·v, after scaling the largest w to 8: strong directions count
    alike, and weak ones fade out.
    """
    sphere = np.trace(within) / len(within) or 1.0
    shrunk = (1 - shrinkage) * within
    shrunk[np.diag_indices(len(within))] += shrinkage * sphere
    solved = cho_solve((np.linalg.cholesky(shrunk).T, False), between.T, check_finite=False)
    ratios, vectors = np.linalg.eigh(between @ solved)
    kept = np.flatnonzero(ratios > max(1e-9 * ratios[-1], 0))[::-1]
    scaled = _LARGEST_RATIO * ratios[kept] / ratios[-1]
    return (solved @ vectors[:, kept] * np.sqrt(scaled / (1 + scaled) / ratios[kept])).T

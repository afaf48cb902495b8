"""The coordinates in which the bases' prior is isotropic, and the training rows in them."""

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.rows import group_means
from mtml.constraints.folds import deal
from mtml.constraints.problem import Problem
from mtml.fitting.coordinates import Coordinates, centred_blocks, centred_rows

_FOLDS = 10
# Idle axes together keep this share of the prior variance of the telling ones, and at least that
# of so many axes, so that the posterior can still turn away from the axes that the labels chose.
_IDLE_SHARE, _IDLE_AXES = 0.75, 8


def make_projection(problem: Problem, whiten: bool, rectified: bool) -> Array:
    """Return the map from the user's units, of shape (size, features)."""
    space = Coordinates.of(problem, np.float32)
    space = space.whitened(problem) if whiten else space
    if not rectified:
        return space.lift(np.eye(space.X.shape[1]))
    # The axes are principal ones, so that HMC can give each a step of its own.
    X = space.X - group_means(space.X, problem.groups)[problem.groups].astype(np.float32)
    total = (X.T @ X).astype(float)
    if not whiten or problem.labels is None:
        return space.lift(np.linalg.eigh(total)[1].T)
    # An axis counts by the share of its variance that lies between classes. Otherwise the prior's
    # mass on many idle axes drowns the few that tell near classes apart.
    centres = group_means(X, problem.classes).astype(float)
    scatter = (centres.T * np.bincount(problem.classes)) @ centres
    axes = np.linalg.eigh(scatter + 0.01 * total)[1]  # or rounding would choose the idle axes
    between = ((scatter @ axes) * axes).sum(axis=0).clip(min=0)
    within = max(np.trace(total) - between.sum(), 1e-6 * np.trace(total)) / len(total)
    gains = between / (between + within)
    floor = np.sqrt(max(_IDLE_SHARE * (gains**2).sum(), _IDLE_AXES) / len(gains))
    return space.lift((axes * np.maximum(gains, floor)).T)


def project_rows(problem: Problem, projection: Array) -> Array:
    """Return the centred rows in the projection's coordinates."""
    X = np.empty((len(problem.rows), len(projection)), np.float32)
    for rows, block in centred_blocks(problem, clip=True):
        X[rows] = block @ projection.T
    return X


def project_held_out(problem: Problem, projection: Array, whiten: bool) -> Array:
    """Return each row where it would lie had the projection never seen it or its label.

    A projection flatters the rows that it was made from, and on wide data it separates the classes
    of pure noise. So each fold is mapped by a projection of the other folds, turned to face the
    same way (pre-validation; Tibshirani and Efron). The evidence then looks like new rows.
    """
    X, whole = centred_rows(problem), make_projection(problem, whiten, rectified=True)
    folds = deal(problem.groups, problem.copies, _FOLDS, np.random.default_rng(0))
    held_out = (seen := X @ whole.T).copy()
    for fold in np.unique(folds):
        rest = problem.subset(np.flatnonzero(folds != fold))
        if np.diff(rest.copies)[np.diff(rest.groups) == 0].any():  # equal rows have no axes
            own = make_projection(rest, whiten, rectified=True)
            left, _, right = np.linalg.svd(own @ whole.T, full_matrices=False)  # Procrustes
            held_out[folds == fold] = X[folds == fold] @ own.T @ left @ right
    if np.ptp(held_out, axis=0).max() < 1e-4 * np.ptp(seen, axis=0).max():
        held_out = seen  # rows that share no column, such as one-hot ids, say nothing of each other
    # After a warm start on other rows, `projection` is still the first fit's.
    return (held_out @ np.linalg.lstsq(whole.T, projection.T)[0]).astype(np.float32)

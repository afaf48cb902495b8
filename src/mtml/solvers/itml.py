"""ITML (Davis et al.): stay near the identity, in the log-determinant divergence.

The slack variables have a closed form. With r = d²/bound, a similar pair with r > 1, or a
dissimilar one with r < 1, costs r − log r − 1, so what is left is smooth and unconstrained:

    tr M − log det M − d + gamma · Σ cost.

This has the optimum of the paper's cyclic projections, and runs as matrix products.
"""

from dataclasses import replace

import numpy as np

from mtml.compute.arrays import Array
from mtml.constraints.sampling import Pairs
from mtml.solvers.descent import Solution, Tick, minimize_factor


def solve_itml(
    given: Pairs, bounds: tuple[float, float], gamma: float, tol: float, max_iter: int, tick: Tick
) -> Solution:
    """Return M. `bounds` holds the squared distances for similar and for dissimilar pairs."""
    pairs, size = given.pairs, given.pairs.X.shape[1]
    limits = np.where(given.signs > 0, *bounds)
    weights = gamma * given.weights
    # Optimising L·root, with root² the objective's rough curvature, evens out the directions.
    spread = pairs.scatters(pairs.laplacian((weights / limits)[None]))[0]
    values, vectors = np.linalg.eigh(np.eye(size) + spread)
    inverse_root = vectors.T / np.sqrt(values)[:, None]

    def objective(scaled: Array) -> tuple[float, Array]:
        factor = scaled @ inverse_root
        Z = pairs.embed(factor.astype(pairs.X.dtype))
        ratios = (pairs.distances(Z)[0] / limits).clip(min=1e-300)
        ratios[given.signs * (ratios - 1) < 0] = 1
        value = np.square(factor).sum() - 2 * np.linalg.slogdet(factor)[1] - size
        value += weights @ (ratios - np.log(ratios) - 1)
        pull = (pairs.laplacian((weights * (1 - 1 / ratios) / limits)[None]) @ Z).T @ pairs.X
        return float(value), 2 * (factor - np.linalg.inv(factor).T + pull) @ inverse_root.T

    _, found = minimize_factor(objective, np.diag(np.sqrt(values)), tol, max_iter, tick)
    return replace(found, matrices=inverse_root.T @ found.matrices @ inverse_root)

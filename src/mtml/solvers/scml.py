"""SCML and mt-SCML (Shi, Bellet and Sha): M_t = Σ_i W_ti b_i b_iᵀ, for fixed directions b_i.

Minimise the mean of [1 − margin]₊ plus beta · Σ_i ‖W_·i‖ over W ≥ 0.
"""

from dataclasses import replace
from math import ceil

import numpy as np
from sklearn.cluster import KMeans

from mtml.compute.arrays import Array, codes_of, rows_by_code, thinned
from mtml.compute.rows import group_means, squared_norms
from mtml.constraints.triplets import Triplets
from mtml.solvers.descent import Tick
from mtml.solvers.discriminant import discriminants

_BATCH_STARS = 64
_CHECKS = 10
_CLUSTERED_ROWS = 5000


def local_directions(X: Array, labels: Array, count: int, rng: np.random.Generator) -> Array:
    """Return about `count` unit LDA directions, fitted around k-means centres of distinct rows."""
    members = [rows for _, rows in rows_by_code(labels)]
    each = min(len(members) - 1, X.shape[1])
    if each == 0:
        return X[:0]
    sample = thinned(X, _CLUSTERED_ROWS)
    n_centres = min(ceil(count / (2 * each)), len(np.unique(sample, axis=0)))
    centres = KMeans(n_centres, n_init=1, max_iter=20, random_state=rng.integers(2**31)).fit(sample)
    norms, directions = squared_norms(X), []
    for centre in centres.cluster_centers_:
        distances = norms - 2 * X @ centre
        nearest = [rows[np.argsort(distances[rows])] for rows in members]
        for size in (20, 50 if X.shape[1] > 50 else 10):
            local = [rows[:size] for rows in nearest]
            codes = np.repeat(np.arange(len(local)), [len(rows) for rows in local])
            directions.append(_discriminants(X[np.concatenate(local)].astype(float), codes, each))
    return np.vstack(directions)


def _discriminants(X: Array, codes: Array, count: int) -> Array:
    means = group_means(X, codes)
    residuals, gaps = X - means[codes], means - X.mean(axis=0)
    # A neighbourhood has few rows, so its covariance is shrunk.
    directions = discriminants(residuals.T @ residuals, gaps, 0.5)[:count]
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def scml_objective(triplets: Triplets, weights: Array, beta: float) -> float:
    """Return the objective, for triplets whose rows hold their projections on the directions."""
    pairs = triplets.pairs
    scales = np.sqrt(weights).astype(pairs.X.dtype)
    used = scales.any(axis=0)
    distances = pairs.distances(pairs.X[:, used] * scales[:, used][codes_of(pairs.row_bounds)])
    losses = (1 - triplets.margins(distances)).clip(min=0).sum(axis=(0, 1))
    loss = losses @ triplets.weights / triplets.counts.sum()
    return float(loss + beta * np.linalg.norm(weights, axis=0).sum())


def solve_scml(
    triplets: Triplets,
    beta: float,
    gamma: float,
    max_iter: int,
    rng: np.random.Generator,
    tick: Tick,
) -> tuple[Array, float]:
    """Run regularised dual averaging on minibatches, and return the best W and its objective."""
    pairs = triplets.pairs
    n_stars = len(pairs.anchors)
    total = np.zeros((pairs.n_tasks, pairs.X.shape[1]))
    unit = triplets.weights * n_stars / (_BATCH_STARS * triplets.counts.sum())
    weights = best = np.zeros_like(total)
    least = scml_objective(triplets, best, beta)
    for step in range(1, max_iter + 1):
        stars = np.sort(rng.integers(n_stars, size=_BATCH_STARS))
        batch = replace(triplets, pairs=pairs.some(stars))
        squares, owners = pairs.X[batch.pairs.others], pairs.owners[stars]
        squares -= pairs.X[batch.pairs.anchors]
        squares *= squares
        distances = np.einsum("sab,ab->sa", squares, weights[owners].astype(squares.dtype))
        gains = np.einsum("sa,sab->ab", batch.spread(batch.margins(distances) < 1), squares)
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        total[owners[starts]] += np.add.reduceat(gains * unit[stars, None], starts)

        # Clipping comes before shrinking; the other order is not the exact minimiser.
        mean = total.clip(min=0) / step
        shrink = 1 - beta / np.linalg.norm(mean, axis=0).clip(min=beta)
        weights = np.sqrt(step) / gamma * shrink * mean
        due = step == max_iter or step % ceil(max_iter / _CHECKS) == 0
        if due and (value := scml_objective(triplets, weights, beta)) < least:
            best, least = weights, value
        tick()
    return best, least

"""LORETA (Shalit et al.) and FRML (Lim and Lanckriet): stochastic steps among rank-k matrices."""

import numpy as np
from scipy.special import digamma

from mtml.compute.arrays import Array
from mtml.constraints.sampling import ClassSampler
from mtml.solvers.descent import Tick
from mtml.solvers.retractions import retract


def take_step(U: Array, gaps: Array, rates: Array) -> Array:
    """Move UUᵀ by Σ rate·δδᵀ over the rows δ of `gaps`, shortened to where the retraction holds."""
    gram = U.T @ U
    gram.flat[:: len(gram) + 1] += 1e-10 * np.trace(gram)  # useless directions shrink towards zero
    inside = np.linalg.solve(gram, U.T @ gaps.T)  # U⁺E
    reach = np.abs(np.linalg.eigvals((inside.T @ inside) * rates)).max()
    return retract(U, inside, gaps.T, np.diag(rates / max(1, reach)))


def loreta(U: Array, X: Array, triplets: Array, rate: float, tick: Tick) -> Array:
    """Visit the triplets (anchor, near, far) in order, and step on each that is violated."""
    for index, (anchor, *others) in enumerate(triplets.tolist()):
        gaps = X[others] - X[anchor]
        near, far = np.square(gaps @ U).sum(axis=1)
        if far - near < 1:
            U = take_step(U, gaps, rate * (1 - index / len(triplets)) * np.array([-1.0, 1.0]))
        tick()
    return U


def warp_weights(n_others: Array, n_draws: Array) -> Array:
    """Return h(⌊N/s⌋)/h(N), h the harmonic numbers: 1 if the first of the draws violated."""
    part, whole = digamma(np.array([n_others // n_draws, n_others]) + 1) + np.euler_gamma
    return part / whole


def frml_step(
    U: Array,
    X: Array,
    sampler: ClassSampler,
    anchors: Array,
    most_draws: int,
    pull: float,
    rate: float,
) -> Array:
    """Take one step on a few anchors, weighting each violation by its estimated rank."""
    near = X[sampler.mates(anchors)] - X[anchors]
    far = X[sampler.others(np.repeat(anchors, most_draws))].reshape(len(anchors), most_draws, -1)
    far -= X[anchors, None]
    n_others = sampler.n_others[anchors]
    violated = np.square(far @ U).sum(axis=2) < 1 + np.square(near @ U).sum(axis=1, keepdims=True)
    violated &= np.arange(most_draws) < n_others[:, None]
    first = violated.argmax(axis=1)
    push = (1 - pull) * violated.any(axis=1) * warp_weights(n_others, first + 1)
    gaps = np.vstack([far[np.arange(len(anchors)), first], near])
    return take_step(U, gaps, rate / len(anchors) * np.concatenate([push, -push - pull]))

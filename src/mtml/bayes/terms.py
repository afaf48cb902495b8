"""Likelihoods of pairs and triplets, as functions of statistics that are linear in the metrics.

Linearity is what the samplers use: they cache the statistics of each basis, and try new weights,
or new points on an ellipse, without a matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mtml.compute.arrays import Array, thinned
from mtml.constraints.operator import PairOperator
from mtml.constraints.triplets import Triplets
from mtml.core.state import stored

_MOST_ENTRIES_PER_PAIR = 16
_FREE_ENTRIES = 20_000
_SATURATED = 40.0  # log-odds beyond which a sigmoid is flat; denormal numbers are slow


class Grams:
    """Each task's rows padded to one length, so that all tasks share each matrix product.

    It stands in for the pair operator on small tasks, where sparse matrices are mostly overhead.
    """

    def __init__(self, pairs: PairOperator) -> None:
        sizes = np.diff(pairs.row_bounds)
        self.size = size = int(sizes.max())
        self.X = np.zeros((len(sizes), size, pairs.X.shape[1]), pairs.X.dtype)
        self.X[np.arange(size) < sizes[:, None]] = pairs.X
        first = pairs.row_bounds[pairs.owners]
        self.anchors = pairs.owners * size + pairs.anchors - first
        self.others = pairs.owners * size + pairs.others - first
        self.places = self.anchors * size + pairs.others - first

    def distances(self, Y: Array, weights: Array) -> Array:
        """Return each pair's Σ weight·gap², for Y (tasks, size, k) and weights (tasks, k)."""
        gram = (Y * weights[:, None]) @ Y.mT.copy()
        own = np.diagonal(gram, axis1=1, axis2=2).ravel()
        return own.take(self.others) + own.take(self.anchors) - 2 * gram.take(self.places)

    def pull(self, weights: Array, Y: Array) -> Array:
        """Return LY for the Laplacian with one weight per pair."""
        adjacency = np.zeros((len(Y), self.size, self.size), Y.dtype)
        np.add.at(adjacency.ravel(), self.places.ravel(), weights.astype(Y.dtype).ravel())
        adjacency = adjacency + adjacency.mT
        return (adjacency @ np.ones((self.size, 1), Y.dtype)) * Y - adjacency @ Y


class Gradient(NamedTuple):
    """The log-likelihood, and its derivatives by each task's matrix and by the threshold."""

    value: float
    matrices: Array
    threshold: float


class _OnPairs:
    """A term whose statistics are the squared distances of pairs, of shape (slots, stars)."""

    pairs: PairOperator

    @property
    def owners(self) -> Array:
        return self.pairs.owners

    def statistics(self, matrices: Array) -> Array:
        return self.pairs.distances_under(matrices)

    def basis_statistics(self, basis: Array) -> Array:
        Z = self.pairs.embed(basis)
        return self.pairs.products(Z, Z.copy())  # a copy, as BLAS's symmetric product is slower

    def slopes(self, statistics: Array, threshold: float) -> tuple[float, Array, float]:
        raise NotImplementedError

    def gradient(self, matrices: Array, threshold: float) -> Gradient:
        value, slopes, by_threshold = self.slopes(self.statistics(matrices), threshold)
        return Gradient(value, self.pairs.scatters(self.pairs.laplacian(slopes)), by_threshold)

    def factored_gradient(
        self, factor: Array, weights: Array, threshold: float
    ) -> tuple[float, Array, Array, float]:
        """Return the log-likelihood under A_t = factorᵀ diag(weights[t]) factor, never formed.

        With it come its derivatives by the factor, the weights and the threshold.
        """
        if (grams := self._grams) is not None:
            X = grams.X.reshape(-1, factor.shape[1])
            Y = (X @ factor.T).reshape(len(weights), -1, len(factor))
            value, slopes, by_threshold = self.slopes(grams.distances(Y, weights), threshold)
            pulled = grams.pull(slopes, Y)
            by_weights = np.einsum("tnk,tnk->tk", pulled, Y)
            pulled *= 2 * weights[:, None]
            return value, pulled.reshape(len(X), -1).T @ X, by_weights, by_threshold
        pairs = self.pairs
        sizes, by_weights = np.diff(pairs.row_bounds), np.zeros_like(weights)
        Y, spread = pairs.embed(factor), np.repeat(weights, sizes, axis=0)
        value, slopes, by_threshold = self.slopes(pairs.products(Y * spread, Y), threshold)
        pulled = pairs.laplacian(slopes) @ Y
        by_weights[sizes > 0] = np.add.reduceat(pulled * Y, pairs.row_bounds[:-1][sizes > 0])
        return value, 2 * ((pulled * spread).T @ pairs.X), by_weights, by_threshold

    @cached_property
    def _grams(self) -> Grams | None:
        entries = self.pairs.n_tasks * int(np.diff(self.pairs.row_bounds).max()) ** 2
        are_small = entries <= _FREE_ENTRIES + _MOST_ENTRIES_PER_PAIR * self.pairs.others.size
        return Grams(self.pairs) if are_small else None

    @cached_property
    def spreads(self) -> Array:
        """Each feature's share of the pairs' squared differences, from a sample of them."""
        pairs = self.pairs
        stars = thinned(np.arange(len(pairs.anchors)), 2000)
        gaps = pairs.X[pairs.others[-1, stars]] - pairs.X[pairs.anchors[stars]]
        squares = np.square(gaps).sum(axis=0, dtype=float)
        return squares / max(squares.sum(), 1e-300)


@stored("TripletTerm", "triplets")
@dataclass(eq=False)
class TripletTerm(_OnPairs):
    """Each triplet contributes the factor exp(−[1 − margin]₊)."""

    triplets: Triplets
    is_pair: ClassVar = False

    def __post_init__(self) -> None:
        self.pairs = self.triplets.pairs

    def values(self, statistics: Array, threshold: float) -> Array:
        """Return each star's log-likelihood."""
        return self._values(self.triplets.margins(statistics))

    @cached_property
    def masses(self) -> Array:
        """The summed weight of each star's triplets."""
        return self.triplets.counts * self.triplets.weights

    def slopes(self, statistics: Array, threshold: float) -> tuple[float, Array, float]:
        """Return the log-likelihood, and its derivatives by the distances and the threshold."""
        margins = self.triplets.margins(statistics)
        pull = self.triplets.spread(margins < 1) * self.triplets.weights
        return self._values(margins).sum(), pull, 0.0

    def take(self, stars: Array, boost: Array) -> Self:
        """Return a minibatch of stars, with their weights multiplied by `boost`."""
        weights = self.triplets.weights[stars] * boost
        return type(self)(replace(self.triplets, pairs=self.pairs.gathered(stars), weights=weights))

    def _values(self, margins: Array) -> Array:
        margins -= 1
        return np.minimum(margins, 0, out=margins).sum(axis=(0, 1)) * self.triplets.weights


@stored("PairTerm", "pairs signs weights")
@dataclass(eq=False)
class PairTerm(_OnPairs):
    """A pair is similar with probability sigmoid(threshold − d²)."""

    pairs: PairOperator
    signs: Array  # (slots, stars): 1 if similar, −1 if not, 0 for an unused slot
    weights: Array  # (stars,)
    is_pair: ClassVar = True

    @classmethod
    def of_triplets(cls, triplets: Triplets) -> Self:
        """Read near pairs as similar and far ones as dissimilar."""
        signs = triplets.used.astype(np.int8)
        signs[triplets.n_near :] *= -1
        return cls(triplets.pairs, signs, triplets.weights)

    def values(self, statistics: Array, threshold: float) -> Array:
        """Return each star's log-likelihood."""
        return -self._losses(statistics, threshold)[0].sum(axis=0)

    @cached_property
    def masses(self) -> Array:
        """The summed weight of each star's pairs."""
        return np.abs(self.signs).sum(axis=0) * self.weights

    def slopes(self, statistics: Array, threshold: float) -> tuple[float, Array, float]:
        """Return the log-likelihood, and its derivatives by the distances and the threshold."""
        losses, odds = self._losses(statistics, threshold)
        pull = odds / (1 + odds) * self._factors[2]
        return -losses.sum(dtype=float), pull, -pull.sum(dtype=float)

    def take(self, stars: Array, boost: Array) -> Self:
        """Return a minibatch of stars, with their weights multiplied by `boost`."""
        weights = self.weights[stars] * boost
        return type(self)(self.pairs.gathered(stars), self.signs[:, stars], weights)

    def _losses(self, statistics: Array, threshold: float) -> tuple[Array, Array]:
        """Return each pair's weighted loss, and the odds against its sign."""
        signs, weights, _ = self._factors
        errors = (statistics - float(threshold)) * signs
        capped = errors.clip(-_SATURATED, _SATURATED)
        odds = np.exp(capped)
        return (np.log(1 + odds) + np.maximum(errors - capped, 0)) * weights, odds

    @cached_property
    def _factors(self) -> tuple[Array, Array, Array]:
        signs = self.signs.astype(self.pairs.X.dtype)
        pulls = -signs * self.weights.astype(signs.dtype)
        return signs, np.abs(pulls), pulls


Evidence = Sequence[PairTerm | TripletTerm]

"""Likelihoods of pairs and triplets, as functions of statistics that are linear in the metrics.

Linearity is what the samplers use: they cache the statistics of each basis, and try new weights,
or new points on an ellipse, without a matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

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

    @staticmethod
    def suit(pairs: PairOperator) -> bool:
        """Say whether the tasks' Gram matrices are small beside the number of pairs."""
        entries = pairs.n_tasks * int(np.diff(pairs.row_bounds).max()) ** 2
        return entries <= _FREE_ENTRIES + _MOST_ENTRIES_PER_PAIR * pairs.others.size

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


class Term(Protocol):
    """One kind of evidence. The last axis of its statistics runs over `owners`."""

    @property
    def owners(self) -> Array:
        """The task of each column of the statistics."""

    def statistics(self, matrices: Array) -> Array:
        """Return the statistics under one matrix per task."""

    def basis_statistics(self, basis: Array) -> Array:
        """Return the statistics if every task's matrix were basisᵀbasis."""

    def values(self, statistics: Array, threshold: float) -> Array:
        """Return the log-likelihood of each column of the statistics."""

    def gradient(self, statistics: Array, threshold: float) -> Gradient:
        """Return the log-likelihood and its derivatives."""


class _OnPairs:
    """A term whose statistics are the squared distances of pairs."""

    @property
    def operator(self) -> PairOperator:
        raise NotImplementedError

    @property
    def owners(self) -> Array:
        return self.operator.owners

    def statistics(self, matrices: Array) -> Array:
        return self.operator.distances_under(matrices)

    def basis_statistics(self, basis: Array) -> Array:
        Z = self.operator.embed(basis)
        return self.operator.products(Z, Z.copy())  # a copy, as BLAS's symmetric product is slower

    def slopes(self, statistics: Array, threshold: float) -> tuple[float, Array, float]:
        raise NotImplementedError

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
        pairs = self.operator
        sizes, by_weights = np.diff(pairs.row_bounds), np.zeros_like(weights)
        Y, spread = pairs.embed(factor), np.repeat(weights, sizes, axis=0)
        value, slopes, by_threshold = self.slopes(pairs.products(Y * spread, Y), threshold)
        pulled = pairs.laplacian(slopes) @ Y
        by_weights[sizes > 0] = np.add.reduceat(pulled * Y, pairs.row_bounds[:-1][sizes > 0])
        return value, 2 * ((pulled * spread).T @ pairs.X), by_weights, by_threshold

    @cached_property
    def _grams(self) -> Grams | None:
        return Grams(self.operator) if Grams.suit(self.operator) else None

    @cached_property
    def spreads(self) -> Array:
        """Each feature's share of the pairs' squared differences, from a sample of them."""
        pairs = self.operator
        stars = thinned(np.arange(len(pairs.anchors)), 2000)
        gaps = pairs.X[pairs.others[-1, stars]] - pairs.X[pairs.anchors[stars]]
        squares = np.square(gaps).sum(axis=0, dtype=float)
        return squares / max(squares.sum(), 1e-300)

    def gradient(self, statistics: Array, threshold: float) -> Gradient:
        value, by_distances, by_threshold = self.slopes(statistics, threshold)
        return Gradient(
            value, self.operator.scatters(self.operator.laplacian(by_distances)), by_threshold
        )


@stored("TripletTerm", "triplets")
@dataclass(frozen=True, eq=False)
class TripletTerm(_OnPairs):
    """Each triplet contributes the factor exp(−[1 − margin]₊)."""

    triplets: Triplets

    @property
    def operator(self) -> PairOperator:
        """The pairs."""
        return self.triplets.pairs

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
        return type(self)(
            replace(self.triplets, pairs=self.operator.gathered(stars), weights=weights)
        )

    def _values(self, margins: Array) -> Array:
        margins -= 1
        return np.minimum(margins, 0, out=margins).sum(axis=(0, 1)) * self.triplets.weights


@stored("PairTerm", "pairs signs weights")
@dataclass(frozen=True, eq=False)
class PairTerm(_OnPairs):
    """A pair is similar with probability sigmoid(threshold − d²).

    Attributes
    ----------
    pairs : PairOperator
    signs : ndarray of shape (slots, stars)
        1 if similar, −1 if not, 0 for an unused slot.
    weights : ndarray of shape (stars,)
    """

    pairs: PairOperator
    signs: Array
    weights: Array

    @classmethod
    def of_triplets(cls, triplets: Triplets) -> Self:
        """Read near pairs as similar and far ones as dissimilar."""
        signs = triplets.used.astype(np.int8)
        signs[triplets.n_near :] *= -1
        return cls(triplets.pairs, signs, triplets.weights)

    @property
    def operator(self) -> PairOperator:
        """The pairs."""
        return self.pairs

    def values(self, statistics: Array, threshold: float) -> Array:
        """Return each star's log-likelihood."""
        logits = self.signs * (threshold - statistics)
        terms = np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits)))
        return (terms * np.abs(self.signs)).sum(axis=0) * self.weights

    @cached_property
    def masses(self) -> Array:
        """The summed weight of each star's pairs."""
        return np.abs(self.signs).sum(axis=0) * self.weights

    def slopes(self, statistics: Array, threshold: float) -> tuple[float, Array, float]:
        """Return the log-likelihood, and its derivatives by the distances and the threshold."""
        signs, weights, pulls = self._factors
        errors = (statistics - float(threshold)) * signs
        capped = errors.clip(-_SATURATED, _SATURATED)
        odds = np.exp(capped)
        losses = np.log(1 + odds) + np.maximum(errors - capped, 0)
        pull = odds / (1 + odds) * pulls
        return -(losses * weights).sum(dtype=float), pull, -pull.sum(dtype=float)

    @cached_property
    def _factors(self) -> tuple[Array, Array, Array]:
        signs = self.signs.astype(self.pairs.X.dtype)
        pulls = -signs * self.weights.astype(signs.dtype)
        return signs, np.abs(pulls), pulls

    def take(self, stars: Array, boost: Array) -> Self:
        """Return a minibatch of stars, with their weights multiplied by `boost`."""
        return type(self)(
            self.pairs.gathered(stars), self.signs[:, stars], self.weights[stars] * boost
        )


Evidence = Sequence[PairTerm | TripletTerm]


@dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of every term, with the linear operations that keep them valid."""

    parts: list[Array]
    owners: list[Array]

    def __add__(self, other: Self) -> Self:
        return replace(self, parts=[a + b for a, b in zip(self.parts, other.parts, strict=True)])

    def __mul__(self, weights: Array | float) -> Self:
        """Scale by one number, or by one for each task."""
        factors = np.asarray(weights, self.parts[0].dtype)
        pairs = zip(self.parts, self.owners, strict=True)
        return replace(
            self, parts=[part * (factors[own] if factors.ndim else factors) for part, own in pairs]
        )


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The product of several terms."""

    terms: Sequence[Term]
    n_tasks: int

    def statistics(self, matrices: Array) -> Statistics:
        """Return the statistics under one matrix per task, or under one for all."""
        matrices = np.broadcast_to(matrices, (self.n_tasks, *matrices.shape[-2:]))
        return self._join([term.statistics(matrices) for term in self.terms])

    def basis_statistics(self, basis: Array) -> Statistics:
        """Return the statistics if every task's matrix were basisᵀbasis."""
        return self._join([term.basis_statistics(basis) for term in self.terms])

    def values(self, statistics: Statistics, threshold: float) -> Array:
        """Return each task's log-likelihood."""
        total = np.zeros(self.n_tasks)
        for term, part in zip(self.terms, statistics.parts, strict=True):
            total += np.bincount(term.owners, term.values(part, threshold), self.n_tasks)
        return total

    def gradient(self, matrices: Array, threshold: float) -> Gradient:
        """Return the total log-likelihood and its derivatives."""
        parts = [term.gradient(term.statistics(matrices), threshold) for term in self.terms]
        return Gradient(*(sum(field[1:], field[0]) for field in zip(*parts, strict=True)))

    def _join(self, parts: list[Array]) -> Statistics:
        return Statistics(parts, [term.owners for term in self.terms])

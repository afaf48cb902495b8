"""The product of several terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mtml.bayes.firefly import FireflyTerm
from mtml.bayes.model import State
from mtml.bayes.terms import Gradient, PairTerm, TripletTerm
from mtml.compute.arrays import Array

Terms = Sequence[PairTerm | TripletTerm | FireflyTerm]


@dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of every term, with the linear operations that keep them valid."""

    terms: Terms
    parts: list[Array]  # the last axis of each runs over its term's `owners`

    @classmethod
    def of(cls, terms: Terms, state: State) -> Self:
        """Return the statistics under each task's matrix."""
        matrices = state.matrices()
        return cls(terms, [term.statistics(matrices) for term in terms])

    @classmethod
    def of_basis(cls, terms: Terms, basis: Array) -> Self:
        """Return the statistics if every task's matrix were basisᵀbasis."""
        return cls(terms, [term.basis_statistics(basis) for term in terms])

    def __add__(self, other: Self) -> Self:
        return replace(self, parts=[a + b for a, b in zip(self.parts, other.parts, strict=True)])

    def __mul__(self, weights: Array) -> Self:
        """Scale by one number for each task."""
        factors = weights.astype(self.parts[0].dtype)
        pairs = zip(self.terms, self.parts, strict=True)
        return replace(self, parts=[part * factors[term.owners] for term, part in pairs])

    def values(self, threshold: float) -> Array:
        """Return each task's log-likelihood."""
        pairs, n_tasks = zip(self.terms, self.parts, strict=True), self.terms[0].pairs.n_tasks
        return np.sum([np.bincount(t.owners, t.values(p, threshold), n_tasks) for t, p in pairs], 0)

    def gains(self, more: Self, threshold: float) -> Array:
        """Return what each task's log-likelihood would gain from an addition to its metric."""
        return (self + more).values(threshold) - self.values(threshold)


def gradient_of(terms: Terms, matrices: Array, threshold: float) -> Gradient:
    """Return the total log-likelihood and its derivatives."""
    parts = [term.gradient(matrices, threshold) for term in terms]
    return Gradient(*(sum(field[1:], field[0]) for field in zip(*parts, strict=True)))

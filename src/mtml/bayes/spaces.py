"""Each model's continuous parameters as one vector, so that one trajectory moves them all."""

from math import log
from typing import cast

import numpy as np

from mtml.bayes.kernels import half_square
from mtml.bayes.likelihood import Terms, gradient_of
from mtml.bayes.model import Prior, State, mix, outer_products, pull_back
from mtml.bayes.terms import Evidence
from mtml.compute.arrays import Array

# A utility, or the threshold, bears on many constraints at once. Its step is this over the root of
# their summed weight, in prior deviations, and at most 1.
_UTILITY_STEP, _THRESHOLD_STEP = 6.0, 3.5
# Along an axis that holds much of the pairs' spread, the data pins a basis, and steps are shorter.
_STIFFNESS = 2.0
# The step of log S, beside 1 for an entry of a basis. Any less, and each task's scale crawls.
_STRENGTH_UNIT = 0.6


class Continuous:
    """The paper's live bases and log strengths, scaled so that the prior is about a unit sphere."""

    def __init__(self, prior: Prior, terms: Terms, state: State, is_start: bool) -> None:
        self.terms, self.state, self.live = terms, state, state.live
        self.deviations = prior.basis.deviations(state, self.live)
        self.weights = state.weights[:, self.live]
        self.free = state.selected[:, self.live] & (self.live > 0)
        self.shape = (len(self.live), *state.bases.shape[1:])
        self.cut = int(np.prod(self.shape))
        self.unit = prior.size**-0.5 if is_start else _STRENGTH_UNIT  # at first the bases lead

    def pack(self, rng: np.random.Generator) -> Array:
        """Return the state's position."""
        bases, used = self.state.bases[self.live], self.deviations > 0
        entries = bases / np.where(used, self.deviations, 1)
        if not used.all():  # unused rows become free Gaussians that nothing depends on
            entries = np.where(used, entries, rng.standard_normal(self.shape))
        logs = np.log(self.weights[self.free]) / self.unit
        return np.concatenate([entries.ravel(), logs], dtype=bases.dtype)

    def unpack(self, position: Array) -> tuple[Array, Array]:
        """Return the live bases and their weights at a position."""
        weights = self.weights.copy()
        weights[self.free] = np.exp(self.unit * position[self.cut :].astype(float))
        return position[: self.cut].reshape(self.shape) * self.deviations, weights

    def store(self, position: Array) -> None:
        """Move the state to a position."""
        self.state.bases[self.live], weights = self.unpack(position)
        tasks, columns = np.nonzero(self.free)
        self.state.strengths[tasks, self.live[columns]] = weights[self.free]

    def log_density(self, position: Array) -> tuple[float, Array]:
        """Return the log posterior and its gradient."""
        bases, weights = self.unpack(position)
        products, strengths = outer_products(bases), weights[self.free]
        matrices = mix(weights, products)
        value, by_matrices, _ = gradient_of(self.terms, matrices, self.state.threshold)
        by_bases, by_weights = pull_back(by_matrices, weights, bases, products)
        gradient = np.empty_like(position)
        np.multiply(by_bases, self.deviations, out=gradient[: self.cut].reshape(self.shape))
        gradient[: self.cut] -= position[: self.cut]
        gradient[self.cut :] = self.unit * (1 + strengths * (by_weights[self.free] - strengths))
        # log S is the Jacobian of sampling log S.
        log_prior = (np.log(strengths) - strengths**2 / 2).sum() - half_square(position[: self.cut])
        return float(value + log_prior), gradient


def utility_units(evidence: Evidence, n_tasks: int) -> Array:
    """Return the scale at which each task's utilities move, as a column."""
    masses = sum(np.bincount(term.owners, term.masses, n_tasks) for term in evidence)
    return _UTILITY_STEP / np.sqrt(np.maximum(masses, _UTILITY_STEP**2))[:, None]


class Rectified:
    """The bases, the utilities and the log threshold, each at the scale of its own step.

    A weight max(0, u)² has a continuous derivative, so a task takes up or drops a basis by sliding
    through zero, where the paper's model must jump.
    """

    def __init__(self, prior: Prior, evidence: Evidence, state: State, has_threshold: bool) -> None:
        self.prior, self.evidence, self.state = prior, evidence, state
        self.shape, self.cut = state.bases[1:].shape, state.bases[1:].size
        self.centres = prior.selection.centres(state)[:, 1:]
        self.units = utility_units(evidence, len(self.centres))
        mass = max(sum(term.masses.sum() for term in evidence), _THRESHOLD_STEP**2)
        stiffness = sum(term.masses.sum() * term.spreads for term in evidence) / self.shape[0]
        self.strides = (1 / np.sqrt(1 + _STIFFNESS * stiffness)).astype(state.bases.dtype)
        # At 0, the last coordinate is a free Gaussian that nothing depends on.
        self.threshold_unit = has_threshold * _THRESHOLD_STEP / float(mass) ** 0.5

    def pack(self, rng: np.random.Generator) -> Array:
        """Return the state's position. Negative utilities are drawn afresh, which is exact."""
        state, prior, unit = self.state, self.prior, self.threshold_unit
        utilities = prior.selection.utilities(state, rng)[:, 1:] / self.units
        last = log(state.threshold / prior.threshold) / unit if unit else rng.standard_normal()
        entries = state.bases[1:] / (prior.basis.scale * self.strides)
        return np.concatenate([entries, utilities, last], axis=None, dtype=entries.dtype)

    def unpack(self, position: Array) -> tuple[Array, Array, float]:
        """Return the bases, the utilities and the threshold at a position."""
        bases = position[: self.cut].reshape(self.shape) * (self.prior.basis.scale * self.strides)
        utilities = position[self.cut : -1].reshape(self.centres.shape) * self.units
        ratio = float(np.exp(self.threshold_unit * float(position[-1])))
        return bases, utilities, self.prior.threshold * ratio

    def store(self, position: Array) -> None:
        """Move the state to a position."""
        state = self.state
        state.bases[1:], utilities, state.threshold = self.unpack(position)
        state.selected[:, 1:], state.strengths[:, 1:] = utilities > 0, utilities**2

    def log_density(self, position: Array) -> tuple[float, Array]:
        """Return the log posterior and its gradient."""
        bases, utilities, threshold = self.unpack(position)
        roots = np.maximum(utilities, 0)
        factor = bases.reshape(-1, self.shape[2])
        weights = np.repeat(np.square(roots, dtype=bases.dtype), self.shape[1], axis=1)
        parts = [term.factored_gradient(factor, weights, threshold) for term in self.evidence]
        value, by_factor, by_rows, by_threshold = map(sum, zip(*parts, strict=True))
        by_weights = np.reshape(by_rows, (*roots.shape, -1)).sum(axis=2)
        entries, residuals = factor / self.prior.basis.scale, utilities - self.centres
        prior_unit = self.threshold_unit or 1.0
        last = prior_unit * float(position[-1])
        slopes = [
            self.strides * (self.prior.basis.scale * by_factor - entries),
            self.units * (2 * roots * by_weights - residuals),
            self.threshold_unit * threshold * by_threshold - prior_unit * last,
        ]
        gradient = np.concatenate(slopes, axis=None, dtype=position.dtype)
        return value - half_square(entries) - half_square(residuals) - last * last / 2, gradient


def samples_threshold(prior: Prior, terms: Terms) -> bool:
    """Say whether the threshold is free, and any pair bears on it."""
    return not prior.fixed_threshold and any(term.is_pair for term in terms)


def make_space(
    prior: Prior, terms: Terms, state: State, is_start: bool = False
) -> Continuous | Rectified:
    """Return what a trajectory moves, or what the optimiser moves at a chain's start."""
    if not prior.selection.rectified:
        return Continuous(prior, terms, state, is_start)
    has_threshold = samples_threshold(prior, terms) and not is_start
    return Rectified(prior, cast(Evidence, terms), state, has_threshold)  # it has no Firefly

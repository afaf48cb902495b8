"""The rectified model's parameters as one vector, so that one trajectory moves them all.

A weight max(0, u)² has a continuous derivative, so a task takes up or drops a basis by sliding
through zero, where the paper's model must jump.
"""

from math import log

import numpy as np

from mtml.bayes.kernels import half_square
from mtml.bayes.likelihood import Evidence
from mtml.bayes.model import Prior, State
from mtml.compute.arrays import Array

# A utility, or the threshold, bears on many constraints at once. Its step is this over the root of
# their summed weight, in prior deviations, and at most 1.
_UTILITY_STEP, _THRESHOLD_STEP = 6.0, 3.5
# Along an axis that holds much of the pairs' spread, the data pins a basis, and steps are shorter.
_STIFFNESS = 2.0


def utility_units(evidence: Evidence, n_tasks: int) -> Array:
    """Return the scale at which each task's utilities move, as a column."""
    masses = sum(np.bincount(term.owners, term.masses, n_tasks) for term in evidence)
    return _UTILITY_STEP / np.sqrt(np.maximum(masses, _UTILITY_STEP**2))[:, None]


class Rectified:
    """The bases, the utilities and the log threshold, each at the scale of its own step."""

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
        parts = [
            (state.bases[1:] / (prior.basis.scale * self.strides)).ravel(),
            utilities.ravel(),
            [last],
        ]
        return np.concatenate(parts, dtype=state.bases.dtype)

    def unpack(self, position: Array) -> tuple[Array, Array, float]:
        """Return the bases, the utilities and the threshold at a position."""
        return (
            position[: self.cut].reshape(self.shape) * (self.prior.basis.scale * self.strides),
            position[self.cut : -1].reshape(self.centres.shape) * self.units,
            self.prior.threshold * float(np.exp(self.threshold_unit * float(position[-1]))),
        )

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
        value, by_factor, by_rows, by_threshold = (
            sum(f[1:], f[0]) for f in zip(*parts, strict=True)
        )
        by_weights = by_rows.reshape(*roots.shape, -1).sum(axis=2)
        entries, residuals = factor / self.prior.basis.scale, utilities - self.centres
        prior_unit = self.threshold_unit or 1.0
        last = prior_unit * float(position[-1])
        gradient = np.empty_like(position)
        gradient[: self.cut] = (
            self.strides * (self.prior.basis.scale * by_factor - entries)
        ).ravel()
        gradient[self.cut : -1] = (self.units * (2 * roots * by_weights - residuals)).ravel()
        gradient[-1] = self.threshold_unit * threshold * by_threshold - prior_unit * last
        return value - half_square(entries) - half_square(residuals) - last * last / 2, gradient

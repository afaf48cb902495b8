"""The weights of a new task, with every draw's bases held fixed.

In both models a weight is a continuous function of a Gaussian utility, and zero below zero. So one
Hamiltonian sampler serves both.
"""

from functools import partial

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from mtml.bayes.kernels import adapt_step_size, climbed, half_square, hamiltonian
from mtml.bayes.model import MEAN_STRENGTH, SelectionPrior
from mtml.bayes.posterior import Draw, Posterior
from mtml.bayes.spaces import utility_units
from mtml.bayes.terms import Evidence
from mtml.compute.arrays import Array

_CLIMB_STEPS, _SWEEPS = 40, 3  # per draw


def new_task_weights(
    selection: SelectionPrior,
    posterior: Posterior,
    evidence: Evidence,
    descriptor: Array | None,
    rng: np.random.Generator,
) -> list[Array]:
    """Return the new task's weights in each draw, from its descriptor, its constraints or both."""
    if not evidence and descriptor is None:
        return [draw.weights[-1] for draw in posterior.draws]
    found, step_size, count = [], 0.2, 0
    for draw in posterior.draws:
        task = _NewTask(selection, draw, evidence, descriptor)
        utilities = rng.normal(task.centres)
        if evidence and len(draw.slots):
            unit = float(utility_units(evidence, 1)[0, 0])
            at = climbed(0.7 * np.abs(utilities), task.log_density, _CLIMB_STEPS) / unit
            density = partial(task.log_density, unit=unit)
            for _ in range(_SWEEPS):
                at, acceptance, _ = hamiltonian(rng, at, density, step_size)
                step_size, count = adapt_step_size(step_size, acceptance - 0.8, count), count + 1
            utilities = unit * at
        if evidence or selection.rectified:
            found.append(task.weigh(utilities)[0])
        else:  # the paper's own formula: the expected Z·S
            found.append(np.where(draw.slots, MEAN_STRENGTH * ndtr(task.centres), draw.weights[-1]))
    return found


class _NewTask:
    """The posterior of one more task's utilities in one draw."""

    def __init__(
        self, selection: SelectionPrior, draw: Draw, evidence: Evidence, descriptor: Array | None
    ) -> None:
        self.draw, self.evidence, self.rectified = draw, evidence, selection.rectified
        users = (draw.weights[:-1] > 0).sum(axis=0) + selection.shape
        self.centres = ndtri((users / (len(draw.weights) + selection.shape)).clip(min=1e-9))
        if descriptor is not None:
            self.centres = draw.coefficients @ descriptor
        elif self.rectified:
            self.centres = np.zeros(len(users))
        self.lengths = [np.array([t.basis_statistics(B) for B in draw.bases]) for t in evidence]

    def weigh(self, utilities: Array) -> tuple[Array, Array]:
        """Return the weights, and their derivatives. The shared basis keeps its weight."""
        roots = np.maximum(utilities, 0)
        weights, slopes = roots**2, 2 * roots
        if not self.rectified:  # S is as far into a half-normal as u is into its positive part
            log_mass, gaps = np.log(2) + log_ndtr(self.centres), self.centres - roots
            weights = (roots > 0) * np.abs(ndtri_exp(log_ndtr(gaps) - log_mass))
            slopes = (roots > 0) * np.exp((weights**2 - gaps**2) / 2 - log_mass)
        optional = self.draw.slots > 0
        return np.where(optional, weights, self.draw.weights[-1]), optional * slopes

    def log_density(self, position: Array, unit: float = 1.0) -> tuple[float, Array]:
        """Return the log posterior of the utilities `unit` × `position`, and its gradient."""
        (weights, slopes), residuals = self.weigh(unit * position), unit * position - self.centres
        value, gradient = -half_square(residuals), -residuals
        for term, lengths in zip(self.evidence, self.lengths, strict=True):
            distances = np.tensordot(weights.astype(lengths.dtype), lengths, 1)
            own, pulls, _ = term.slopes(distances, self.draw.threshold)
            value, gradient = value + own, gradient + slopes * np.tensordot(lengths, pulls)
        return value, unit * gradient

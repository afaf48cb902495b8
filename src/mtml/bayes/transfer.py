"""The weights of a new task, with every draw's bases held fixed."""

from functools import partial

import numpy as np
from scipy.special import logit

from mtml.bayes.kernels import adapt_step_size, climbed, half_square
from mtml.bayes.likelihood import Evidence, Likelihood
from mtml.bayes.model import MEAN_STRENGTH, Prior, State, predicted_weights
from mtml.bayes.posterior import Draw, Posterior
from mtml.bayes.rectified import utility_units
from mtml.bayes.sweep import flip_selection, leap, slice_strengths
from mtml.compute.arrays import Array

_SWEEPS = 3  # per draw


def new_task_weights(
    prior: Prior,
    posterior: Posterior,
    evidence: Evidence,
    descriptor: Array | None,
    rng: np.random.Generator,
) -> list[Array]:
    """Return the new task's weights in each draw, from its descriptor, its constraints or both."""
    if prior.selection.rectified and (evidence or descriptor is not None):
        return _rectified_weights(posterior, evidence, descriptor, rng)
    found = []
    for draw in posterior.draws:
        weights = draw.weights[-1].copy()
        optional = draw.slots > 0
        chances = ((draw.weights[:-1] > 0).sum(axis=0) + prior.selection.shape) / (
            len(draw.weights) + prior.selection.shape
        )
        if descriptor is not None:
            weights[optional] = predicted_weights(draw.coefficients, descriptor)[optional]
            chances = weights / MEAN_STRENGTH
        if evidence:
            weights = _sample(draw, weights, logit(chances.clip(1e-9, 1 - 1e-9)), evidence, rng)
        found.append(weights)
    return found


def _sample(
    draw: Draw, start: Array, odds: Array, evidence: Evidence, rng: np.random.Generator
) -> Array:
    lead = int(0 not in draw.slots)  # a state's first slot is always the shared basis
    bases = np.pad(draw.bases, ((lead, 0), (0, 0), (0, 0))).astype(evidence[0].operator.X.dtype)
    weights = np.pad(start, (lead, 0))[None]
    odds = np.pad(odds, (lead, 0))
    unused = np.zeros(0)
    state = State(bases, weights > 0, weights, draw.threshold, unused, unused, unused, unused)
    likelihood = Likelihood(evidence, 1)
    for _ in range(_SWEEPS):
        total = likelihood.statistics(state.matrices())
        for basis in range(1, len(bases)):
            fixed = partial(lambda value, task, others: value, odds[basis])
            total = flip_selection(likelihood, state, total, basis, fixed, 1.0, rng)
        slice_strengths(likelihood, state, rng)
    return state.weights[0, lead:]


def _rectified_weights(
    posterior: Posterior, evidence: Evidence, descriptor: Array | None, rng: np.random.Generator
) -> list[Array]:
    found, step_size, count = [], 0.2, 0
    for draw in posterior.draws:
        optional = draw.slots > 0
        centres = (
            np.zeros(len(draw.slots)) if descriptor is None else draw.coefficients @ descriptor
        )
        utilities = centres[optional] + rng.standard_normal(optional.sum())
        if evidence and optional.any():
            unit = float(utility_units(evidence, 1)[0, 0])
            bases = draw.bases[optional].astype(evidence[0].operator.X.dtype)
            cached = [np.stack([term.basis_statistics(B) for B in bases], -1) for term in evidence]
            density = partial(_density, evidence, cached, draw.threshold, centres[optional])
            start = climbed(0.7 * np.abs(utilities), partial(density, unit=1.0)) / unit
            for _ in range(_SWEEPS):
                start, acceptance, _ = leap(rng, start, partial(density, unit=unit), step_size)
                step_size, count = adapt_step_size(step_size, acceptance - 0.8, count), count + 1
            utilities = unit * start
        found.append(np.zeros(len(draw.slots)))
        found[-1][optional] = np.maximum(utilities, 0) ** 2
    return found


def _density(
    evidence: Evidence,
    cached: list[Array],
    threshold: float,
    centres: Array,
    position: Array,
    unit: float,
) -> tuple[float, Array]:
    """Return the log posterior of one task's utilities, `unit` × `position`, and its gradient."""
    roots, residuals = np.maximum(unit * position, 0), unit * position - centres
    value, gradient = -half_square(residuals), -residuals
    for term, lengths in zip(evidence, cached, strict=True):
        flat = lengths.reshape(-1, len(roots))
        distances = (flat @ (roots**2).astype(flat.dtype)).reshape(lengths.shape[:-1])
        own, slopes, _ = term.slopes(distances, threshold)
        value, gradient = value + own, gradient + 2 * roots * (slopes.ravel() @ flat)
    return value, unit * gradient

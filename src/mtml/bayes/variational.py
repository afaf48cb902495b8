"""Stochastic variational inference, with independent factors and minibatches of constraints.

Bases are Gaussian, strengths log-normal and selections Bernoulli. The threshold is a point
estimate. A step costs the same however many constraints there are.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
from scipy.special import digamma, expit, log_ndtr

from mtml.bayes.kernels import Adam
from mtml.bayes.likelihood import Statistics, gradient_of
from mtml.bayes.model import Prior, State, mix, outer_products, probit_log_odds, pull_back
from mtml.bayes.posterior import Record
from mtml.bayes.terms import Evidence
from mtml.compute.arrays import Array
from mtml.core.state import stored

_RATE = 0.05
_N_DRAWS = 100
_UPDATED_BASES = 2  # per step


@stored("Approximation", "template parameters logits rng n_steps")
@dataclass(eq=False)
class Approximation:
    """The factors' parameters."""

    template: State  # gives shapes, the fixed parts of Z and S, and the mean of β
    # The means and log deviations of B in units of its prior scale, the same for log S, and the log
    # of the threshold over its prior median.
    parameters: Array
    logits: Array  # of Z
    rng: np.random.Generator
    n_steps: int = 0

    def split(self, vector: Array) -> list[Array]:
        """Return views of the five parts of a vector like `parameters`."""
        shapes = [*[self.template.bases.shape] * 2, *[self.logits.shape] * 2, (1,)]
        parts = np.split(vector, np.cumsum([np.prod(shape) for shape in shapes[:-1]]))
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def draw(self, prior: Prior, rng: np.random.Generator) -> tuple[State, Array, Array]:
        """Return a random state, and how far its B and log S lie from their means."""
        mean, log_spread, centre, log_width, threshold = self.split(self.parameters)
        basis_noise = np.exp(log_spread) * rng.standard_normal(mean.shape, mean.dtype)
        strength_noise = np.exp(log_width) * rng.standard_normal(centre.shape)
        state = replace(
            self.template,
            bases=prior.basis.scale * (mean + basis_noise),
            strengths=np.exp(centre + strength_noise),
            selected=rng.random(centre.shape) < expit(self.logits),
            threshold=prior.threshold * float(np.exp(threshold[0])),
        )
        state.strengths[:, 0] = self.template.strengths[:, 0]
        return state, basis_noise, strength_noise

    def gradient(self, prior: Prior, batch: Evidence) -> tuple[Array, State]:
        """Return a one-draw estimate of the gradient of the evidence lower bound, and the draw."""
        mean, log_spread, centre, log_width, threshold = self.split(self.parameters)
        state, basis_noise, strength_noise = self.draw(prior, self.rng)
        weights, products = state.weights, outer_products(state.bases)
        _, by_matrices, by_threshold = gradient_of(batch, mix(weights, products), state.threshold)
        by_bases, by_weights = pull_back(by_matrices, weights, state.bases, products)
        by_bases *= prior.basis.scale
        by_logs, variance = by_weights * weights, np.exp(2 * log_width)
        second_moment = np.exp(2 * centre + 2 * variance)
        optional = np.arange(weights.shape[1]) > 0
        parts = [
            by_bases - mean,
            by_bases * basis_noise + 1 - np.exp(2 * log_spread),
            optional * (by_logs + 1 - second_moment),
            optional * (by_logs * strength_noise + 1 - 2 * variance * second_moment),
            (by_threshold * state.threshold - threshold) * (not prior.fixed_threshold),
        ]
        return np.concatenate(parts, axis=None, dtype=mean.dtype), state


def start_approximation(
    prior: Prior, evidence: Evidence, rng: np.random.Generator
) -> Approximation:
    """Return factors centred on a random state: zero means would be a stationary point."""
    state = prior.start(rng, evidence[0].pairs.X.dtype)
    logits = np.where(state.selected, np.inf, -np.inf)
    if prior.selection.fixed is None:
        logits[:, 1:] = 3
    parts = [
        state.bases / prior.basis.scale / 2,
        np.full(state.bases.shape, -1),
        np.log(state.strengths),
        np.full(logits.shape, -2),
        np.zeros(1),
    ]
    parameters = np.concatenate(parts, axis=None, dtype=state.bases.dtype)
    return Approximation(state, parameters, logits, rng)


def optimize(
    start: Approximation,
    prior: Prior,
    evidence: Evidence,
    n_steps: int,
    batch_size: int,
    on_step: Callable[[], None],
    deadline: float,
) -> Approximation:
    """Return the approximation after more steps. The given one is not changed."""
    q = deepcopy(start)
    optimizer = Adam(q.parameters)
    for step in range(n_steps):
        batch = minibatch(evidence, batch_size, q.rng)
        gradient, state = q.gradient(prior, batch)
        q.parameters += optimizer.step(gradient, _RATE * min(1, 2 * (1 - step / n_steps)))
        if prior.selection.fixed is None:
            _update_selection(q, prior, batch, state)
        q.n_steps += 1
        on_step()
        if perf_counter() > deadline:
            break
    return q


def minibatch(evidence: Evidence, size: int, rng: np.random.Generator) -> Evidence:
    """Return an unbiased stand-in for the likelihood, with equally many stars from each task."""
    terms = []
    for term in evidence:
        bounds = term.pairs.bounds
        if bounds[-1] > size:
            counts = np.diff(bounds)
            each = max(1, size // int(np.count_nonzero(counts)))
            tasks = np.repeat(np.flatnonzero(counts), each)
            stars = np.sort(rng.integers(bounds[tasks], bounds[tasks + 1]))
            term = term.take(stars, counts[tasks] / each)
        terms.append(term)
    return terms


def _update_selection(q: Approximation, prior: Prior, batch: Evidence, state: State) -> None:
    selection, chances = prior.selection, expit(q.logits)
    if selection.descriptors is None:
        users = chances.sum(axis=0)
        odds = digamma(selection.shape + users) - digamma(1 + selection.n_tasks - users)
    else:  # β follows the expected latent utilities
        scores = selection.descriptors @ q.template.coefficients.T
        log_density = -(scores**2 + np.log(2 * np.pi)) / 2
        above, below = (np.exp(log_density - log_ndtr(side * scores)) for side in (1, -1))
        utilities = scores + chances * above - (1 - chances) * below
        q.template.coefficients, _ = selection.regress(utilities)
        odds = probit_log_odds(scores)
    total = Statistics.of(batch, state)
    rate = (q.n_steps + 10) ** -0.7
    for basis in 1 + q.rng.permutation(len(state.bases) - 1)[:_UPDATED_BASES]:
        unit = Statistics.of_basis(batch, state.bases[basis])
        off = total + unit * -state.weights[:, basis]
        gains = off.gains(unit * state.strengths[:, basis], state.threshold)
        q.logits[:, basis] += rate * (odds[..., basis] + gains - q.logits[:, basis])


def summarize(q: Approximation, prior: Prior, budget: int) -> Record:
    """Return draws from the approximation, with its exact mean in place of theirs."""
    record, rng = Record(budget), deepcopy(q.rng)
    for _ in range(_N_DRAWS):
        record.add(prior, q.draw(prior, rng)[0], np.zeros(1))
    mean, log_spread, centre, log_width, _ = (part.astype(float) for part in q.split(q.parameters))
    products = outer_products(mean)
    products += np.exp(2 * log_spread).sum(axis=1)[:, None] * np.eye(prior.size)
    strengths = np.exp(centre + np.exp(2 * log_width) / 2)
    strengths[:, 0] = q.template.strengths[:, 0]
    record.total = record.count * prior.basis.scale**2 * mix(expit(q.logits) * strengths, products)
    return record

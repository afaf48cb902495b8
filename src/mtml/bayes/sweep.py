"""One sweep of a sampler. Each move changes the state in place, and keeps the posterior."""

from collections.abc import Callable
from functools import partial
from math import log
from typing import NamedTuple, cast

import numpy as np

from mtml.bayes.kernels import Transition, climbed, elliptical_slice, half_square, hamiltonian
from mtml.bayes.likelihood import Evidence, Likelihood, Statistics
from mtml.bayes.model import Prior, State, mix, outer_products, pull_back
from mtml.bayes.rectified import Rectified
from mtml.compute.arrays import Array

_MOST_LEAPFROG_STEPS = 32
_TRAJECTORY = 1.5  # in prior deviations: a quarter of an orbit, after which little is recalled
_FLIPPED_BASES = 6  # in each HMC sweep; flipping all would cost as much as the trajectory
_NARROWINGS = (1.0, 0.3, 0.1, 0.03)
# The step of log S, beside 1 for an entry of a basis. Any less, and each task's scale crawls.
_STRENGTH_UNIT = 0.6


class Outcome(NamedTuple):
    """How a sweep's trajectory went: its probability of acceptance, and whether it blew up."""

    acceptance: float = 1.0
    diverged: bool = False


class Continuous:
    """The live bases and strengths as one vector, in which the prior is about a unit sphere."""

    def __init__(
        self, prior: Prior, likelihood: Likelihood, state: State, unit: float = _STRENGTH_UNIT
    ) -> None:
        self.likelihood, self.state, self.live = likelihood, state, state.live
        self.deviations = prior.basis.deviations(state, self.live)
        self.weights = state.weights[:, self.live]
        self.free = state.selected[:, self.live] & (self.live > 0)
        self.shape = (len(self.live), *state.bases.shape[1:])
        self.cut = int(np.prod(self.shape))
        self.unit = unit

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
        value, by_matrices, _ = self.likelihood.gradient(
            mix(weights, products), self.state.threshold
        )
        by_bases, by_weights = pull_back(by_matrices, weights, bases, products)
        gradient = np.empty_like(position)
        np.multiply(by_bases, self.deviations, out=gradient[: self.cut].reshape(self.shape))
        gradient[: self.cut] -= position[: self.cut]
        gradient[self.cut :] = self.unit * (1 + strengths * (by_weights[self.free] - strengths))
        # log S is the Jacobian of sampling log S.
        log_prior = (np.log(strengths) - strengths**2 / 2).sum() - half_square(position[: self.cut])
        return float(value + log_prior), gradient


def sweep(
    prior: Prior,
    likelihood: Likelihood,
    state: State,
    rng: np.random.Generator,
    step_size: float | None,
    has_pairs: bool,
) -> Outcome:
    """Advance the state by HMC, or by slice sampling if there is no step size."""
    outcome, has_threshold = Outcome(), has_pairs and not prior.fixed_threshold
    if step_size is None:
        slice_strengths(likelihood, state, rng)
    elif prior.selection.rectified or len(state.live):
        space = _space(prior, likelihood, state, has_threshold, _STRENGTH_UNIT)
        end = leap(rng, space.pack(rng), space.log_density, step_size)
        space.store(end.position)
        outcome = Outcome(end.acceptance, end.diverged)
    if prior.selection.rectified:
        prior.selection.update(state, rng)
    else:
        _sweep_rest(prior, likelihood, state, rng, step_size, has_threshold)
    return outcome


def leap(
    rng: np.random.Generator,
    position: Array,
    log_density: Callable[[Array], tuple[float, Array]],
    step_size: float,
) -> Transition:
    """Follow one trajectory of the usual length."""
    n_steps = int(np.clip(_TRAJECTORY / step_size, 3, _MOST_LEAPFROG_STEPS))
    jittered = step_size * rng.uniform(0.7, 1.3)  # a fixed length can resonate with the target
    return hamiltonian(rng, position, log_density, jittered, n_steps)


def _space(
    prior: Prior, likelihood: Likelihood, state: State, has_threshold: bool, strength_unit: float
) -> Rectified | Continuous:
    if prior.selection.rectified:  # which never has Firefly's terms
        return Rectified(prior, cast(Evidence, likelihood.terms), state, has_threshold)
    return Continuous(prior, likelihood, state, strength_unit)


def _sweep_rest(
    prior: Prior,
    likelihood: Likelihood,
    state: State,
    rng: np.random.Generator,
    step_size: float | None,
    has_threshold: bool,
) -> None:
    """Make the paper's moves on whatever has not moved yet."""
    total = likelihood.statistics(state.matrices())
    if step_size is None:
        for basis in state.live:
            total = slice_basis(prior, likelihood, state, total, basis, rng)
    if has_threshold:
        slice_threshold(prior, likelihood, state, total, rng)
    prior.basis.update(state, rng)
    if prior.selection.fixed is not None:
        return

    buffet = prior.selection.n_bases is None
    optional = state.live[state.live > 0] if buffet else np.arange(1, len(state.bases))
    for basis in rng.permutation(optional)[: None if step_size is None else _FLIPPED_BASES]:
        if not state.selected[:, basis].any():
            prior.basis.redraw(state, basis, rng)
        narrowing = 1.0 if step_size is None else rng.choice(_NARROWINGS)
        odds = partial(_log_odds, prior, state, basis)
        total = flip_selection(likelihood, state, total, basis, odds, narrowing, rng)
    if buffet:
        replace_private_bases(prior, likelihood, state, total, rng)
    prior.selection.update(state, rng)


def _log_odds(prior: Prior, state: State, basis: int, task: int, others: int) -> float | None:
    if prior.selection.n_bases is None and others == 0:
        return None  # in the buffet, a task's private bases have a move of their own
    return prior.selection.log_odds(state, task, basis, others)


def climb(prior: Prior, likelihood: Likelihood, state: State, rng: np.random.Generator) -> None:
    """Move a fresh state uphill."""
    space = _space(prior, likelihood, state, False, 1 / prior.size**0.5)
    space.store(climbed(space.pack(rng), space.log_density))


def slice_strengths(likelihood: Likelihood, state: State, rng: np.random.Generator) -> None:
    """Move each task's strengths along an ellipse, as signed Gaussians."""
    live = state.live
    if not len(live):
        return
    cached = [likelihood.basis_statistics(state.bases[basis]) for basis in live]
    signed = state.strengths * rng.choice([-1, 1], state.strengths.shape)
    noise = rng.standard_normal(signed.shape)

    def strengths(angles: Array) -> Array:
        moved = np.abs(signed * np.cos(angles)[:, None] + noise * np.sin(angles)[:, None])
        moved[:, 0] = 1
        return moved

    def log_likelihood(angles: Array) -> Array:
        weights = (state.selected * strengths(angles))[:, live].T
        parts = [part * weight for part, weight in zip(cached, weights, strict=True)]
        return likelihood.values(sum(parts[1:], parts[0]), state.threshold)

    state.strengths = strengths(elliptical_slice(rng, log_likelihood, likelihood.n_tasks))


def slice_basis(
    prior: Prior,
    likelihood: Likelihood,
    state: State,
    total: Statistics,
    basis: int,
    rng: np.random.Generator,
) -> Statistics:
    """Move one basis along an ellipse, and return the new statistics."""
    B = state.bases[basis]
    noise = prior.basis.noise(state, basis, rng)
    weights = state.weights[:, basis]
    old, new, both = (likelihood.basis_statistics(F) * weights for F in (B, noise, B + noise))

    def at(angle: float) -> Statistics:
        cos, sin = np.cos(angle), np.sin(angle)  # `both` holds the cross term, plus `old` and `new`
        return (
            total + old * (cos * (cos - sin) - 1) + new * (sin * (sin - cos)) + both * (sin * cos)
        )

    (angle,) = elliptical_slice(
        rng, lambda angles: likelihood.values(at(angles[0]), state.threshold).sum(keepdims=True)
    )
    state.bases[basis] = np.cos(angle) * B + np.sin(angle) * noise
    return at(angle)


def slice_threshold(
    prior: Prior, likelihood: Likelihood, state: State, total: Statistics, rng: np.random.Generator
) -> None:
    """Move the logarithm of the pair threshold."""
    present = log(state.threshold / prior.threshold)
    noise = rng.standard_normal()

    def at(angles: Array) -> float:
        return prior.threshold * float(
            np.exp(present * np.cos(angles[0]) + noise * np.sin(angles[0]))
        )

    state.threshold = at(
        elliptical_slice(
            rng, lambda angles: likelihood.values(total, at(angles)).sum(keepdims=True)
        )
    )


def flip_selection(
    likelihood: Likelihood,
    state: State,
    total: Statistics,
    basis: int,
    log_odds: Callable[[int, int], float | None],
    narrowing: float,
    rng: np.random.Generator,
) -> Statistics:
    """Redraw one column of Z by Gibbs sampling, and return the new statistics.

    An unselected S is first redrawn at `narrowing` times its prior scale, and the odds correct
    for that (Carlin and Chib's pseudo-prior). At 1 this is the paper's step, which seldom adds a
    basis to a fitted task. Smaller values move Z and S jointly, through small S.
    `log_odds(task, other users)` gives the prior, or None to leave the entry alone.
    """
    selected, strengths = state.selected[:, basis], state.strengths[:, basis]
    strengths[~selected] = narrowing * np.abs(rng.standard_normal((~selected).sum()))
    unit = likelihood.basis_statistics(state.bases[basis])
    off = total + unit * -(selected * strengths)
    gains = likelihood.values(off + unit * strengths, state.threshold)
    gains -= likelihood.values(off, state.threshold)
    gains += log(narrowing) + strengths**2 / 2 * (narrowing**-2 - 1)
    users = int(selected.sum())
    for task, evidence in enumerate((gains + rng.logistic(size=len(gains))).tolist()):
        users -= int(selected[task])
        if (odds := log_odds(task, users)) is not None:
            selected[task] = evidence + odds > 0
        users += int(selected[task])
    return off + unit * (selected * strengths)


def replace_private_bases(
    prior: Prior, likelihood: Likelihood, state: State, total: Statistics, rng: np.random.Generator
) -> None:
    """Offer each task new bases from the buffet in place of those that it alone uses."""
    n_tasks = likelihood.n_tasks
    owners = np.repeat(
        np.arange(n_tasks), rng.poisson(prior.selection.concentration / n_tasks, n_tasks)
    )
    if (missing := len(owners) - (~state.selected[:, 1:].any(axis=0)).sum()) > 0:
        state.grow(missing)
    users = state.selected.sum(axis=0)
    slots = 1 + np.flatnonzero(users[1:] == 0)[: len(owners)]
    for slot in slots:
        prior.basis.redraw(state, slot, rng)
    state.strengths[owners, slots] = np.abs(rng.standard_normal(len(slots)))
    before = state.selected
    state.selected = before & ((users > 1) | (np.arange(len(users)) == 0))
    state.selected[owners, slots] = True
    # No task's proposal touches another's likelihood, so all are judged at once.
    gains = likelihood.values(likelihood.statistics(state.matrices()), state.threshold)
    gains -= likelihood.values(total, state.threshold)
    accepted = gains > -rng.standard_exponential(n_tasks)
    state.selected = np.where(accepted[:, None], state.selected, before)

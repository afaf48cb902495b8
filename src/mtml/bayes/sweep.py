"""One sweep of a sampler. Each move changes the state in place, and keeps the posterior."""

from math import log

import numpy as np

from mtml.bayes.kernels import elliptical_slice, hamiltonian
from mtml.bayes.likelihood import Statistics, Terms
from mtml.bayes.model import Prior, State
from mtml.bayes.spaces import make_space, samples_threshold
from mtml.compute.arrays import Array

_FLIPPED_BASES = 6  # in each HMC sweep; flipping all would cost as much as the trajectory
_NARROWINGS = (1.0, 0.3, 0.1, 0.03)


def sweep(
    prior: Prior, terms: Terms, state: State, rng: np.random.Generator, step_size: float | None
) -> tuple[float, bool]:
    """Advance the state by HMC, or by slice sampling if there is no step size.

    Returns the trajectory's probability of acceptance, and whether its energy blew up.
    """
    acceptance, diverged = 1.0, False
    if step_size is not None:
        space = make_space(prior, terms, state)
        end, acceptance, diverged = hamiltonian(rng, space.pack(rng), space.log_density, step_size)
        space.store(end)
    if not prior.selection.rectified:
        moves = _Moves(prior, terms, state, rng)
        if step_size is None:
            moves.slice_strengths()
            for basis in state.live:
                moves.slice_basis(basis)
        if samples_threshold(prior, terms):
            moves.slice_threshold()
        prior.basis.update(state, rng)
        if prior.selection.fixed is None:
            moves.select(as_published=step_size is None)
    prior.selection.update(state, rng)
    return acceptance, diverged


class _Moves:
    """The paper's slice and Gibbs moves. They share `total`, the state's statistics."""

    def __init__(self, prior: Prior, terms: Terms, state: State, rng: np.random.Generator) -> None:
        self.prior, self.terms, self.state, self.rng = prior, terms, state, rng
        self.total = Statistics.of(terms, state)

    def slice_strengths(self) -> None:
        """Move each task's strengths along an ellipse, as signed Gaussians."""
        state, rng = self.state, self.rng
        cached = {k: Statistics.of_basis(self.terms, state.bases[k]) for k in state.live}
        signed = state.strengths * rng.choice([-1, 1], state.strengths.shape)
        noise = rng.standard_normal(signed.shape)

        def strengths(angles: Array) -> Array:
            moved = np.abs(signed * np.cos(angles)[:, None] + noise * np.sin(angles)[:, None])
            return np.c_[state.strengths[:, 0], moved[:, 1:]]

        def at(angles: Array) -> Statistics:
            changes = state.selected * (strengths(angles) - state.strengths)
            return sum((part * changes[:, k] for k, part in cached.items()), self.total)

        angles = elliptical_slice(rng, lambda a: at(a).values(state.threshold), len(signed))
        self.total, state.strengths = at(angles), strengths(angles)

    def slice_basis(self, basis: int) -> None:
        """Move one basis along an ellipse."""
        state, weights = self.state, self.state.weights[:, basis]
        B, noise = state.bases[basis], self.prior.basis.noise(state, basis, self.rng)
        old, new, both = (Statistics.of_basis(self.terms, F) for F in (B, noise, B + noise))

        def at(angle: Array) -> Statistics:
            cos, sin = np.cos(angle), np.sin(angle)  # `both` is `old`, `new` and their cross term
            rest = self.total + old * (weights * (cos * (cos - sin) - 1))
            return rest + new * (weights * sin * (sin - cos)) + both * (weights * sin * cos)

        angle = elliptical_slice(self.rng, lambda a: at(a).values(state.threshold).sum()[None])
        self.total, state.bases[basis] = at(angle), np.cos(angle) * B + np.sin(angle) * noise

    def slice_threshold(self) -> None:
        """Move the logarithm of the pair threshold."""
        median, noise = self.prior.threshold, self.rng.standard_normal()
        present = log(self.state.threshold / median)

        def at(angle: Array) -> float:
            return median * np.exp(present * np.cos(angle) + noise * np.sin(angle)).item()

        angle = elliptical_slice(self.rng, lambda a: self.total.values(at(a)).sum()[None])
        self.state.threshold = at(angle)

    def select(self, as_published: bool) -> None:
        """Redraw all of Z by the paper's step, or some of it jointly with S. This comes last."""
        state, rng, is_buffet = self.state, self.rng, self.prior.selection.n_bases is None
        optional = state.live[state.live > 0] if is_buffet else np.arange(1, len(state.bases))
        for basis in rng.permutation(optional)[: None if as_published else _FLIPPED_BASES]:
            if not state.selected[:, basis].any():
                self.prior.basis.redraw(state, basis, rng)
            self._flip(basis, 1.0 if as_published else rng.choice(_NARROWINGS))
        if is_buffet:
            self._replace_private_bases()

    def _flip(self, basis: int, narrowing: float) -> None:
        """Redraw one column of Z by Gibbs sampling.

        An unselected S is first redrawn at `narrowing` times its prior scale, and the odds correct
        for that (Carlin and Chib's pseudo-prior). At 1 this is the paper's step, which seldom adds
        a basis to a fitted task. Smaller values move Z and S jointly, through small S.
        """
        state, rng, selection = self.state, self.rng, self.prior.selection
        selected, strengths = state.selected[:, basis], state.strengths[:, basis]
        strengths[~selected] = narrowing * np.abs(rng.standard_normal((~selected).sum()))
        unit = Statistics.of_basis(self.terms, state.bases[basis])
        off = self.total + unit * -(selected * strengths)
        gains = off.gains(unit * strengths, state.threshold)
        gains += log(narrowing) + strengths**2 / 2 * (narrowing**-2 - 1)
        users = int(selected.sum())
        for task, evidence in enumerate((gains + rng.logistic(size=len(gains))).tolist()):
            users -= int(selected[task])
            if users or selection.n_bases is not None:  # the buffet's private bases move apart
                selected[task] = evidence + selection.log_odds(state, task, basis, users) > 0
            users += int(selected[task])
        self.total = off + unit * (selected * strengths)

    def _replace_private_bases(self) -> None:
        """Offer each task new bases from the buffet in place of those that it alone uses."""
        state, rng = self.state, self.rng
        owners, coefficients = self.prior.selection.draw_private(rng)
        if (missing := len(owners) - (~state.selected[:, 1:].any(axis=0)).sum()) > 0:
            state.grow(missing)
        users = state.selected.sum(axis=0)
        slots = 1 + np.flatnonzero(users[1:] == 0)[: len(owners)]
        for slot in slots:
            self.prior.basis.redraw(state, slot, rng)
        state.coefficients[slots] = coefficients
        state.strengths[owners, slots] = np.abs(rng.standard_normal(len(slots)))
        before = state.selected
        state.selected = before & ((users > 1) | (np.arange(len(users)) == 0))
        state.selected[owners, slots] = True
        # No task's proposal touches another's likelihood, so all are judged at once.
        gains = Statistics.of(self.terms, state).values(state.threshold)
        accepted = gains - self.total.values(state.threshold) > -rng.exponential(size=len(gains))
        state.selected = np.where(accepted[:, None], state.selected, before)

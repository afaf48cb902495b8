"""Firefly Monte Carlo (Maclaurin and Adams): exact sampling that visits few constraints.

Each factor L has a lower bound B whose logarithm is quadratic in the metric, so the product of
all bounds is one precomputed table. A constraint is *bright* with probability 1 − B/L, and only
bright ones are evaluated, each contributing L/B − 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from mtml.bayes.model import State
from mtml.bayes.terms import Gradient, PairTerm, TripletTerm
from mtml.compute.arrays import Array, blocks, rows_by_code
from mtml.core.state import stored

LARGEST_TABLE = 2**27  # entries, over all tasks: 1 GiB
_REDRAWN = 0.05  # the share of the flags in each sweep
_SMALLEST_GAP = 1e-300


def table_entries(n_tasks: int, size: int) -> int:
    """Return the number of entries in one term's tables."""
    return n_tasks * (size * (size + 1) // 2 + 2) ** 2


def log_factor(u: Array, is_pair: bool) -> tuple[Array, Array]:
    """Return log L and its derivative; u is 1 − margin, or sign·(threshold − d²) for a pair."""
    return (log_expit(u), expit(-u)) if is_pair else (-np.maximum(u, 0), -1.0 * (u > 0))


def log_bound(tight: Array, is_pair: bool) -> tuple[Array, Array, Array]:
    """Return a, b and c of the bound log B = a·u² + b·u + c, which touches log L at ±`tight`."""
    if is_pair:
        a = -np.tanh(tight / 2) / (4 * tight)
        return a, np.full_like(a, 0.5), log_expit(tight) - tight / 2 - a * tight**2
    return -1 / (4 * tight), np.full_like(tight, -0.5), -tight / 4


@stored("Flags", "tight bright")
@dataclass(eq=False)
class Flags:
    """Each constraint's tight point, frozen at a pilot estimate, and whether it is bright."""

    tight: Array
    bright: Array


class FireflyTerm:
    """Stands in for a pair or triplet term. Its statistics are the matrices' upper triangles.

    Every u is linear in a task's vector (upper triangle, threshold, 1).
    """

    def __init__(self, term: PairTerm | TripletTerm, state: State, flags: Flags | None) -> None:
        self.pairs = pairs = term.pairs
        self.X, self.owners, self.is_pair = pairs.X, np.arange(pairs.n_tasks), term.is_pair
        if isinstance(term, PairTerm):
            slots, stars = np.nonzero(term.signs)
            self.rows = np.c_[pairs.anchors[stars], pairs.others[slots, stars]]
            self.signs, self.weights = term.signs[slots, stars], term.weights[stars]
        else:
            stars = np.repeat(np.arange(len(pairs.anchors)), term.triplets.counts)
            self.rows = term.triplets.listed()
            self.weights = term.triplets.weights[stars]
        self.tasks = pairs.owners[stars]
        self.upper = np.triu_indices(self.X.shape[1])
        self.doubling = np.where(self.upper[0] == self.upper[1], 1, 2)
        if flags is None:
            pilot = self._arguments(np.arange(len(stars)), state)
            flags = Flags(np.maximum(np.abs(pilot), 0.01), np.zeros(len(stars), bool))
        self.flags = flags
        self.bound = log_bound(flags.tight, self.is_pair)
        self.tables = self._tabulate()
        self._gather_bright()

    def redraw(self, state: State, rng: np.random.Generator) -> None:
        """Redraw a random part of the flags."""
        chosen = rng.choice(len(self.rows), max(1, int(_REDRAWN * len(self.rows))), replace=False)
        gaps, _ = self._gaps(chosen, self._arguments(chosen, state))
        self.flags.bright[chosen] = rng.standard_exponential(len(chosen)) < gaps
        self._gather_bright()

    def statistics(self, matrices: Array) -> Array:
        """Return one column per task."""
        return matrices[:, *self.upper].T.astype(float)

    def basis_statistics(self, basis: Array) -> Array:
        """Return the statistics if every task's matrix were basisᵀbasis."""
        return np.repeat(self.statistics((basis.T @ basis)[None]), len(self.owners), axis=1)

    def values(self, statistics: Array, threshold: float) -> Array:
        """Return each task's log-likelihood, jointly with its flags."""
        return self._evaluate(statistics, threshold)[0]

    def gradient(self, matrices: Array, threshold: float) -> Gradient:
        """Return the log-likelihood and its derivatives."""
        values, half, gaps, slopes = self._evaluate(self.statistics(matrices), threshold)
        gradient, pulls = 2 * half, slopes / -np.expm1(-gaps)
        np.add.at(gradient, self.tasks[self._bright], self._features * pulls[:, None])
        full = np.zeros_like(matrices)
        full[:, *self.upper] = full.mT[:, *self.upper] = gradient[:, :-2] / self.doubling
        return Gradient(values.sum(), full, gradient[:, -2].sum())

    def _evaluate(self, statistics: Array, threshold: float) -> tuple[Array, Array, Array, Array]:
        vectors = self._vectors(statistics, threshold)
        tasks = self.tasks[self._bright]
        half = (self.tables @ vectors[:, :, None])[:, :, 0]
        gaps, slopes = self._gaps(self._bright, np.vecdot(self._features, vectors[tasks]))
        bright = np.bincount(tasks, gaps + np.log(-np.expm1(-gaps)), len(vectors))
        return (half * vectors).sum(axis=1) + bright, half, gaps, slopes

    def _gaps(self, chosen: Array, u: Array) -> tuple[Array, Array]:
        """Return log(L/B) and its derivative by u."""
        value, slope = log_factor(u, self.is_pair)
        a, b, c = (part[chosen] for part in self.bound)
        gaps = self.weights[chosen] * (value - (a * u + b) * u - c)
        return gaps.clip(min=_SMALLEST_GAP), self.weights[chosen] * (slope - 2 * a * u - b)

    def _vectors(self, statistics: Array, threshold: float) -> Array:
        return np.c_[statistics.T, np.tile([threshold, 1], (len(self.owners), 1))]

    def _arguments(self, chosen: Array, state: State) -> Array:
        vectors = self._vectors(self.statistics(state.matrices()), state.threshold)
        parts = (chosen[block] for block in blocks(len(chosen), vectors.shape[1]))
        return np.hstack([np.vecdot(self._features_of(i), vectors[self.tasks[i]]) for i in parts])

    def _features_of(self, chosen: Array) -> Array:
        def squares(slot: int) -> Array:
            gaps = (self.X[self.rows[chosen, 0]] - self.X[self.rows[chosen, slot]]).astype(float)
            return gaps[:, self.upper[0]] * gaps[:, self.upper[1]] * self.doubling

        zeros, ones = np.zeros(len(chosen)), np.ones(len(chosen))
        if self.is_pair:
            return self.signs[chosen, None] * np.c_[-squares(1), ones, zeros]
        return np.c_[squares(1) - squares(2), zeros, ones]

    def _gather_bright(self) -> None:
        self._bright = np.flatnonzero(self.flags.bright)
        self._features = self._features_of(self._bright)

    def _tabulate(self) -> Array:
        size = len(self.doubling) + 2
        tables = np.zeros((len(self.owners), size, size))
        for task, members in rows_by_code(self.tasks):
            for block in blocks(len(members), size):
                chosen = members[block]
                features = self._features_of(chosen)
                a, b, c = (self.weights[chosen] * part[chosen] for part in self.bound)
                tables[task] += features.T @ (a[:, None] * features)
                tables[task, -1] += b @ features / 2  # the vector's last entry is 1
                tables[task, :, -1] += b @ features / 2
                tables[task, -1, -1] += c.sum()
        return tables

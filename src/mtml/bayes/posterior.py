"""What inference leaves: draws, their summaries, and all that is needed to go on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from mtml.bayes.model import Prior, State
from mtml.bayes.terms import Evidence, PairTerm, TripletTerm
from mtml.compute.arrays import Array, Matrix, rows_by_code
from mtml.compute.rows import squared_norms
from mtml.core.state import stored

_MOST_DRAWS = 200  # per chain
# A pair far longer than the evidence's is an outlier, and no proof of difference. Its d² grows only
# as the fourth root of the excess, so the probability still falls to zero in the end.
_DAMPING = 0.75


@stored("Draw", "bases weights threshold coefficients slots")
class Draw(NamedTuple):
    """The part of a state that predictions need."""

    bases: Array  # (k, rank, d), float32
    weights: Array  # (tasks, k)
    threshold: float
    coefficients: Array  # (k, descriptors)
    slots: Array  # (k,): each basis's index in its chain

    def factor(self, task: int) -> Array:
        """Return L such that the task's matrix is LᵀL."""
        used = self.weights[task] > 0
        roots = np.sqrt(self.weights[task, used]).astype(self.bases.dtype)
        return (self.bases[used] * roots[:, None, None]).reshape(-1, self.bases.shape[2])


@stored("Record", "budget total count stride draws traces n_divergences")
@dataclass(eq=False)
class Record:
    """One chain's output. Bases are not identified, so only the matrices are averaged.

    When the draws pass their budget, every other one is dropped, and from then on draws are kept
    half as often. Two are always kept.
    """

    budget: int  # bytes
    total: Array = field(default_factory=lambda: np.zeros(1))  # the matrices of `count` states
    count: int = 0
    stride: int = 1
    draws: list[Draw] = field(default_factory=list)
    traces: list[Array] = field(default_factory=list)  # what the probes read at each state
    n_divergences: int = 0  # trajectories after burn-in whose energy blew up

    def add(self, prior: Prior, state: State, matrices: Array) -> None:
        """Take note of one state."""
        if self.count % self.stride == 0:
            # A descriptor may call for a basis that no task uses now, but the buffet keeps none.
            keeps_all = state.coefficients.size and prior.selection.n_bases
            slots = np.arange(len(state.bases)) if keeps_all else state.live
            bases = state.bases[slots, : state.ranks[slots].max(initial=1)].astype(np.float32)
            weights, coefficients = state.weights[:, slots], state.coefficients[slots]
            self.draws.append(Draw(bases, weights, state.threshold, coefficients, slots))
            size = sum(draw.bases.nbytes + draw.weights.nbytes for draw in self.draws)
            if len(self.draws) > (2 if size > self.budget else _MOST_DRAWS):
                self.draws, self.stride = self.draws[::2], 2 * self.stride
        self.total = self.total + matrices
        self.count += 1


@stored("Posterior", "draws")
@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws from all chains. The last row of each draw's weights is the shared metric's."""

    draws: Sequence[Draw] = ()

    @classmethod
    def of(cls, records: Sequence[Record], informative: Array) -> Self:
        """Join chains. The shared metric is the mean over the informative tasks."""
        draws = [draw for record in records for draw in record.draws]
        weights = (np.vstack([d.weights, d.weights[informative].mean(axis=0)]) for d in draws)
        return cls([d._replace(weights=w) for d, w in zip(draws, weights, strict=True)])

    def with_task(self, weights: Sequence[Array]) -> Self:
        """Return the posterior with one more task, given its weights in each draw."""
        grown = zip(self.draws, weights, strict=True)
        return type(self)([d._replace(weights=np.insert(d.weights, -1, w, 0)) for d, w in grown])

    def mean_matrix(self, task: int) -> Array:
        """Return a task's matrix, averaged over the stored draws."""
        parts = (draw.factor(task).astype(float) for draw in self.draws)
        return sum((part.T @ part for part in parts), np.zeros(1)) / len(self.draws)

    def squared_distances(self, gaps: Array, tasks: Array) -> Array:
        """Return each draw's squared length of each difference of rows, (draws, rows)."""
        result = np.empty((len(self.draws), len(gaps)))
        for task, rows in rows_by_code(tasks):
            part = gaps[rows].astype(np.float32)
            for lengths, draw in zip(result, self.draws, strict=True):
                factor = draw.factor(task)
                if len(factor) > factor.shape[1] and len(rows) > factor.shape[1]:
                    lengths[rows] = np.einsum("ij,ij->i", part @ (factor.T @ factor), part)
                else:
                    lengths[rows] = squared_norms(part @ factor.T)
        return result.clip(min=0)

    def task_similarity(self) -> Array:
        """Return the posterior mean of the cosine between each two tasks' matrices."""
        total = np.zeros(1)
        for draw in self.draws:
            rows = draw.bases.reshape(-1, draw.bases.shape[2])
            weights = np.repeat(draw.weights[:-1], draw.bases.shape[1], axis=1)
            inner = weights @ np.square(rows @ rows.T) @ weights.T
            lengths = np.sqrt(np.diag(inner)).clip(min=1e-150)
            total = total + inner / lengths / lengths[:, None]
        total = (total / len(self.draws)).clip(0, 1)
        np.fill_diagonal(total, 1)  # even if a task used no basis in some draws
        return total


def basis_usage(record: Record, n_bases: int | None) -> Array:
    """Return the mean share of each task's trace that each of one chain's bases supplies."""
    draws = record.draws
    last = n_bases or max(draw.slots.max(initial=0) for draw in draws)
    usage = np.zeros((len(draws[0].weights), 1 + last))
    for draw in draws:
        traces = draw.weights * np.square(draw.bases).sum(axis=(1, 2))
        usage[:, draw.slots] += traces / traces.sum(axis=1, keepdims=True).clip(min=1e-300)
    return usage / usage.sum(axis=1, keepdims=True).clip(min=1e-300)


@stored("Answers", "term keys")
class Answers(NamedTuple):
    """Comparisons that were added after a fit, each with its question's key."""

    term: PairTerm | TripletTerm
    keys: Array


@stored(
    "Belief",
    "settings projection prior descriptor_scale evidence asked task_weights informative answers "
    "runs posterior calibration reach",
)
@dataclass(frozen=True, eq=False)
class Belief:
    """The model, its evidence and its draws."""

    settings: str  # the tasks, features and options that a resumed run must share with the first
    projection: Array  # (size, features): from the user's units to the draws'
    prior: Prior
    descriptor_scale: Array | None
    evidence: Evidence  # what the last fit was given
    asked: Array  # the keys of the questions that have answers
    task_weights: Array
    informative: Array  # for each task
    answers: list[Answers] = field(default_factory=list)  # added since the first fit
    runs: list[Any] = field(default_factory=list)  # the chains, or one variational approximation
    posterior: Posterior = field(default_factory=Posterior)
    calibration: Array | None = None  # see `calibrate`; None where the model has a threshold
    reach: float | None = None  # see `measure_reach`

    @property
    def terms(self) -> Evidence:
        """All the evidence."""
        return [*self.evidence, *(answers.term for answers in self.answers)]

    def squared_distances(self, gaps: Matrix, tasks: Array) -> Array:
        """Return each draw's squared length of each difference of the user's rows."""
        return self.posterior.squared_distances(gaps @ self.projection.T, tasks)

    def match_probabilities(self, gaps: Matrix, tasks: Array) -> Array:
        """Return each draw's probability that rows which differ by these gaps are similar."""
        gaps = gaps @ self.projection.T
        distances = self.posterior.squared_distances(gaps, tasks)
        if self.calibration is not None:
            slopes, middles = self.calibration[tasks].T
            return expit(slopes * (1 - distances / middles))
        if self.reach:
            distances /= np.maximum(squared_norms(gaps) / self.reach, 1) ** _DAMPING
        return expit(np.c_[[draw.threshold for draw in self.posterior.draws]] - distances)

    def rescaled(self, factors: Array) -> Self:
        """Return the belief with each task's squared distances multiplied by its factor."""
        column = np.append(factors, 1)[:, None]  # the shared metric comes last
        draws = [draw._replace(weights=draw.weights * column) for draw in self.posterior.draws]
        calibration = None if self.calibration is None else self.calibration * column ** [0, 1]
        return replace(self, posterior=Posterior(draws), calibration=calibration)

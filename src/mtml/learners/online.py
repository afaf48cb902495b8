"""The two stochastic low-rank learners."""

from typing import ClassVar

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.factors import principal_axes
from mtml.compute.rows import squared_norms
from mtml.constraints.problem import Problem
from mtml.constraints.sampling import ClassSampler
from mtml.constraints.triplets import make_triplets
from mtml.core.fit import Fit
from mtml.core.form import MetricForm
from mtml.core.options import Seed, make_generator
from mtml.core.state import with_options
from mtml.fitting.coordinates import Coordinates
from mtml.fitting.progress import progress
from mtml.learners.base import Capabilities, Learner
from mtml.solvers.online import frml_step, loreta

_DEFAULT_RANK = 30
_START_VARIANCE = 4.0
_FRML_BATCH = 5


@with_options
class _Online(Learner):
    """A single-task learner that keeps M = UUᵀ at a fixed rank.

    Parameters
    ----------
    n_components : int, default=None
        The rank of the metric; by default 30, or the number of features if that is less.
    learning_rate : float, default=1.0
        The first step's size, on rows scaled to a mean square length of 1. It falls to zero
        linearly.
    """

    n_components: int | None = None
    learning_rate: float = 1.0
    max_iter: int | None = None
    whiten: bool = True
    random_state: Seed = None
    verbose: bool | str = False

    def _descend(self, problem: Problem, X: Array, U: Array) -> tuple[Array, int]:
        """Return U after all steps, and their number."""
        raise NotImplementedError

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        space = Coordinates.prepared(problem, np.float64, whiten=self.whiten)
        length = np.sqrt(squared_norms(space.X).mean())
        X = space.X / length
        axes = principal_axes(X, self.n_components or _DEFAULT_RANK).T
        axes = axes * np.sqrt(_START_VARIANCE / squared_norms(X @ axes).mean())
        U, n_iter = self._descend(problem, X, axes)
        form = MetricForm.from_factors([space.lift(U.T / length)], width=self.n_components)
        return Fit(problem.names, form, {"n_iter_": n_iter})


@with_options
class LORETA(_Online):
    """Online low-rank metric learning by retractions (Shalit et al., 2012), for one task.

    This is the form for distances: each sampled triplet with a margin below 1 moves the metric.
    For several tasks, wrap it in `PerTask` or `Pooled`.

    Parameters
    ----------
    max_iter : int, default=None
        The triplets to sample; by default 10 a row, from 1,000 to 50,000 in all.
    """

    _most: ClassVar = {"max_iter": 10**8}

    _can = Capabilities(
        method="loreta",
        multitask=False,
        comparisons=("triplets",),
        draws_rows=True,
        matrices=(0, 4),
    )

    n_targets: int = 3
    n_impostors: int = 10

    def _descend(self, problem: Problem, X: Array, U: Array) -> tuple[Array, int]:
        n_iter = self.max_iter or int(np.clip(10 * len(X), 1000, 50_000))
        triplets = make_triplets(problem, X, self.n_targets, self.n_impostors)
        chances = np.repeat(triplets.weights, triplets.counts)
        rng = make_generator(self.random_state)
        order = rng.choice(len(chances), n_iter, p=chances / chances.sum())
        with progress("Descending", n_iter, self.verbose) as tick:
            return loreta(U, X, triplets.listed()[order], self.learning_rate, tick), n_iter


@with_options
class FRML(_Online):
    """Fast Riemannian metric learning to rank (Lim and Lanckriet, 2014), for one task.

    A violation counts for more the fewer draws it took to find, which favours the top of each
    row's ranking (the WARP loss). For several tasks, wrap it in `PerTask` or `Pooled`.

    Parameters
    ----------
    pull : float, default=0.01
        The share of the loss that is the distance between rows of a class.
    n_impostors : int, default=30
        The most rows of other classes to draw in search of a violation.
    max_iter : int, default=None
        The steps, each on five rows; by default 2 a row, from 300 to 10,000 in all.
    """

    _most: ClassVar = {"max_iter": 10**7, "n_impostors": 100_000}

    _can = Capabilities(method="frml", multitask=False, draws_rows=True, matrices=(0, 4))

    pull: float = 0.01
    n_impostors: int = 30

    def _descend(self, problem: Problem, X: Array, U: Array) -> tuple[Array, int]:
        n_iter = self.max_iter or int(np.clip(2 * len(X), 300, 10_000))
        sampler = ClassSampler(problem, make_generator(self.random_state))
        usable = (sampler.n_mates > 0) & (sampler.n_others > 0)
        chances = problem.term_weights(np.arange(len(X))) * usable
        batches = sampler.rng.choice(len(X), (n_iter, _FRML_BATCH), p=chances / chances.sum())
        with progress("Descending", n_iter, self.verbose) as tick:
            for index, anchors in enumerate(batches):
                rate = self.learning_rate * (1 - index / n_iter)
                U = frml_step(U, X, sampler, anchors, self.n_impostors, self.pull, rate)
                tick()
        return U, n_iter

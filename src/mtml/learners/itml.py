"""Information-theoretic metric learning."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.factors import principal_axes
from mtml.constraints.problem import Problem
from mtml.constraints.sampling import ClassSampler, all_pairs, make_pairs
from mtml.core.fit import Fit
from mtml.core.options import Seed, make_generator
from mtml.core.state import with_options
from mtml.fitting.coordinates import Coordinates
from mtml.fitting.progress import progress
from mtml.learners.base import Capabilities
from mtml.learners.dense import DENSE, DenseLearner, precision
from mtml.solvers.itml import solve_itml


@with_options
class ITML(DenseLearner):
    """Information-theoretic metric learning (Davis et al., 2007), for one task.

    It stays close to Euclidean distance, in the log-determinant divergence, while asking similar
    pairs to be nearer than the 5th percentile of squared distances, and dissimilar pairs further
    than the 95th. For several tasks, wrap it in `PerTask` or `Pooled`.

    Parameters
    ----------
    gamma : float, default=1.0
        How much a pair's missing its bound costs.
    n_targets : int, default=3
        The random rows of its own class that each row is paired with.
    n_impostors : int, default=3
        The random rows of other classes that each row is paired with.
    max_iter : int, default=1000
    tol : float, default=1e-3
        Stop once five iterations lower the objective by less than this share of it.
    n_components : int, default=None
        Learn within this many principal components.
    """

    _most: ClassVar = {"n_targets": 10_000, "n_impostors": 10_000}

    _can = Capabilities(
        method="itml", multitask=False, comparisons=("pairs",), draws_rows=True, matrices=DENSE
    )

    gamma: float = 1.0
    n_targets: int = 3
    n_impostors: int = 3
    max_iter: int = 1000
    tol: float = 1e-3
    random_state: Seed = None

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        rng = make_generator(self.random_state)
        space = Coordinates.of(problem, precision(self, problem))
        rank, size = self.n_components, space.X.shape[1]
        axes = principal_axes(space.X, rank) if rank else np.eye(size)
        X = space.X @ axes.T.astype(space.X.dtype)

        def apart(rows: Array) -> tuple[Array, Array]:
            distances = make_pairs(problem, X, rows, np.ones(len(rows), bool)).pairs.distances(X)[0]
            first, second = problem.copies[rows.T]
            return distances, (distances > 0) & (first != second)

        distances, distinct = apart(all_pairs(problem, max(1, 20_000 // len(X)), rng))
        rows, similar = self._pairs(problem, rng)
        kept = apart(rows)[1]  # no metric can move a pair of equal rows
        if not (kept.any() and distinct.any()):
            raise ValueError("There is nothing to learn a metric from: all paired rows are equal.")
        low, high = np.percentile(distances[distinct], [5, 95])
        pairs = make_pairs(problem, X, rows[kept], similar[kept])
        with progress("Solving", self.max_iter, self.verbose) as tick:
            found = solve_itml(pairs, (low, high), self.gamma, self.tol, self.max_iter, tick)
        # In the user's units, a metric that nothing moved is the identity.
        matrices = axes.T @ found.matrices @ axes / space.scale**2
        return self._result(problem, replace(found, matrices=matrices), space)

    def _pairs(self, problem: Problem, rng: np.random.Generator) -> tuple[Array, Array]:
        _, pairs, similar = problem.comparisons
        if pairs is not None and similar is not None:
            return pairs, similar
        sampler, originals = ClassSampler(problem, rng), problem.originals
        close = np.repeat(np.flatnonzero(originals & (sampler.n_mates > 0)), self.n_targets)
        far = np.repeat(np.flatnonzero(originals & (sampler.n_others > 0)), self.n_impostors)
        rows = np.c_[np.r_[close, far], np.r_[sampler.mates(close), sampler.others(far)]]
        order = np.argsort(rows[:, 0], kind="stable")
        return rows[order], order < len(close)

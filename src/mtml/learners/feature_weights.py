"""A diagonal metric: one weight per column and task."""

from functools import partial
from math import ceil

import numpy as np

from mtml.compute.arrays import spans
from mtml.constraints.problem import Problem
from mtml.core.fit import Fit
from mtml.core.form import MetricForm
from mtml.core.options import Seed, make_generator
from mtml.core.state import with_options
from mtml.fitting.coordinates import centred_rows
from mtml.fitting.progress import progress
from mtml.learners.base import Capabilities, Learner
from mtml.learners.dense import unconverged
from mtml.solvers.soft_neighbors import Batch, feature_objective, solve_feature_weights

_BATCH_ROWS = 400
_MOST_ROWS = 4000  # per group; a few thousand rows settle one weight per column


@with_options
class MultitaskFeatureWeights(Learner):
    """Sparse non-negative column weights for each task, for tasks that turn on a few columns.

    It minimises the soft nearest-neighbour log loss on standardised columns, so their units do
    not matter. A row looks for neighbours among up to 400 rows of its task, and up to 4,000 rows
    of a task are used.

    Parameters
    ----------
    alpha : float, default=4.0
        The weight of the penalty, beside a loss that is summed over rows.
    sharing : float, default=0.5
        From 0 to 1: how much of the penalty is on a column's use by any task, which makes tasks
        choose the same columns. The rest is on each weight.
    max_iter : int, default=500
    tol : float, default=1e-4
        Stop once an iteration lowers the objective by less than this share of it.
    """

    _can = Capabilities(method="weights", takes_any_units=True)

    alpha: float = 4.0
    sharing: float = 0.5
    max_iter: int = 500
    tol: float = 1e-4
    random_state: Seed = None
    verbose: bool | str = False

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        rng = make_generator(self.random_state)
        originals, classes, tasks = problem.originals, problem.classes, problem.tasks
        chosen = [
            rng.permutation(g.start + np.flatnonzero(originals[g]))[:_MOST_ROWS]
            for g in spans(problem.group_bounds)
        ]
        kept = np.sort(np.concatenate(chosen))
        weights = problem.term_weights(np.arange(len(classes))).astype(np.float32)
        X = centred_rows(problem.subset(kept))
        spreads = X.std(axis=0)
        scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-100)
        X, batches = (X * scales).astype(np.float32), []
        for rows in chosen:
            # Rows of a class stay together in fours, so that many small classes still have mates.
            order = np.argsort(classes[rows], kind="stable")
            n_batches = ceil(len(rows) / _BATCH_ROWS)
            for batch in range(n_batches):
                part = rows[order[np.arange(len(rows)) // 4 % n_batches == batch]]
                right = (classes[part, None] == classes[part]).astype(np.float32)
                np.fill_diagonal(right, 0)
                if len(part) > 1:
                    own = X[np.searchsorted(kept, part)]
                    batches.append(Batch(tasks[part[0]], own, right, weights[part]))
        objective = partial(
            feature_objective, batches=batches, alpha=self.alpha, sharing=self.sharing
        )
        shape = problem.n_tasks, len(scales)
        with progress("Solving", self.max_iter, self.verbose) as tick:
            W, n_iter, stop = solve_feature_weights(objective, shape, self.tol, self.max_iter, tick)
        form = MetricForm.from_diagonals(np.vstack([W, W.mean(axis=0)]) * scales**2)
        diagnostics = unconverged(self, stop, n_iter)
        return Fit(problem.names, form, {"n_iter_": n_iter}, diagnostics=diagnostics)

"""Sparse compositional metric learning."""

from dataclasses import replace
from math import ceil
from typing import ClassVar

import numpy as np

from mtml.compute.arrays import spans
from mtml.constraints.problem import Problem
from mtml.constraints.triplets import make_triplets
from mtml.core.fit import Fit
from mtml.core.form import MetricForm, TaskMetric
from mtml.core.options import COUNT, Seed, make_generator
from mtml.core.state import with_options
from mtml.core.tasks import codes_in
from mtml.fitting.coordinates import Coordinates
from mtml.fitting.progress import progress
from mtml.learners.base import Capabilities, Learner
from mtml.solvers.scml import local_directions, solve_scml

_STEP = 30.0


@with_options
class MultitaskSCML(Learner):
    """Multitask sparse compositional metric learning (Shi, Bellet and Sha, 2014).

    Task t's metric is Σ_i W_ti b_i b_iᵀ, with W ≥ 0 and fixed directions b_i from local LDA fits.
    A group penalty makes the tasks use the same few directions. On one task this is SCML.

    Parameters
    ----------
    n_bases : int, default=400
        About how many directions to choose from. Each task supplies an equal share.
    beta : float, default=1e-3
        The weight of `Σ_i ‖W_·i‖` beside the mean hinge loss. Directions are scaled so that, on
        average, a constrained pair is 1 apart along them.
    max_iter : int, default=500
        The number of dual averaging steps, each on 64 anchor rows. The best iterate is kept.

    Attributes
    ----------
    objective_ : float
    basis_weights_ : ndarray of shape (n_tasks, n_directions)
        W, for the tasks that had constraints at fit.
    """

    _most: ClassVar = {"max_iter": 10**7}

    _can = Capabilities(method="scml", draws_rows=True, matrices=(0, 4))

    n_bases: int = 400
    beta: float = 1e-3
    n_targets: int = 3
    n_impostors: int = 10
    max_iter: int = 500
    n_components: int | None = None
    whiten: bool = True
    random_state: Seed = None
    verbose: bool | str = False

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        COUNT.check("n_bases", self.n_bases)
        rng = make_generator(self.random_state)
        space = Coordinates.prepared(problem, np.float32, whiten=self.whiten)
        groups = [
            g.start + np.flatnonzero(problem.originals[g]) for g in spans(problem.group_bounds)
        ]
        share = ceil(self.n_bases / len(groups))
        found = [local_directions(space.X[g], problem.classes[g], share, rng) for g in groups]
        directions = np.vstack(found)
        directions = directions[np.sort(rng.permutation(len(directions))[: 2 * self.n_bases])]
        triplets = make_triplets(problem, space.X, self.n_targets, self.n_impostors)
        pairs = replace(triplets.pairs, X=triplets.pairs.embed(directions.astype(np.float32)))
        unit = (pairs.mean_distance() / len(directions)) ** 0.5
        pairs.X[:] /= unit
        triplets, gamma = (
            replace(triplets, pairs=pairs),
            len(directions) / (_STEP * problem.n_tasks),
        )
        with progress("Solving", self.max_iter, self.verbose) as tick:
            weights, objective = solve_scml(triplets, self.beta, gamma, self.max_iter, rng, tick)
        attributes = {"n_iter_": self.max_iter, "objective_": objective, "basis_weights_": weights}
        used = weights.any(axis=0)
        directions, weights = directions[used] / unit, weights[:, used]
        if self.n_components is not None:
            matrices = (directions.T * weights[:, None]) @ directions
            form = space.form(matrices, None, self.n_components)
        else:
            bases, nothing = space.lift(directions)[:, None], np.zeros((0, problem.X.shape[1]))
            form = MetricForm.assemble([TaskMetric(row, nothing) for row in weights], list(bases))
        return Fit(problem.names, form, attributes, problem.names.copy())

    def _forget(self, fit: Fit, code: int) -> Fit:
        weights = fit.attributes["basis_weights_"]
        owners = fit.memory  # the task of each row of the weights
        kept = np.flatnonzero(codes_in(fit.tasks, owners) != code)
        attributes = fit.attributes | {"basis_weights_": weights[kept]}
        return replace(fit.without_task(code), attributes=attributes, memory=owners[kept])

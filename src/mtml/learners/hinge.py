"""The Frobenius-regularised problem that `mtml.theory` describes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.constraints.hinges import Hinges, MeanHinges, PairHinges, TripletHinges
from mtml.constraints.problem import Problem
from mtml.constraints.sampling import all_pairs, make_pairs
from mtml.constraints.triplets import make_triplets
from mtml.core.fit import Fit
from mtml.core.options import Seed, make_generator
from mtml.core.state import with_options
from mtml.fitting.coordinates import Coordinates
from mtml.fitting.progress import progress
from mtml.learners.base import GIVEN_COMPARISONS, Capabilities
from mtml.learners.dense import (
    DENSE,
    DenseLearner,
    additive_parts,
    penalized_coordinates,
    resolve_penalties,
)
from mtml.solvers.frobenius import FrobeniusPenalty, solve_dual

PAIRS_PER_ROW = 100
_SHARED_WEIGHT = 3e-4  # times the fourth power of a constrained pair's length, over the tasks
_OWN_RATIO = 10.0


class HingeObjective(NamedTuple):
    """The objective, with its penalties, in working coordinates."""

    space: Coordinates
    hinges: Hinges
    lambda_shared: float
    lambda_task: float

    def penalty(self, n_tasks: int) -> FrobeniusPenalty:
        """Return the multitask penalty."""
        return FrobeniusPenalty(n_tasks * self.lambda_shared, self.lambda_task)


@with_options
class MultitaskHingeMetric(DenseLearner):
    """Multitask metric learning with hinge losses and Frobenius penalties (Wang et al., 2019).

    With L_t the mean loss of task t, and H_0 and H_t positive semidefinite, it minimises

        Σ_t L_t(H_0 + H_t) + T·lambda_shared·‖H_0‖² + lambda_task·Σ_t ‖H_t‖².

    A triplet costs [1 − margin]₊, a similar pair d², and a dissimilar pair [2 − d²]₊. This is
    the one learner that `mtml.theory` has guarantees for.

    Parameters
    ----------
    lambda_shared, lambda_task : "auto" or float, default="auto"
        The penalties, in X's units. If both are "auto", they are set from the data, after
        whitening. If one is, `lambda_task` is 10 times `lambda_shared`.
    loss : {"triplets", "pairs"}, default="triplets"
        What labels are turned into: triplets of nearest rows, or all pairs within a task (100
        random ones a row in a task of over 201 rows). `fit_constraints` uses what it is given.
    max_iter : int, default=2000
    tol : float, default=1e-2
        Stop once the duality gap is at most this share of the objective.

    Attributes
    ----------
    duality_gap_ : float
        A bound on how far `objective_` is above the minimum.
    """

    _can = Capabilities(method="hinge", comparisons=("triplets", "pairs"), matrices=DENSE)

    lambda_shared: str | float = "auto"
    lambda_task: str | float = "auto"
    loss: str = "triplets"
    n_targets: int = 3
    n_impostors: int = 10
    max_iter: int = 2000
    tol: float = 1e-2
    random_state: Seed = None

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        objective = hinge_objective(self, problem)
        with progress("Solving", self.max_iter, self.verbose) as tick:
            solution, gap, _ = solve_dual(
                objective.hinges,
                objective.penalty(problem.n_tasks),
                tol=self.tol,
                max_iter=self.max_iter,
                tick=tick,
            )
        return self._result(problem, solution, objective.space, duality_gap_=gap)

    def _parts(self, fit: Fit, code: int) -> tuple[Array, Array]:
        return additive_parts(fit, code, self.n_components)

    def _unused(self, problem: Problem) -> dict[str, str]:
        unused = super()._unused(problem)
        if problem.comparisons.triplets is not None:
            return unused | {"loss": GIVEN_COMPARISONS}
        if self.loss == "pairs":
            return unused | dict.fromkeys(
                ("n_targets", "n_impostors"), "loss='pairs' uses no triplets"
            )
        return unused


def hinge_objective(learner: MultitaskHingeMetric, problem: Problem) -> HingeObjective:
    """Return what a learner minimises for a problem."""
    given = resolve_penalties(learner.lambda_shared, learner.lambda_task, _OWN_RATIO)
    space = penalized_coordinates(learner, problem, given)
    if problem.origin_weights is None:  # each task's loss is a mean, so they are balanced already
        problem = replace(problem, origin_weights=np.ones(problem.origins.max() + 1))
    parts: list[Hinges] = []
    _, pairs, similar = problem.comparisons
    if problem.labels is not None and learner.loss == "pairs":
        pairs = all_pairs(problem, PAIRS_PER_ROW, make_generator(learner.random_state))
        similar = problem.labels[pairs[:, 0]] == problem.labels[pairs[:, 1]]
    elif problem.labels is not None or problem.comparisons.triplets is not None:
        triplets = make_triplets(problem, space.X, learner.n_targets, learner.n_impostors)
        parts, operator = [TripletHinges(triplets)], triplets.pairs
    if pairs is not None and similar is not None:
        listed = make_pairs(problem, space.X, pairs, similar)
        parts, operator = [*parts, PairHinges(listed)], listed.pairs
    if given:
        return HingeObjective(space, MeanHinges(parts), *np.multiply(given, space.scale**4))
    shared = _SHARED_WEIGHT * operator.mean_distance() ** 2 / problem.n_tasks
    return HingeObjective(space, MeanHinges(parts), shared, _OWN_RATIO * shared)

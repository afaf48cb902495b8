"""The Frobenius-regularised problem that `mtml.theory` describes."""

from typing import NamedTuple

import numpy as np

from mtml.constraints.hinges import Hinges
from mtml.constraints.problem import Problem
from mtml.constraints.sampling import all_pairs
from mtml.constraints.triplets import make_triplets
from mtml.core.fit import Fit
from mtml.core.options import Seed, make_generator
from mtml.core.state import with_options
from mtml.fitting.coordinates import Coordinates
from mtml.fitting.progress import progress
from mtml.learners.base import GIVEN_COMPARISONS, Capabilities
from mtml.learners.dense import DENSE, DenseLearner, precision
from mtml.learners.penalties import Penalties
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
    is_automatic: bool

    @property
    def penalty(self) -> FrobeniusPenalty:
        """The multitask penalty."""
        return FrobeniusPenalty(self.hinges.pairs.n_tasks * self.lambda_shared, self.lambda_task)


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
        whitening. Beside a finite number, "auto" makes `lambda_task` 10 times `lambda_shared`.
        An infinite `lambda_shared` keeps the tasks apart, and an infinite `lambda_task` pools them.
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
    _is_additive = True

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
            found, _ = solve_dual(
                objective.hinges, objective.penalty, self.tol, self.max_iter, tick
            )
        return self._result(problem, found, objective.space, duality_gap_=found.gap)

    def _unused(self, problem: Problem) -> dict[str, str]:
        unused = super()._unused(problem)
        if problem.comparisons.triplets is not None:
            unused["loss"] = GIVEN_COMPARISONS
        elif self.loss == "pairs":
            unused["n_targets"] = unused["n_impostors"] = "loss='pairs' uses no triplets"
        return unused


def hinge_objective(learner: MultitaskHingeMetric, problem: Problem) -> HingeObjective:
    """Return what a learner minimises for a problem."""
    penalties = Penalties.read(learner.lambda_shared, learner.lambda_task, _OWN_RATIO)
    automatic = penalties.are_automatic
    space = Coordinates.prepared(problem, precision(learner, problem), whiten=automatic)
    triplets, pairs, similar = problem.comparisons
    if problem.labels is not None and learner.loss == "pairs":
        pairs = all_pairs(problem, PAIRS_PER_ROW, make_generator(learner.random_state))
        similar = problem.labels[pairs[:, 0]] == problem.labels[pairs[:, 1]]
    elif problem.labels is not None:
        triplets = make_triplets(problem, space.X, learner.n_targets, learner.n_impostors).listed()
    lists = [] if triplets is None else [(triplets, 1.0)]  # rows (anchor, near, far), and offset
    if pairs is not None and similar is not None:
        lists += [(pairs[similar][:, [0, 1, 0]], 0.0), (pairs[~similar][:, [0, 0, 1]], 2.0)]
    rows = np.vstack([listed for listed, _ in lists]).T
    offsets = np.concatenate([np.full(len(listed), offset) for listed, offset in lists])
    owners = problem.tasks[rows[0]]
    caps = 1 / np.bincount(owners)[owners]  # each task's loss is a mean, so they are balanced
    if problem.origin_weights is not None:
        caps *= problem.term_weights(rows[0])
    hinges = Hinges(space.X, problem.bounds, rows, caps, offsets)
    usual = _SHARED_WEIGHT * hinges.pairs.mean_distance() ** 2 / problem.n_tasks
    shared, own = penalties.working(space.scale**4, [usual, _OWN_RATIO * usual]).tolist()
    return HingeObjective(space, hinges, shared, own, automatic)

"""The baseline that learns nothing."""

import numpy as np

from mtml.constraints.problem import Problem
from mtml.core.fit import Fit
from mtml.core.form import MetricForm
from mtml.learners.base import Capabilities, Learner


class Euclidean(Learner):
    """Ordinary Euclidean distance for every task, with the interface of a learner.

    Labels and constraints are checked but not used. Sparse rows stay sparse in `transform`.

    Attributes
    ----------
    n_iter_ : int
        Always 0.
    """

    _can = Capabilities(
        method="euclidean",
        sparse=True,
        comparisons=("triplets", "pairs"),
        learns=False,
        takes_any_units=True,
        takes_idle_tasks=True,
    )

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        form = MetricForm.from_diagonals(np.ones((problem.n_tasks + 1, problem.X.shape[1])))
        return Fit(problem.names, form, {"n_iter_": 0})

"""What the learners with a full d × d matrix per task have in common."""

from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mtml.compute.arrays import Array
from mtml.compute.factors import difference
from mtml.constraints.problem import Problem
from mtml.core.fit import Diagnostic, Fit
from mtml.core.state import with_options
from mtml.core.tasks import SHARED
from mtml.core.text import quote
from mtml.fitting.coordinates import Coordinates
from mtml.learners.base import Learner
from mtml.solvers.descent import Solution, Stop

DENSE = (9, 20)  # the d × d arrays that such a learner holds, per task and besides
_NOTHING_SHARED = "nothing shared"  # a fit's memory where H_0 is zero, so new tasks get the mean


@with_options
class DenseLearner(Learner):
    """A learner whose solver returns a `Solution` in working coordinates.

    Attributes
    ----------
    objective_ : float
        The objective at the solution.
    stop_reason_ : {"converged", "max_iter", "stalled"}
        "stalled" means that the solver could not take a first step.
    """

    _is_additive: ClassVar = False  # whether its metrics are H_0 + H_t

    n_components: int | None = None
    verbose: bool | str = False

    def _result(self, problem: Problem, found: Solution, space: Coordinates, **more: Any) -> Fit:
        """Return a solver's matrices in the user's units, with how it ended."""
        form = space.form(found.matrices, found.shared, self.n_components)
        more.update(n_iter_=found.n_iter, objective_=found.objective, stop_reason_=found.stop.value)
        memory = _NOTHING_SHARED if found.shared is not None and not found.shared.any() else None
        diagnostics = unconverged(self, found.stop, found.n_iter)
        return Fit(problem.names, form, more, memory, diagnostics=diagnostics)

    def _parts(self, fit: Fit, code: int) -> tuple[Array, Array]:
        if not self._is_additive:
            return super()._parts(fit, code)
        require_full_rank(self.n_components)
        shared = fit.form.shared.own[: 0 if fit.memory == _NOTHING_SHARED else None]
        own = shared[:0] if code == SHARED else difference(fit.form.factor(code), shared)
        if own is None:
            raise ValueError(
                f"The metric of task {quote(fit.tasks[[code]])} has no separate parts, as it was "
                "added or rescaled after the fit. Refit with this task's rows."
            )
        return shared, own


def require_full_rank(rank: int | None) -> None:
    """Refuse to take apart metrics that were held to a rank."""
    if rank is not None:
        raise ValueError(
            f"With n_components={rank}, a task has one metric of that rank, and no separate "
            "shared part. Fit with n_components=None to get the parts."
        )


def precision(learner: Learner, problem: Problem) -> type:
    """Return float64 where that is cheap or the tolerance needs it, and otherwise float32."""
    is_small = problem.X.shape[1] * len(problem.rows) < 20_000
    return np.float64 if is_small or getattr(learner, "tol", 1) < 1e-3 else np.float32


def unconverged(learner: Learner, stop: Stop, n_iter: int) -> tuple[Diagnostic, ...]:
    """Return a diagnostic if a solver that has a tolerance did not reach it."""
    if stop is Stop.CONVERGED or not hasattr(learner, "tol"):
        return ()
    cause = (
        f"it used all {n_iter} iterations before reaching tol. Raise max_iter or tol."
        if stop is Stop.MAX_ITER
        else "it could not take a step. Look for rows that are nearly equal but should be apart."
    )
    return (Diagnostic(f"{type(learner).__name__} did not converge: {cause}", ConvergenceWarning),)

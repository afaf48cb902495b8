"""What iterative solvers share: their result, why they stop, and L-BFGS over a factor."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from math import isfinite

from scipy.optimize import OptimizeResult, minimize

from mtml.compute.arrays import Array

_PATIENCE = 5


class Stop(StrEnum):
    """The value of a learner's `stop_reason_`."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    UNBOUNDED = "unbounded"
    STALLED = "stalled"


@dataclass(frozen=True)
class Solution:
    """One matrix per task, the part that they share if there is one, and how the run went."""

    matrices: Array
    objective: float
    n_iter: int
    stop: Stop
    shared: Array | None = None


Tick = Callable[[], object]  # called after each iteration


def why_stopped(found: OptimizeResult) -> Stop:
    """Read the result of SciPy's L-BFGS-B.

    Its line search also fails at a minimum, where rounding hides any further gain. So a failure
    counts only if no step was taken.
    """
    if found.status == 1:
        return Stop.MAX_ITER
    moved = isfinite(found.fun) and (found.success or found.nit > 0)
    return Stop.CONVERGED if moved else Stop.STALLED


def minimize_factor(
    objective: Callable[[Array], tuple[float, Array]],
    start: Array,
    tol: float,
    max_iter: int,
    tick: Tick,
) -> tuple[Array, Solution]:
    """Run L-BFGS until five iterations lower the objective by under `tol` of its value.

    Descent over L keeps M = LᵀL positive semidefinite. `objective` maps L to a non-negative value
    and its gradient by L.
    """
    values: list[float] = []

    def flat(vector: Array) -> tuple[float, Array]:
        value, gradient = objective(vector.reshape(start.shape))
        return value, gradient.astype(float).ravel()

    def settled() -> bool:
        return len(values) > _PATIENCE and values[-1 - _PATIENCE] - values[-1] <= tol * values[-1]

    def watch(intermediate_result: OptimizeResult) -> None:
        values.append(intermediate_result.fun)
        tick()
        if settled():
            raise StopIteration

    options = {"maxiter": max_iter, "maxcor": 6, "ftol": 1e-14, "gtol": 1e-10}
    found = minimize(
        flat, start.ravel(), jac=True, method="L-BFGS-B", callback=watch, options=options
    )
    factor = found.x.reshape(start.shape)
    stop = Stop.CONVERGED if settled() else why_stopped(found)
    return factor, Solution((factor.T @ factor)[None], float(found.fun), len(values), stop)

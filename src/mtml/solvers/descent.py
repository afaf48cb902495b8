"""What iterative solvers share: their result, why they stop, and L-BFGS."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from math import inf, isfinite
from typing import Any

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
    gap: float = inf  # a bound on how far the objective is above its least


Tick = Callable[[], object]  # called after each iteration
Objective = Callable[[Array], tuple[float, Array]]  # a value and its gradient


def lbfgs(
    objective: Objective, start: Array, bounds: Any = None, callback: Any = None, **options: float
) -> OptimizeResult:
    """Run SciPy's L-BFGS-B over an array of any shape."""

    def flat(vector: Array) -> tuple[float, Array]:
        value, gradient = objective(vector.reshape(start.shape))
        return value, gradient.astype(float).ravel()

    settings = {"bounds": bounds, "callback": callback, "options": options}
    found = minimize(flat, start.ravel(), jac=True, method="L-BFGS-B", **settings)
    found.x = found.x.reshape(start.shape)
    return found


def why_stopped(found: OptimizeResult) -> Stop:
    """Read the result of `lbfgs`.

    Its line search also fails at a minimum, where rounding hides any further gain. So a failure
    counts only if no step was taken.
    """
    if found.status == 1:
        return Stop.MAX_ITER
    moved = isfinite(found.fun) and (found.success or found.nit > 0)
    return Stop.CONVERGED if moved else Stop.STALLED


def minimize_factor(
    objective: Objective, start: Array, tol: float, max_iter: int, tick: Tick
) -> tuple[Array, Solution]:
    """Run L-BFGS until five iterations lower the objective by under `tol` of its value.

    Descent over L keeps M = LᵀL positive semidefinite. `objective` maps L to a non-negative value
    and its gradient by L.
    """
    values: list[float] = []

    def settled() -> bool:
        return len(values) > _PATIENCE and values[-1 - _PATIENCE] - values[-1] <= tol * values[-1]

    def watch(intermediate_result: OptimizeResult) -> None:
        values.append(intermediate_result.fun)
        tick()
        if settled():
            raise StopIteration

    found = lbfgs(objective, start, None, watch, maxiter=max_iter, maxcor=6, ftol=1e-14, gtol=1e-10)
    stop = Stop.CONVERGED if settled() else why_stopped(found)
    return found.x, Solution((found.x.T @ found.x)[None], float(found.fun), len(values), stop)

"""Hinge losses with Frobenius penalties, solved in the dual.

Minimise, over positive semidefinite H and with M_t = H_0 + H_t,

    shared·‖H_0 − centre·I‖² + own·Σ‖H_t‖² + Σ⟨pull_t, M_t⟩ + Σ_c cap_c [offset_c − ⟨A_c, M_t⟩]₊.

The dual, over 0 ≤ α_c ≤ cap_c, is smooth, and its gap bounds the error.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.clock import out_of_time
from mtml.compute.factors import positive_parts
from mtml.constraints.hinges import Hinges
from mtml.solvers.descent import Solution, Stop, Tick


@dataclass(frozen=True)
class FrobeniusPenalty:
    """An infinite weight fixes its part: H_0 at the centre, or every H_t at zero."""

    shared: float
    own: float
    centre: float = 0.0

    def best_response(self, scatters: Array) -> tuple[Array, Array, float]:
        """Return the H_0 and the M_t that minimise penalty − Σ⟨scatter_t, M_t⟩, and the penalty."""
        centre = self.centre * np.eye(scatters.shape[1])
        shared, own, value = centre, np.zeros_like(scatters), 0.0
        if self.shared < inf:
            shared = positive_parts(centre + scatters.sum(axis=0) / (2 * self.shared))
            value += self.shared * np.square(shared - centre).sum()
        if self.own < inf:
            own = positive_parts(scatters) / (2 * self.own)
            value += self.own * np.square(own).sum()
        return shared, shared + own, float(value)


class DualResult(NamedTuple):
    """The best primal point, a bound on how far its objective is from the least, and α/cap."""

    solution: Solution
    gap: float
    multipliers: Array


class _Point(NamedTuple):
    shared: Array
    matrices: Array
    primal: float
    dual: float
    slacks: Array


def solve_dual(
    hinges: Hinges,
    penalty: FrobeniusPenalty,
    *,
    tol: float,
    max_iter: int,
    pull: Array | float = 0.0,
    start: Array | None = None,
    tick: Tick = int,
) -> DualResult:
    """Maximise the dual until the gap is at most `tol` times the objective."""

    def evaluate(multipliers: Array) -> _Point:
        scatters = hinges.scatters(hinges.caps * multipliers).astype(float) - pull
        shared, matrices, value = penalty.best_response(scatters)
        slacks = hinges.slacks(matrices)
        value += float(np.sum(pull * matrices))
        primal = value + hinges.caps @ slacks.clip(min=0)
        dual = value + (hinges.caps * multipliers) @ slacks
        return _Point(shared, matrices, primal, dual, slacks)

    # Accelerated projected gradient ascent, with one evaluation an iteration. The step follows
    # the curvature seen along the path, and momentum restarts when it points downhill.
    present = previous = np.zeros(len(hinges.caps)) if start is None else start
    best = point = evaluate(present)
    lower, step, momentum, n_iter = point.dual, 1.0, 0, 0
    while best.primal - lower > tol * best.primal and n_iter < max_iter:
        if out_of_time() and best.matrices.any():
            break
        n_iter += 1
        tick()
        landed = (present + step * point.slacks).clip(0, 1)
        trial = (landed + momentum / (momentum + 3) * (landed - previous)).clip(0, 1)
        new = evaluate(trial)
        move = hinges.caps * (trial - present)
        curvature = (move @ (point.slacks - new.slacks)) / max(move @ (trial - present), 1e-300)
        best = min(best, new, key=lambda p: p.primal)
        lower = max(lower, new.dual)
        if curvature * step > 1:
            step = min(step / 2, 1 / curvature)
            if new.dual < point.dual:
                continue
        else:
            step *= 1.1
        momentum = (
            momentum + 1 if (hinges.caps * (landed - previous)) @ (landed - present) >= 0 else 0
        )
        present, previous, point = trial, landed, new
    gap = best.primal - lower
    stop = Stop.CONVERGED if gap <= tol * best.primal else Stop.MAX_ITER
    return DualResult(Solution(best.matrices, best.primal, n_iter, stop, best.shared), gap, present)

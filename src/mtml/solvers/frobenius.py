"""Hinge losses with Frobenius penalties, solved in the dual.

Minimise, over positive semidefinite H and with M_t = H_0 + H_t,

    shared·‖H_0 − centre·I‖² + own·Σ‖H_t‖² + Σ⟨pull_t, M_t⟩ + Σ_c cap_c [offset_c − margin_c]₊.

The dual, over 0 ≤ α_c ≤ cap_c, is smooth, and its gap bounds the error.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.clock import out_of_time
from mtml.compute.factors import positive_parts, spectral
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
        change, own, value = np.zeros_like(scatters[0]), np.zeros_like(scatters), 0.0
        if self.shared < inf:
            # Found as H_0 less the centre, it would hold rounding that a huge weight magnifies.
            wanted = scatters.sum(axis=0) / 2 / self.shared
            change = spectral(wanted, lambda values: values.clip(min=-self.centre))
            value += self.shared * np.square(change).sum()
        if self.own < inf:
            own = positive_parts(scatters) / 2 / self.own
            value += self.own * np.square(own).sum()
        shared = self.centre * np.eye(len(change)) + change
        return shared, shared + own, float(value)


class _Point(NamedTuple):
    shared: Array
    matrices: Array
    primal: float
    dual: float
    slacks: Array


def solve_dual(
    hinges: Hinges,
    penalty: FrobeniusPenalty,
    tol: float,
    max_iter: int,
    tick: Tick = int,
    pull: Array | float = 0.0,
    start: Array | None = None,
) -> tuple[Solution, Array]:
    """Maximise the dual to a gap of `tol` times the objective. Also return α/cap."""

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
        is_uphill = (hinges.caps * (landed - previous)) @ (landed - present) >= 0
        momentum = momentum + 1 if is_uphill else 0
        present, previous, point = trial, landed, new
    gap = best.primal - lower
    stop = Stop.CONVERGED if gap <= tol * best.primal else Stop.MAX_ITER
    return Solution(best.matrices, best.primal, n_iter, stop, best.shared, gap), present

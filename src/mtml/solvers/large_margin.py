"""Solvers for LMNN's loss: alone, and with the penalties of mt-LMNN and of mt-GPML."""

from dataclasses import replace
from math import inf

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.factors import spectral
from mtml.constraints.impostors import LargeMarginLoss
from mtml.solvers.descent import Solution, Stop, Tick, minimize_factor
from mtml.solvers.frobenius import FrobeniusPenalty, solve_dual

_BINDING = 1e3


def solve_lmnn(
    loss: LargeMarginLoss, start: Array, tol: float, max_iter: int, tick: Tick
) -> Solution:
    """Minimise the loss alone (Weinberger and Saul), over a factor shaped as `start`."""
    width = min(0.3, 10 * tol) + 1e-9  # L-BFGS needs the hinge's corner rounded
    # The loss of separable classes falls towards zero, so changes are judged against a floor.
    floor = loss.value((start.T @ start)[None]) / 10

    def objective(factor: Array) -> tuple[float, Array]:
        matrices = (factor.T @ factor)[None]
        slacks, caps = loss.hinges.slacks(matrices), loss.hinges.caps
        slopes = (slacks / width).clip(0, 1)
        value = np.vdot(loss.pull, matrices) + (caps * slopes) @ (slacks - width * slopes / 2)
        (gradient,) = loss.pull - loss.hinges.scatters(caps * slopes)
        return float(value) + floor, 2 * factor @ gradient

    factor, n_iter, allowance = start, 0, 8
    while True:
        # Early runs are short: the first working sets miss many impostors.
        steps = min(allowance, max_iter - n_iter)
        factor, found = minimize_factor(objective, factor, tol, steps, tick)
        n_iter, allowance = n_iter + max(found.n_iter, 1), 2 * allowance
        added = loss.grow(found.matrices)
        value = loss.value(found.matrices)
        if found.stop is not Stop.MAX_ITER and added <= tol * (value + floor):
            stop = Stop.CONVERGED if n_iter > 1 else found.stop  # a later run starts at the minimum
            return replace(found, objective=value, n_iter=n_iter, stop=stop)
        if n_iter >= max_iter:
            return replace(found, objective=value, n_iter=n_iter, stop=Stop.MAX_ITER)


def solve_multitask_lmnn(
    loss: LargeMarginLoss, penalty: FrobeniusPenalty, tol: float, max_iter: int, tick: Tick
) -> Solution:
    """Minimise the loss plus the penalty (Parameswaran and Weinberger), to a small duality gap."""
    multipliers, n_iter, precision = np.zeros(len(loss.hinges.caps)), 0, max(tol, 0.1)
    while True:
        found, multipliers = solve_dual(
            loss.hinges, penalty, precision, max_iter - n_iter, tick, loss.pull, multipliers
        )
        added, multipliers = loss.refresh(found.matrices, multipliers)
        n_iter += max(found.n_iter, 1)
        found = replace(found, objective=found.objective + added, n_iter=n_iter)
        if found.gap + added <= tol * found.objective:
            return replace(found, stop=Stop.CONVERGED)
        if n_iter >= max_iter:
            return replace(found, stop=Stop.MAX_ITER)
        precision = max(0.7 * tol, min(precision, added / found.objective) / 4)


def divergence(A: Array, log_A: Array, B: Array, log_B: Array) -> float:
    """Return the von Neumann divergences Σ_t tr(A_t log A_t − A_t log B − A_t + B)."""
    return float(np.sum(A * (log_A - log_B)) + np.trace(B - A, axis1=-2, axis2=-1).sum())


def common_matrix(matrices: Array, shared: float, own: float, centre: float) -> Array:
    """Return the B that minimises the penalties for these A_t. `own` is finite."""
    share = own * len(matrices) / (own * len(matrices) + shared)
    return share * matrices.mean(axis=0) + (1 - share) * centre * np.eye(matrices.shape[1])


def solve_gpml(
    loss: LargeMarginLoss, shared: float, own: float, centre: float, max_iter: int, tick: Tick
) -> Solution:
    """Minimise Σ_t [loss_t(A_t) + own·D(A_t, B)] + shared·D(centre·I, B) (Yang, Huang and Liu).

    Exact steps on B alternate with mirror descent on each A_t. It returns the best iterate.
    """

    def subgradients(matrices: Array) -> Array:
        hinges = loss.hinges
        return loss.pull - hinges.scatters(hinges.caps * (hinges.slacks(matrices) > 0))

    identity = np.eye(loss.pull.shape[1])
    common, log_centre = centre * identity, np.log(centre) * identity
    matrices, logs = (np.broadcast_to(start, loss.pull.shape) for start in (common, log_centre))
    loss.grow(matrices)
    scale = float(np.abs(np.linalg.eigvalsh(subgradients(matrices))).max())
    # A weight that dwarfs the gradient is a constraint. As a number it would stall the steps.
    shared, own = (inf if weight > _BINDING * scale else weight for weight in (shared, own))
    best = Solution(matrices, inf, max_iter, Stop.MAX_ITER, common)
    best_penalty, log_common = 0.0, log_centre
    for step in range(1, max_iter + 1):
        rate = 0.5 / (scale * np.sqrt(step))
        if own < inf:
            logs = (logs + rate * (own * log_common - subgradients(matrices))) / (1 + rate * own)
            matrices = spectral(logs, np.exp)
            common = common_matrix(matrices, shared, own, centre)
        else:  # every A_t is B, which takes a step down the mean loss and then a proximal one
            moved = spectral(log_common - rate * subgradients(matrices).mean(axis=0), np.exp)
            common = common_matrix(moved[None], shared, len(logs) / rate, centre)
            matrices = np.broadcast_to(common, logs.shape)
        log_common = spectral(common, np.log)
        penalty = own * divergence(matrices, logs, common, log_common) if own < inf else 0.0
        if shared < inf:
            penalty += shared * divergence(centre * identity, log_centre, common, log_common)
        if (step + 1) & step == 0 or (step + 1) % 16 == 0 or step == max_iter:
            loss.grow(matrices)  # the old best is judged again, on the new working set
            best = replace(best, objective=best_penalty + loss.value(best.matrices))
        if (objective := penalty + loss.value(matrices)) < best.objective:
            best = replace(best, matrices=matrices, objective=objective, shared=common)
            best_penalty = penalty
        tick()
    return best

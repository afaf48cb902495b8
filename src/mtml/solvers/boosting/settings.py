"""What boosting chooses for itself: the penalties and the work in a round."""

from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.constraints.triplets import Triplets
from mtml.solvers.boosting.directions import SMALL

_SHARED_COST = 1e-3  # of the mean squared distance of a constrained pair
TASK_COSTS = 5.0  # all task blocks together cost this many times the shared one
_DAMPING = 0.5
_ROUNDS = 10
_WIDTHS = (8, 4)
_FEW_TASKS = 16
_FEW_ROWS = 10_000


class Schedule(NamedTuple):
    """How much each round does."""

    max_iter: int  # rank-one updates
    tol: float  # converged means that no violation exceeds 1 + tol
    per_round: int = 1  # the most updates between two searches for directions
    widths: tuple[int, int] = (1, 1)  # the directions that the shared block, and a task's, offers
    damping: float | None = None  # the share of a Newton step; None minimises F along the line
    max_rounds: int | None = None  # with it, a round that lowers F by under tol / 10 is the last
    greedy: bool = False  # the search is exact at any width


def make_schedule(
    n_tasks: int, max_iter: int | None, tol: float, damped: bool, greedy: bool, small: bool
) -> Schedule:
    """Return the schedule for these options. `max_iter` is None unless the user set it."""
    per_round = _WIDTHS[0] + 2 * n_tasks
    updates = max_iter or max(0 if damped else 500, _ROUNDS * per_round)
    if greedy:
        return Schedule(updates, tol, damping=_DAMPING if damped else None, greedy=True)
    if damped:
        # Short steps and an early stop regularise. Bounded rounds keep time linear in tasks.
        rounds = None if max_iter else 3 * _ROUNDS
        return Schedule(updates, tol, per_round, _WIDTHS, _DAMPING, rounds)
    if small and n_tasks <= _FEW_TASKS:
        return Schedule(updates, tol)
    return Schedule(updates, tol, per_round, _WIDTHS)


def is_small(n_rows: int, n_features: int) -> bool:
    """Say whether exact arithmetic and an exact search for each update are affordable."""
    return min(n_features, n_rows) <= SMALL and n_rows <= _FEW_ROWS


def task_sizes(triplets: Triplets) -> Array:
    """Return the weight of each task's triplets."""
    weights = triplets.weights * triplets.counts
    return np.array([weights[stars].sum() for stars in triplets.pairs.stars])


def automatic_costs(mean_distance: float, sizes: Array) -> Array:
    """Price the blocks by the constrained pairs' own scale, so that X's units do not matter."""
    # The noise in a task's gradient grows as the root of its share of the triplets.
    roots = np.sqrt(sizes)
    own = np.where(sizes > 0, TASK_COSTS * roots / roots.sum(), np.inf)
    return _SHARED_COST * mean_distance * np.append(1, own)

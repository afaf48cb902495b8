"""How far to go along one direction."""

from math import inf
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.solvers.boosting.loss import ExponentialLoss, State

_LONGEST_GAIN = 10.0  # one unchecked step raises margins by at most about this much
MOST_HALVINGS = 20


class Step(NamedTuple):
    """A weight for a direction, and the state of the block's stars once it is added."""

    size: float
    state: State
    endless: bool = False  # F falls for ever along this direction


class Line:
    """The loss along one direction of a block."""

    def __init__(self, loss: ExponentialLoss, block: int, direction: Array) -> None:
        self.loss, self.block, self.dtype = loss, block, loss.dtype
        self.change = loss.pairs.distances_along(direction, block - 1 if block else None)
        self.change[loss.far] *= -1
        self.start = loss.current(block)

    def moments(self, state: State) -> tuple[float, float, Array]:
        """Return what `ExponentialLoss.moments` does."""
        return self.loss.moments(state, self.change)

    def gain_range(self) -> tuple[float, float]:
        """Return the smallest and the largest gain of a triplet."""
        near, far, used = (
            self.loss.near,
            self.loss.far,
            self.loss.used[:, self.loss.stars(self.block)],
        )
        high, low = np.where(used, self.change, -np.inf), np.where(used, self.change, np.inf)
        least = high[near].max(axis=0) + high[far].max(axis=0)
        most = low[near].min(axis=0) + low[far].min(axis=0)
        return -float(least.max()), -float(most.min())

    def step(self, size: float) -> Step:
        """Return the step of this size."""
        return Step(size, self.loss.moved(self.block, self.start, self.change, size))

    def search(self, cost: float, damping: float | None) -> Step | None:
        """Return a step that lowers F, or None if the direction does not help.

        The step minimises F over *all* tasks' triplets, or with `damping` is that fraction of a
        Newton step. The printed method leaves out the other tasks' weight, and so overshoots.
        """
        mean, variance, star_gains = self.moments(self.start)
        if mean <= cost:
            return None
        if self.start.rest == -inf and star_gains.min() >= cost:
            least, most = self.gain_range()
            if least >= cost:
                return self.step(_LONGEST_GAIN / most * (damping or 1))._replace(endless=True)

        step = self.step(min(_newton(mean - cost, variance), _LONGEST_GAIN / mean) * (damping or 1))
        if damping is None:
            step = self._minimize(cost, step)
        for _ in range(MOST_HALVINGS):
            if step.state.value + cost * step.size < self.start.value:
                return step
            step = self.step(step.size / 2)
        return None

    def _minimize(self, cost: float, step: Step) -> Step:
        """Solve mean gain = cost by Newton's method, kept inside a bracket of the root."""
        # F is flat at its minimum: missing the step by 3% loses 0.1% of the decrease.
        precision = 1e-9 if self.dtype == np.float64 else 3e-2
        low, high = 0.0, inf
        for _ in range(100):
            mean, variance, _ = self.moments(step.state)
            low, high = (step.size, high) if mean > cost else (low, step.size)
            size = step.size + _newton(mean - cost, variance)
            if min(abs(size - step.size), high - low) <= precision * step.size:
                break
            if not low < size < min(high, 4 * step.size):
                size = (low + high) / 2 if high < inf else 4 * low
            step = self.step(size)
        return step


def _newton(slope: float, curvature: float) -> float:
    return slope / curvature if curvature > 0 else inf

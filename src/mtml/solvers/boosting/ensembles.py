"""The metric as boosting holds it: weighted directions in blocks, or a low-rank factor a task.

Each form keeps its loss and its penalty in step with itself.
"""

import numpy as np
from scipy.optimize import Bounds

from mtml.compute.arrays import Array
from mtml.compute.factors import compress
from mtml.solvers.boosting.line_search import MOST_HALVINGS, Step
from mtml.solvers.boosting.loss import ExponentialLoss, State
from mtml.solvers.descent import lbfgs
from mtml.solvers.retractions import Update, add_exactly, sromu, truncate

_UNCHANGED = 1e-6

Factors = list[Array]  # one for each block


def block_distances(loss: ExponentialLoss, factors: Factors) -> Array:
    """Return the squared pair distances under one factor per block."""
    pairs = loss.pairs
    distances = pairs.distances(pairs.embed(factors[0].astype(loss.dtype)))
    for task, factor in enumerate(factors[1:]):
        part = pairs.part(task, task + 1)
        distances[:, pairs.stars[task]] += part.distances(part.embed(factor.astype(loss.dtype)))
    return distances


class Stagewise:
    """Adds directions and never revisits their weights."""

    def __init__(self, loss: ExponentialLoss, costs: Array, start: Factors) -> None:
        self.loss, self.costs, self.penalty = loss, costs, 0.0
        self.directions: list[list[Array]] = [[] for _ in costs]
        self.weights: list[list[float]] = [[] for _ in costs]
        for block, factor in enumerate(start):
            for row in factor[factor.any(axis=1)]:
                length = float(np.linalg.norm(row))
                self._record(block, (row / length).astype(loss.dtype), length**2)
        if self.penalty:
            loss.accept(0, loss.at(block_distances(loss, start)))

    def add(self, block: int, direction: Array, step: Step) -> bool:
        """Apply a step, and say that the metric changed."""
        self._record(block, direction, step.size)
        self.loss.accept(block, step.state)
        return True

    def factors(self) -> Factors:
        """Return a factor for each block."""
        size = self.loss.pairs.X.shape[1]
        return [
            compress(np.sqrt(weights)[:, None] * np.reshape(directions, (-1, size)))
            for weights, directions in zip(self.weights, self.directions, strict=True)
        ]

    def _record(self, block: int, direction: Array, weight: float) -> None:
        self.directions[block].append(direction)
        self.weights[block].append(weight)
        self.penalty += self.costs[block] * weight


class Corrective(Stagewise):
    """Re-minimises F over all weights after each round, and so reaches the optimum."""

    def correct(self) -> None:
        """Solve for all weights by L-BFGS-B, and drop the directions that end at zero."""
        loss, pairs = self.loss, self.loss.pairs
        tables = {
            b: np.array([pairs.distances_along(d, b - 1 if b else None) for d in directions])
            for b, directions in enumerate(self.directions)
            if directions
        }
        blocks = np.repeat(np.arange(len(self.costs)), [*map(len, self.directions)])
        # In units of each direction's mean squared distance, the variables are alike in scale.
        units = np.concatenate([t.mean(axis=(1, 2)) for t in tables.values()]).clip(min=1e-300)
        costs = self.costs[blocks]

        def evaluate(weights: Array) -> State:
            distances = np.zeros(pairs.others.shape)
            for block, table in tables.items():
                distances[:, loss.stars(block)] += np.tensordot(weights[blocks == block], table, 1)
            return loss.at(distances)

        def objective(scaled: Array) -> tuple[float, Array]:
            state = evaluate(scaled / units)
            pull = loss.pair_weights(state)
            gains = [np.tensordot(table, pull[:, loss.stars(b)]) for b, table in tables.items()]
            return state.value + costs @ (scaled / units), (costs - np.concatenate(gains)) / units

        start = np.concatenate(self.weights) * units
        # The cap keeps an unbounded F finite. It moves with the weights, so it hides no optimum.
        bounds, gtol = Bounds(0, 10 * start + 10), 1e-9 * (costs / units).min()
        weights = lbfgs(objective, start, bounds, maxiter=100, ftol=1e-15, gtol=gtol).x / units
        loss.accept(0, evaluate(weights))
        self.penalty = float(costs @ weights)
        for block in tables:
            part = weights[blocks == block]
            self.directions[block] = [self.directions[block][i] for i in np.flatnonzero(part > 0)]
            self.weights[block] = part[part > 0].tolist()


class LowRank:
    """Applies each step to the factor of every task that its block touches.

    Margins follow the change that the retraction really made, not the step that was asked for.
    A step is halved until that change lowers F: otherwise truncation keeps trading good
    directions for new ones, and SROMU overshoots.
    """

    def __init__(
        self, loss: ExponentialLoss, costs: Array, start: Factors, rank: int, retraction: str
    ) -> None:
        self.loss, self.costs, self.rank, self.retraction = loss, costs, rank, retraction
        self.penalty = 0.0
        # Afresh they have no columns: a small random start makes SROMU explode, a large one stays.
        self._factors = [factor[factor.any(axis=1)].T for factor in start[1:]]
        self._inverses: list[Array | None] = [None] * len(self._factors)
        loss.accept(0, loss.at(block_distances(loss, self.factors())))

    def add(self, block: int, direction: Array, step: Step) -> bool:
        """Apply a step, and say whether any task's metric changed."""
        tasks = [block - 1] if block else list(range(len(self._factors)))
        unit, size = direction.astype(np.float64), step.size
        if self.retraction == "sromu":
            full = [task for task in tasks if self._factors[task].shape[1] == self.rank]
            reach = max((np.sum((self._inverse(task) @ unit) ** 2) for task in full), default=0)
            size /= max(1, size * reach)  # s ≤ 1 in every task
        start = self.loss.current(block)
        for _ in range(MOST_HALVINGS):
            updates = [self._update(task, np.sqrt(size) * unit) for task in tasks]
            if max(map(_change_norm, updates)) <= _UNCHANGED * size:
                return False
            change = np.hstack([self._change(*pair) for pair in zip(tasks, updates, strict=True)])
            state = self.loss.moved(block, start, change)
            traces = [u.added @ u.added - u.removed @ u.removed for u in updates]
            charge = self.costs[block] * float(np.mean(traces))
            if state.value + charge < start.value:
                self.loss.accept(block, state)
                self.penalty += charge
                for task, update in zip(tasks, updates, strict=True):
                    self._factors[task], self._inverses[task] = update.factor, update.inverse
                return True
            size /= 2
        return False

    def factors(self) -> Factors:
        """Return an empty shared block, and each task's whole factor."""
        return [self._factors[0].T[:0], *(factor.T for factor in self._factors)]

    def _inverse(self, task: int) -> Array:
        inverse = self._inverses[task]
        if inverse is None:
            inverse = self._inverses[task] = np.linalg.pinv(self._factors[task])
        return inverse

    def _update(self, task: int, z: Array) -> Update:
        factor = self._factors[task]
        if self.retraction == "truncate":
            if factor.shape[1] < self.rank:
                return Update(np.column_stack([factor, z]), z, np.zeros_like(z))
            return truncate(factor, z)
        inverse = self._inverse(task)
        return add_exactly(factor, inverse, z, self.rank) or sromu(factor, inverse, z)

    def _change(self, task: int, update: Update) -> Array:
        pairs, dtype = self.loss.pairs, self.loss.dtype
        added = pairs.distances_along(update.added.astype(dtype), task)
        return self.loss.signs * (added - pairs.distances_along(update.removed.astype(dtype), task))


def _change_norm(update: Update) -> float:
    """Return the Frobenius norm of the change in M, without cancellation."""
    total, gap = update.added + update.removed, update.added - update.removed
    return float(np.sqrt(((total @ total) * (gap @ gap) + (total @ gap) ** 2) / 2))

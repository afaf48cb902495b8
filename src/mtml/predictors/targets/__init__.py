"""What is predicted: how the processes observe it, and how their moments become an answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mtml.compute.arrays import Array
from mtml.neighbors.rows import Rows
from mtml.predictors.pools import Batch, HeldOut, Pool


@dataclass(frozen=True, eq=False)
class Target:
    """A kind of target. `usual_size` is the number of cases at which a task counts as known."""

    usual_size: float

    def columns(self, rows: Rows) -> Array:
        """Name the columns in which a pool of these rows observes its targets."""
        return np.zeros(1, np.intp)

    def observe(self, rows: Rows, columns: Array) -> Array:
        """Return the rows' targets as a matrix."""
        raise NotImplementedError

    def loss_of(self, known: Sequence[HeldOut]) -> Callable[[Array], float]:
        """Return the held-out negative log likelihood, as a function of the members' shares."""
        parts = [it.means - it.pool.targets(it.rows)[:, None, 1:] for it in known]
        errors = np.vstack([part.swapaxes(1, 2).reshape(-1, part.shape[1]) for part in parts])
        return lambda shares: len(errors) * np.log(np.square(errors @ shares).mean() + 1e-300) / 2

    def calibrated(self, known: Sequence[HeldOut], new: Sequence[HeldOut]) -> Self:
        """Learn from cases that were held out within their tasks, and with their whole tasks."""
        raise NotImplementedError

    def pooled(self, parts: Sequence[Self]) -> Self:
        """Return the calibration for known tasks that several shards give together."""
        raise NotImplementedError

    def revised(self, old: Rows, new: Rows, touched: Array) -> Self:
        """Return the target of a model in which the `touched` tasks' rows have changed."""
        return self

    def for_tasks(self, tasks: Array) -> Self:
        """Return the target of these tasks, in this order. -1 has what an unseen task has."""
        return self

    def describe(self) -> list[str]:
        """Say in plain words what was chosen."""
        return []

    def answers_for(self, pool: Pool, task: int) -> bool:
        """Say whether a pool has anything that a task may be told."""
        return True

    def support(self, batch: Batch) -> Array:
        """Return how strongly the training rows support each answer, from 0 to 1."""
        return np.ones(len(batch.asked))

    def doubts(self, batch: Batch) -> Array | None:
        """Return how far each answer hangs on the posterior's variance, if that can be told."""
        return np.ones(len(batch.asked))

    def verdicts(self, held_out: HeldOut) -> tuple[Array, Array, Array]:
        """Return which held-out cases could have been right, their support, and which were."""
        size = len(held_out.cases)
        return np.arange(size), np.ones(size), np.ones(size)

    def familiarity(self, batch: Batch) -> Array:
        """Return how far each query's task counts as known, from 0 to 1.

        Held-out scores mostly speak for tasks of the usual size. A tiny one is nearly a new one.
        """
        return np.minimum(batch.pool.totals_of(batch.queries.tasks)[0] / self.usual_size, 1)

"""The rows that answer for some tasks, and each member's posterior on them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array, blocks, rows_by_code
from mtml.core.form import MetricForm
from mtml.core.state import stored
from mtml.core.tasks import SHARED
from mtml.gp.blocks import Placer
from mtml.gp.kernel import Kernel, Points, inner_products
from mtml.gp.posterior import Solution


@stored("Member", "kernel form detailed calibrates")
class Member(NamedTuple):
    """One process of the ensemble.

    `detailed` says whether its metric is over the detailed features. Only one that
    `calibrates` counts in held-out scores and deviations.
    """

    kernel: Kernel
    form: MetricForm
    detailed: bool = False
    calibrates: bool = True

    def points(self, features: tuple[Array, Array], tasks: Array) -> Points:
        """Map rows, given their plain and their detailed features."""
        return Points.of(self.form, self.kernel, features[self.detailed], tasks)

    def with_task(self) -> "Member":
        """Return the member with one more task, which gets the shared metric and noise."""
        noise = np.append(self.kernel.noise, self.kernel.noise[-1])
        form = self.form.select([*range(len(self.form.tasks)), SHARED])
        return self._replace(kernel=self.kernel._replace(noise=noise), form=form)

    def without_task(self, task: int) -> "Member":
        """Return the member without a task's metric and noise."""
        noise = np.delete(self.kernel.noise, task)
        form = self.form.select(np.delete(np.arange(len(self.form.tasks)), task))
        return self._replace(kernel=self.kernel._replace(noise=noise), form=form)


@stored("Panel", "blocks n_lenders inducing centres columns offset alone borrows solutions")
@dataclass(frozen=True, eq=False)
class Panel:
    """Cases that are predicted from together: all, or one task's where tasks are kept apart.

    Attributes
    ----------
    blocks : list of ndarray
        Its cases. A query meets one block exactly, and the others through `inducing`.
    n_lenders : int
        The first blocks, which inform the others and give the held-out scores.
    inducing : ndarray
        Cases, none if there is one block.
    centres : ndarray of shape (blocks, features)
        Where the first member's shared metric puts each block.
    columns : ndarray
        For classes, one case of each column of the targets.
    offset : ndarray of shape (columns,)
        The prior mean of the targets.
    alone : bool
        Whether its cases are all of one task.
    borrows : bool
        Whether it is an added task's, and holds cases of the fit's tasks too.
    solutions : list of Solution
        One for each member.
    key : object
        Names its entries in a cache. It lasts while the cases do, however they are numbered.
    """

    blocks: list[Array]
    n_lenders: int
    inducing: Array
    centres: Array
    columns: Array
    offset: Array
    alone: bool
    borrows: bool = False
    solutions: list[Solution] = field(default_factory=list)
    key: object = field(default_factory=object)

    @property
    def cases(self) -> Array:
        """All its cases, block by block."""
        return np.concatenate(self.blocks)

    @property
    def scored(self) -> Array:
        """The cases of its lenders."""
        return np.concatenate([self.inducing[:0], *self.blocks[: self.n_lenders]])

    def route(self, homes: dict[int, Array], place: Placer, tasks: Array) -> Array:
        """Return each query's block: the nearest of those that `homes` lists for its task."""
        chosen = np.zeros(len(tasks), np.intp)
        for task, asked in rows_by_code(tasks) if len(self.blocks) > 1 else ():
            candidates = homes.get(task, np.arange(len(self.blocks)))
            chosen[asked] = candidates[0]
            for part in (
                blocks(len(asked), len(candidates) + self.centres.shape[1])
                if len(candidates) > 1
                else ()
            ):
                squares = inner_products(place(asked[part]), self.centres[candidates])[1]
                chosen[asked[part]] = candidates[squares.argmin(axis=1)]
        return chosen

"""A few Gaussian processes on the same cases, whose posteriors are averaged."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array, blocks, ranks_of, rows_by_code, thinned
from mtml.core.state import stored
from mtml.core.tasks import SHARED
from mtml.gp.kernel import Points
from mtml.gp.posterior import Inducing, Local, Observed, Solution
from mtml.neighbors.index import NeighborIndex
from mtml.predictors.cases import Cases
from mtml.predictors.features import Features
from mtml.predictors.panel import Member, Panel

_BALANCED = 0.2  # of the variance that chance gives to a task's class counts
_USUAL = 15
_CACHED_ENTRIES = 2**23  # rows × rows, over the blocks that are kept ready
_QUERY_ENTRIES = 2**16  # small enough for the kernel's many passes to stay in cache


class Batch(NamedTuple):
    """Some queries that meet the same block of the same panel."""

    asked: Array
    tasks: Array
    rows: tuple[Array, Array]  # encoded, and their gaps
    features: tuple[Array, Array]
    panel: int
    block: int


@stored("Ensemble", "index cases features members scale panels homes")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """All that is needed to predict. It never changes: an update makes a new one.

    Attributes
    ----------
    index : NeighborIndex
    cases : Cases
    features : Features
    members : list of Member
    scale : float
        The targets' deviation, which the kernels take as 1.
    panels : list of Panel
    homes : ndarray of shape (tasks + 1,)
        The panel that answers for each task, and last for an unseen one; -1 if none may.
    """

    index: NeighborIndex
    cases: Cases
    features: Features
    members: list[Member]
    scale: float
    panels: list[Panel]
    homes: Array
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    @cached_property
    def units(self) -> Array | None:
        """Codes for the cases that are held out together, or None if each is held out alone.

        In a balanced design a case goes with one of each other class. Alone, it would leave its
        class a row short, which no new row does, and which would give its label away.
        """
        groups = self.cases.groups
        if self.index.labels is None:
            return groups
        codes = np.arange(len(self.cases)) if groups is None else groups
        _, firsts, members = np.unique(codes, return_index=True, return_inverse=True)
        tasks, labels = self.tasks_of(firsts) + 1, self.targets_of(firsts)
        cells = pd.Series(labels).groupby([tasks, labels])
        sizes = cells.size()
        expected = sizes.groupby(level=0).transform("mean")
        freedom = len(sizes) - len(np.unique(tasks))
        if (np.square(sizes - expected) / expected).sum() >= _BALANCED * freedom:
            return groups
        places = cells.cumcount().to_numpy()
        return ranks_of(tasks * (places.max() + 1) + places)[members]

    def familiarity(self, tasks: Array) -> Array:
        """Return how far each task counts as known, from 0 with no rows to 1 with a usual number.

        Held-out scores mostly speak for tasks of the usual size. A tiny one is nearly a new one.
        """
        usual = np.clip(np.median(self._sizes[: self.index.n_fitted or None]), 1, _USUAL)
        return np.minimum(self._sizes[tasks] / usual, 1)

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.index.codes + 1, minlength=len(self.index.tasks) + 2)[1:]

    def tasks_of(self, cases: Array) -> Array:
        """Return the task of some cases."""
        return self.index.codes[self.cases.rows[cases]]

    def targets_of(self, cases: Array) -> Array:
        """Return the class codes, or the numbers, of some cases."""
        return self.index.targets[self.cases.rows[cases]]

    def features_of(self, cases: Array) -> tuple[Array, Array]:
        """Return the plain and the detailed features of some cases."""
        return self.features.both(self.index.X[self.cases.rows[cases]], self.cases.gaps[cases])

    def columns_of(self, cases: Array, columns: Array) -> Array:
        """Return the targets of some cases as a matrix: one-hot classes, or a column."""
        y = self.targets_of(cases)[:, None]
        return y if self.index.labels is None else (y == self.targets_of(columns)).astype(float)

    def outline(self, cases: Array) -> tuple[Array, Array]:
        """Return a case for each column of these cases' targets, and the columns' prior mean."""
        y, weights = self.targets_of(cases), self.cases.weights[cases]
        if self.index.labels is None:
            return cases[:1], np.average(y, weights=weights, keepdims=True)
        _, firsts, codes = np.unique(y, return_index=True, return_inverse=True)
        order = np.argsort(firsts)  # which the classes' names do not change
        return cases[firsts[order]], (np.bincount(codes, weights) / weights.sum())[order]

    def centred(self, panel: Panel, cases: Array) -> Array:
        """Return targets as the process takes them, and a column of ones.

        The mean of that last column is the total weight that the targets get.
        """
        Y = np.ones((len(cases), len(panel.columns) + 1))
        Y[:, :-1] = (self.columns_of(cases, panel.columns) - panel.offset) / self.scale
        return Y

    def counts(self, number: int, tasks: Array) -> Array:
        """Return the total weight of each of a panel's classes in each of these tasks."""
        panel = self.panels[number]
        if (found := self.cache.get((panel.key, "counts"))) is None:
            cases, size = panel.cases, len(panel.columns)
            present, owners = np.unique(self.tasks_of(cases), return_inverse=True)
            column = np.zeros(self.targets_of(panel.columns).max() + 1, np.intp)
            column[self.targets_of(panel.columns)] = np.arange(size)
            cells = owners * size + column[self.targets_of(cases)]
            totals = np.bincount(cells, self.cases.weights[cases], (len(present) + 1) * size)
            found = self.cache[panel.key, "counts"] = (
                np.append(present, SHARED),
                totals.reshape(-1, size),
            )
        present, totals = found
        places = np.searchsorted(present[:-1], tasks)
        return totals[np.where(present[places] == tasks, places, -1)]

    def private(self, number: int) -> Array:
        """Mark the classes of a panel that belong to the tasks that have them."""
        panel = self.panels[number]
        if (found := self.cache.get((panel.key, "private"))) is None:
            # A shard has only its own tasks' rows, so the fit has judged for it.
            found = self.index.private
            if found is None:
                found = self.index.private_among(self.cases.rows[panel.cases])
            found = self.cache[panel.key, "private"] = found[self.targets_of(panel.columns)]
        return found

    def updated(self, **changes: Any) -> Self:
        """Return the ensemble with changes that leave its panels, and so its caches, valid."""
        result = replace(self, **changes)
        result.cache.update(self.cache.copy())  # another thread may be predicting
        return result

    def batches(
        self, X: Array, gaps: Array, tasks: Array, most: int | None = None, answered: Any = True
    ) -> Iterator[Batch]:
        """Yield encoded queries in batches, but for those of tasks that no panel answers for."""
        for number, members in rows_by_code(np.where(answered, self.homes[tasks], -1)):
            if number < 0:
                continue
            panel = self.panels[number]
            for block, rows in rows_by_code(self.route(panel, X, gaps, tasks, members)):
                rows = members[rows[np.argsort(tasks[members[rows]], kind="stable")]]
                size = min(len(panel.blocks[block]), _QUERY_ENTRIES // 128)
                sizing = (1, most) if most else (max(size, X.shape[1] // 8), _QUERY_ENTRIES)
                for part in blocks(len(rows), *sizing):
                    asked = rows[part]
                    given = X[asked], gaps[asked]
                    yield Batch(
                        asked, tasks[asked], given, self.features.both(*given), number, block
                    )

    def route(self, panel: Panel, X: Array, gaps: Array, tasks: Array, rows: Array) -> Array:
        """Return the block of a panel that each of some encoded rows belongs to."""

        def place(chosen: Array) -> Array:
            plain = self.features.plain(X[rows[chosen]], gaps[rows[chosen]])
            return self.members[0].form.embed(plain, SHARED)

        return panel.route(self.blocks_by_task(panel), place, tasks[rows])

    def mean(self, batch: Batch) -> Array:
        """Return the posterior mean of each of the panel's columns."""
        panel, means = self.panels[batch.panel], []
        for local, points, solution in self._each(batch, self.members):
            if (found := solution.coefficients[batch.block]) is None:  # an update left it open
                Y = self.centred(panel, panel.blocks[batch.block])
                found = local.coefficients(Y, solution.spread @ solution.pull)
                solution.coefficients[batch.block] = found
            means.append(local.mean(points, *found)[:, :-1])
        return panel.offset + self.scale * np.mean(means, axis=0)

    def deviation(self, batch: Batch) -> Array:
        """Return the posterior deviation of a new row's target, as `HeldOut` has it."""
        chosen = [member for member in self.members if member.calibrates]
        parts = [
            local.variance(points, found.spread)
            for local, points, found in self._each(batch, chosen)
        ]
        return self.scale * np.sqrt(np.mean(parts, axis=0))

    def joint(self, batch: Batch) -> tuple[Array, Array]:
        """Return the posterior covariance of a batch's values, and the variance of their noise."""
        chosen = [member for member in self.members if member.calibrates]
        parts = [local.joint(points, it.spread) for local, points, it in self._each(batch, chosen)]
        noises = [member.kernel.noise[batch.tasks] for member in chosen]
        return np.mean(parts, axis=0), np.mean(noises, axis=0)

    def influence(self, batch: Batch) -> Array:
        """Return the weight of each case of the batch's block in each query's mean."""
        parts = self._each(batch, self.members)
        return np.mean(
            [local.influence(points, found.spread) for local, points, found in parts], axis=0
        )

    def _each(
        self, batch: Batch, members: list[Member]
    ) -> Iterator[tuple[Local, Points, Solution]]:
        panel = self.panels[batch.panel]
        for number, member in enumerate(members):  # those that calibrate come first
            points = member.points(batch.features, batch.tasks)
            yield self.local(panel, number, batch.block), points, panel.solutions[number]

    def centre(self, block: Array) -> Array:
        """Return where a block's cases lie."""
        return self.place(thinned(np.arange(len(block)), 200), block).mean(axis=0)

    def place(self, rows: Array, cases: Array) -> Array:
        """Return where the first member's shared metric puts some of these cases."""
        chosen = cases[rows]
        plain = self.features.plain(self.index.X[self.cases.rows[chosen]], self.cases.gaps[chosen])
        return self.members[0].form.embed(plain, SHARED)

    def blocks_by_task(self, panel: Panel) -> dict[int, Array]:
        """Return the blocks in which each of a panel's tasks has cases."""
        if (found := self.cache.get((panel.key, "blocks"))) is None:
            owners = [np.unique(self.tasks_of(block)) for block in panel.blocks]
            numbers = np.repeat(np.arange(len(owners)), list(map(len, owners)))
            found = {task: numbers[rows] for task, rows in rows_by_code(np.concatenate(owners))}
            self.cache[panel.key, "blocks"] = found
        return found

    def local(self, panel: Panel, number: int, block: int) -> Local:
        """Return a member's posterior on one block."""
        if (found := self.cache.get((panel.key, number, block))) is None:
            self._make_room(panel, block)
            features = self.features_of(panel.blocks[block])
            found = self.cache[panel.key, number, block] = self.built(
                panel, number, block, features
            )
        return found

    def built(self, panel: Panel, number: int, block: int, features: tuple[Array, Array]) -> Local:
        """Return the same afresh, given the block's `features_of`."""
        observed = self.observed(self.members[number], panel.blocks[block], features)
        return Local(self.inducing(panel, number, block >= panel.n_lenders), observed)

    def inducing(self, panel: Panel, number: int, given: bool) -> Inducing:
        """Return a member's inducing points: as lenders meet them, or `given` the lenders."""
        key = (panel.key, "given", number) if given else (panel.key, number)
        if (found := self.cache.get(key)) is None:
            if given:
                found = self.inducing(panel, number, False).after(panel.solutions[number].spread)
            else:
                member, tasks = self.members[number], self.tasks_of(panel.inducing)
                # The terms of a panel's only task are as good as shared.
                tasks = tasks if panel.alone else np.full(len(tasks), SHARED)
                points = member.points(self.features_of(panel.inducing), tasks)
                found = Inducing(member.kernel, points)
            self.cache[key] = found
        return found

    def observed(self, member: Member, cases: Array, features: tuple[Array, Array]) -> Observed:
        """Return some cases as a member sees them, given their `features_of`."""
        groups = None if self.cases.groups is None else self.cases.groups[cases]
        points = member.points(features, self.tasks_of(cases))
        return Observed(points, self.cases.weights[cases], groups)

    def _make_room(self, panel: Panel, block: int) -> None:
        """If the cache is full, drop all that this block does not need."""
        kept = dict(self.cache)  # another thread may be predicting
        if sum(it.size for it in kept.values() if isinstance(it, Local)) > _CACHED_ENTRIES:
            for key, it in kept.items():
                if key[0] is not panel.key or (isinstance(it, Local) and key[2] != block):
                    self.cache.pop(key, None)

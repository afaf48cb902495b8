"""The cases that are predicted from together, and every member's posterior given them.

A *case* is a training row that stands for itself and for its copies.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array, blocks, lazy, ranks_of, rows_by_code, thinned
from mtml.compute.rows import group_means, squared_distances
from mtml.compute.threads import thread_map
from mtml.core.state import stored
from mtml.core.tasks import SHARED
from mtml.gp.blocked import Blocked, Cored, Sums
from mtml.gp.exact import Asked, Exact, Ready
from mtml.gp.layout import Layout
from mtml.gp.pairs import Inputs
from mtml.gp.terms import Kernel
from mtml.neighbors.rows import Rows
from mtml.predictors.gaps import Imputer
from mtml.predictors.views import Queries, Views

if TYPE_CHECKING:
    from mtml.predictors.model import Model
    from mtml.predictors.targets import Target

_BALANCED = 0.2  # of the variance that chance gives to a task's class counts
_CENTRE_ROWS, _DONOR_ROWS = 2000, 1000
_MATTERS = 0.03  # the share of the distance that empty cells must have, to be worth filling


@stored("Member", "kernel mean_share variance_share")
class Member(NamedTuple):
    """One Gaussian process, and its shares of the model's mean and variance."""

    kernel: Kernel
    mean_share: float = 1.0
    variance_share: float = 1.0


class Whole(NamedTuple):
    """What one shard of a pool must know about all the shards."""

    columns: Array
    totals: Array
    private: Array | None
    inducing: Inputs
    sums: list[Sums] | None = None  # for each member


class HeldOut(NamedTuple):
    """The moments of some of a pool's cases, had each one's unit not been seen."""

    pool: "Pool"
    cases: Array
    units: Array
    mean: Array
    variance: Array
    means: Array  # each member's, of shape (cases, members, columns)
    by_task: bool = False

    @property
    def rows(self) -> Rows:
        """The cases."""
        return self.pool.rows.take(self.cases)

    def take(self, chosen: Array) -> "HeldOut":
        """Return some of the cases, with their units whole."""
        names = "cases", "units", "mean", "variance", "means"
        return self._replace(**{name: getattr(self, name)[chosen] for name in names})


class Pool:
    """All the fit's tasks, or one task that is kept apart or was added. It is solved on demand.

    An added task's pool builds on a `base`, so that its rows change no other task's results.
    """

    def __init__(
        self,
        model: "Model",
        rows: Rows,
        private: Array | None = None,
        base: "Pool | None" = None,
        whole: Whole | None = None,
    ) -> None:
        self.rows, self.private, self.base, self.whole = rows, private, base, whole
        self.views, self.members, self.dtype = model.views, model.members, model.dtype
        self.ready: Ready = model.ready
        self.relevance, self._imputers = model.relevance[SHARED], dict[int, Imputer]()
        self.columns = model.target.columns(rows)
        if base is not None:  # its columns come first
            further = self.columns[~np.isin(self.columns, base.columns)]
            self.columns = np.append(base.columns, further)
        if whole is not None:
            self.columns, self.private = whole.columns, whole.private
        self.targets = partial(_targets, model.target, self.columns)
        self.observe = partial(_observe, model.views, self.targets, rows)

    @lazy
    def layout(self) -> Layout:
        """The blocks of cases, which the rows themselves record."""
        extras = self.rows.extras
        parts = [cases for _, cases in rows_by_code(extras["block"])]
        n_lenders = sum(bool(extras["lends"][part[0]]) for part in parts)
        return Layout(parts, n_lenders, np.flatnonzero(extras["inducing"]))

    @lazy
    def task_totals(self) -> tuple[Array, Array, Array]:
        """The tasks, and each one's number of cases and weighted sum of `targets`; last, none's."""
        tasks, owners, sizes = np.unique(self.rows.codes, return_inverse=True, return_counts=True)
        totals = np.zeros((len(tasks) + 1, len(self.columns) + 1))
        for part in blocks(len(self.rows), len(self.columns)):
            rows = self.rows.take(part)
            np.add.at(totals, owners[part], self.targets(rows) * rows.extras["weight"][:, None])
        return np.append(tasks, SHARED), np.append(sizes, 0), totals

    def totals_of(self, tasks: Array) -> tuple[Array, Array]:
        """Return each task's number of cases, and its weighted sum of each column."""
        present, sizes, totals = self.task_totals
        places = np.searchsorted(present[:-1], tasks)
        places[present[places] != tasks] = -1
        return sizes[places], totals[places, 1:]

    @lazy
    def totals(self) -> Array:
        """The weighted sum of `targets` over all that the pool learns from."""
        if self.whole is not None:
            return self.whole.totals
        totals = self.task_totals[2].sum(axis=0)
        if self.base is not None:
            totals[: len(self.base.totals)] += self.base.totals
        return totals

    @property
    def offset(self) -> Array:
        """The prior mean of each column."""
        return self.totals[1:] / self.totals[0]

    @lazy
    def units(self) -> Array:
        """Codes, in order of first occurrence, for the cases that are held out together.

        In a balanced design a case goes with one of each other class. Alone, it would leave its
        class a row short, which no new row does, and which would give its label away.
        """
        rows = self.rows
        units = pd.factorize(rows.extras.get("group", np.arange(len(rows))))[0]
        if rows.classes is None:
            return units
        firsts = np.unique(units, return_index=True)[1]
        tasks, labels = rows.codes[firsts], rows.y[firsts]
        cells = pd.Series(labels).groupby([tasks, labels])
        sizes = cells.size()
        expected = sizes.groupby(level=0).transform("mean")
        # Two rows look balanced or have one class, by the toss of a coin, so the latter count too.
        n_pairs = np.count_nonzero((sizes == 2) & (sizes.groupby(level=0).transform("size") == 1))
        freedom = len(sizes) - len(np.unique(tasks)) + n_pairs
        if (np.square(sizes - expected) / expected).sum() + 2 * n_pairs >= _BALANCED * freedom:
            return units
        places = cells.cumcount().to_numpy()
        return pd.factorize((tasks * (places.max() + 1) + places)[units])[0]

    @lazy
    def inducing(self) -> Inputs:
        """The inducing points. They stand for what tasks share, unless there is only one."""
        if self.whole is not None:
            return self.whole.inducing
        return inducing_points(self.views, self.rows, np.ptp(self.rows.codes) == 0)

    @lazy
    def posteriors(self) -> list[Any]:
        """For each member, its posterior on each block."""
        if not self.layout.n_lenders:
            cases = self.layout.inducing
            cores = (Exact(it.kernel, self.observe, cases, dtype=self.dtype) for it in self.members)
            return [Cored(core, self.layout) for core in cores]
        if self.whole is not None or len(self.layout.blocks) > 1:
            sums: Any = (self.whole and self.whole.sums) or [None] * len(self.members)
            return [
                Blocked(member.kernel, self.observe, self.layout, self.inducing, known)
                for member, known in zip(self.members, sums, strict=True)
            ]
        earlier: Any = [None] * len(self.members)
        if self.base is not None:
            earlier = [(it[0] if isinstance(it, list) else it) for it in self.base.posteriors]
            earlier = [it.as_earlier() for it in earlier]
        return [
            [Exact(member.kernel, self.observe, self.layout.blocks[0], known, self.dtype)]
            for member, known in zip(self.members, earlier, strict=True)
        ]

    def posteriors_on(self, block: int) -> list[Exact]:
        """Return each member's posterior on one block."""
        found = [posterior[block] for posterior in self.posteriors]
        self.ready.use([it for it, keeps in zip(found, self._keeps, strict=True) if keeps])
        return found

    def release(self, block: int) -> None:
        """Let go of a block's factors, in the members that are asked only for means."""
        for posterior, keeps in zip(self.posteriors, self._keeps, strict=True):
            if not keeps:
                posterior[block].release()

    @lazy
    def _keeps(self) -> list[bool]:
        return [len(self.layout.blocks) == 1 or it.variance_share > 0 for it in self.members]

    def inherit(self, old: "Pool") -> None:
        """Take over what a pool of nearly the same cases has solved, where that saves work."""
        if "posteriors" not in vars(old) or self.base or old.base:
            return
        before, after = old._contents(), self._contents()
        if not (old.layout.n_lenders and self.layout.n_lenders):
            same = np.array_equal(before[0], after[0]) and np.array_equal(old.columns, self.columns)
            if same and not (old.layout.n_lenders or self.layout.n_lenders):
                cores = (it.core.moved(self.observe, self.layout.inducing) for it in old.posteriors)
                self.posteriors = [Cored(core, self.layout) for core in cores]
        elif len(before) == len(after) == 2:
            if np.array_equal(before[1], after[1][: len(before[1])]):
                cases = self.layout.blocks[0]
                self.posteriors = [[it[0].updated(self.observe, cases)] for it in old.posteriors]
        elif (
            len(before) == len(after)
            and np.array_equal(before[0], after[0])
            and np.array_equal(old.columns, self.columns)
            and np.array_equal(old.inducing["task"], self.inducing["task"])
            and old.layout.n_lenders == self.layout.n_lenders
        ):
            changed = np.flatnonzero([*map(np.array_equal, before[1:], after[1:])] == np.False_)
            self.posteriors = [
                it.updated(self.observe, self.layout, changed.tolist()) for it in old.posteriors
            ]

    def _contents(self) -> list[Array]:
        """Return the positions and weights of the inducing cases, and then of each block's."""
        table = np.c_[self.rows.positions, self.rows.extras["weight"]]
        if self.rows.classes is None:  # an added task's scale follows its rows
            table = np.c_[table, self.targets(self.rows)]
        return [table[cases] for cases in (self.layout.inducing, *self.layout.blocks)]

    def lacks(self, queries: Queries) -> Array:
        """Mark the queries whose empty cells matter enough to be filled."""
        if not queries.gaps.any():
            return np.zeros(len(queries.tasks), bool)
        sources = self.views.sources
        shares = np.bincount(sources, (self.relevance * self.views.variances)[: len(sources)])
        return queries.gaps @ (shares * self.views.fillable) > _MATTERS * shares.sum()

    def imputer(self, block: int) -> Imputer:
        """Return what fills the empty cells of a block's queries."""
        if self.base is not None:  # an added task has too few rows of its own
            return self.base.imputer(0)
        if (found := self._imputers.get(block)) is None:
            rows = self.rows.take(thinned(self.layout.blocks[block], _DONOR_ROWS))
            found = Imputer(self.views, rows, self.targets(rows)[:, 1:], self.relevance)
            recent = list(self._imputers.items())[-7:]
            self._imputers = dict([*recent, (block, found)])
        return found

    def place(self, queries: Queries) -> Array:
        """Return where rows lie under the shared column weights."""
        return self.views.plain(queries.X, queries.gaps) * np.sqrt(self.relevance)

    @lazy
    def centres(self) -> Array:
        """Where each block lies."""
        samples = (self.rows.take(thinned(cases, _CENTRE_ROWS)) for cases in self.layout.blocks)
        return np.array([self.place(Queries.of(rows)).mean(axis=0) for rows in samples])

    def route(self, queries: Queries) -> Array:
        """Return each query's block: the nearest one in which its task has cases, if it has any."""
        chosen, everyone = np.zeros(len(queries.tasks), np.intp), np.arange(len(self.layout.blocks))
        for task, asked in rows_by_code(queries.tasks) if len(everyone) > 1 else ():
            candidates = self._blocks_by_task.get(task, everyone)
            chosen[asked] = candidates[0]
            if len(candidates) > 1:
                for part in blocks(len(asked), len(candidates) + queries.X.shape[1]):
                    Z = self.place(queries.take(asked[part]))
                    nearest = squared_distances(Z, self.centres[candidates]).argmin(axis=1)
                    chosen[asked[part]] = candidates[nearest]
        return chosen

    @lazy
    def _blocks_by_task(self) -> dict[int, Array]:
        owners = [np.unique(self.rows.codes[cases]) for cases in self.layout.blocks]
        numbers = np.repeat(np.arange(len(owners)), list(map(len, owners)))
        return {task: numbers[rows] for task, rows in rows_by_code(np.concatenate(owners))}

    def hold_out(self, *schemes: Array) -> list[HeldOut]:
        """Score the lenders or the core, once for each way to put all cases in units."""
        lenders = self.layout.blocks[: self.layout.n_lenders] or [self.layout.inducing]

        def score(number: int) -> list[list[tuple[Array, Array]]]:
            units = [scheme[lenders[number]] for scheme in schemes]
            found = [posterior.held_out(*units) for posterior in self._leaders(number)]
            if self.layout.n_lenders:
                self.release(number)
            return found

        self.solve()
        found, cases = thread_map(score, range(len(lenders))), np.concatenate(lenders)
        rows, results = self.rows.take(cases), []
        weighted = self.targets(rows) * rows.extras["weight"][:, None]
        for number, scheme in enumerate(schemes):
            # What is held out must leave the prior mean too, or a small task would predict itself.
            rest = self.totals - unit_totals(weighted, scheme[cases])
            rest[rest[:, 0] < 1e-9 * self.totals[0]] = self.totals
            means, variance = [], np.zeros(1)
            for place, member in enumerate(self.members):
                moments = zip(*(block[place][number] for block in found), strict=True)
                mean, own = map(np.concatenate, moments)
                means.append(_with_prior(mean, rest[:, 1:] / rest[:, :1]))
                variance = variance + member.variance_share * own
            each = np.stack(means, axis=1)
            mean = np.array([member.mean_share for member in self.members]) @ each
            results.append(HeldOut(self, cases, scheme[cases], mean, variance, each))
        return results

    def solve(self) -> None:
        """Do now, on the budget's threads, what the first query of any block would wait for."""
        thread_map(Exact.solve, self._leaders(0))

    def _leaders(self, number: int) -> list[Exact]:
        if self.layout.n_lenders:
            return self.posteriors_on(number)
        return [posterior.core for posterior in self.posteriors]


@dataclass(eq=False)
class Batch:
    """Some queries that meet one block of one pool, and the moments of their targets."""

    pool: Pool
    block: int
    asked: Array
    queries: Queries
    n_draws: int = 1

    @lazy
    def inputs(self) -> Inputs:
        """The views of each query, or of several draws of what its empty cells hold."""
        if self.n_draws == 1:
            return self.pool.views(self.queries)
        return self.pool.imputer(self.block).draw(self.queries)

    @property
    def rows(self) -> Rows:
        """The block's cases."""
        rows, parts = self.pool.rows, self.pool.layout.blocks
        return rows.take(parts[self.block]) if len(parts) > 1 else rows

    @lazy
    def means(self) -> Array:
        """The posterior mean of each of the pool's columns, of shape (draws, queries, columns)."""
        means = (member.mean_share * it.mean(asked) for member, it, asked in self._members)
        found = self._by_draw(_with_prior(sum(means, np.zeros(1)), self.pool.offset))
        self.pool.release(self.block)
        return found

    @lazy
    def mean(self) -> Array:
        """The mean over the draws."""
        return self.means.mean(axis=0)

    @lazy
    def variance(self) -> Array:
        """The posterior variance of a new row's target, given a draw."""
        total = np.zeros(1)
        for member, it, asked in self._members:
            if member.variance_share:
                total = total + member.variance_share * it.variance(asked)
        return self._by_draw(total).mean(axis=0)

    def covariance(self) -> tuple[Array, Array]:
        """Return the posterior covariance of the queries, and the variance of their noise."""
        covariance = noise = np.zeros(1)
        for member, it, asked in replace(self, n_draws=1)._members:
            if member.variance_share:
                covariance = covariance + member.variance_share * it.covariance(asked)
                noise = noise + member.variance_share * it.kernel.noise(asked.points)
        return covariance, noise

    def influence(self) -> tuple[Array, Array]:
        """Return cases' positions, or -1 for a base's inducing points, and their weights."""
        weights = np.zeros(1)
        for member, it, asked in self._members:
            cases, part = it.influence(asked)
            weights = weights + member.mean_share * self._by_draw(part).mean(axis=0)
        (pool := self.pool).release(self.block)
        if pool.base is None:
            return pool.rows.positions[cases[cases >= 0]], weights[:, cases >= 0]
        lent = np.append(pool.base.rows.positions, -1)[cases[len(pool.rows) :]]
        return np.append(pool.rows.positions, lent), weights

    def _by_draw(self, values: Array) -> Array:
        return values.reshape(len(self.asked), self.n_draws, *values.shape[1:]).swapaxes(0, 1)

    @lazy
    def _members(self) -> list[tuple[Member, Exact, Asked]]:
        parts = zip(self.pool.members, self.pool.posteriors_on(self.block), strict=True)
        return [(member, it, it.ask(self.inputs)) for member, it in parts]


def inducing_points(views: Views, rows: Rows, alone: bool) -> Inputs:
    """Return the views of the rows that are marked as inducing, as no group's or task's."""
    queries = Queries.of(rows.take(np.flatnonzero(rows.extras["inducing"])))
    return views(queries if alone else queries._replace(tasks=np.full_like(queries.tasks, SHARED)))


def unit_totals(values: Array, units: Array) -> Array:
    """Return, for each row, the sum of the rows in its unit."""
    codes = ranks_of(units)
    return (group_means(values, codes) * np.bincount(codes)[:, None])[codes]


def _targets(target: "Target", columns: Array, rows: Rows) -> Array:
    """Return a column of ones, whose posterior mean is the weight that targets get, and them."""
    return np.c_[np.ones(len(rows)), target.observe(rows, columns)]


def _observe(views: Views, targets: Any, rows: Rows, cases: Array) -> tuple[Inputs, Array]:
    return views.of(rows := rows.take(cases)), targets(rows)


def _with_prior(means: Array, offset: Array) -> Array:
    """Give the prior mean whatever weight the targets did not get."""
    return means[:, 1:] + (1 - means[:, :1]) * offset

"""The frozen model under both automatic estimators."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Generic, Self, TypeVar

import numpy as np

from mtml.compute.arrays import Array, blocks, lazy, rows_by_code
from mtml.compute.threads import thread_budget, thread_map
from mtml.core.state import stored
from mtml.core.tasks import SHARED, present_codes
from mtml.gp.exact import Ready
from mtml.gp.layout import Layout
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import Rows
from mtml.predictors.confidence import Trust
from mtml.predictors.gaps import DRAWS
from mtml.predictors.pools import Batch, Member, Pool, Whole
from mtml.predictors.repeats import join_copies
from mtml.predictors.targets import Target
from mtml.predictors.views import Queries, Views

Kind = TypeVar("Kind", bound=Target)

COMMON, NOWHERE = -1, -2  # homes that are not one task's own
UNPLACED = -1  # the block of a row that is new
_LARGE_TASK = 100
_JUDGED_ROWS = 10  # that a new task needs to show that the other tasks mislead it
_QUERY_ENTRIES = 2**16
_BATCHES_AT_ONCE = 32


@stored("Model", "index views members relevance target trust")
@dataclass(frozen=True, eq=False)
class Model(Generic[Kind]):
    """All that is needed to predict. It never changes: an update makes a new one.

    For each row, `rows.extras` has its "gaps", its "weight" and any "group"; its "record", which
    its copies have too; its "turn" in an order that no name decides; whether it is "doubted"; and
    its "block", whether that "lends", and whether the row is "inducing".
    """

    index: NeighborIndex  # the rows, and who borrows
    views: Views
    members: list[Member]
    relevance: Array  # each task's weight of each plain feature, and last the shared weights
    target: Kind
    trust: Trust = field(default_factory=Trust)
    whole: Whole | None = None  # in one shard of a model, what it knows of the others
    dtype: type = np.float64  # the precision of exact posteriors
    ready: Ready = field(default_factory=Ready)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.index, self.views, self.members, self.relevance, self.target, self.trust
        return Model, (*parts, self.whole)

    @property
    def rows(self) -> Rows:
        """The training rows."""
        return self.index.rows

    @property
    def shares(self) -> bool:
        """Whether a task may be predicted from other tasks' rows."""
        return not self.index.isolated

    @lazy
    def homes(self) -> Array:
        """Which pool answers for each task, and last for an unseen one."""
        rows, tasks = self.rows, np.arange(len(self.rows.tasks) + 1)
        lends = (tasks < rows.n_fitted) & self.shares
        sizes = np.bincount(rows.codes[~rows.extras["doubted"]], minlength=len(tasks))
        return np.where((sizes > 0) & ~lends, tasks, COMMON if sizes[lends].any() else NOWHERE)

    @lazy
    def cases(self) -> dict[int, Array]:
        """By home, the row that stands for each record that is not doubted, in their turn."""
        extras = self.rows.extras
        order = np.argsort(extras["turn"])
        order = order[~extras["doubted"][order]]
        cases = order[np.sort(np.unique(extras["record"][order], return_index=True)[1])]
        homes = self.homes[self.rows.codes[cases]]
        return {home: cases[members] for home, members in rows_by_code(homes)}

    def take_cases(self, cases: Array) -> Rows:
        """Return some cases, each with the mean weight of its copies."""
        rows = self.rows.take(cases)
        return replace(rows, extras={**rows.extras, "weight": self._mass[rows.extras["record"]]})

    def pool(self, home: int) -> Pool:
        """Return the pool of a home."""
        if (found := self._pools.get(home)) is None:
            borrows = home != COMMON and self.index.borrows[home]
            found = self._pools.setdefault(home, self._new_pool(home, bool(borrows)))
        return found

    def homes_of(self, tasks: Array) -> Array:
        """Return the pool that answers for each task, or `NOWHERE` if it may use no rows."""
        homes = self.homes[tasks]
        for task in present_codes(tasks[homes != NOWHERE]):
            if not self.target.answers_for(self.pool(self.homes[task]), task):
                homes[tasks == task] = NOWHERE
        return homes

    def batches(self, queries: Queries, most: int | None = None) -> Iterator[Batch]:
        """Yield the queries that can be answered, in batches of at most `most`."""
        homes = self.homes_of(queries.tasks)
        for home, members in rows_by_code(homes):
            if home == NOWHERE:
                continue
            pool = self.pool(home)
            some = queries if len(members) == len(homes) else queries.take(members)
            for route, rows in rows_by_code(2 * pool.route(some) + pool.lacks(some)):
                block, n_draws = route // 2, DRAWS if route % 2 else 1
                rows = members[rows[np.argsort(queries.tasks[members[rows]], kind="stable")]]
                width = max(min(len(pool.layout.blocks[block]), 256), queries.X.shape[1] // 8)
                size = most or max(_QUERY_ENTRIES // width // n_draws, 1)
                for part in blocks(len(rows), 1, size):
                    yield Batch(pool, block, rows[part], queries.take(rows[part]), n_draws)

    def predict(
        self, queries: Queries, answer: Callable[..., Array], blank: Any, n_jobs: int | None
    ) -> Array:
        """Return `answer(model, batch)` for each query, or `blank` if its task has no rows."""
        found = np.full((len(queries.tasks), *np.shape(blank)), blank)

        def fill(batch: Batch) -> None:
            found[batch.asked] = answer(self, replace(batch))  # a copy, so its arrays are let go

        waiting = self.batches(queries)
        if len(found) < 10:  # a budget would cost more than they do
            for batch in waiting:
                fill(batch)
            return found
        with thread_budget(n_jobs):
            while some := list(islice(waiting, _BATCHES_AT_ONCE)):
                if some[0].pool is some[-1].pool:
                    some[0].pool.solve()  # or each thread would do it
                thread_map(fill, some)
        return found

    def confidence(self, batch: Batch) -> Array:
        """Return how far to trust each answer, from 0 to 1."""
        return self.trust.of(batch, self.target.support(batch))

    def new_extras(self, n_rows: int) -> dict[str, Array]:
        """Return the extras of rows that are added: each is a record, and a group, of its own."""
        extras, more = self.rows.extras, np.arange(n_rows)
        last = {name: extras[name].max(initial=-1) + 1 + more for name in ("record", "turn")}
        own = {"group": self.rows.n_given + more, "doubted": np.zeros(n_rows, bool)}
        return last | own | unplaced(n_rows)

    def with_rows(self, rows: Rows, removed: Array, insist: bool = False) -> Self:
        """Return the model of other rows: today's less the `removed` ones, and then new ones.

        An added task's first rows judge whether it borrows, unless we `insist` that it does.
        """
        old, fresh = self.rows, rows.positions >= self.rows.n_given
        rows = join_copies(rows, fresh)
        touched = np.union1d(old.codes[removed], rows.codes[fresh])
        model = replace(
            self,
            index=self.index.with_rows(rows, touched),
            views=self.views.without_values(old.X[removed], rows.X),
            target=self.target.revised(old, rows, touched),
        )
        changed = np.union1d(self.homes[old.codes[removed]], model.homes[rows.codes[fresh]])
        model = model.laid_out(changed.tolist(), self)
        if model.views is self.views and rows.classes is old.classes:
            for home, pool in self._pools.copy().items():
                if home not in changed and not (COMMON in changed and self.index.borrows[home]):
                    model._pools[home] = pool
                elif home in model.cases:
                    model.pool(home).inherit(pool)
        begun = touched[(model.homes[touched] == touched) & (self.homes[touched] != touched)]
        misled = [task for task in begun if self.shares and model._is_misled(task, insist)]
        if not misled:
            return model
        borrows = model.index.borrows & ~np.isin(np.arange(len(rows.tasks)), misled)
        return replace(model, index=replace(model.index, borrows=borrows))

    def laid_out(
        self, homes: Any, before: "Model | None" = None, share: float | None = None
    ) -> Self:
        """Return the model with the new cases of these homes in blocks.

        They join the blocks that the model had `before`, while those keep a fair size. A shard
        says what `share` of the common pool it has.
        """
        extras = {name: self.rows.extras[name].copy() for name in unplaced(0)}
        records = self.rows.extras["record"]
        for home in set(homes) & self.cases.keys():
            cases = self.cases[home]
            layout = self._layout(home, before, share if home == COMMON else None)
            numbers = np.repeat(np.arange(len(layout.blocks)), list(map(len, layout.blocks)))
            block, inducing = np.full(records.max() + 1, UNPLACED), np.zeros(len(self._mass), bool)
            block[records[cases[np.concatenate(layout.blocks)]]] = numbers
            inducing[records[cases[layout.inducing]]] = True
            here = np.flatnonzero(block[records] != UNPLACED)  # the cases, and their copies
            extras["block"][here] = block[records[here]]
            extras["lends"][here] = block[records[here]] < layout.n_lenders
            extras["inducing"][here] = inducing[records[here]]
        return self.with_extras(**extras)

    def with_extras(self, **extras: Array) -> Self:
        """Return the model of the same rows, some of whose extras have changed."""
        rows = replace(self.rows, extras={**self.rows.extras, **extras})
        return replace(self, index=self.index.with_rows(rows, rows.codes[:0]))

    def with_store(self, rows: Rows) -> Self:
        """Return the model of altogether other rows, which already have their extras."""
        return replace(self, index=replace(self.index, rows=rows))

    def with_task(self, task: Any) -> Self:
        """Return the model with one more task, which has no rows, and what an unseen one has."""
        index = self.index.with_task(self.rows.with_task(task), borrows=True)
        return self._for_tasks(index, np.append(np.arange(len(self.rows.tasks)), SHARED))

    def without_task(self, code: int) -> Self:
        """Return the model without a task that has no rows."""
        others = np.delete(np.arange(len(self.rows.tasks)), code)
        return self._for_tasks(self.index.without_task(code), others)

    def with_target(self, target: Kind, trust: Trust) -> Self:
        """Return the model with another calibration. What is solved stays solved."""
        model = replace(self, target=target, trust=trust)
        model._pools.update(self._pools)
        return model

    @lazy
    def _pools(self) -> dict[int, Pool]:
        return {}

    @lazy
    def _mass(self) -> Array:
        records, weights = self.rows.extras["record"], self.rows.extras["weight"]
        return np.bincount(records, weights) / np.bincount(records).clip(min=1)

    def _new_pool(self, home: int, borrows: bool) -> Pool:
        rows, cases, private = self.take_cases(self.cases[home]), self.cases[home], None
        # A task with more than one block of rows has no need of a loan.
        borrows = borrows and COMMON in self.cases and not rows.extras["inducing"].any()
        if rows.classes is not None and (borrows or home == COMMON):
            private = self.rows.private(np.union1d(cases, self.cases[COMMON]))
        return Pool(self, rows, private, self.pool(COMMON) if borrows else None, self.whole)

    def _layout(self, home: int, before: "Model | None", share: float | None) -> Layout:
        pool = Pool(self, self.take_cases(self.cases[home]))
        queries, block = Queries.of(pool.rows), pool.rows.extras["block"]
        if before is not None and home in before.cases and len(pool.layout.inducing):
            new, old = np.flatnonzero(block == UNPLACED), before.pool(home)
            numbers = np.unique(old.rows.extras["block"])
            block[new] = numbers[old.route(queries.take(new))]
            parts = [members for _, members in rows_by_code(block)]
            n_lenders = int(np.isin(numbers[: old.layout.n_lenders], block).sum())
            kept = Layout(parts, n_lenders, pool.layout.inducing)
            if kept.is_sound() and bool(n_lenders) == bool(old.layout.n_lenders):
                return kept
        # A block is exact, so it should hold the rows that tell one another most: those that are
        # near if tasks are large and mostly alike, and otherwise those of one task.
        tasks, values = queries.tasks, self.members[0].kernel.values
        if len(tasks) >= _LARGE_TASK * len(np.unique(tasks)) and share is None:
            own = sum(values.get(f"own {name}", 0) for name in ("local", "level"))
            tasks = tasks if own > values.get("local", 0) else np.zeros_like(tasks)
        groups = pool.rows.extras.get("group", np.arange(len(tasks)))
        return Layout.of(tasks, groups, lambda it: pool.place(queries.take(it)), share)

    def _is_misled(self, task: int, insist: bool) -> bool:
        """Say whether a task's own rows show that it is better off without the others'.

        The kernels were learned without the task, so they cannot say.
        """
        if (pool := self.pool(task)).base is None:
            return True
        apart = self._new_pool(task, borrows=False)
        if not np.isin(apart.columns, pool.base.columns).any():
            return True
        # Rows of one label predict one another perfectly, but may just not have met another yet.
        if insist or len(pool.rows) < _JUDGED_ROWS or not np.ptp(pool.rows.y):
            return False
        units = pool.rows.extras.get("group", np.arange(len(pool.rows)))
        borrowed, alone = (
            np.square(it.targets(it.rows)[:, 1:] - it.hold_out(units)[0].mean).sum(axis=1)
            for it in (pool, apart)
        )
        gains = borrowed - alone
        margin = max(2 * gains.std() / len(gains) ** 0.5, 0.2 * borrowed.mean())
        # A fit to one task has no terms by which tasks differ, and no sign that they agree.
        return bool(gains.mean() > (margin if self.rows.n_fitted > 1 else 0))

    def _for_tasks(self, index: NeighborIndex, tasks: Array) -> Self:
        members = [it._replace(kernel=it.kernel.for_tasks(tasks)) for it in self.members]
        relevance = self.relevance[np.append(tasks, SHARED)]
        target = self.target.for_tasks(tasks)
        return replace(self, index=index, members=members, relevance=relevance, target=target)


def unplaced(n_rows: int) -> dict[str, Array]:
    """Return the extras of rows that are in no block yet."""
    lends, inducing = np.zeros((2, n_rows), bool)
    return {"block": np.full(n_rows, UNPLACED, np.int32), "lends": lends, "inducing": inducing}

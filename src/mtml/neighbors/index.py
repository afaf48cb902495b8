"""The rows that a model searches, and which of them each task may find."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, rows_by_code, thinned
from mtml.compute.rows import fingerprints
from mtml.core.fit import Fit
from mtml.core.form import MetricForm
from mtml.core.options import AUTO, FLAG
from mtml.core.state import stored
from mtml.core.tasks import SHARED, as_vector, codes_in, is_missing, with_name
from mtml.core.text import quote
from mtml.neighbors.editing import joined, merged_classes, named, stacked
from mtml.neighbors.privacy import private_classes
from mtml.neighbors.searcher import Searcher
from mtml.neighbors.views import build_search
from mtml.neighbors.votes import Voters

_SPARE_ENTRIES = 2**25
_LENT_IN_ALL, _LENT_TO_EACH = 5_000_000, 2000
_FEW_LABELS, _UNSEEN = 10, 0.05


@stored(
    "NeighborIndex",
    "X tasks codes n_neighbors borrows labels_agree classes labels ids metrics values "
    "positions n_given n_first n_fitted isolated lends_classes",
)
@dataclass(frozen=True, eq=False)
class NeighborIndex:
    """Training rows, as the learner takes them. It never changes: an update makes a new one.

    Attributes
    ----------
    X : matrix of shape (rows, features)
    tasks, codes : ndarray
        The tasks' names, and each row's index into them.
    n_neighbors, borrows : ndarray of shape (tasks,)
    labels_agree : bool
        Whether labels were stated, or found, to mean the same in every task.
    classes, labels : ndarray or None
        A classifier's classes, and each row's index into them.
    ids : ndarray or None
        The user's name for each row; None names them by position.
    metrics : ndarray or None
        Where classes have metrics of their own, the one that measures the way to each row.
    values : ndarray or None
        A regressor's targets.
    positions : ndarray or None
        Each row's place among all that the user gave, if some were left out or removed.
    n_given : int
        The positions handed out so far, none of which is used again.
    n_first : int
        The positions that the fit handed out.
    n_fitted : int
        How many of the tasks, the first ones, the fit had. They lend to every task, and an added
        task only to later ones, so that it changes no older task's results.
    isolated : bool
        Whether borrowing is off, so that a task with no rows of its own finds none.
    lends_classes : bool
        Whether an added task with few labels borrows rows of classes that it has yet to show.
    private : ndarray of shape (classes,) or None
        For a shard, which cannot judge that from its own rows: the classes that tasks keep.
    """

    X: Matrix
    tasks: Array
    codes: Array
    n_neighbors: Array
    borrows: Array
    labels_agree: bool
    classes: Array | None = None
    labels: Array | None = None
    ids: Array | None = None
    metrics: Array | None = None
    values: Array | None = None
    positions: Array | None = None
    n_given: int = 0
    n_first: int = -1
    n_fitted: int = -1
    isolated: bool = False
    lends_classes: bool = False
    private: Array | None = None
    # By form and task, so that nothing built under one metric can serve another.
    _cache: dict[tuple[MetricForm, int, bool], tuple[Searcher, Any]] = field(
        default_factory=dict, init=False, repr=False
    )
    _sizes: dict[tuple[int, bool], int] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        last = len(self.codes) if self.positions is None else self.positions.max(initial=-1) + 1
        object.__setattr__(self, "n_given", int(max(self.n_given, last)))
        if self.n_first < 0:
            object.__setattr__(self, "n_first", self.n_given)
        if self.n_fitted < 0:
            object.__setattr__(self, "n_fitted", int(self.codes[: self.n_first].max()) + 1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}, "_sizes": {}}

    @property
    def targets(self) -> Array:
        """Each row's class code, or its number."""
        found = self.values if self.labels is None else self.labels
        assert found is not None
        return found

    def row_positions(self) -> Array:
        """Return each row's place among all that the user gave."""
        return np.arange(len(self.codes)) if self.positions is None else self.positions

    def row_ids(self) -> Array:
        """Return each row's id."""
        return self.row_positions() if self.ids is None else self.ids

    def row_targets(self) -> Any:
        """Return each row's label or number, or None for a plain search."""
        return self.values if self.classes is None else self.classes[self.labels]

    def described(self, rows: Array) -> dict[str, Array]:
        """Return the "id", "task" and any "target" of some rows."""
        found = {"id": self.row_ids()[rows], "task": self.tasks[self.codes[rows]]}
        if self.classes is not None:
            return found | {"target": self.classes[self.targets[rows]]}
        return found if self.values is None else found | {"target": self.values[rows]}

    def unclear_ids(self, rows: Array) -> list[Any]:
        """Return the ids by which tasks mean different things. One record may be in several."""
        if not len(rows):
            return []
        table = pd.DataFrame({"task": self.codes[rows], "record": fingerprints(self.X[rows])})
        ids = self.row_ids()[rows]
        counts = table.groupby(pd.factorize(ids)[0]).transform("nunique")
        return list(dict.fromkeys(ids[(counts > 1).all(axis=1)].tolist()))

    def rows_named(self, ids: Any, codes: Any = None, *, ignore_unknown: bool = False) -> Array:
        """Return, in order, every row that has one of the ids.

        `codes` gives the task in which to look for each id, or one for all; by default any.
        """
        return named(self.row_ids(), self.codes, self.tasks, ids, codes, ignore_unknown)

    def rows_replaced(
        self, ids: Array | None, codes: Array, positions: Array, replace: str | bool
    ) -> Array:
        """Check the ids of more rows, by default their positions, and return those they replace."""
        (AUTO | FLAG).check("replace", replace)
        if ids is None and self.ids is None:
            return codes[:0]
        if ids is not None and any(map(is_missing, ids.tolist())):
            raise ValueError("ids has a missing value (None or NaN). Give every row an id.")
        rows = self.rows_named(positions if ids is None else ids, codes, ignore_unknown=True)
        if ids is None and len(rows):
            raise ValueError("A new row's position is already another row's id. Give ids.")
        if len(rows) and replace == "auto":
            # Ids that recur name subjects and not rows, so a known one brings one more visit.
            tables = {"task": self.codes, "id": self.row_ids()}, {"task": codes, "id": ids}
            replace = not any(pd.DataFrame(table).duplicated().any() for table in tables)
        return rows if replace else rows[:0]

    def with_rows(
        self, X: Matrix, codes: Array, y: Array | None, ids: Any, positions: Array | None = None,
        n_given: int = 0,
    ) -> Self:  # fmt: skip
        """Return the index with more rows, of tasks that it has, after the others.

        `y` holds labels or numbers, not codes. `positions` ascend from `self.n_given` or above,
        and `n_given` is the new count, if it is to pass rows at the end that were left out.
        """
        size, classes, labels, values = X.shape[0], self.classes, self.labels, self.values
        new = self.n_given + np.arange(size) if positions is None else positions
        if size and classes is not None and labels is not None:
            classes, labels = merged_classes(classes, labels, as_vector(y, "y", size))
        if size and values is not None:
            values = np.append(values, as_vector(y, "y", size))
        if ids is not None or self.ids is not None:
            ids = joined(self.row_ids(), new if ids is None else as_vector(ids, "ids", size))
        every = np.append(self.row_positions(), new)
        return self._changed(
            codes, X=stacked(self.X, X), codes=np.append(self.codes, codes), classes=classes,
            labels=labels, values=values, ids=ids, n_given=max(n_given, self.n_given),
            positions=None if every.max(initial=-1) + 1 == len(every) else every,
            metrics=None if self.metrics is None else np.append(self.metrics, [SHARED] * size),
        )  # fmt: skip

    def taught(self, rows: Array) -> bool:
        """Say whether any of these rows was there when the metric was learned."""
        return bool((self.row_positions()[rows] < self.n_first).any())

    def without_rows(self, rows: Array) -> Self:
        """Return the index without some rows, or the classes that only they had."""
        kept = np.delete(np.arange(len(self.codes)), rows)
        names = ("X", "codes", "labels", "ids", "metrics", "values")
        parts = {name: v[kept] for name in names if (v := getattr(self, name)) is not None}
        if self.classes is not None:
            present = np.bincount(parts["labels"], minlength=len(self.classes)) > 0
            if not present.all():
                parts["classes"] = self.classes[present]
                parts["labels"] = (np.cumsum(present) - 1)[parts["labels"]]
        return self._changed(self.codes[rows], positions=self.row_positions()[kept], **parts)

    def with_task(self, task: Hashable, X: Matrix | None, y: Array | None, ids: Any) -> Self:
        """Return the index with a new task's rows. `with_choice` then says how it searches."""
        X = self.X[:0] if X is None else X
        index = self.with_rows(X, np.full(X.shape[0], len(self.tasks)), y, ids)
        return replace(index, tasks=with_name(self.tasks, task))

    def without_task(self, code: int) -> Self:
        """Return the index without a task and its rows. The codes of later tasks fall by one."""
        if len(self.tasks) == 1:
            raise ValueError(f"Task {quote(self.tasks)} is the only one; delete the model instead.")
        index = self.without_rows(np.flatnonzero(self.codes == code))
        names = ("tasks", "n_neighbors", "borrows")
        parts: dict[str, Any] = {name: np.delete(getattr(index, name), code) for name in names}
        n_fitted = self.n_fitted - (code < self.n_fitted)
        return replace(index, codes=index.codes - (index.codes > code), n_fitted=n_fitted, **parts)

    def _changed(self, touched: Array, **parts: Any) -> Self:
        """Return a changed index that keeps the searchers of tasks that cannot see the change."""
        index, stale = replace(self, **parts), {SHARED, *np.unique(touched).tolist()}
        if index.classes is self.classes:
            for (form, task, others), search in self._cache.copy().items():
                if task not in stale and not others:
                    index._cache[form, task, others] = search  # noqa: SLF001
        return index

    def with_choice(self, borrows: bool, most: float = np.inf) -> Self:
        """Give the newest task the k of the tasks that search as it does, up to `most`."""
        borrows = borrows and not self.isolated
        alike = self.n_neighbors[self.borrows == borrows]
        k = int(min(np.median(alike if len(alike) else self.n_neighbors), most))
        counts = np.append(self.n_neighbors, k)
        return replace(self, n_neighbors=counts, borrows=np.append(self.borrows, borrows))

    def most_tasks_borrow(self) -> bool:
        """Say whether most of the tasks that the fit had search other tasks' rows."""
        return bool(2 * self.borrows[: self.n_fitted].sum() > self.n_fitted)

    def private_among(self, rows: Array) -> Array:
        """Mark the classes that, by these rows, a task gets only if it has them itself."""
        assert self.labels is not None
        assert self.classes is not None
        tasks, labels, size = self.codes[rows], self.labels[rows], len(self.classes)
        # One row cannot show whose a class is, so one that is new since the fit needs two tasks.
        n_tasks = np.bincount(np.unique(tasks * size + labels) % size, minlength=size)
        fitted = np.isin(np.arange(size), labels[self.row_positions()[rows] < self.n_first])
        return private_classes(tasks, labels, size) | ((n_tasks == 1) & ~fitted)

    def searched_rows(self, task: int, others: bool = True) -> Array:
        """Return the rows that a task's queries are compared with. There may be none."""
        own = np.flatnonzero((self.codes == task) & (task != SHARED))  # a shard has rows of no task
        if self.isolated or not others or not (task == SHARED or self.borrows[task]):
            return own
        rows = np.flatnonzero(self.codes < max(self.n_fitted, task + 1))
        if self.labels is None:
            return rows
        lent = rows[self.codes[rows] != task]
        allowed = np.isin(self.labels[lent], self.labels[own])
        if len(lent) and (not len(own) or self.is_beginner(task)):
            allowed |= ~self.private_among(rows)[self.labels[lent]]
        lent = lent[allowed]
        if not len(own):
            return lent
        # Without a limit the cost would be tasks × rows.
        most = max(_LENT_TO_EACH, _LENT_IN_ALL // max(self.n_fitted, 1))
        return np.concatenate([own, thinned(lent, most)])

    def n_searched(self, task: int, others: bool = True) -> int:
        """Return the number of `searched_rows`, which are looked for only once."""
        if (size := self._sizes.get((task, others))) is None:
            size = self._sizes[task, others] = len(self.searched_rows(task, others))
        return size

    def is_beginner(self, task: int) -> bool:
        """Say whether an added task has only its lenders' classes, and may well have more."""
        if not self.lends_classes or self.labels is None or task < self.n_fitted:
            return False
        seen, counts = np.unique(self.labels[self.codes == task], return_counts=True)
        # Good and Turing: the share of labels seen once is the chance that the next is new.
        few = counts.sum() < _FEW_LABELS or (counts == 1).sum() > _UNSEEN * counts.sum()
        return bool(few and np.isin(seen, self.labels[self.codes < task]).all())

    def origin(self, task: int) -> Array:
        """Return a point among a task's rows. Measuring from it keeps the digits that matter."""
        own = np.flatnonzero(self.codes == task)
        rows = own if len(own) else self.searched_rows(task)
        if sparse.issparse(self.X) or not len(rows):
            return np.zeros(self.X.shape[1])
        return np.median(self.X[thinned(rows, 101)], axis=0)

    def metric_of(self, fit: Fit, task: int) -> int:
        """Return a task's index in a fit's form."""
        if task == SHARED:
            return SHARED
        if (found := int(codes_in(fit.tasks, self.tasks[[task]])[0])) == SHARED:
            raise ValueError(
                f"metric_ was refitted without task {quote([self.tasks[task]])}. Refit the model."
            )
        return found

    def by_task(
        self, fit: Fit, codes: Array, others: bool
    ) -> Iterator[tuple[int, Array, Searcher, Voters]]:
        """Yield each task of the queries that has rows, its queries, searcher and any voters."""
        for task, asked in rows_by_code(codes):
            borrows = others and (task == SHARED or bool(self.borrows[task]))
            if (found := self._cache.get((fit.form, task, borrows))) is None:
                if not len(rows := self.searched_rows(task, borrows)):
                    continue
                kept = self._cache.copy().items()
                held = sum(len(searcher.members) for _, (searcher, _) in kept)
                # Borrowing tasks would each keep a copy of all rows.
                full = held > len(self.codes) + _SPARE_ENTRIES // fit.form.width
                if full or any(form is not fit.form for (form, *_), _ in kept):
                    self._cache.clear()
                found = self._cache[fit.form, task, borrows] = build_search(
                    fit.form, self.X[rows], self.origin(task), self.row_positions()[rows],
                    self.metric_of(fit, task) if self.metrics is None else self.metrics[rows],
                    None if self.labels is None else self.labels[rows],
                )  # fmt: skip
            yield task, asked, *found

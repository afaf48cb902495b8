"""What every model that keeps its training rows can do with them."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from mtml.columns.checks.findings import report
from mtml.columns.checks.ranges import Ranges
from mtml.columns.encoder import has_terms, number_columns, without_unused_levels
from mtml.columns.rows import spell_tasks
from mtml.compute.arrays import Array, Matrix, Table
from mtml.core.estimator import (
    TaskEstimator,
    first_steps,
    forget_name,
    last_step,
    with_columns_renamed,
    with_last_step,
)
from mtml.core.options import COUNT
from mtml.core.snapshots import atomic_update, on_snapshot
from mtml.core.state import require_fitted
from mtml.core.tasks import SHARED, look_up, present_codes
from mtml.core.text import quote
from mtml.exceptions import UninformativeTaskWarning, UnknownTaskError, warn
from mtml.learners.bayesian.forgetting import without_rows
from mtml.learners.fitted import fit_of
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import Rows, read_ids


class TrainingRows(NamedTuple):
    """The training rows, as arrays with an entry for each row."""

    ids: Array
    tasks: Array
    y: Array | None
    X: Matrix
    positions: Array


class RowSearch(TaskEstimator):
    """Holds a fitted metric, and the training rows to search under it."""

    _state: ClassVar = {"metric": "metric_", "encoder": "encoder_"}

    n_jobs: int | None
    metric_: Any
    encoder_: Any
    _index: NeighborIndex
    _ranges: Ranges | None = None

    @property
    def rows_(self) -> TrainingRows:
        """The training rows, with the ascending positions by which `kneighbors` names them."""
        rows = self._own_rows("rows_", AttributeError)
        found = rows.described()
        return TrainingRows(found["id"], found["task"], found.get("target"), rows.X, rows.positions)

    @property
    def n_rows_seen_(self) -> int:
        """The rows that were ever given, and so the position of the next."""
        return self._index.rows.n_given

    @on_snapshot
    def kneighbors(
        self,
        X: Table = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        tasks: Any = None,
        other_tasks: bool = False,
    ) -> tuple[Array, Array] | Array:
        """Return each query's nearest training rows, nearest first. `neighbors` gives their ids.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_queries, n_columns), optional
            By default the training rows, none of which is then its own neighbour.
        n_neighbors : int, optional
            By default the task's own. Tasks with different ones all get the largest that each
            of them has the rows for.
        return_distance : bool, default=True
        tasks : array-like of shape (n_queries,) or one task, optional
        other_tasks : bool, default=False
            Also list the rows that the task borrows from others, if it does.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only with `return_distance`.
        indices : ndarray of shape (n_queries, n_neighbors)
            Row positions in the X that was given to `fit`; added rows count on from there.
            Equally near rows come in a fixed, scrambled order. Where a task has no rows to list,
            or borrows and has too few, the rest is -1, at distance inf. If no query has any, there
            are no columns.
        """
        if own := X is None:
            if tasks is not None:
                raise ValueError("Got tasks= without X; the training rows have their own.")
            rows = self._own_rows("kneighbors with no X")
        X, codes = (rows.X, rows.codes) if own else self._read_queries(X, tasks)
        k = self._list_length(codes, n_neighbors, own, other_tasks)
        found = self._search(NeighborIndex.nearest, X, codes, k=k, others=other_tasks, own=own)
        return found if return_distance else found[1]

    @on_snapshot
    def neighbors(
        self, X: Table, n_neighbors: int = 5, *, tasks: Any = None, other_tasks: bool = False
    ) -> pd.DataFrame:
        """Return a table of each query's nearest training rows, with their ids.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_queries, n_columns)
        n_neighbors : int, default=5
            The most to list for each. A task with fewer rows lists them all.
        tasks, other_tasks
            As for `kneighbors`.

        Returns
        -------
        pandas DataFrame
            A line for each row found, with "row" (the query's position in X), "rank", and the
            training row's "id", "task", "target" if it has one, and "distance".
        """
        COUNT.check("n_neighbors", n_neighbors)
        X, codes = self._read_queries(X, tasks)
        k = min(n_neighbors, max(self._list_sizes(codes, other_tasks).values()))
        return self._search(NeighborIndex.listed, X, codes, k=k, others=other_tasks)

    @atomic_update
    def remove_rows(self, ids: Any, *, tasks: Any = None, all_tasks: bool = False) -> Self:
        """Erase rows. The metric, and any calibration, keep what they taught, until a refit.

        Parameters
        ----------
        ids : array-like, or one id
            As in `rows_.ids`. An id that names several rows removes them all, and one that names
            none is an error.
        tasks : array-like of shape (n_ids,) or one task, optional
            The task in which to look for each id. Without it, an id that names different rows in
            several tasks is an error, since each task may number its own.
        all_tasks : bool, default=False
            State that an id means the same in every task, and remove its rows from all.

        Returns
        -------
        self
        """
        held = self._own_rows("remove_rows")
        rows = self._find_rows(held, read_ids(ids), tasks, all_tasks)
        self._revise(held.without(rows), rows)
        return self

    @atomic_update
    def remove_task(self, task: Hashable) -> Self:
        """Erase a task, its rows and its metric. The other metrics keep what they learned from it.

        Parameters
        ----------
        task : hashable

        Returns
        -------
        self
        """
        held, code = self._own_rows("remove_task"), int(self._known_codes([task], 1)[0])
        if len(held.tasks) == 1:
            raise ValueError(f"Task {quote(held.tasks)} is the only one; delete the model instead.")
        rows = np.flatnonzero(held.codes == code)
        self._revise(held.without(rows), rows)
        self._drop_task(code)
        forget_name(self, held.tasks.tolist()[code])
        return self

    def _find_rows(self, held: Rows, ids: Array, tasks: Any, all_tasks: bool) -> Array:
        """Return the rows that some ids name, or refuse if that is unclear."""
        codes = None if tasks is None else self._known_codes(tasks, len(ids))
        rows = held.named(ids, codes)
        if codes is None and not all_tasks and len(unclear := held.unclear_ids(rows)):
            raise ValueError(
                f"The id {quote(unclear)} names different rows in several tasks. Say which task "
                "with tasks=, or pass all_tasks=True. Nothing was changed."
            )
        return rows

    def _revise(self, rows: Rows, removed: Array) -> None:
        """Take other rows, and erase all that only the `removed` ones of today's had."""
        old = self._index.rows
        if (old.positions[removed] < old.n_first).any():
            self._use(without_rows(last_step(self.metric_)))
        encoder = self.encoder_
        if len(removed) and encoder is not None and (encoder.levels_ or has_terms(encoder)):
            self._forget_levels(rows)
        if len(removed) and old.classes is not None:
            for name in set(old.classes.tolist()) - set(rows.classes.tolist()):
                forget_name(self, name, options=("class_weight",))
        self._adopt(rows, removed)

    def _forget_levels(self, rows: Rows) -> dict[str, str]:
        """Erase the words that these rows lack, and return the features' new names."""
        if (X := encoded_rows(self, rows.X) if self.encoder_.levels_ else rows.X) is None:
            raise ValueError(
                "A step of the Pipeline mixes the levels of categories, so the words that only "
                "these rows have cannot be erased. Refit without the rows."
            )
        self.encoder_, names = without_unused_levels(self.encoder_, X, rows.extras.get("text"))
        if names:
            self.metric_ = with_columns_renamed(self.metric_, names)
        return names

    def _use(self, learner: Any) -> None:
        """Put a changed copy in the learner's place."""
        self.metric_ = with_last_step(self.metric_, learner)

    def _adopt(self, rows: Rows, removed: Array) -> None:
        """Answer from these rows from now on."""
        raise NotImplementedError

    def _drop_task(self, code: int) -> None:
        """Forget a task that has no rows."""
        raise NotImplementedError

    def _own_rows(self, what: str, error: type[Exception] = ValueError) -> Rows:
        """Return all the training rows, or refuse what needs them."""
        require_fitted(self)
        return self._index.rows

    def _search(self, method: Callable[..., Any], X: Matrix, codes: Array, **options: Any) -> Any:
        """Call a method of the index."""
        search = partial(method, fit=fit_of(last_step(self.metric_)), n_jobs=self.n_jobs, **options)
        return self._on_rows(search, X, codes)

    def _on_rows(self, search: Callable[..., Any], X: Matrix, codes: Array) -> Any:
        return search(self._index, X, codes)

    def _n_searched(self, task: int, others: bool = True) -> int:
        return self._index.n_searched(task, others)

    def _read_queries(self, X: Table, tasks: Any) -> tuple[Matrix, Array]:
        """Return rows as the index holds them, and the code of each one's task."""
        raise NotImplementedError

    def _check_lending(self, situation: str) -> None:
        """Refuse, or warn of, a task that has only other tasks' rows."""
        raise NotImplementedError

    def _warn_of_no_rows(self, tasks: list[int]) -> None:
        """Warn of tasks that have no rows to search, unless `_check_lending` has."""
        if known := [task for task in tasks if task != SHARED]:
            who = f"Task {quote(self.tasks_[known])}"
        elif tasks and not self._index.isolated:
            who = "A task that was not seen at fit"
        else:
            return
        warn(f"{who} has no rows to search, so it gets no results.", UninformativeTaskWarning)

    def _learn_ranges(self) -> None:
        """Find the ranges of the fit's rows, so that one added in other units hides nothing."""
        rows, self._ranges = self._index.rows, None
        first = rows.positions < rows.n_first
        X = rows.X if first.all() or first.sum() < len(first) / 10 else rows.X[first]
        if self.encoder_ is not None and (encoded := encoded_rows(self, X)) is not None:
            self._ranges = Ranges(encoded, number_columns(self.encoder_))

    def _check_ranges(self, features: Array, codes: Array) -> None:
        """Warn of encoded rows that lie far outside the training rows."""
        if self._ranges is not None:
            report(self._ranges.check(features, codes, self.tasks_))

    def _task_codes(self, tasks: Any, n_rows: int) -> Array:
        return super()._task_codes(spell_tasks(self.encoder_, tasks, self.tasks_), n_rows)

    def _known_codes(self, tasks: Any, n_rows: int, advice: str = "") -> Array:
        """Return the codes of the tasks of an update, which must all exist."""
        tasks = spell_tasks(self.encoder_, tasks, self.tasks_)
        try:
            return look_up(self.tasks_, tasks, n_rows, "error")
        except UnknownTaskError as error:
            unknown = f"Unknown task {quote(error.tasks)}: the model was not fitted on it."
            error.args = (f"{unknown} It has {quote(self.tasks_)}.{advice}",)
            raise

    def _count(self, task: int) -> int:
        """Return a task's number of neighbours. A stated one may have been set since the fit."""
        if not isinstance(stated := getattr(self, "n_neighbors", "auto"), str):
            return stated
        counts = self._index.n_neighbors
        return int(np.median(counts) if task == SHARED else counts[task])

    def _list_sizes(self, codes: Array, others: bool) -> dict[int, int]:
        """Return how many rows each of the queries' tasks can list, and warn of any with none."""
        if others:
            self._own_rows("A search with other_tasks")
        sizes = {task: self._n_searched(task, others) for task in present_codes(codes)}
        self._warn_of_no_rows([task for task, size in sizes.items() if not size])
        return sizes

    def _list_length(self, codes: Array, asked: int | None, own: bool, others: bool) -> int:
        """Return how many neighbours to list, or refuse if a task has too few rows."""
        if asked is not None:
            COUNT.check("n_neighbors", asked)
        if not (tasks := [task for task, size in self._list_sizes(codes, others).items() if size]):
            return 0
        available, poorest = min((self._n_searched(task) - own, task) for task in tasks)
        k = max(map(self._count, tasks)) if asked is None else asked
        if asked is None and getattr(self, "n_neighbors", "auto") == "auto":
            k = min(k, max(available, 1))
        COUNT.check("n_neighbors", k)
        if available < k:
            where = "the model" if poorest == SHARED else f"task {quote([self.tasks_[poorest]])}"
            raise ValueError(f"n_neighbors={k}, but {where} has only {available} rows to offer.")
        return k


def task_index(model: RowSearch, task: Hashable) -> int:
    """Return the index of one task that a fitted model can search for."""
    require_fitted(model)
    code = int(model._task_codes(None if task is None else [task], 1)[0])
    if code == SHARED:
        model._check_lending(f"Task {quote([task])} was not seen at fit")
    return code


def index_of(model: RowSearch, what: str = "This") -> NeighborIndex:
    """Return a fitted model's index, or refuse `what` needs it."""
    model._own_rows(what)
    return model._index


def encoded_rows(model: RowSearch, X: Matrix) -> Array | None:
    """Return rows of the index as the encoder gave them, or None if a Pipeline has mixed them."""
    for step in reversed(first_steps(model.metric_)):
        if not (len(X) and hasattr(step, "inverse_transform")) or X.shape[1] != step.n_features_in_:
            return None
        X = step.inverse_transform(X)
    return np.asarray(X)

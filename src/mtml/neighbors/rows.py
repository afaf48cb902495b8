"""What every model that keeps its training rows can do with them."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from mtml.columns.checks.findings import report
from mtml.columns.checks.ranges import Ranges
from mtml.columns.encoder import number_columns
from mtml.columns.rows import spell_tasks
from mtml.compute.arrays import Array, Matrix, Table
from mtml.core.estimator import TaskEstimator, last_step
from mtml.core.options import COUNT
from mtml.core.snapshots import atomic_update, on_snapshot
from mtml.core.state import require_fitted
from mtml.core.tasks import SHARED, look_up, present_codes
from mtml.core.text import quote
from mtml.exceptions import UninformativeTaskWarning, UnknownTaskError, warn
from mtml.learners.fitted import fit_of
from mtml.neighbors.batches import search
from mtml.neighbors.editing import read_ids
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.searcher import Neighborhood, Searcher


class TrainingRows(NamedTuple):
    """The value of `rows_`."""

    ids: Array
    tasks: Array
    y: Array | None
    X: Matrix
    positions: Array


class RowSearch(TaskEstimator):
    """Holds a fitted metric, and the training rows to search under it."""

    n_jobs: int | None
    metric_: Any
    encoder_: Any
    _index: NeighborIndex
    _ranges: Ranges | None = None

    @property
    def rows_(self) -> TrainingRows:
        """The training rows, with the ascending positions by which `kneighbors` names them."""
        index = self._index
        return TrainingRows(
            index.row_ids(),
            index.tasks[index.codes],
            index.row_targets(),
            index.X,
            index.row_positions(),
        )

    @property
    def n_rows_seen_(self) -> int:
        """The rows that were ever given, and so the position of the next."""
        return self._index.n_given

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
        require_fitted(self)
        index, own = self._index, X is None
        if own and tasks is not None:
            raise ValueError("Got tasks= without X; the training rows already have their tasks.")
        X, codes = (index.X, index.codes) if own else self._read_queries(X, tasks)
        k = self._list_length(codes, n_neighbors, own, other_tasks)
        distances, positions = self._nearest(X, codes, k, own, other_tasks)
        return (distances, positions) if return_distance else positions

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
        (X, codes), index = self._read_queries(X, tasks), self._index
        k = min(n_neighbors, max(self._list_sizes(codes, other_tasks).values()))
        distances, positions = self._nearest(X, codes, k, False, other_tasks)
        asked, ranks = np.nonzero(positions >= 0)
        order = np.argsort(index.row_positions())
        rows = order[np.searchsorted(index.row_positions(), positions[asked, ranks], sorter=order)]
        found = {"row": asked, "rank": ranks + 1} | index.described(rows)
        return pd.DataFrame(found | {"distance": distances[asked, ranks]})

    def _nearest(
        self, X: Matrix, codes: Array, k: int, own: bool, others: bool
    ) -> tuple[Array, Array]:
        """Return the distances and positions of k rows. With `own`, X is the training rows."""
        index, shape = self._index, (len(codes), k)
        distances, positions = np.full(shape, np.inf), np.full(shape, -1, np.intp)

        def write(task: int, asked: Array, found: Neighborhood, searcher: Searcher, _: Any) -> None:
            count = min(k, index.n_searched(task, others) - own)
            gaps, rows = searcher.listed(found, count + own)
            if own:  # among many equal rows a query may not find itself; the last is then dropped
                itself = rows == index.row_positions()[asked, None]
                kept = np.argsort(itself, axis=1, kind="stable")[:, :count]
                gaps, rows = (np.take_along_axis(part, kept, axis=1) for part in (gaps, rows))
            distances[asked, :count], positions[asked, :count] = gaps, rows

        fit = fit_of(last_step(self.metric_))
        search(index, fit, X, codes, lambda _: k + own, write, self.n_jobs, others)
        return distances, positions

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
        self._require_rows("remove_rows")
        ids = read_ids(ids)
        codes = None if tasks is None else self._known_codes(tasks, len(ids))
        rows = self._index.rows_named(ids, codes)
        if codes is None and not all_tasks and len(unclear := self._index.unclear_ids(rows)):
            raise ValueError(
                f"The id {quote(unclear)} names different rows in several tasks. Say which task "
                "with tasks=, or pass all_tasks=True. Nothing was changed."
            )
        self._remove(rows)
        return self

    def _remove(self, rows: Array) -> None:
        """Erase some rows of the index."""
        raise NotImplementedError

    def _require_rows(self, what: str) -> None:
        """Refuse unless the model is fitted, and its index has all its rows."""
        require_fitted(self)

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
        index, self._ranges = self._index, None
        first = index.row_positions() < index.n_first
        X = index.X if first.all() or first.sum() < len(first) / 10 else index.X[first]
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
        return int(
            np.median(self._index.n_neighbors) if task == SHARED else self._index.n_neighbors[task]
        )

    def _list_sizes(self, codes: Array, others: bool) -> dict[int, int]:
        """Return how many rows each of the queries' tasks can list, and warn of any with none."""
        sizes = {task: self._index.n_searched(task, others) for task in present_codes(codes)}
        self._warn_of_no_rows([task for task, size in sizes.items() if not size])
        return sizes

    def _list_length(self, codes: Array, asked: int | None, own: bool, others: bool) -> int:
        """Return how many neighbours to list, or refuse if a task has too few rows."""
        if asked is not None:
            COUNT.check("n_neighbors", asked)
        if not (tasks := [task for task, size in self._list_sizes(codes, others).items() if size]):
            return 0
        available, poorest = min((self._index.n_searched(task) - own, task) for task in tasks)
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


def index_of(model: RowSearch) -> NeighborIndex:
    """Return a fitted model's rows."""
    require_fitted(model)
    return model._index


def encoded_rows(model: RowSearch, X: Matrix) -> Array | None:
    """Return rows of the index as the encoder gave them, or None if a Pipeline has mixed them."""
    steps = model.metric_.steps[:-1] if isinstance(model.metric_, Pipeline) else []
    for _, step in reversed(steps):
        if (
            not len(X)
            or X.shape[1] != step.n_features_in_
            or not hasattr(step, "inverse_transform")
        ):
            return None
        X = step.inverse_transform(X)
    return np.asarray(X)

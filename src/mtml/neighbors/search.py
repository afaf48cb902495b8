"""Nearest-neighbour search."""

from collections.abc import Hashable
from dataclasses import field
from typing import Any, Self

from sklearn.pipeline import Pipeline

from mtml.columns.encoder import TableEncoder
from mtml.compute.arrays import Table
from mtml.core.options import COUNT, Seed
from mtml.core.snapshots import atomic_update
from mtml.core.state import with_options
from mtml.learners.base import Learner
from mtml.neighbors.fitted import NeighborSearch, document_search


@document_search
@with_options
class MultitaskNearestNeighbors(NeighborSearch):
    """Find the training rows nearest to a query, under its own task's learned metric.

    Parameters
    ----------
    {metric}
    n_neighbors : int, default=5
    borrow_neighbors : "auto" or bool, default=False
        Whether to search other tasks' rows too, under the asking task's metric. "auto" does so
        where labels are shared and cross-validation shows that it finds better neighbours.
    {options}
    {encoder}

    Attributes
    ----------
    {attributes}
    """

    metric: Learner | Pipeline | None = field(default=None, kw_only=False)
    n_neighbors: int = 5
    borrow_neighbors: str | bool = False
    task_column: str | int | None = None
    handle_unknown: str = "error"
    random_state: Seed = None
    n_jobs: int | None = None
    encoder: TableEncoder | None = None

    @atomic_update
    def fit(self, X: Table, y: Any = None, *, tasks: Any = None, ids: Any = None) -> Self:
        """Learn the metric from labels, and index the rows.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
            Optional only with the `Euclidean` metric.
        tasks : array-like of shape (n_rows,), optional
        ids : array-like of shape (n_rows,), optional
            A name for each row, kept in `rows_`; by default its position.

        Returns
        -------
        self
        """
        with self._fitting():
            self._keep(self._fit_rows(X, y, tasks, ids))
        return self

    @atomic_update
    def fit_constraints(
        self,
        X: Table,
        *,
        tasks: Any = None,
        triplets: Any = None,
        pairs: Any = None,
        similar: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learn the metric from your own comparisons, and index the rows.

        Parameters
        ----------
        X, tasks, triplets, pairs, similar
            As for the learner's `fit_constraints`.
        ids : array-like of shape (n_rows,), optional
            A name for each row, kept in `rows_`; by default its position.

        Returns
        -------
        self
        """
        with self._fitting():
            given = {"triplets": triplets, "pairs": pairs, "similar": similar}
            self._keep(self._fit_rows(X, None, tasks, ids, comparisons=given))
        return self

    @atomic_update
    def add_task(
        self, X: Table, y: Any = None, *, task: Hashable, descriptor: Any = None, ids: Any = None
    ) -> Self:
        """Learn one more task's metric and index its rows. No other task's results change.

        Parameters
        ----------
        X, y, task, descriptor
            As for the learner's `add_task`. The rows are numbered after the existing ones.
        ids : array-like of shape (n_rows,), optional
            A name for each row, kept in `rows_`; by default its position.

        Returns
        -------
        self
        """
        with self._fitting():
            if X is None:
                raise ValueError("A new task needs rows to search: give X.")
            rows = self._with_task(X, y, task, descriptor, ids)
            self._keep(self._index.with_task(rows, self._usually_borrows()))
        return self

    def _check_options(self) -> None:
        COUNT.check("n_neighbors", self.n_neighbors)
        super()._check_options()

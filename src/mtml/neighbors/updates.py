"""Change the rows and tasks of a fitted neighbour model, and keep its metric."""

from collections.abc import Hashable
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from mtml.columns.encoder import without_unused_levels
from mtml.compute.arrays import Array, Table
from mtml.core.estimator import forget_name, with_columns_renamed
from mtml.core.inputs import count_rows
from mtml.core.snapshots import atomic_update
from mtml.core.state import require_fitted
from mtml.core.tasks import as_vector, with_name
from mtml.learners.base import Learner
from mtml.learners.bayesian.forgetting import without_rows
from mtml.learners.fitted import read_columns
from mtml.neighbors.base import NeighborSearch
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import encoded_rows


class UpdatableSearch(NeighborSearch):
    """Takes and erases rows and tasks. It changes only copies of its learner and its index."""

    @atomic_update
    def add_rows(
        self,
        X: Table,
        y: Any = None,
        *,
        tasks: Any = None,
        ids: Any = None,
        replace: str | bool = "auto",
    ) -> Self:
        """Add rows to tasks that the model has. The metric, k and borrowing stay as they are.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
            A classifier needs it, and takes new classes. A search keeps no labels, and ignores it.
        tasks : array-like of shape (n_rows,) or one task, optional
        ids : array-like of shape (n_rows,), optional
            A name for each row; by default its position, counting on from all earlier rows.
        replace : "auto" or bool, default="auto"
            Whether a row takes the place of those in its task that have its id. With "auto" it
            does if each id names one row, and not if ids recur, as a patient's does over visits.

        Returns
        -------
        self
        """
        require_fitted(self)
        if y is None and self._index.classes is not None:
            raise ValueError("A classifier's rows need labels: give y.")
        n_given = self._index.n_given + count_rows(X)
        X, y, tasks, ids, positions = self._read_added(X, y, tasks, ids)
        X, tasks = self._split_tasks(self._encoded(X), tasks, reset=False)
        X = self._read_features(self._preprocess(X))
        old, size = self._index, X.shape[0]
        codes = self._known_codes(tasks, size, " Use add_task for a new task.")
        ids = None if ids is None else as_vector(ids, "ids", size)
        replaced = old.rows_replaced(ids, codes, old.n_given + positions, replace)
        index = old.with_rows(X, codes, y, ids, old.n_given + positions, n_given)
        self._publish(index.without_rows(replaced) if len(replaced) else index, replaced)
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
        require_fitted(self)
        code = int(self._known_codes([task], 1)[0])
        index = self._index.without_task(code)
        if index.metrics is None:
            self._use(copy(self._learner).remove_task(task))
        self._publish(index, np.flatnonzero(self._index.codes == code))
        forget_name(self, task)
        return self

    def _remove(self, rows: Array) -> None:
        self._publish(self._index.without_rows(rows), rows)

    def _publish(self, index: NeighborIndex, removed: Array) -> None:
        """Keep an updated index, and let the learner keep no copy of the rows that it lost."""
        if self._index.taught(removed):
            self._use(without_rows(self._learner))
        if len(removed) and self.encoder_ is not None and self.encoder_.levels_:
            self._forget_levels(index)
        self._keep(index)

    def _forget_levels(self, index: NeighborIndex) -> None:
        """Erase the words of categories that no row has any more."""
        if (X := encoded_rows(self, index.X)) is None:
            raise ValueError(
                "A step of the Pipeline mixes the levels of categories, so the words that only "
                "these rows have cannot be erased. Refit without the rows."
            )
        self.encoder_, names = without_unused_levels(self.encoder_, X)
        if names:
            self.encoder = clone(self.encoder_)
            self.metric_ = with_columns_renamed(self.metric_, names)
            vars(self).update(vars(with_columns_renamed(self, names)))

    def _use(self, learner: Learner) -> None:
        """Put a changed copy in the learner's place."""
        if isinstance(self.metric_, Pipeline):
            *head, (name, _) = self.metric_.steps
            self.metric_ = Pipeline([*head, (name, learner)])
        else:
            self.metric_ = learner

    def _add_task(
        self, X: Table, y: Any, task: Hashable, descriptor: Any, ids: Any
    ) -> NeighborIndex:
        """Extend the metric, and return the index with the new rows."""
        with_name(self.tasks_, task)
        X = None if X is None else self._preprocess(self._new_rows(self._encoded(X), task))
        # Changing a copy keeps this model whole if anything fails.
        learner = copy(self._learner).add_task(X, y, task=task, descriptor=descriptor)
        self._use(learner)
        return self._index.with_task(task, None if X is None else read_columns(learner, X), y, ids)

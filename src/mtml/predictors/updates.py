"""How an automatic model gains and loses rows and tasks."""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np

from mtml.columns.encoder import without_unused_levels
from mtml.columns.rows import Rows, hashed
from mtml.compute.arrays import Array, Table
from mtml.compute.threads import thread_budget
from mtml.core.estimator import forget_name, with_columns_renamed
from mtml.core.snapshots import atomic_update
from mtml.learners.bayesian.forgetting import without_rows
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import TrainingRows
from mtml.predictors.cases import Cases
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.metric import with_task, without_task
from mtml.predictors.parts import Parts, join_parts
from mtml.predictors.revision import with_cases, with_empty_task, with_features, without_empty_task
from mtml.predictors.tables import TableSearch


class UpdatableEnsemble(TableSearch):
    """Holds an ensemble, whose rows can change while its metric and calibration stay."""

    _state: ClassVar = {
        "ensemble": "_ensemble",
        "n_unlabelled": "n_unlabelled_",
        "task_weights": "_task_weights",
        "weight_scale": "_weight_scale",
        "parts": "_parts",
    }

    borrow_neighbors: str | bool
    n_unlabelled_: int
    _parts: Parts | None = None  # where the rows are, if they are on Dask workers
    _ensemble: Ensemble
    _task_weights: Array  # what a typical row counts for in each task, and last in a new one
    _weight_scale: float  # the fit's mean sample_weight

    @property
    def rows_(self) -> TrainingRows:
        """The training rows, with the ascending positions by which `kneighbors` names them."""
        self._require_rows("rows_", AttributeError)
        return super().rows_

    @atomic_update
    def add_rows(
        self,
        X: Table,
        y: Any,
        sample_weight: Any = None,
        *,
        tasks: Any = None,
        groups: Any = None,
        ids: Any = None,
        replace: str | bool = "auto",
    ) -> Self:
        """Add labelled rows to tasks that the model has. They count at once; the metric stays.

        Parameters
        ----------
        X, y, sample_weight, tasks, groups
            As for `fit`. A class may be new. Without weights, each row counts as a typical one.
        ids : array-like of shape (n_rows,), optional
            By default, ids count on from the last position that was given out.
        replace : "auto" or bool, default="auto"
            Whether a row takes the place of those in its task that have its id. With "auto" it
            does if each id names one row, and not if ids recur, as a patient's does over visits.

        Returns
        -------
        self
        """
        self._require_rows("add_rows")
        rows, tasks = self._read_with_tasks(
            X, y, tasks, sample_weight=sample_weight, groups=groups, ids=ids
        )
        self._add(rows, self._known_codes(tasks, len(rows.y), " Add it with add_task."), replace)
        return self

    @atomic_update
    def add_task(
        self,
        X: Table = None,
        y: Any = None,
        *,
        task: Hashable,
        sample_weight: Any = None,
        groups: Any = None,
        ids: Any = None,
    ) -> Self:
        """Add one more task, under the shared metric. No other task's results change.

        If its first rows show that the other tasks' rows would clearly mislead it, it does without
        them, unless `borrow_neighbors` is True.

        Parameters
        ----------
        X, y, sample_weight, groups, ids
            As for `fit`; the task column may be left out. A task with no targets is predicted
            from the other tasks' rows alone, or not at all where tasks are kept apart.
        task : hashable
            Its name.

        Returns
        -------
        self
        """
        self._require_rows("add_task")
        if X is None and y is not None:
            raise ValueError("add_task got y without X.")
        index = self._index.with_task(task, None, None, None).with_choice(True)
        table = None if y is None else self._table_of(X, task)
        self._ensemble = with_empty_task(self._ensemble, index)
        self._task_weights = np.append(self._task_weights, self._task_weights[-1])
        self.metric_ = with_task(self.metric_, task)
        if table is not None:
            rows = self._read_labelled(
                table, y, sample_weight=sample_weight, groups=groups, ids=ids
            )
            self._add(rows, np.full(len(rows.y), len(self.tasks_)))
        self._restored()
        return self

    @atomic_update
    def remove_task(self, task: Hashable) -> Self:
        """Erase a task, its rows and its own metric. It still shaped the shared one, until a refit.

        Parameters
        ----------
        task : hashable

        Returns
        -------
        self
        """
        self._require_rows("remove_task")
        code = int(self._known_codes([task], 1)[0])
        self._remove(np.flatnonzero(self._index.codes == code))
        self.metric_ = without_task(self.metric_, self.tasks_.tolist()[code])
        self._ensemble = without_empty_task(self._ensemble, code)
        self._task_weights = np.delete(self._task_weights, code)
        forget_name(self, task)
        self._restored()
        return self

    def _add(self, rows: Rows, codes: Array, replace: str | bool = False) -> None:
        model, index = self._ensemble, self._ensemble.index
        if rows.groups is not None and model.cases.groups is None:
            raise ValueError("Got groups=, but the model was fitted without them. Refit it.")
        self._note_added(rows, codes)
        features, gaps, ids = rows.features, rows.gaps, rows.ids
        scale = 1 if rows.scale is None else rows.scale / self._weight_scale
        keys = model.cases.group_keys
        if replace == "auto" and keys is not None and ids is not None:
            replace = False if np.isin(hashed(ids), keys).any() else "auto"  # ids that name groups
        gone = index.rows_replaced(ids, codes, index.n_given + rows.positions, replace)
        cases, moved = model.cases.without_rows(gone)
        cases = cases.with_rows(gaps, scale * rows.weights * self._task_weights[codes], rows.groups)
        index = (index.without_rows(gone) if len(gone) else index).with_rows(
            features, codes, rows.y, ids,
            index.n_given + rows.positions, index.n_given + rows.n_given,
        )  # fmt: skip
        self.n_unlabelled_ += rows.n_unlabelled
        self._keep(index, cases, moved, gone)

    def _remove(self, rows: Array) -> None:
        if len(rows) == len(self._index.codes):
            raise ValueError("That would leave the model with no rows; delete the model instead.")
        self._keep(self._index.without_rows(rows), *self._ensemble.cases.without_rows(rows), rows)

    def _keep(self, index: NeighborIndex, cases: Cases, moved: Array, removed: Array) -> None:
        if self._index.taught(removed):
            self.metric_ = without_rows(self.metric_)
        if len(removed):
            self._forget_values(index, removed)
        with thread_budget(self.n_jobs):
            insist = self.borrow_neighbors != "auto"
            self._ensemble = with_cases(self._ensemble, index, cases, moved, insist)
        self._restored()

    def _forget_values(self, index: NeighborIndex, removed: Array) -> None:
        """Erase the words and numbers that only the removed rows had, from all that was fitted."""
        model = self._ensemble
        self.encoder_, names = without_unused_levels(self.encoder_, index.X)
        if names:
            self.columns, self.metric_ = (
                self.encoder_.columns,
                with_columns_renamed(self.metric_, names),
            )
        features = model.features.without_values(model.index.X[removed], index.X)
        if features is not model.features:
            self._ensemble = with_features(model, features)
        if index.classes is not None:
            for name in set(model.index.row_targets()[removed].tolist()) - set(index.classes):
                forget_name(self, name, options=("class_weight",))

    def _require_rows(self, what: str, error: type[Exception] = ValueError) -> None:
        super()._require_rows(what)
        if self._parts is not None:
            raise error(
                f"{what} needs the training rows here, and this model's are on Dask workers. "
                "mtml.save and mtml.load give an ordinary model."
            )

    def _restored(self) -> None:
        if self._parts is not None:  # from a file
            self._ensemble, self._parts = join_parts(self._ensemble, self._parts.ensembles), None
        self._index = index = self._ensemble.index
        self.tasks_, self.borrows_ = index.tasks, index.borrows
        self._learn_ranges()
        if index.classes is not None:
            self.classes_ = index.classes
        left_out = [f"Left out {self.n_unlabelled_:,} row(s) with no target."]
        self.notes_ = self.encoder_.notes_ + (left_out if self.n_unlabelled_ else [])

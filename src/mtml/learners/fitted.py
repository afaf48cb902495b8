"""What a user can do with fitted metrics, whichever learner found them."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from mtml.compute.arrays import Array, Matrix, Table, rows_by_code
from mtml.compute.factors import compress
from mtml.compute.memory import require_memory
from mtml.compute.partitions import is_partitioned, map_partitions
from mtml.compute.rows import squared_norms
from mtml.core.estimator import TaskEstimator, find_removable, forget_name
from mtml.core.fit import Fit, report
from mtml.core.inputs import read_features
from mtml.core.options import one_of
from mtml.core.snapshots import atomic_update
from mtml.core.state import require_fitted
from mtml.core.tasks import SHARED
from mtml.core.text import quote
from mtml.exceptions import NarrowTransformWarning, warn


class TaskTransformerMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """A transformer whose `fit` and `transform` both take the rows' tasks."""

    def fit_transform(
        self, X: Table, y: Any = None, *, tasks: Any = None, **options: Any
    ) -> Matrix:
        """Call `fit`, then `transform`, with the same rows and tasks.

        Parameters
        ----------
        X, y, tasks, **options
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, width)
        """
        return self.fit(X, y, tasks=tasks, **options).transform(X, tasks=tasks)


class FittedMetrics(TaskTransformerMixin, TaskEstimator):
    """A transformer that holds one Mahalanobis metric per task."""

    __metadata_request__transform: ClassVar = {"tasks": True}

    _state: ClassVar = {"fit": "_fit"}

    mean_: Array
    feature_names_in_: Array
    _fit: Fit

    def transform(self, X: Table, *, tasks: Any = None) -> Matrix:
        """Map rows so that Euclidean distance within a task is that task's learned distance.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional
            Needed if the model has several tasks and no `task_column`.

        Returns
        -------
        ndarray of shape (n_rows, width)
            `(X - mean_) @ L.T` with each row's own L; float32 if X is. A Dask array or
            DataFrame gives a lazy one.
        """
        if is_partitioned(X):
            dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
            return map_partitions(self, "transform", X, tasks, self.get_feature_names_out(), dtype)
        X, codes = read_rows(self, X, tasks)
        warn_if_narrow(self._fit, codes)
        return self._fit.form.transform(X, self.mean_, codes)

    def pair_distance(self, A: Table, B: Table, *, tasks: Any = None) -> Array:
        """Return the learned distance between each row of `A` and the same row of `B`.

        Parameters
        ----------
        A, B : array, sparse matrix or data frame of shape (n_pairs, n_columns)
        tasks : array-like of shape (n_pairs,) or one task, optional

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        gaps, codes = self._read_pairs(A, B, tasks)
        distances, origin = np.empty(len(codes), gaps.dtype), np.zeros_like(self.mean_)
        for task, rows in rows_by_code(codes):
            mapped = self._fit.form.transform_task(gaps[rows], origin, task)
            distances[rows] = np.sqrt(squared_norms(mapped.astype(np.float64, copy=False)))
        return distances

    def get_components(
        self, task: Hashable = None, *, full: bool = False, part: str = "whole"
    ) -> Array:
        """Return a task's linear map L, in the units of X.

        Parameters
        ----------
        task : hashable, optional
            Needed if the model has several tasks.
        full : bool, default=False
            Give a task from `add_task` all its rows, where it needs more than the width.
        part : {"whole", "shared", "own"}, default="whole"
            As for `get_mahalanobis_matrix`. A part has as many rows as it needs, perhaps none.

        Returns
        -------
        ndarray of shape (width, n_features)
            The task column, if there is one, is not a feature.
        """
        one_of("whole", "shared", "own").check("part", part)
        if part != "whole":
            code = SHARED if task is None and part == "shared" else task_code(self, task)
            shared, own = self._parts(fit_of(self), code)
            return compress(shared if part == "shared" else own).copy()
        code = task_code(self, task)
        if full:
            return self._fit.form.full_components(code).copy()
        warn_if_narrow(self._fit, np.array([code]))
        return self._fit.form.components(code).copy()

    def get_mahalanobis_matrix(self, task: Hashable = None, *, part: str = "whole") -> Array:
        """Return a task's matrix M = LᵀL, for which d²(a, b) = (a − b)ᵀM(a − b).

        Parameters
        ----------
        task : hashable, optional
        part : {"whole", "shared", "own"}, default="whole"
            Where M is H_0 + H_t, "shared" gives H_0, which needs no task, and "own" gives H_t.
            `MultitaskBoostMetric`, `MultitaskHingeMetric` and `MultitaskLMNN` have these parts,
            without `n_components`. Other learners raise a ValueError.

        Returns
        -------
        ndarray of shape (n_features, n_features)
        """
        components = self.get_components(task, full=True, part=part)
        require_memory(8 * components.shape[1] ** 2, "The full matrix", "Use get_components.")
        return components.T @ components

    def get_metric(self, task: Hashable = None) -> Callable[..., float]:
        """Return a task's distance as a picklable function that refitting does not change.

        Parameters
        ----------
        task : hashable, optional

        Returns
        -------
        callable
            `metric(u, v, squared=False)` for two feature vectors.
        """
        return partial(_distance, self.get_components(task, full=True))

    @atomic_update
    def remove_task(self, task: Hashable) -> Self:
        """Forget a task: its metric, and all that is kept of its rows.

        The other tasks' metrics, `mean_` and the width stay the same bit for bit, so they keep
        what they learned from it. Only a refit removes that.

        Parameters
        ----------
        task : hashable

        Returns
        -------
        self
        """
        fit = fit_of(self)
        self._keep(self._forget(fit, find_removable(fit.tasks, task)))
        forget_name(self, task)
        return self

    def _parts(self, fit: Fit, code: int) -> tuple[Array, Array]:
        """Return factors of the shared part and the own part of a task's metric."""
        raise ValueError(
            f"{type(self).__name__}'s metrics are not sums of a shared part and a task's own. "
            "MultitaskBoostMetric, MultitaskHingeMetric and MultitaskLMNN have these parts."
        )

    def _forget(self, fit: Fit, code: int) -> Fit:
        """Return the fit with nothing of one task, in its attributes and memory too."""
        return fit.without_task(code)

    @property
    def _n_features_out(self) -> int:
        return self._fit.form.width

    def _keep(self, fit: Fit) -> None:
        """Report a fit's diagnostics, and make it this model's."""
        report(fit.diagnostics)
        self._fit, self.tasks_, self.mean_ = replace(fit, diagnostics=()), fit.tasks, fit.mean
        self.__dict__.update(fit.attributes)

    def _restored(self) -> None:
        fit, form = self._fit, self._fit.form
        has_all_tasks = len(form.tasks) == len(fit.tasks)
        if not (has_all_tasks and 0 < form.width <= form.n_features == len(fit.mean)):
            raise ValueError("its sizes disagree")
        self._keep(fit)

    def _read_pairs(self, A: Table, B: Table, tasks: Any) -> tuple[Matrix, Array]:
        """Return the differences of paired rows, and each pair's task."""
        A, codes = read_rows(self, A, tasks, "A")
        B, other_codes = read_rows(self, B, tasks, "B")
        if A.shape != B.shape:
            raise ValueError(f"The lengths differ: A has {A.shape[0]} rows but B has {B.shape[0]}.")
        if (differ := codes != other_codes).any():
            raise ValueError(f"Row {differ.argmax()} has different tasks in A and B.")
        return A - B, codes


def fit_of(model: FittedMetrics) -> Fit:
    """Return what a fitted learner knows."""
    require_fitted(model)
    return model._fit


def warn_if_narrow(fit: Fit, codes: Array) -> None:
    """Warn if the fit's width leaves out part of any of these tasks' metrics."""
    form = fit.form
    if wide := [t for t in form.wide_tasks if (codes == t).any()]:
        warn(
            f"Task {quote(fit.tasks[wide])} was added with up to "
            f"{max(len(form[t].own) for t in wide)} directions, and this map keeps the strongest "
            f"{form.width}, the width of the other tasks. Distances and searches use them all. For "
            "the whole map, use get_components(task, full=True), export with full=True, "
            "or refit.",
            NarrowTransformWarning,
        )


def adopt(model: FittedMetrics, fit: Fit, names: list[Any] | None) -> None:
    """Give a model a fit that was made for it, on columns with these names."""
    model._columns, model.n_features_in_ = names, fit.form.n_features
    if names is not None:
        model.feature_names_in_ = np.array(names, object)
    model._keep(fit)


def task_code(model: FittedMetrics, task: Hashable) -> int:
    """Return one task's index in a fitted learner's form."""
    require_fitted(model)
    return int(model._task_codes(None if task is None else [task], 1)[0])


def read_columns(model: FittedMetrics, X: Table) -> Matrix:
    """Check rows whose tasks the caller handles."""
    return read_features(model._split_tasks(X, None, reset=False)[0])


def read_rows(model: FittedMetrics, X: Table, tasks: Any, name: str = "X") -> tuple[Matrix, Array]:
    """Check rows, and return them with the index of each one's task."""
    X, tasks = model._split_tasks(X, tasks, reset=False)
    X = read_features(X, name)
    return X, model._task_codes(tasks, X.shape[0])


def _distance(components: Array, u: Any, v: Any, squared: bool = False) -> float:
    mapped = components @ (np.asarray(u, float).ravel() - np.asarray(v, float).ravel())
    return float(mapped @ mapped if squared else np.sqrt(mapped @ mapped))

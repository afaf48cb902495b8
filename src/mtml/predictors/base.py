"""What `AutoClassifier` and `AutoRegressor` have in common: all but the last step."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import inf
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from mtml.columns.encoder import inputs
from mtml.compute.arrays import Array, Table
from mtml.compute.clock import now, until
from mtml.compute.partitions import is_partitioned, map_partitions
from mtml.compute.threads import thread_budget, thread_map
from mtml.core.options import COUNT, LEVEL
from mtml.core.snapshots import atomic_update, on_snapshot
from mtml.core.tasks import SHARED
from mtml.exceptions import UninformativeTaskWarning, warn
from mtml.learners.fitted import fit_of
from mtml.neighbors.rows import RowSearch
from mtml.predictors.confidence import gaps_of
from mtml.predictors.ensemble import Batch, Ensemble
from mtml.predictors.explanation import column_importances, explain
from mtml.predictors.routing import Router, where_the_rows_are
from mtml.predictors.sharded import ShardedFit
from mtml.predictors.suggestion import most_telling

_BATCHES_AT_ONCE = 32


class AutoPredictor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ShardedFit, Router):
    """An ensemble of multitask Gaussian processes on a metric that it learns from a raw table."""

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"tasks": True}
    __metadata_request__score: ClassVar = {"tasks": True}
    __metadata_request__transform: ClassVar = {"tasks": True}

    @atomic_update
    def fit(
        self,
        X: Table,
        y: Any,
        sample_weight: Any = None,
        *,
        tasks: Any = None,
        groups: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learn from a raw table, and issue a `DataWarning` for what looks wrong with it.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
            Numbers, words, dates, vectors and empty cells, from pandas, polars, Arrow or NumPy.
            A Dask DataFrame or array is fitted where it lies, and its rows stay there.
        y : array-like of shape (n_rows,)
            Rows with no target are left out.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts against the others.
        tasks : array-like of shape (n_rows,), optional
            Each row's task, in place of `task_column`.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value are related, as one patient's visits are, and the model is
            to predict new groups. It then expects no help from a row's own group.
        ids : array-like of shape (n_rows,), optional
            A name for each row; by default its position.

        Returns
        -------
        self
        """
        with self._fitting(), until(now() + (self.time_budget or inf)):
            self._parts = None
            fit = self._fit_shards if is_partitioned(X) else self._fit_table
            fit(X, y, tasks, ids, sample_weight, groups)
        return self

    @on_snapshot
    def transform(self, X: Table, *, tasks: Any = None) -> Array:
        """Map rows so that Euclidean distance within a task is that task's learned distance.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows, width)
        """
        dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
        if is_partitioned(X):
            return map_partitions(self, "transform", X, tasks, self.get_feature_names_out(), dtype)
        features, _, codes = self._encode(X, tasks)
        fit = fit_of(self.metric_)
        return fit.form.transform(features, fit.mean, codes).astype(dtype, copy=False)

    def fit_transform(self, X: Table, y: Any = None, *, tasks: Any = None, **options: Any) -> Array:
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

    @on_snapshot
    @where_the_rows_are
    def explain(
        self,
        X: Table,
        n_neighbors: int = 5,
        *,
        n_columns: int = 3,
        tasks: Any = None,
        other_tasks: bool = False,
    ) -> pd.DataFrame:
        """Return the training rows that weigh most in each prediction, and why they are alike.

        The model's posterior mean is a weighted sum of the training targets, taken about their
        average, and these are its largest weights. A few rows may weigh against a prediction, so
        the positive weights can add up to more than 1.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        n_neighbors : int, default=5
            The training rows to give for each row, or all that count if there are fewer.
        n_columns : int, default=3
            The most columns to name for each of them.
        tasks : array-like of shape (n_rows,) or one task, optional
        other_tasks : bool, default=False
            Also list the rows that the task borrows from others, if it does.

        Returns
        -------
        pandas DataFrame
            A line for each pair, with "row" (the position in X), "rank", the training row's "id",
            "task" and "target", its "weight", "columns" (those in which, under the learned metric,
            it is much nearer than a typical row), and "borrowed": the share of all the weight
            that lies on other tasks' rows. If that is all of it, one line of rank 0 says so.
        """
        COUNT.check("n_neighbors", n_neighbors)
        COUNT.check("n_columns", n_columns)
        model, _, batches = self._ask(X, tasks)
        return explain(model, batches, inputs(self.encoder_), n_neighbors, n_columns, other_tasks)

    @on_snapshot
    @where_the_rows_are
    def confidence(self, X: Table, *, tasks: Any = None) -> Array:
        """Return how far to trust each prediction, from 0 to 1.

        It is low for a row unlike anything that its task has seen, and for a class that the
        training rows support weakly. It ranks rows and is no probability; `confidence_threshold`
        says where to cut.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        model, answered, batches = self._ask(X, tasks)
        found = np.zeros(len(answered))
        self._for_each(lambda it: found.put(it.asked, self._confidence(model, it)), batches)
        return found

    def confidence_threshold(
        self, *, keep: float | None = None, precision: float | None = None
    ) -> float:
        """Return a `min_confidence` for `predict`, from the fit's rows, each held out in turn.

        Parameters
        ----------
        keep : float, optional
            The share of rows like the training rows that should still get an answer.
        precision : float, optional
            In its place, for classes: the share of such rows' answers that should be right.

        Returns
        -------
        float
            0 if every row can be answered.
        """
        check_is_fitted(self)
        if (keep is None) == (precision is None):
            raise ValueError("Give either keep or precision, such as keep=0.95.")
        if not len(self._trust.confidences):
            raise ValueError("No row could be held out, so there is no threshold. Add labels.")
        if precision is None:
            LEVEL.check("keep", keep)
            return self._trust.keeping(cast(float, keep))
        if self._index.labels is None:
            raise ValueError("precision is for classes. For a number, give keep.")
        LEVEL.check("precision", precision)
        return self._trust.with_precision(precision)

    @on_snapshot
    def suggest_rows(self, X: Table, n_rows: int = 20, *, tasks: Any = None) -> Array:
        """Return the positions of the unlabelled rows whose labels would teach the model most.

        They are rows that the model is unsure of, and that are like many other such rows in X.
        Each is chosen as if the earlier ones had their labels, so they differ from one another.

        Parameters
        ----------
        X : data frame or array of shape (n_candidates, n_columns)
        n_rows : int, default=20
            How many to choose, or all if there are fewer.
        tasks : array-like of shape (n_candidates,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows,)
            The most useful first.
        """
        COUNT.check("n_rows", n_rows)
        self._require_rows("suggest_rows")
        (features, gaps, codes), model = self._encode(X, tasks), self._ensemble
        doubts = np.ones(len(codes))
        for batch in model.batches(features, gaps, codes):
            doubts[batch.asked] = self._doubts(model, batch)
        return most_telling(model, features, gaps, codes, doubts, n_rows)

    kneighbors = where_the_rows_are(RowSearch.kneighbors)
    neighbors = where_the_rows_are(RowSearch.neighbors)

    @property
    def feature_importances_(self) -> pd.Series:
        """Each column's share of the learned distance."""
        check_is_fitted(self)
        shares = pd.Series(
            column_importances(self._ensemble), pd.Index(inputs(self.encoder_), tupleize_cols=False)
        )
        return shares.reindex(self._names(), fill_value=0.0).rename("importance")

    @property
    def _n_features_out(self) -> int:
        return fit_of(self.metric_).form.width

    def _strengths(self, model: Ensemble, batch: Batch) -> Array:
        """Return how strongly the training rows support each answer, from 0 to 1."""
        return np.ones(len(batch.asked))

    def _doubts(self, model: Ensemble, batch: Batch) -> Array:
        """Return how far each answer hangs on the posterior's variance, from 0 to 1."""
        return np.ones(len(batch.asked))

    def _confidence(self, model: Ensemble, batch: Batch) -> Array:
        return self._trust.confidence(self._strengths(model, batch), gaps_of(model, batch))

    def _check_lending(self, situation: str) -> None:
        if self._index.isolated:
            warn(
                f"{situation}, so it gets no answer: tasks are kept apart, as shared_labels or "
                "borrow_neighbors is False, or each has classes of its own. Give it some rows.",
                UninformativeTaskWarning,
            )

    def _for_each(self, answer: Callable[[Batch], None], batches: Iterator[Batch]) -> None:
        """Answer batches on the budget's threads, a few at a time, as each holds features."""
        some = list(islice(batches, _BATCHES_AT_ONCE))
        if len(some) == 1 and len(some[0].asked) < 10:  # a budget would cost more than they do
            return answer(some[0])
        with thread_budget(self.n_jobs):
            while some:
                thread_map(answer, some)
                some = list(islice(batches, _BATCHES_AT_ONCE))

    def _ask(self, X: Table, tasks: Any) -> tuple[Ensemble, Array, Iterator[Batch]]:
        """Return the ensemble, a mask of the queries that it can answer, and their batches."""
        features, gaps, codes = self._encode(X, tasks)
        model = self._ensemble
        if not (answered := self._answered(model, codes)).all():
            if SHARED in (unanswered := np.unique(codes[~answered]).tolist()):
                self._check_lending("A row's task was not seen at fit")
            self._warn_of_no_rows(unanswered)
        if self._checks:
            self._check_ranges(features, codes)
        return model, answered, model.batches(features, gaps, codes, answered=answered)

    def _answered(self, model: Ensemble, codes: Array) -> Array:
        """Mark the queries whose task has rows that it may use."""
        return model.homes[codes] >= 0


def unchecked(model: AutoPredictor) -> Any:
    """Return an unfitted copy that neither checks its data nor warns: one for a fold."""
    copy = clone(model)
    copy._checks = False  # noqa: SLF001
    return copy

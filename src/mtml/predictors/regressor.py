"""AutoRegressor."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from mtml.compute.arrays import Array, Table
from mtml.compute.partitions import is_partitioned, map_partitions
from mtml.core.options import LEVEL, SHARE
from mtml.core.snapshots import on_snapshot
from mtml.core.state import require_fitted
from mtml.neighbors.rows import Rows
from mtml.predictors.base import AutoPredictor
from mtml.predictors.docstrings import document_predictor
from mtml.predictors.model import Model
from mtml.predictors.pools import Batch
from mtml.predictors.targets.numbers import Numbers


@document_predictor
class AutoRegressor(RegressorMixin, AutoPredictor):
    """Predict a number from a raw table of related tasks with few targets each.

    It needs no preprocessing and no tuning. It learns which columns matter and how much the tasks
    have in common, gives calibrated intervals, and explains each prediction by similar rows.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import mtml
    >>> X, _, tasks = mtml.datasets.make_tasks(random_state=0)
    >>> model = mtml.AutoRegressor().fit(X[:, 1:], X[:, 0], tasks=tasks)
    >>> model.predict_interval(X[:4, 1:], level=0.9, tasks=0).shape
    (4, 2)
    """

    @on_snapshot
    def predict(self, X: Table, *, tasks: Any = None, min_confidence: float = 0) -> Array:
        """Return each row's expected target, or NaN for "unknown".

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional
        min_confidence : float, default=0
            A row whose `confidence` is below this gets NaN; see `confidence_threshold`. So does,
            with a warning, a row whose task has no rows that it may use.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        SHARE.check("min_confidence", min_confidence)
        require_fitted(self)
        if is_partitioned(X):
            return map_partitions(
                self, "predict", X, tasks, None, float, min_confidence=min_confidence
            )
        return self._predict(partial(_means, least=min_confidence), np.nan, X, tasks)

    @on_snapshot
    def predict_interval(self, X: Table, level: float = 0.9, *, tasks: Any = None) -> Array:
        """Return an interval around each prediction that holds the target with this probability.

        It is wider for a row that is unlike the training rows, and for a noisy or unseen task. Its
        scale is set by the errors on training rows that are held out one at a time.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        level : float, default=0.9
        tasks : array-like of shape (n_rows,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows, 2)
            Lower and upper ends, which are infinite for a task with no rows that it may use.
        """
        LEVEL.check("level", level)
        ends = partial(_quantiles, levels=np.array([1 - level, 1 + level]) / 2)
        return self._predict(ends, np.array([-np.inf, np.inf]), X, tasks)

    def score(self, X: Table, y: Any, sample_weight: Any = None, *, tasks: Any = None) -> float:
        """Return R²: the share of the targets' variance that the predictions explain.

        Parameters
        ----------
        X, y, sample_weight, tasks
            As for `fit`.

        Returns
        -------
        float
        """
        rows, predicted = self._read_scored(X, y, tasks, sample_weight)
        if (lost := np.isnan(predicted)).any():
            raise ValueError(f"{lost.sum():,} row(s) cannot be scored: their task gets no answer.")
        return float(r2_score(rows.y, predicted, sample_weight=rows.weights))

    def _with_targets(self, rows: Rows, y: Array) -> Rows:
        return replace(rows, y=y)

    def _make_target(self, rows: Rows, usual_size: float) -> Numbers:
        peak = np.abs(rows.y).max() or 1.0  # or the squares might overflow
        return Numbers(usual_size, float(rows.y.mean()), float(peak * (rows.y / peak).std() or 1))


def _means(model: Model[Numbers], batch: Batch, least: float) -> Array:
    means = model.target.means(batch)
    return np.where(model.confidence(batch) >= least, means, np.nan) if least else means


def _quantiles(model: Model[Numbers], batch: Batch, levels: Array) -> Array:
    return model.target.quantiles(batch, levels)

"""AutoRegressor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from mtml.compute.arrays import Array, Table
from mtml.core.options import LEVEL, SHARE
from mtml.core.snapshots import on_snapshot
from mtml.neighbors.index import NeighborIndex
from mtml.predictors.base import AutoPredictor
from mtml.predictors.calibration import fit_reaches, reach
from mtml.predictors.docstrings import document_predictor
from mtml.predictors.ensemble import Batch, Ensemble
from mtml.predictors.routing import where_the_rows_are
from mtml.predictors.solving import HeldOut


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
    @where_the_rows_are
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
        model, answered, batches = self._ask(X, tasks)
        means = np.full(len(answered), np.nan)

        def answer(batch: Batch) -> None:
            means[batch.asked] = model.mean(batch)[:, 0]
            if min_confidence:
                means[batch.asked[self._confidence(model, batch) < min_confidence]] = np.nan

        self._for_each(answer, batches)
        return means

    @on_snapshot
    @where_the_rows_are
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
        model, answered, batches = self._ask(X, tasks)
        known, new = (reach(reaches, level) for reaches in self._calibration)
        ends = np.tile([-np.inf, np.inf], (len(answered), 1))

        def answer(batch: Batch) -> None:
            half = model.deviation(batch) * (new + (known - new) * model.familiarity(batch.tasks))
            ends[batch.asked] = model.mean(batch) + np.c_[-half, half]

        self._for_each(answer, batches)
        return ends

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
        return float(r2_score(rows.y, predicted, sample_weight=rows.weights))

    def _with_targets(self, index: NeighborIndex, y: Array) -> NeighborIndex:
        return replace(index, values=y)

    def _pooled_calibration(self, parts: Sequence[Array]) -> Array:
        return np.sort(np.concatenate(parts))

    def _calibrate(self, model: Ensemble, scores: list[list[HeldOut]]) -> list[Array]:
        # A panel whose targets are all equal has no errors, and would narrow the others' intervals.
        varied = [i for i, p in enumerate(model.panels) if np.ptp(model.targets_of(p.cases))] or [0]
        cases = np.concatenate([model.panels[i].scored for i in varied])
        y, weights, found = model.targets_of(cases), model.cases.weights[cases], []
        for parts in zip(*(scores[i] for i in varied), strict=True):
            means, deviations = map(np.concatenate, zip(*parts, strict=True))
            found.append(fit_reaches(y - means[:, 0], deviations, weights))
        return [found[0], found[-1]]

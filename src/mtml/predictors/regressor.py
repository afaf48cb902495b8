"""AutoRegressor."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from mtml.columns.checks.findings import Finding, report
from mtml.compute.arrays import Array, Table
from mtml.compute.partitions import is_partitioned, map_partitions
from mtml.core.options import LEVEL, SHARE
from mtml.core.snapshots import on_snapshot
from mtml.core.state import require_fitted, with_options
from mtml.exceptions import DataWarning, warn
from mtml.neighbors.rows import Rows
from mtml.predictors.contributions import Answer
from mtml.predictors.fitting import calibrate, hold_out
from mtml.predictors.model import Model
from mtml.predictors.pools import Batch
from mtml.predictors.scaling import doubt_added
from mtml.predictors.several import SeveralTargets, has_several
from mtml.predictors.targets.numbers import Numbers, predict_means
from mtml.predictors.targets.scales import Scale
from mtml.predictors.views import Queries


@with_options
class AutoRegressor(RegressorMixin, SeveralTargets):
    """Predict a number from a raw table of related tasks with few targets each.

    It needs no preprocessing and no tuning. It learns which columns matter and how much the tasks
    have in common, gives calibrated intervals, and explains each prediction by similar rows.

    `y` may have several columns, with gaps. Each is then predicted from X and from those of the
    row's other targets that X has, and every answer gains a second axis, for the targets.

    Parameters
    ----------
    task_column
    robust : bool, default=True
        Do not learn from a target that looks like a slip, such as a lost decimal point.

    Attributes
    ----------
    doubted_rows_ : pandas DataFrame
        Each doubted row's "id", "task" and "target", and the target that was "expected". Correct
        them with `add_rows`, or refit. With several targets, "label" says which.
    estimators_, separate_estimators_ : dict
        Only with several targets: each one's model with the other targets as further columns, and
        without. Use these for `explain`, `kneighbors` and `transform`.

    Examples
    --------
    >>> import mtml
    >>> X, _, tasks = mtml.datasets.make_tasks(random_state=0)
    >>> model = mtml.AutoRegressor().fit(X[:, 1:], X[:, 0], tasks=tasks)
    >>> model.predict_interval(X[:4, 1:], level=0.9, tasks=0).shape
    (4, 2)
    """

    robust: bool = True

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
        if is_partitioned(X) and not has_several(self):
            options = {"min_confidence": min_confidence}
            return map_partitions(self, "predict", X, tasks, None, float, **options)
        return self._predict(partial(predict_means, least=min_confidence), np.nan, X, tasks)

    @on_snapshot
    def predict_interval(self, X: Table, level: float = 0.9, *, tasks: Any = None) -> Array:
        """Return an interval around each prediction that holds the target with this probability.

        It is as skewed as the errors on training rows that are held out. It is wider for a row that
        has empty cells or is unlike those rows, for a later date, and for a noisy or unseen task.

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
        return self._quantiles(X, np.array([1 - level, 1 + level]) / 2, [-np.inf, np.inf], tasks)

    @on_snapshot
    def predict_quantiles(self, X: Table, quantiles: Any, *, tasks: Any = None) -> Array:
        """Return the values that each row's target stays under with these probabilities.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        quantiles : sequence of float
            Each between 0 and 1, as in `[0.1, 0.5, 0.9]`.
        tasks : array-like of shape (n_rows,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles)
            NaN for a task with no rows that it may use.
        """
        levels = list(quantiles) if np.iterable(quantiles) else [quantiles]
        for level in levels or [None]:
            LEVEL.check("Each of quantiles", level)
        return self._quantiles(X, np.array(levels, float), [np.nan] * len(levels), tasks)

    @property
    def doubted_rows_(self) -> pd.DataFrame:
        """The rows whose targets look like slips, and which the model does not learn from."""
        check_is_fitted(self)
        if has_several(self):
            lists = [it.doubted_rows_.assign(label=name) for name, it in self.estimators_.items()]
            return pd.concat(lists, ignore_index=True)
        if self._parts is None:
            return _list_doubted(self._model)
        return pd.concat(self._parts.models.gather(_list_doubted), ignore_index=True)

    @on_snapshot
    def score(self, X: Table, y: Any, sample_weight: Any = None, *, tasks: Any = None) -> float:
        """Return R²: the share of the targets' variance that the predictions explain.

        With several targets it is the mean of theirs. Arguments are as for `fit`.
        """
        scores = []
        for rows, predicted in self._scored_targets(X, y, tasks, sample_weight):
            if lost := np.isnan(predicted).sum():
                raise ValueError(f"{lost:,} row(s) cannot be scored: their task gets no answer.")
            scores.append(r2_score(rows.y, predicted, sample_weight=rows.weights))
        return float(np.mean(scores))

    def _quantiles(self, X: Table, levels: Array, blank: list[float], tasks: Any) -> Array:
        found = self._predict(partial(_quantiles, levels=levels), np.array(blank), X, tasks)
        if self._is_blind():
            warn(
                "Intervals have no width, as the labels that were learned together are all "
                "equal. Add rows whose labels vary.",
                DataWarning,
            )
        return found

    def _answers_to_split(self, X: Table, tasks: Any, of_class: Any) -> tuple[Answer, Array]:
        if of_class is not None:
            raise ValueError("of_class is for classes, and this model predicts a number.")
        ask = partial(self._model.predict, answer=predict_means, blank=np.nan, n_jobs=self.n_jobs)
        chosen = np.zeros(len(self.predict(X, tasks=tasks)), int)  # it warns, as for a prediction
        return lambda rows: ask(rows)[:, None], chosen

    def _keep(self, model: Model) -> None:
        super()._keep(model)
        is_here = self._parts is None
        if count := model.rows.extras["doubted"].sum() if is_here else len(self.doubted_rows_):
            self.notes_.append(
                f"Doubted {count:,} label(s), which lie far from what all else suggests, and did "
                "not learn from them. robust=False undoes that."
            )

    def _with_targets(self, rows: Rows, y: Array) -> Rows:
        return replace(rows, y=y)

    def _make_target(self, rows: Rows, usual_size: float) -> Numbers:
        scale = Scale.plain(0, 1, len(rows.tasks))  # until one is chosen
        return Numbers(usual_size, scale, robust=bool(self.robust), caution=0.6)

    def _adopt(self, rows: Rows, removed: Array) -> None:
        old, (rows, changed) = self._model.rows, doubt_added(self._model, rows)
        super()._adopt(rows, removed)
        if changed and self._checks:
            names, facts = tuple(rows.tasks[changed].tolist()), {"n_tasks": len(rows.tasks)}
            report([Finding("drift", None, names, facts)])
        model, target = self._model, self._model.target
        if target.is_blind:  # the fit saw no error, and these rows may show some
            self._keep(calibrate(model, hold_out(model)))
            return
        touched = np.union1d(old.codes[removed], rows.codes[rows.positions >= old.n_given])
        for task in touched[(touched >= rows.n_fitted) & (model.homes[touched] == touched)]:
            pool = model.pool(task)
            target = target.with_width(task, pool.hold_out(pool.units)[0])
        self._keep(model.with_target(target, model.trust))


def _quantiles(model: Model[Numbers], batch: Batch, levels: Array) -> Array:
    return model.target.quantiles(batch, levels)


def _list_doubted(model: Model[Numbers]) -> pd.DataFrame:
    rows = model.rows.take(np.flatnonzero(model.rows.extras["doubted"]))
    expected = model.predict(Queries.of(rows), predict_means, np.nan, 1)
    return pd.DataFrame(rows.described() | {"expected": expected})

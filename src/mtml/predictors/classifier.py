"""AutoClassifier."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mtml.columns.checks.findings import Finding
from mtml.columns.checks.table import check_predictions
from mtml.compute.arrays import Array, Table
from mtml.compute.partitions import is_partitioned, map_partitions
from mtml.core.options import LEVEL, SHARE
from mtml.core.snapshots import on_snapshot
from mtml.core.state import require_fitted, with_options
from mtml.core.tasks import accuracy, codes_in, encode
from mtml.core.text import quote
from mtml.exceptions import UninformativeTaskWarning, warn
from mtml.neighbors.rows import Rows
from mtml.predictors.base import AutoPredictor
from mtml.predictors.contributions import Answer
from mtml.predictors.model import NOWHERE, Model
from mtml.predictors.pools import Batch, HeldOut
from mtml.predictors.targets.classes import Classes, find_event


@with_options
class AutoClassifier(ClassifierMixin, AutoPredictor):
    """Predict classes from a raw table of related tasks with few labels each.

    It needs no preprocessing and no tuning. It learns which columns matter and how much the tasks
    have in common, gives calibrated probabilities, and explains each prediction by similar rows.
    Tasks may have the same classes or different ones.

    Parameters
    ----------
    task_column
    class_weight : "balanced" or mapping, default=None
        How much a mistake on each class costs; the probabilities are tilted to match. "balanced"
        makes all classes count the same.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    event_ : label
        With two classes, the one whose probability is the risk: "yes", True or 1, unless the other
        has under a fifth of the rows. Among other names it is the rarest.

    Examples
    --------
    >>> import mtml
    >>> X, y, tasks = mtml.datasets.make_tasks(random_state=0)
    >>> model = mtml.AutoClassifier().fit(X, y, tasks=tasks)
    >>> model.predict_proba(X[:4], tasks=0).shape
    (4, 3)
    """

    __metadata_request__predict_proba: ClassVar = {"tasks": True}

    class_weight: str | Mapping[Hashable, float] | None = None

    @on_snapshot
    def predict(
        self,
        X: Table,
        *,
        tasks: Any = None,
        min_confidence: float = 0,
        risk_threshold: float | None = None,
    ) -> Array:
        """Return each row's most probable class, or None for "unknown".

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional
        min_confidence : float, default=0
            A row whose `confidence` is below this gets None; see `confidence_threshold`. So does,
            with a warning, a row whose task has no rows that it may use.
        risk_threshold : float, optional
            With two classes: a row gets `event_` from this probability on.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        SHARE.check("min_confidence", min_confidence)
        require_fitted(self)
        cut = None
        if risk_threshold is not None:
            LEVEL.check("risk_threshold", risk_threshold)
            if (count := len(self.classes_)) != 2:
                raise ValueError(f"risk_threshold is for two classes; there are {count}.")
            cut = self.classes_.tolist().index(self.event_), risk_threshold
        if is_partitioned(X):
            options = {"min_confidence": min_confidence, "risk_threshold": risk_threshold}
            homes = self._model.homes[: None if self.handle_unknown == "shared" else -1]
            dtype = object if min_confidence or NOWHERE in homes else self.classes_.dtype
            return map_partitions(self, "predict", X, tasks, None, dtype, **options)
        winners = self._predict(partial(_winners, least=min_confidence, cut=cut), -1, X, tasks)
        if (winners >= 0).all() and not min_confidence:
            return self.classes_[winners]
        return np.append(self.classes_.astype(object), np.array([None]))[winners]

    @on_snapshot
    def predict_proba(self, X: Table, *, tasks: Any = None) -> Array:
        """Return each class's probability.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Columns follow `classes_`. A class that belongs to other tasks gets 0, and no other
            does. A task that has no rows and may use none gets zeros, with a warning.
        """
        require_fitted(self)
        if is_partitioned(X):
            return map_partitions(self, "predict_proba", X, tasks, list(self.classes_), np.float64)
        return self._predict(_probabilities, np.zeros(len(self.classes_)), X, tasks)

    @on_snapshot
    def score(self, X: Table, y: Any, sample_weight: Any = None, *, tasks: Any = None) -> float:
        """Return the share of rows that are classified correctly. Arguments are as for `fit`."""
        rows, predicted = self._read_scored(X, y, tasks, sample_weight)
        return accuracy(rows.y, predicted, self.classes_, rows.weights)

    @property
    def event_(self) -> Any:
        """The class whose probability is the risk."""
        check_is_fitted(self)
        return self.classes_.tolist()[find_event(self.classes_, np.bincount(self._model.rows.y))]

    def _answers_to_split(self, X: Table, tasks: Any, of_class: Any) -> tuple[Answer, Array]:
        chosen = self.predict_proba(X, tasks=tasks).argmax(axis=1)
        blank = np.zeros(len(self.classes_))
        if of_class is not None:
            chosen[:] = codes_in(self.classes_, [of_class])[0]
            if chosen[0] < 0:
                raise ValueError(f"of_class is {of_class!r}, which is not among classes_.")
        options: Any = {"answer": _probabilities, "blank": blank, "n_jobs": self.n_jobs}
        return partial(self._model.predict, **options), chosen

    def _with_targets(self, rows: Rows, y: Array) -> Rows:
        classes, labels = encode(y, "y", len(y))
        cells = np.unique(rows.codes * len(classes) + labels)
        n_cells = len(cells)
        if n_cells == len(rows.tasks) and (len(classes) == 1 or n_cells < len(y)):
            raise ValueError(
                "There is nothing to learn from: no task has two classes (each has only one class)."
            )
        if len(classes) == len(y):
            raise ValueError("There is nothing to learn from: no label occurs twice.")
        named = set() if isinstance(self.class_weight, str) else set(self.class_weight or ())
        # A fold may lack a class, so a stranger is a mistake only if some class is also left out.
        if (strangers := named - set(classes)) and not named >= set(classes):
            raise ValueError(
                f"class_weight names {quote(strangers)}, but the classes are {quote(classes)}."
            )
        sizes, kinds = np.bincount(rows.codes), np.bincount(cells // len(classes))
        if self._checks and (thin := (kinds == 1) | (sizes <= 2)).any():
            warn(
                f"Task {quote(rows.tasks[thin])} has one class or only two rows, so it says "
                "little about what tells classes apart, and relies on what the others share.",
                UninformativeTaskWarning,
            )
        return replace(rows, classes=classes, y=labels)

    def _make_target(self, rows: Rows, usual_size: float) -> Classes:
        costs = dict(self.class_weight) if isinstance(self.class_weight, Mapping) else None
        return Classes(usual_size, costs or self.class_weight or None, self.shared_labels is True)

    def _shares(self, rows: Rows) -> bool:
        stated = len(rows.tasks) == 1 or {self.shared_labels, self.borrow_neighbors} != {"auto"}
        return super()._shares(rows) and (stated or not rows.private().all())

    def _check_held_out(self, held_out: list[HeldOut]) -> list[Finding]:
        if self.class_weight is not None:  # the user has said what each class is worth
            return []
        codes = np.hstack([self._model.target.held_out_classes(it) for it in held_out])
        return check_predictions(*self.classes_[codes])


def _winners(
    model: Model[Classes], batch: Batch, least: float, cut: tuple[int, float] | None
) -> Array:
    """Return each class's code, or -1 if unsure. `cut` has an event's code, and its threshold."""
    if cut is None:
        winners = batch.pool.columns[model.target.probabilities(batch).argmax(axis=1)]
    else:
        winners = np.where(_probabilities(model, batch)[:, cut[0]] >= cut[1], cut[0], 1 - cut[0])
    return np.where(model.confidence(batch) >= least, winners, -1) if least else winners


def _probabilities(model: Model[Classes], batch: Batch) -> Array:
    shares = np.zeros((len(batch.asked), len(model.rows.classes)))
    shares[:, batch.pool.columns] = model.target.probabilities(batch)
    return shares

"""Scores that treat every task alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import check_scoring, roc_auc_score

from mtml.compute.arrays import Array, Matrix, Table, blocks, rows_by_code
from mtml.core.inputs import count_rows, split_task_column, take_rows
from mtml.core.tasks import SHARED, as_vector, codes_in, encode


def make_task_scorer(
    scoring: Any = "accuracy", *, task_column: str | int | None = None
) -> "TaskScorer":
    """Return a scorer that averages a score over tasks, so that large ones do not drown the rest.

    Parameters
    ----------
    scoring : str or callable, default="accuracy"
        A scikit-learn scorer or its name. "roc_auc" is taken over each task's own classes.
    task_column : str or int, default=None
        The column of X that holds the task; by default the scored model's.

    Returns
    -------
    callable
        For the `scoring=` of `GridSearchCV` and `cross_val_score`.
    """
    check_scoring(scoring=scoring)
    return TaskScorer(scoring, task_column)


@dataclass(frozen=True)
class TaskScorer:
    """The result of `make_task_scorer`."""

    scoring: Any
    task_column: str | int | None

    def __call__(self, estimator: Any, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Return the mean over the tasks in X."""
        column = self.task_column
        if column is None and (column := getattr(estimator, "task_column", None)) is None:
            raise ValueError("The scorer needs task_column=, on itself or on the model.")
        y = as_vector(y, "y", count_rows(X))
        tasks = encode(split_task_column(X, column)[1], "tasks", len(y))[1]
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        scores = [
            self._score(estimator, take_rows(X, rows), y[rows], weights[rows])
            for _, rows in rows_by_code(tasks)
        ]
        if all(score is None for score in scores):
            raise ValueError("roc_auc needs a task with two classes among the scored rows.")
        return float(np.mean([score for score in scores if score is not None]))

    def _accept_sample_weight(self) -> bool:  # scikit-learn asks this of each of several scorers
        return True

    def _score(self, estimator: Any, X: Table, y: Array, weights: Array) -> float | None:
        if self.scoring == "neg_log_loss":  # scikit-learn's own fails where a task lacks a class
            truth = y[:, None] == np.asarray(estimator.classes_, object)
            chances = (estimator.predict_proba(X) * truth).sum(axis=1)
            return float(np.average(np.log(chances.clip(min=1e-15)), weights=weights))
        if self.scoring != "roc_auc":
            weighted = {"sample_weight": weights} if np.ptp(weights) else {}
            return float(check_scoring(scoring=self.scoring)(estimator, X, y, **weighted))
        classes, labels = encode(y, "y", len(y))
        if len(classes) == 1:
            return None
        # A block of rows at a time, of which only the task's own classes' votes are kept.
        known, parts = np.asarray(estimator.classes_), []
        columns = codes_in(known, classes)
        for block in blocks(len(y), len(known)):
            rows = take_rows(X, np.arange(block.start, block.stop))
            own = estimator.predict_proba(rows)[:, columns] * (columns != SHARED)
            parts.append(sparse.csr_array(own))
        shares = sparse.vstack(parts)
        if np.ptp(weights):
            areas = (
                roc_auc_score(labels == i, shares[:, [i]].toarray(), sample_weight=weights)
                for i in range(len(classes))
            )
            return float(np.mean([*areas]))
        return float(class_balance(labels) @ placements(shares, labels))


def class_balance(labels: Array) -> Array:
    """Return row weights that sum to 1 and give every class the same total."""
    counts = np.bincount(labels)
    return 1 / (np.count_nonzero(counts) * counts[labels])


def placements(shares: Matrix, labels: Array) -> Array:
    """Return the share of other classes' rows that each row outranks, for its own class.

    Their class-balanced mean is the one-against-the-rest AUC (DeLong's decomposition).
    """
    values = np.full(len(labels), 0.5)
    shares = sparse.csc_array(shares) if sparse.issparse(shares) else shares
    for label, rows in rows_by_code(labels):
        column = shares[:, [label]].toarray()[:, 0] if sparse.issparse(shares) else shares[:, label]
        own, rest = column[rows], np.sort(column[labels != label])
        if len(rest):
            places = np.searchsorted(rest, own) + np.searchsorted(rest, own, "right")
            values[rows] = places / (2 * len(rest))
    return values

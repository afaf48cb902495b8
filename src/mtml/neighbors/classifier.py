"""Nearest-neighbour classification."""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from mtml.columns.checks.findings import Finding, report
from mtml.columns.checks.table import check_predictions
from mtml.columns.encoded import is_raw
from mtml.compute.arrays import Array, Matrix, Table
from mtml.compute.partitions import is_partitioned, map_partitions
from mtml.compute.rows import scramble
from mtml.constraints.problem import Problem
from mtml.constraints.shared_labels import agreement
from mtml.core.inputs import check_order, count_rows
from mtml.core.snapshots import atomic_update, on_snapshot
from mtml.core.state import require_fitted, with_options
from mtml.core.tasks import SHARED, accuracy, as_vector
from mtml.core.text import quote
from mtml.learners.fitted import fit_of
from mtml.neighbors.index import is_beginner
from mtml.neighbors.rows import Rows
from mtml.neighbors.search import NeighborSearch
from mtml.neighbors.searcher import Neighborhood
from mtml.neighbors.votes import Poll, Voters

_FEWEST_VOTERS, _CHECKED_ROWS = 10, 2000


@with_options
class VotingClassifier(ClassifierMixin, NeighborSearch):
    """Labels a row by the vote of its nearest training rows."""

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"tasks": True}
    __metadata_request__predict_proba: ClassVar = {"tasks": True}
    __metadata_request__score: ClassVar = {"tasks": True}

    weights: str = "auto"

    @atomic_update
    def fit(
        self,
        X: Table,
        y: Any,
        *,
        tasks: Any = None,
        groups: Any = None,
        task_descriptors: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learn the metric, and keep the rows with their labels.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        tasks : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,), optional
            Rows with the same value stay in one fold of any validation.
        task_descriptors : optional
            As for `BayesianMultitaskMetric.fit`, if that is the metric.
        ids : array-like of shape (n_rows,), optional
            A name for each row, kept in `rows_`; by default its position.

        Returns
        -------
        self
        """
        if y is None:
            raise ValueError("A classifier requires y to be passed, but the target y is None.")
        self._fit_rows(X, y, tasks, ids, groups=groups, descriptors=task_descriptors)
        if self.encoder_ is not None:
            self._check_votes()
        return self

    @on_snapshot
    def predict(self, X: Table, *, tasks: Any = None) -> Array:
        """Return the label that wins each row's vote.

        Rows that tie for the last place among the neighbours share it. A tied vote goes to the
        class whose voters are nearer, and then to the larger class.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_queries, n_columns)
        tasks : array-like of shape (n_queries,) or one task, optional

        Returns
        -------
        ndarray of shape (n_queries,)
            None, with a warning, for a query whose task has no rows to vote.
        """
        if is_partitioned(X):
            require_fitted(self)
            index = self._index
            unknown = self.handle_unknown == "shared" and not len(index.searched_rows(SHARED))
            idle = np.bincount(index.rows.codes, minlength=len(self.tasks_)) + index.borrows == 0
            dtype = object if unknown or idle.any() else self.classes_.dtype  # to hold None
            return map_partitions(self, "predict", X, tasks, None, dtype)
        X, codes = self._read_queries(X, tasks)
        winners = self._vote(X, codes)
        if not all(self._list_sizes(codes, others=True).values()):
            return np.append(self.classes_.astype(object), np.array([None]))[winners]
        return self.classes_[winners]

    @on_snapshot
    def predict_proba(self, X: Table, *, tasks: Any = None) -> Array:
        """Return each label's share of the vote.

        A `DataWarning` names the tasks that have fewer than ten rows to vote.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_queries, n_columns)
        tasks : array-like of shape (n_queries,) or one task, optional

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            Columns follow `classes_`; a label that the row's task lacks gets 0, so a task with
            no rows to vote gets only zeros.
        """
        if is_partitioned(X):
            require_fitted(self)
            return map_partitions(self, "predict_proba", X, tasks, list(self.classes_), np.float64)
        X, codes = self._read_queries(X, tasks)
        probabilities = np.zeros((len(codes), len(self.classes_)))
        self._vote(X, codes, probabilities)
        self._check_voters(self._list_sizes(codes, others=True))
        return probabilities

    @on_snapshot
    def score(self, X: Table, y: Any, sample_weight: Any = None, *, tasks: Any = None) -> float:
        """Return the share of rows that are classified correctly.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_queries, n_columns)
        y : array-like of shape (n_queries,)
        sample_weight : array-like of shape (n_queries,), optional
        tasks : array-like of shape (n_queries,) or one task, optional

        Returns
        -------
        float
        """
        require_fitted(self)
        if is_raw(self.encoder_, X):
            rows, X, tasks = self._read_labelled(X, y, tasks, sample_weight=sample_weight)
            y, sample_weight = rows.y, rows.weights
        check_order(X, y=y)
        return accuracy(y, self.predict(X, tasks=tasks), self.classes_, sample_weight)

    def _check_voters(self, sizes: dict[int, int]) -> None:
        if thin := [task for task, size in sizes.items() if 0 < size < _FEWEST_VOTERS]:
            named = [task for task in thin if task != SHARED and len(self.tasks_) > 1]
            facts = {"count": _FEWEST_VOTERS, "n_tasks": len(self.tasks_)}
            report([Finding("few_voters", None, tuple(self.tasks_[named].tolist()), facts)])

    def _weighting(self) -> str:
        if self.weights != "auto":
            return self.weights
        return "tapered" if self.n_neighbors == "auto" else "uniform"

    def _check_votes(self) -> None:
        """Warn of a class that never wins, even though each row votes for itself."""
        rows = self._index.rows
        rows = rows.take(np.argsort(scramble(np.arange(len(rows))))[:_CHECKED_ROWS])
        winners = self._vote(rows.X, rows.codes)
        report(check_predictions(self.classes_[rows.y], self.classes_[winners]))

    def _vote(self, X: Matrix, codes: Array, probabilities: Array | None = None) -> Array:
        """Return each query's class, or -1 if no row can vote, and fill in any `probabilities`."""
        winners, weights = np.full(len(codes), -1), self._weighting()

        def count(task: int, asked: Array, found: Neighborhood, voters: Voters) -> None:
            poll = Poll(voters, found)
            winners[asked], shares = poll.decide(self._count(task), weights)
            if probabilities is not None:
                probabilities[asked[poll.queries], poll.labels] = shares

        self._index.search(fit_of(self._learner), X, codes, self._count, count, self.n_jobs)
        return winners


@with_options
class MultitaskKNeighborsClassifier(VotingClassifier):
    """Classify a row by the vote of its nearest training rows, under its own task's metric.

    Tasks may have different classes. A task is never given a label that it did not have, unless
    it was added with few labels or none, and borrows.

    Parameters
    ----------
    metric
    n_neighbors : int or "auto", default="auto"
        "auto" chooses by cross-validation, which refits the metric five times on a sample.
        A task with fewer rows uses them all.
    borrow_neighbors : "auto" or bool, default="auto"
        Whether other tasks' rows, with labels that the asking task has, may vote too. "auto"
        allows it where labels are shared and the same cross-validation supports it.
    weights : {"auto", "uniform", "distance", "tapered"}, default="auto"
        Whether neighbours vote equally, by inverse distance, or by weights that fall linearly to
        zero at the furthest. "auto" is "tapered" with an automatic `n_neighbors`, else "uniform".

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of all tasks.
    """

    @atomic_update
    def add_task(
        self,
        X: Table = None,
        y: Any = None,
        *,
        task: Hashable,
        descriptor: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learn one more task. No other task's metric or predictions change.

        It borrows neighbours if most tasks do, or if labels are shared and it has few, unless its
        labels disagree with theirs. While it has few, it may also be given their other classes.

        Parameters
        ----------
        X, y, task, descriptor
            As for the learner's `add_task`. A task with no labels is classified by all the other
            tasks' rows, so its labels must mean what theirs do. With borrowing off it gets no
            results until `add_rows` gives it some.
        ids : array-like of shape (n_rows,), optional
            A name for each row, kept in `rows_`; by default its position.

        Returns
        -------
        self
        """
        self._check_options()
        require_fitted(self)
        if y is None:
            self._check_lending(f"Task {quote([task])} has no labels")
            rows = self._with_task(None, None, task, descriptor, None)
            self._keep(self._index.with_task(rows, borrows=True))
            return self
        if X is None:
            raise ValueError("add_task got y without X.")
        X, y, _, ids, _ = self._read_added(X, y, None, ids)
        y = as_vector(y, "y", count_rows(X))
        rows, borrows = self._with_task(X, y, task, descriptor, ids), self._usually_borrows()
        beginner = self._index.labels_agree and is_beginner(rows, len(self.tasks_))
        if (borrows or beginner) and self.borrow_neighbors == "auto":
            borrows = _newest_agrees(rows, beginner)
        # With more neighbours than this, other classes would always outvote a row's own.
        most = 2 * int(np.median(np.unique(rows.y[-len(y) :], return_counts=True)[1]))
        alone = self.n_neighbors == "auto" and not borrows
        self._keep(self._index.with_task(rows, borrows, most if alone else np.inf))
        return self


def _newest_agrees(rows: Rows, beginner: bool) -> bool:
    """Say whether the other tasks' labels are a guide to those of the last task."""
    problem = Problem.build(rows.X, rows.tasks, rows.codes, None, rows.y)
    found = agreement(problem, [problem.n_tasks - 1])
    # A few labels cannot show that they agree, so it is enough that they do not clearly differ.
    possible = found.borrowed_gain + 3 * found.error >= max(found.own_gain / 2, 0)
    return found.is_plausible or (beginner and possible)

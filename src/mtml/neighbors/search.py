"""Fit a metric, keep the training rows, and search them task by task."""

from collections.abc import Hashable
from copy import copy
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from mtml.columns.checks.findings import report
from mtml.columns.checks.table import check_rows
from mtml.columns.encoded import encoded_table, has_tasks, is_raw, kept_table, without_tasks
from mtml.columns.encoder import TableEncoder
from mtml.columns.rows import TableRows, read_more, read_training, with_notes
from mtml.compute.arrays import Array, Matrix, Table
from mtml.constraints.problem import Problem
from mtml.constraints.shared_labels import labels_are_shared
from mtml.core.estimator import first_steps, last_step, option, with_columns_renamed
from mtml.core.inputs import check_order, column_names, count_rows, read_features
from mtml.core.options import COUNT, Seed, make_generator, set_everywhere
from mtml.core.snapshots import atomic_update
from mtml.core.state import require_fitted, with_options
from mtml.core.tasks import SHARED, as_vector, encode, is_one_task
from mtml.exceptions import UninformativeTaskWarning, UnknownTaskError, warn
from mtml.learners.base import Learner, train
from mtml.learners.boost.learner import MultitaskBoostMetric
from mtml.learners.fitted import fit_of, read_columns
from mtml.neighbors.base import RowSearch
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import Rows
from mtml.neighbors.tuning import NEIGHBOR_COUNTS, choose


@with_options
class NeighborSearch(RowSearch):
    """Fits a metric, and settles each task's number of neighbours and its borrowing.

    Parameters
    ----------
    metric : mtml learner or Pipeline, default=None
        The learner, or a Pipeline that ends in one. Its steps never see the task column.
        None stands for `MultitaskBoostMetric()`.
    handle_unknown : {"error", "shared"}, default="error"
        Whether a task that was not seen at fit raises or gets the shared metric.
        Such a task searches the rows of the fit's tasks or, with borrowing off, gets none.
    random_state : int, RandomState or Generator, default=None
        Seeds a learner that has no seed of its own.
    n_jobs : int, default=None
        The most threads that search a large batch; -1 uses all cores. None follows
        `OMP_NUM_THREADS` and `threadpool_limits`, and otherwise uses all.
    encoder : TableEncoder, default=None
        Turns the columns of a data frame into numbers first. The model then takes rows either
        raw or already encoded, checks them as the automatic models do, and `feature_names_in_`
        lists the encoded columns.

    Attributes
    ----------
    metric_ : mtml learner or Pipeline
        The fitted copy of `metric`.
    n_neighbors_, borrows_ : ndarray of shape (n_tasks,)
        Each task's number of neighbours, and whether it searches other tasks' rows too.
    rows_ : named tuple
        The training rows' `ids`, `tasks`, labels `y`, features `X` as the learner takes them,
        and the `positions` that `kneighbors` returns.
    n_rows_seen_ : int
        The rows that were ever given, and so the position of the next.
    encoder_ : TableEncoder or None
    notes_ : list of str
        What the encoder did with each column, and which rows were left out.
    """

    _state: ClassVar = {"index": "_index"}
    _default_metric: ClassVar[Learner] = MultitaskBoostMetric()

    metric: Learner | Pipeline | None = field(default=None, kw_only=False)
    n_neighbors: int | str = "auto"
    borrow_neighbors: str | bool = "auto"
    task_column: str | int | None = None
    handle_unknown: str = "error"
    random_state: Seed = None
    n_jobs: int | None = None
    encoder: TableEncoder | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        metric = self._default_metric if self.metric is None else self.metric
        tags.input_tags.sparse = get_tags(metric).input_tags.sparse
        return tags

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
        held = self._own_rows("add_rows")
        if y is None and held.classes is not None:
            raise ValueError("A classifier's rows need labels: give y.")
        n_given = count_rows(X)
        X, y, tasks, ids, places = self._read_added(X, y, tasks, ids)
        X, tasks = self._split_tasks(self._encoded(X), tasks, reset=False)
        X = self._read_features(self._preprocess(X))
        codes = self._known_codes(tasks, X.shape[0], " Use add_task for a new task.")
        ids = None if ids is None else as_vector(ids, "ids", len(codes))
        gone = held.replaced_by(ids, codes, replace)
        more = held.with_more(X, codes, y, ids, _new_extras(held, len(codes)), places, n_given)
        self._revise(more.without(gone), gone)
        return self

    @property
    def _learner(self) -> Learner:
        if not isinstance(learner := last_step(self.metric_), Learner):
            raise TypeError(
                "metric must be an mtml learner, such as MultitaskBoostMetric() or Euclidean(), "
                f"or a Pipeline that ends in one; got {self.metric_!r}."
            )
        return learner

    def _weighting(self) -> str:
        return "uniform"

    def _keep(self, index: NeighborIndex) -> None:
        self._index, self.tasks_ = index, index.rows.tasks
        self.n_neighbors_, self.borrows_ = index.n_neighbors, index.borrows
        self._prepared_by = _learned_arrays(self.metric_)
        self.notes_ = [] if self.encoder_ is None else self.encoder_.notes_
        self._learn_ranges()
        if index.rows.classes is not None:
            self.classes_ = index.rows.classes

    def _adopt(self, rows: Rows, removed: Array) -> None:
        old = self._index.rows
        touched = np.append(old.codes[removed], rows.codes[rows.positions >= old.n_given])
        self._keep(self._index.with_rows(rows, touched))

    def _forget_levels(self, rows: Rows) -> dict[str, str]:
        if names := super()._forget_levels(rows):
            self.__dict__.update(vars(with_columns_renamed(self, names)))
            self.encoder = clone(self.encoder_)
        return names

    def _drop_task(self, code: int) -> None:
        if "metrics" not in self._index.rows.extras:
            self._use(copy(self._learner).remove_task(self.tasks_.tolist()[code]))
        self._keep(self._index.without_task(code))

    def _with_task(self, X: Table, y: Any, task: Hashable, descriptor: Any, ids: Any) -> Rows:
        """Extend the metric, and return the rows with the new task's."""
        rows = self._own_rows("add_task").with_task(task)
        X = None if X is None else self._preprocess(self._new_rows(self._encoded(X), task))
        self._use(learner := copy(self._learner).add_task(X, y, task=task, descriptor=descriptor))
        X = rows.X[:0] if X is None else read_columns(learner, X)
        codes = np.full(X.shape[0], len(self.tasks_))
        return rows.with_more(X, codes, y, ids, _new_extras(rows, len(codes)))

    def _restored(self) -> None:
        fit_of(self._learner)
        self._keep(self._index)

    def _fit_rows(self, X: Table, y: Any, tasks: Any, ids: Any, **extras: Any) -> Self:
        """Fit the encoder and the metric, and index the rows."""
        self._check_options()
        self.encoder_, self._columns, given = None, None, None
        check_order(X, y=y, tasks=tasks, ids=ids, groups=extras.get("groups"))
        if self.encoder is not None and _needs_encoding(self.encoder, X):
            given = self._fit_encoder(self.encoder, X, y, tasks, ids, extras)
            (X, tasks), y, ids = kept_table(X, self.task_column, given), given.y, given.ids
            extras |= {} if given.groups is None else {"groups": given.groups}
        y = as_vector(y, "y", count_rows(X)) if is_classifier(self) else y
        X, tasks = self._split_tasks(self._encoded(X), tasks, reset=True)
        X = self._prepare_metric(X, y)
        problem, kept = self._train(X, y, tasks, **extras)
        settings = self._choose(problem, labelled=y is not None)

        codes = problem.tasks[np.argsort(problem.rows)]
        ids = None if ids is None else as_vector(ids, "ids", len(codes)).copy()
        classes, labels = encode(y, "y", len(y)) if is_classifier(self) else (None, None)
        positions, size = np.arange(len(codes)), len(codes)
        if given is not None:
            report(check_rows(self.encoder_, given))
            positions, size = given.positions, given.n_given
            if given.text is not None:
                kept["text"] = given.text  # a sketch cannot tell which terms to erase with a row
        X, names = problem.X.copy(), problem.names
        rows = Rows(X, names, codes, positions, size, size, len(names), ids, classes, labels, kept)
        self._keep(NeighborIndex(rows, *settings, isolated=not self.borrow_neighbors))
        return self

    def _fit_encoder(
        self, encoder: TableEncoder, X: Table, y: Any, tasks: Any, ids: Any, extras: dict[str, Any]
    ) -> TableRows:
        table, tasks = without_tasks(X, self.task_column, tasks)
        beside = {"tasks": tasks, "ids": ids, "groups": extras.get("groups")}
        self.encoder_, given = read_training(encoder, table, y, **beside)
        if "comparisons" in extras and len(given.positions) < given.n_given:
            raise ValueError(
                "Pairs and triplets name rows by position, so no row can be left out, but: "
                + " ".join(given.notes)
            )
        if given.n_unlabelled:
            self.encoder_.notes_.append(f"Left out {given.n_unlabelled:,} row(s) with no label.")
        return given

    def _prepare_metric(self, X: Table, y: Any) -> Table:
        """Copy the metric and fit any earlier steps of it. Return X as the learner takes it."""
        self.metric_ = clone(self._default_metric if self.metric is None else self.metric)
        if option(self._learner, "task_column") is not None:
            raise ValueError(f"Set task_column on the {type(self).__name__}, not on its metric.")
        set_everywhere(self._learner, "random_state", self.random_state, only_unset=True)
        if self.handle_unknown == "shared":
            self._learner.set_params(handle_unknown="shared")
        if first_steps(self.metric_):
            X = (head := self.metric_[:-1]).fit_transform(X, y)
            self.metric_.steps[:-1] = head.steps  # a caching pipeline fits copies of its steps
        return X

    def _read_added(self, X: Table, y: Any, tasks: Any, ids: Any) -> tuple[Any, ...]:
        """Return X, y, tasks and ids for those of more rows that count, and their positions."""
        if not is_raw(self.encoder_, X):
            check_order(X, y=y, tasks=tasks, ids=ids)
            return X, y, tasks, ids, np.arange(count_rows(X))
        rows, X, tasks = self._read_labelled(X, y, tasks, ids=ids)
        self.encoder_ = with_notes(self.encoder_, rows)
        self._check_ranges(rows.features, np.full(len(rows.features), SHARED))
        return X, rows.y, tasks, rows.ids, rows.positions

    def _read_labelled(
        self, X: Table, y: Any, tasks: Any, **beside: Any
    ) -> tuple[TableRows, Table, Any]:
        """Return the rows of a raw table that count, and the X and tasks that stand for them."""
        column = self.task_column if has_tasks(self.encoder_, X, self.task_column) else None
        table, owners = without_tasks(X, column, tasks)
        one = owners is None or is_one_task(owners, self.tasks_)
        labels, classes = y if is_classifier(self) else None, self._index.rows.classes
        rows = read_more(
            self.encoder_, table, labels, classes=classes, tasks=None if one else owners, **beside
        )
        X, owners = kept_table(X, column, rows)
        return rows, X, tasks if one else owners

    def _train(self, X: Table, y: Any, tasks: Any, **extras: Any) -> tuple[Problem, dict[str, Any]]:
        """Fit the learner. Return the problem, and any `extras` for the rows."""
        return train(self._learner, X, y, tasks, **extras), {}

    def _choose(self, problem: Problem, labelled: bool) -> tuple[Array, Array, bool]:
        """Return each task's k and whether it borrows, and whether labels are shared."""
        borrow, shared = self.borrow_neighbors, option(self._learner, "shared_labels")
        counts = NEIGHBOR_COUNTS if isinstance(self.n_neighbors, str) else (self.n_neighbors,)
        if borrow != "auto" and borrow and not shared:
            raise ValueError("borrow_neighbors=True contradicts the metric's shared_labels=False.")
        testable = labelled and problem.n_tasks > 1
        agree = labels_are_shared(problem, shared) if testable else bool(shared)
        borrow = False if borrow == "auto" and not (testable and agree) else borrow
        if labelled and (borrow == "auto" or len(counts) > 1):
            rng = make_generator(self.random_state)
            return *choose(self._learner, problem, counts, self._weighting(), borrow, rng), agree
        return np.full(problem.n_tasks, counts[0]), np.full(problem.n_tasks, borrow), agree

    def _encoded(self, X: Table) -> Table:
        if self.encoder_ is None:
            return X
        return encoded_table(self.encoder_, X, self.task_column, self._columns)

    def _preprocess(self, X: Table) -> Table:
        if not isinstance(self.metric_, Pipeline):
            return X
        pairs = zip(self._prepared_by, _learned_arrays(self.metric_), strict=False)
        if not all(old is new or np.array_equal(old, new, equal_nan=True) for old, new in pairs):
            raise ValueError(
                "The first steps of metric_ were refitted, and the training rows are kept as the "
                "old ones mapped them. Refit the model."
            )
        return self.metric_[:-1].transform(X) if len(self.metric_) > 1 else X

    def _read_features(self, X: Table) -> Matrix:
        return read_columns(self._learner, X)

    def _read_queries(self, X: Table, tasks: Any) -> tuple[Matrix, Array]:
        require_fitted(self)
        X, tasks = self._split_tasks(self._encoded(X), tasks, reset=False)
        encoded, X = X, self._read_features(self._preprocess(X))
        codes = self._task_codes(tasks, X.shape[0])
        if self._ranges is not None:
            unmapped = X if self.metric_ is self._learner else read_features(encoded)
            self._check_ranges(unmapped, codes)
        if self.handle_unknown != "error" and (codes == SHARED).any():
            self._check_lending("A row's task was not seen at fit")
        return X, codes

    def _check_lending(self, situation: str) -> None:
        """Refuse, or warn of, a task that has only other tasks' rows."""
        if self._index.isolated:
            warn(
                f"{situation}, and borrowing is off, so it has no rows and gets no results.",
                UninformativeTaskWarning,
            )
        elif not option(self._learner, "shared_labels"):
            raise UnknownTaskError(
                f"{situation}, and with shared_labels=False it cannot use other tasks' rows."
            )
        elif not self._index.labels_agree:
            warn(
                f"{situation}, so it uses the other tasks' rows. But their labels were not found "
                "to mean the same in every task. If they do, set shared_labels=True on the metric.",
                UninformativeTaskWarning,
            )

    def _usually_borrows(self) -> bool:
        """Say whether a new task should borrow: as stated, or else as most fitted tasks do."""
        stated, fitted = self.borrow_neighbors, self._index.borrows[: self._index.rows.n_fitted]
        return bool(2 * fitted.sum() > len(fitted) if stated == "auto" else stated)


@with_options
class MultitaskNearestNeighbors(NeighborSearch):
    """Find the training rows nearest to a query, under its own task's learned metric.

    Parameters
    ----------
    metric
    n_neighbors : int, default=5
    borrow_neighbors : "auto" or bool, default=False
        Whether to search other tasks' rows too, under the asking task's metric. "auto" does so
        where labels are shared and cross-validation shows that it finds better neighbours.
    """

    _rules: ClassVar = {"n_neighbors": COUNT}

    n_neighbors: int = 5
    borrow_neighbors: str | bool = False

    @atomic_update
    def fit(self, X: Table, y: Any = None, *, tasks: Any = None, ids: Any = None) -> Self:
        """Learn the metric from labels, and index the rows.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
            Optional only with the `Euclidean` metric.
        tasks : array-like of shape (n_rows,), optional
        ids : array-like of shape (n_rows,), optional
            A name for each row, kept in `rows_`; by default its position.

        Returns
        -------
        self
        """
        return self._fit_rows(X, y, tasks, ids)

    @atomic_update
    def fit_constraints(
        self,
        X: Table,
        *,
        tasks: Any = None,
        triplets: Any = None,
        pairs: Any = None,
        similar: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learn the metric from your own comparisons, and index the rows.

        Parameters
        ----------
        X, tasks, triplets, pairs, similar
            As for the learner's `fit_constraints`.
        ids : array-like of shape (n_rows,), optional
            A name for each row, kept in `rows_`; by default its position.

        Returns
        -------
        self
        """
        given = {"triplets": triplets, "pairs": pairs, "similar": similar}
        return self._fit_rows(X, None, tasks, ids, comparisons=given)

    @atomic_update
    def add_task(
        self, X: Table, y: Any = None, *, task: Hashable, descriptor: Any = None, ids: Any = None
    ) -> Self:
        """Learn one more task's metric and index its rows. No other task's results change.

        Parameters
        ----------
        X, y, task, descriptor
            As for the learner's `add_task`. The rows are numbered after the existing ones.
        ids : array-like of shape (n_rows,), optional
            A name for each row, kept in `rows_`; by default its position.

        Returns
        -------
        self
        """
        self._check_options()
        if X is None:
            raise ValueError("A new task needs rows to search: give X.")
        rows = self._with_task(X, y, task, descriptor, ids)
        self._keep(self._index.with_task(rows, self._usually_borrows()))
        return self


def _needs_encoding(encoder: TableEncoder, X: Table) -> bool:
    """Say whether training rows are a raw table. They may come encoded, as they may in a query."""
    names, stated = column_names(X), encoder.columns or {}
    return names is not None and all(n in names for n in stated if isinstance(stated[n], list))


def _new_extras(rows: Rows, size: int) -> dict[str, Any]:
    """Return the extras of added rows. The encoder learned no term from them, so they keep none."""
    width = rows.extras["text"].shape[1] if "text" in rows.extras else 0
    return {"metrics": np.full(size, SHARED), "text": sparse.csr_array((size, width), dtype="f4")}


def _learned_arrays(metric: Learner | Pipeline) -> list[Array]:
    """Return the arrays of floats that a Pipeline's earlier steps have learned."""
    held = (getattr(step, "__dict__", {}) for step in first_steps(metric))
    learned = (value for part in held for name, value in part.items() if name.endswith("_"))
    return [it for it in learned if isinstance(it, np.ndarray) and it.dtype.kind == "f"]

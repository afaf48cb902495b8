"""Fit a metric, keep the training rows, and search them task by task."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from mtml.columns.checks.findings import report
from mtml.columns.checks.table import check_rows
from mtml.columns.encoded import encoded_table, has_tasks, is_raw, kept_table, without_tasks
from mtml.columns.encoder import TableEncoder
from mtml.columns.rows import read_more, read_training, with_notes
from mtml.compute.arrays import Array, Matrix, Table
from mtml.constraints.problem import Problem
from mtml.constraints.shared_labels import labels_are_shared
from mtml.core.estimator import (
    TASK_ATTRIBUTES,
    TASK_OPTIONS,
    fill_docstring,
    last_step,
    option,
)
from mtml.core.inputs import check_order, column_names, count_rows, read_features
from mtml.core.options import Seed, make_generator, set_everywhere
from mtml.core.state import require_fitted
from mtml.core.tasks import SHARED, as_vector, encode, is_one_task
from mtml.exceptions import UninformativeTaskWarning, UnknownTaskError, warn
from mtml.learners.base import Learner, train
from mtml.learners.boost.learner import MultitaskBoostMetric
from mtml.learners.fitted import fit_of, read_columns
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import RowSearch
from mtml.neighbors.tuning import NEIGHBOR_COUNTS, Choice, choose

document_search = fill_docstring(
    metric="""
    metric : mtml learner or Pipeline, default=None
        The learner, or a Pipeline that ends in one. Its steps never see the task column.
        None stands for `MultitaskBoostMetric()`.
    """,
    options=TASK_OPTIONS.rstrip()
    + """
        Such a task searches the rows of the fit's tasks or, with borrowing off, gets none.
    random_state : int, RandomState or Generator, default=None
        Seeds a learner that has no seed of its own.
    n_jobs : int, default=None
        The most threads that search a large batch; -1 uses all cores. None follows
        `OMP_NUM_THREADS` and `threadpool_limits`, and otherwise uses all.
    """,
    encoder="""
    encoder : TableEncoder, default=None
        Turns the columns of a data frame into numbers first. The model then takes rows either
        raw or already encoded, checks them as the automatic models do, and `feature_names_in_`
        lists the encoded columns.
    """,
    attributes=TASK_ATTRIBUTES.rstrip()
    + """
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
    """,
)


class NeighborSearch(RowSearch):
    """Fits a metric, and settles each task's number of neighbours and its borrowing."""

    _state: ClassVar = {"metric": "metric_", "encoder": "encoder_", "index": "_index"}

    metric: Learner | Pipeline | None
    encoder: TableEncoder | None
    n_neighbors: int | str
    borrow_neighbors: str | bool
    random_state: Seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        metric = self._default_metric() if self.metric is None else self.metric
        tags.input_tags.sparse = get_tags(metric).input_tags.sparse
        return tags

    @property
    def _learner(self) -> Learner:
        return _learner_of(self.metric_)

    def _weighting(self) -> str:
        return "uniform"

    def _default_metric(self) -> Learner:
        return MultitaskBoostMetric()

    def _keep(self, index: NeighborIndex) -> None:
        self._index, self.tasks_ = index, index.tasks
        self.n_neighbors_, self.borrows_ = index.n_neighbors, index.borrows
        self._prepared_by = self._preparation()
        self.notes_ = [] if self.encoder_ is None else self.encoder_.notes_
        self._learn_ranges()
        if index.classes is not None:
            self.classes_ = index.classes

    def _preparation(self) -> list[Array]:
        """Return the arrays that a Pipeline's earlier steps have learned."""
        steps = self.metric_.steps[:-1] if isinstance(self.metric_, Pipeline) else []
        held = (getattr(step, "__dict__", {}).items() for _, step in steps)
        return [v for part in held for name, v in part if name.endswith("_") and _is_numeric(v)]

    def _restored(self) -> None:
        fit_of(self._learner)
        self._keep(self._index)

    def _fit_rows(self, X: Table, y: Any, tasks: Any, ids: Any, **extras: Any) -> NeighborIndex:
        """Fit the encoder and the metric, and return the index of the rows."""
        self.encoder_, self._columns, rows = None, None, None
        check_order(X, y=y, tasks=tasks, ids=ids, groups=extras.get("groups"))
        if self.encoder is not None and (names := column_names(X)) is not None:
            stated = self.encoder.columns or {}
            # Rows may come already encoded, as they may in a query.
            if all(name in names for name, role in stated.items() if isinstance(role, list)):
                table, owners = without_tasks(X, self.task_column, tasks)
                self.encoder_, rows = read_training(
                    self.encoder, table, y, tasks=owners, ids=ids, groups=extras.get("groups")
                )
                if "comparisons" in extras and len(rows.positions) < rows.n_given:
                    raise ValueError(
                        "Pairs and triplets name rows by position, so no row can be left out, but: "
                        + " ".join(rows.notes)
                    )
                (X, tasks), y, ids = kept_table(X, self.task_column, rows), rows.y, rows.ids
                extras |= {} if rows.groups is None else {"groups": rows.groups}
        y = as_vector(y, "y", count_rows(X)) if is_classifier(self) else y
        X, tasks = self._split_tasks(self._encoded(X), tasks, reset=True)
        self.metric_ = self._default_metric() if self.metric is None else clone(self.metric)
        learner = self._learner
        if option(learner, "task_column") is not None:
            raise ValueError(f"Set task_column on the {type(self).__name__}, not on its metric.")
        set_everywhere(learner, "random_state", self.random_state, only_unset=True)
        if self.handle_unknown == "shared":
            learner.set_params(handle_unknown="shared")
        if isinstance(self.metric_, Pipeline) and len(self.metric_) > 1:
            head = self.metric_[:-1]
            X = head.fit_transform(X, y)
            self.metric_.steps[:-1] = head.steps  # a caching pipeline fits copies of its steps
        problem, metrics = self._train(learner, X, y, tasks, **extras)
        agree, choice = self._choose(problem, labelled=y is not None)
        codes = problem.tasks[np.argsort(problem.rows)]
        classes, labels = encode(y, "y", len(y)) if is_classifier(self) else (None, None)
        if rows is not None:
            report(check_rows(self.encoder_, rows))
        some = rows is not None and len(codes) < rows.n_given
        return NeighborIndex(
            problem.X.copy(),
            problem.names,
            codes,
            *choice,
            agree,
            classes=classes,
            labels=labels,
            ids=None if ids is None else as_vector(ids, "ids", len(codes)).copy(),
            metrics=metrics,
            positions=rows.positions if rows and some else None,
            n_given=rows.n_given if rows else 0,
            isolated=not self.borrow_neighbors,
        )

    def _read_added(self, X: Table, y: Any, tasks: Any, ids: Any) -> tuple[Any, ...]:
        """Return X, y, tasks and ids for those of more rows that count, and their positions."""
        if not is_raw(self.encoder_, X):
            check_order(X, y=y, tasks=tasks, ids=ids)
            return X, y, tasks, ids, np.arange(count_rows(X))
        column = self.task_column if has_tasks(self.encoder_, X, self.task_column) else None
        table, owners = without_tasks(X, column, tasks)
        one = owners is None or is_one_task(owners, self.tasks_)
        labels, classes = y if is_classifier(self) else None, self._index.classes
        rows = read_more(
            self.encoder_, table, labels, classes=classes, tasks=None if one else owners, ids=ids
        )
        self.encoder_ = with_notes(self.encoder_, rows)
        self._check_ranges(rows.features, np.full(len(rows.features), SHARED))
        X, owners = kept_table(X, column, rows)
        return X, rows.y, tasks if one else owners, rows.ids, rows.positions

    def _train(
        self, learner: Learner, X: Table, y: Any, tasks: Any, **extras: Any
    ) -> tuple[Problem, Array | None]:
        """Fit the learner. Return the problem, and each row's metric if it is not its task's."""
        return train(learner, X, y, tasks, **extras), None

    def _choose(self, problem: Problem, labelled: bool) -> tuple[bool, Choice]:
        """Return whether labels are shared, and settle the options left to validation."""
        borrow, shared = self.borrow_neighbors, option(self._learner, "shared_labels")
        counts = NEIGHBOR_COUNTS if isinstance(self.n_neighbors, str) else (self.n_neighbors,)
        if borrow != "auto" and borrow and not shared:
            raise ValueError("borrow_neighbors=True contradicts the metric's shared_labels=False.")
        testable = labelled and problem.n_tasks > 1
        agree = labels_are_shared(problem, shared) if testable else bool(shared)
        borrow = False if borrow == "auto" and not (testable and agree) else borrow
        if labelled and (borrow == "auto" or len(counts) > 1):
            rng = make_generator(self.random_state)
            return agree, choose(self._learner, problem, counts, self._weighting(), borrow, rng)
        return agree, Choice(np.full(problem.n_tasks, counts[0]), np.full(problem.n_tasks, borrow))

    def _encoded(self, X: Table) -> Table:
        if self.encoder_ is None:
            return X
        return encoded_table(self.encoder_, X, self.task_column, self._columns)

    def _preprocess(self, X: Table) -> Table:
        if not isinstance(self.metric_, Pipeline):
            return X
        if not all(map(_is_same, self._prepared_by, self._preparation())):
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
            self._check_ranges(read_features(encoded), codes)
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

    def _count(self, task: int) -> int:
        return super()._count(task) if isinstance(self.n_neighbors, str) else self.n_neighbors

    def _usually_borrows(self) -> bool:
        """Say whether a new task should borrow: as stated, or else as most fitted tasks do."""
        stated = self.borrow_neighbors
        return self._index.most_tasks_borrow() if stated == "auto" else bool(stated)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _is_same(old: Array, new: Array) -> bool:
    return old is new or np.array_equal(old, new, equal_nan=True)


def _learner_of(metric: Learner | Pipeline) -> Learner:
    learner = last_step(metric)
    if not isinstance(learner, Learner):
        raise TypeError(
            "metric must be an mtml learner, such as MultitaskBoostMetric() or Euclidean(), "
            f"or a Pipeline that ends in one; got {metric!r}."
        )
    return learner

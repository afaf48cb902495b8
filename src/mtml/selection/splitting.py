"""Folds that respect tasks, and tables with several label columns."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from mtml.compute.arrays import Array, Table
from mtml.constraints.folds import deal
from mtml.core.inputs import column_names, count_rows, split_task_column, take_rows
from mtml.core.options import RULES, Seed, make_generator
from mtml.core.tasks import as_vector, encode, is_missing


class TaskStratifiedKFold(BaseCrossValidator):
    """Shuffled folds that each hold their share of every class of every task.

    Unlike `StratifiedKFold` it accepts classes with fewer rows than there are folds.

    Parameters
    ----------
    n_splits : int, default=5
    task_column : str or int, default=None
        The column of X that holds the task, in place of `tasks=` at `split`.
    random_state : int, RandomState or Generator, default=None
    """

    __metadata_request__split: ClassVar = {"groups": True, "tasks": True}

    def __init__(
        self, n_splits: int = 5, *, task_column: str | int | None = None, random_state: Seed = None
    ) -> None:
        RULES["cv"].check("n_splits", n_splits)
        self.n_splits = n_splits
        self.task_column = task_column
        self.random_state = random_state

    def split(
        self, X: Table, y: Any, groups: Any = None, *, tasks: Any = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the training and the test positions of each fold.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,), optional
            Rows with the same value stay in one fold.
        tasks : array-like of shape (n_rows,), optional
            Needed unless `task_column` is set.

        Yields
        ------
        train, test : ndarray
        """
        if (tasks is None) == (self.task_column is None):
            raise ValueError("TaskStratifiedKFold needs exactly one of task_column= and tasks=.")
        n_rows = count_rows(X)
        tasks = tasks if self.task_column is None else split_task_column(X, self.task_column)[1]
        classes, labels = encode(y, "y", n_rows)
        strata = encode(tasks, "tasks", n_rows)[1] * len(classes) + labels
        units = None if groups is None else encode(groups, "groups", n_rows)[1]
        if (count := n_rows if units is None else units.max() + 1) < self.n_splits:
            raise ValueError(f"Cannot make {self.n_splits} folds from {count} rows or groups.")
        folds = deal(strata, units, self.n_splits, make_generator(self.random_state))
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def get_n_splits(self, X: Table = None, y: Any = None, groups: Any = None, **_: Any) -> int:
        """Return `n_splits`; the arguments are ignored."""
        return self.n_splits


class Stacked(NamedTuple):
    """One row per label. `groups` holds the position of the row that each came from."""

    X: Table
    y: Array
    tasks: Array
    groups: Array


def stack_labels(X: Table, Y: Table) -> Stacked:
    """Turn a table with several label columns into one task per column.

    A row is repeated for each label that it has; missing labels are skipped. Pass the returned
    `groups` on, so that copies of a row never lie on both sides of a fold.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_rows, n_columns)
    Y : array or data frame of shape (n_rows, n_tasks)
        Its column names, or positions, name the tasks.

    Returns
    -------
    X, y, tasks, groups : named tuple
    """
    names, n_rows = column_names(Y), count_rows(X)
    if np.ndim(Y) != 2 and names is None:
        raise ValueError(f"Y must have one column per task; got shape {np.shape(Y)}.")
    names = names or list(range(np.shape(Y)[1]))
    columns = [
        as_vector(split_task_column(Y, index)[1], "Y", n_rows) for index in range(len(names))
    ]
    labelled = [np.flatnonzero([not is_missing(value) for value in column]) for column in columns]
    dtype = None if len({column.dtype.kind for column in columns}) == 1 else object
    y = np.concatenate([c[rows] for c, rows in zip(columns, labelled, strict=True)], dtype=dtype)
    groups = np.concatenate(labelled)
    tasks = np.repeat(as_vector(names, "names", len(names)), [len(rows) for rows in labelled])
    return Stacked(take_rows(X, groups), y, tasks, groups)

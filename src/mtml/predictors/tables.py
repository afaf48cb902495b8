"""How an automatic model takes a raw table: by name where it can, and otherwise by position."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils import Tags

from mtml.columns.checks.findings import report
from mtml.columns.checks.ranges import check_targets
from mtml.columns.encoder import TableEncoder, read_with_text, refuse_gaps, with_stated
from mtml.columns.rows import TableRows, read_more, read_training, with_notes
from mtml.columns.table import as_pandas, is_numeric_array, with_names
from mtml.compute.arrays import Array, Table
from mtml.compute.partitions import is_partitioned
from mtml.core.inputs import check_order, column_names, take_rows, task_position
from mtml.core.state import require_fitted
from mtml.core.tasks import SHARED, is_one_task, require_task
from mtml.exceptions import MissingTasksError
from mtml.neighbors.base import RowSearch
from mtml.predictors.views import Queries


class TableSearch(RowSearch):
    """Searches rows that an encoder reads. Named columns may come in any order, among others."""

    columns: Mapping[Hashable, Any] | None
    missing_codes: Sequence[Any] | Mapping[Hashable, Any] | None
    encoder: TableEncoder | None
    text_encoder: str | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read_training(self, X: Table, y: Any, tasks: Any, **beside: Any) -> TableRows:
        """Fit the encoder, and return the rows that count."""
        table, tasks = self._table(X, tasks, reset=True)
        self._require_targets(y)
        encoder = with_stated(self.encoder, self.columns, self.missing_codes, self.text_encoder)
        self.encoder_, rows = read_training(
            encoder, table, y, numbers=is_regressor(self), tasks=tasks, **beside
        )
        if len(rows.y) < 2:
            raise ValueError("Only 1 sample has a target; at least two rows are needed.")
        return rows

    def _read_labelled(self, table: Table, y: Any, **beside: Any) -> TableRows:
        """Return those of more rows that count, read by the rules of the fit."""
        self._require_targets(y)
        numbers, classes = is_regressor(self), self._index.rows.classes
        return read_more(self.encoder_, table, y, numbers=numbers, classes=classes, **beside)

    def _read_with_tasks(
        self, X: Table, y: Any, tasks: Any, **beside: Any
    ) -> tuple[TableRows, Any]:
        """Return what `_read_labelled` does, and those rows' tasks, or the one task of them all."""
        table, tasks = self._rows(X, tasks)
        if tasks is None or is_one_task(tasks, self.tasks_):
            return self._read_labelled(table, y, **beside), tasks
        rows = self._read_labelled(table, y, tasks=tasks, **beside)
        return rows, rows.tasks

    def _note_added(self, rows: TableRows, codes: Array) -> None:
        """Note what was done with rows that are to be added, and warn if they are out of range."""
        self.encoder_, index = with_notes(self.encoder_, rows), self._index
        self._check_ranges(rows.features, np.where(codes < len(self.tasks_), codes, SHARED))
        # Tasks that are kept apart may each have their own units.
        if is_regressor(self) and not (index.isolated and len(self.tasks_) > 1):
            report(check_targets(rows.y, index.rows.y))

    def _read_scored(self, X: Table, y: Any, tasks: Any, weights: Any) -> tuple[TableRows, Array]:
        """Return the rows that can be scored, and what is predicted for them."""
        X, y, tasks, weights = map(_computed, (X, y, tasks, weights))
        rows, owners = self._read_with_tasks(X, y, tasks, sample_weight=weights)
        if len(rows.y) < rows.n_given:
            X, tasks = take_rows(X, rows.positions), None if tasks is None else owners
        return rows, self.predict(X, tasks=tasks)

    def _require_targets(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")

    def _names(self) -> list[Any]:
        """Return the names of the columns seen at fit, or their positions."""
        return list(range(self.n_features_in_)) if self._columns is None else self._columns

    def _task_name(self) -> Any:
        if self.task_column is None:
            return None
        return self._names()[task_position(self.task_column, self._columns, self.n_features_in_)]

    def _table(self, X: Table, tasks: Any, *, reset: bool = False) -> tuple[pd.DataFrame, Any]:
        """Return a frame with the names of the fit, and the tasks.

        Only a fit needs the task column taken out: a fitted encoder passes over it.
        """
        self._refuse_partitions(X)
        if not reset:
            require_fitted(self)
        table, names = as_pandas(X), column_names(X)
        if reset or names is None or self._columns is None:
            self._record_columns(X if names else table.iloc[:0].to_numpy(), reset=reset)
            table = table.set_axis(pd.Index(self._names(), tupleize_cols=False), axis=1)
        if (column := self._task_name()) is None:
            return table, tasks
        if column not in table.columns and column not in (table := with_names(table, [column])):
            if tasks is None and len(self.tasks_) > 1:
                raise MissingTasksError(
                    f"X lacks the task column {column!r}. Add it, or pass tasks=."
                )
            return table, tasks
        if tasks is not None:
            raise ValueError(
                f"Got both tasks= and task_column={self.task_column!r}; give only one."
            )
        return table.drop(columns=[column]) if reset else table, table[column]

    def _rows(self, X: Table, tasks: Any) -> tuple[Table, Any]:
        """Return what `_table` does, but leave an array of numbers an array, for `read`."""
        column = self.task_column
        if is_numeric_array(X) and (column is None or (tasks is None and isinstance(column, int))):
            return self._split_tasks(X, tasks, reset=False)
        return self._table(X, tasks)

    def _named(self, X: Table) -> Table:
        """Return rows that lack the task column under the names of the fit."""
        if column_names(X) is not None:
            return X
        return as_pandas(X).set_axis([n for n in self._names() if n != self._task_name()], axis=1)

    def _table_of(self, X: Table, task: Hashable) -> pd.DataFrame:
        """Return one task's rows, which need not have the task column."""
        table, column = as_pandas(X), self._task_name()
        if column is not None and column_names(X) is None and table.shape[1] < self.n_features_in_:
            return self._named(X)
        if column is None or column_names(X) is None or column in table.columns:
            table, tasks = self._table(X, None)
            require_task(tasks, task)
        return table

    def _encode(self, X: Table, tasks: Any) -> Queries:
        """Return rows as a model takes them."""
        table, tasks = self._rows(X, tasks)
        check_order(table, tasks=tasks)
        features, gaps, text = read_with_text(self.encoder_, table)
        refuse_gaps(self.encoder_, gaps, getattr(table, "index", None))
        return Queries(features, gaps, self._task_codes(tasks, len(table)), text)

    def _read_queries(self, X: Table, tasks: Any) -> tuple[Array, Array]:
        features, _, codes, _ = self._encode(X, tasks)
        if (codes == SHARED).any():
            self._check_lending("A row's task was not seen at fit")
        return features, codes


def _computed(values: Any) -> Any:
    return values.compute() if is_partitioned(values) else values

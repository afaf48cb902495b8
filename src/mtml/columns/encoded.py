"""Hand a raw table to a metric learner, which takes a frame of features and the task column."""

from typing import Any

import pandas as pd

from mtml.columns.encoder import TableEncoder, columns_of, is_own_encoding
from mtml.columns.rows import TableRows
from mtml.columns.table import as_pandas, with_names
from mtml.compute.arrays import Table
from mtml.core.inputs import column_names, split_task_column, task_position


def is_raw(encoder: TableEncoder | None, X: Table) -> bool:
    """Say whether a table is for the encoder to read, and is not its features already."""
    if encoder is None or (names := column_names(X)) is None:
        return False
    # A date or a rank keeps its column's name, so only further features show that X is encoded.
    wide = [c for c in columns_of(encoder) if c.role != "number" and c.features != [str(c.name)]]
    return not (wide and set(names).issuperset(name for c in wide for name in c.features))


def has_tasks(encoder: TableEncoder, X: Table, column: str | int | None) -> bool:
    """Say whether a raw table has the task column, which a new task's rows may lack."""
    names = column_names(X) or []
    return len(names) > encoder.n_features_in_ if isinstance(column, int) else column in names


def without_tasks(X: Table, column: str | int | None, tasks: Any) -> tuple[Table, Any]:
    """Return a table without its task column, and the tasks: from there, or as given."""
    return split_task_column(X if column is None else as_pandas(X), column, tasks)


def kept_table(X: Table, column: str | int | None, rows: TableRows) -> tuple[pd.DataFrame, Any]:
    """Undo `without_tasks`, for the rows that count."""
    if column is None:
        return rows.table, rows.tasks
    names = column_names(X) or []
    table, place = rows.table.copy(deep=False), task_position(column, names, len(names))
    table.insert(place, names[place], rows.tasks)
    return table, None


def encoded_table(
    encoder: TableEncoder, X: Table, task_column: str | int | None, fitted: list[Any] | None
) -> Table:
    """Return features as a frame, with any task column where the `fitted` columns have it.

    Rows that need no encoding pass unchanged.
    """
    if not is_raw(encoder, X) or is_own_encoding(encoder, X, task_column):
        return X
    frame = with_names(as_pandas(X), [task_column] if isinstance(task_column, str) else [])
    table = pd.DataFrame(encoder.transform(frame), columns=encoder.get_feature_names_out())
    names = frame.columns.tolist()
    if isinstance(task_column, str) and task_column in names:
        before = set(names[: names.index(task_column)])
        place = sum(len(c.kinds) for c in columns_of(encoder) if c.name in before)
        place = fitted.index(task_column) if fitted else place
        table.insert(place, task_column, frame[task_column].to_numpy())
    elif isinstance(task_column, int) and len(names) > encoder.n_features_in_:
        place = task_column % (table.shape[1] + 1)
        table.insert(place, names[task_column], frame.iloc[:, task_column].to_numpy())
    return table

"""Read the rows that are to join a saved model, and the ids of those that are to leave it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mtml
from mtml.cli.flags import Reading
from mtml.cli.new_rows import NewRows, find_layout, labels_are_tasks, list_tasks, read_new_rows
from mtml.cli.tables import empty_coded_labels, has_tasks, list_named, read_data, read_tasks
from mtml.compute.arrays import Array
from mtml.core.tasks import as_known, codes_in, encode, name_key
from mtml.core.text import quote
from mtml.io.reading.files import ORIGIN, require_columns
from mtml.predictors.several import has_several, list_rows


def read_additions(
    model: Any, paths: list[Path], reading: Reading, task: str | None, labels: list[str]
) -> tuple[NewRows, Any]:
    """Return rows, all of `task` if that is given, and their labels if the table has them."""
    layout = find_layout(model)
    columns_are_tasks = labels_are_tasks(model)
    if has_several(model) and labels:
        raise ValueError(
            f"The model reads its labels {quote(layout.labels)} by name, so leave --label out. "
            "For another label, fit again."
        )
    if len(labels) > 1 and (task or not columns_are_tasks):
        raise ValueError("Several --label columns need a model fitted with several, and no --name.")
    stand_in = task or (model.tasks_[0] if columns_are_tasks else None)
    rows = read_new_rows(model, paths, reading, None, stand_in, "--name")
    require_columns(rows.table, labels)
    if task and has_tasks(rows.table, layout.task):
        written = read_tasks(rows.table, [str(layout.task)]).unique()
        if len(written) > 1:
            raise ValueError(
                f"{rows.table.source} has the tasks {quote(written)}, so leave --name out."
            )
    if has_several(model):
        y = rows.X.filter(layout.labels)
        return rows, y if y.notna().any(axis=None) else None
    if not columns_are_tasks:
        return rows, rows.column(next(iter(labels or layout.labels), None))
    if task:
        return _stack(model, rows, {task: require_columns(rows.table, labels or [task])[0]})
    names = labels or [name for name in list_tasks(model) if rows.column(name) is not None]
    return _stack(model, rows, {name: name for name in names})


def split_tasks(tasks: pd.Series) -> Iterator[tuple[Any, Array]]:
    """Yield each task, in the table's order, with a mask of its rows."""
    if tasks.hasnans:
        raise ValueError(
            f"Row {tasks.index[tasks.isna()][0]} has no task. --missing drop leaves it out."
        )
    names, codes = encode(tasks, "tasks", len(tasks))
    for code in pd.unique(codes):
        yield names.tolist()[code], codes == code


def spell_task(model: Any, name: Any) -> Any:
    """Return a task's name in the type of the model's own."""
    return as_known(np.array([name], object), model.tasks_).tolist()[0]


def name_rows(model: Any, rows: NewRows, column: str | None) -> Any:
    """Return the rows' ids from a column, or else None, which leaves the model to count on."""
    if column is not None:
        require_columns(rows.table, [column], "Name the column of ids with --id.")
        return rows.column(column)
    if has_several(model):
        return None
    # Where a row was given once for each of its labels, or not at all, ids run ahead of positions.
    counted = pd.to_numeric(pd.Series(model.rows_.ids, dtype=object), errors="coerce")
    lead = (counted - model.rows_.positions).max()
    return model.n_rows_seen_ + int(lead) + np.arange(len(rows.X)) if lead > 0 else None


def find_held(model: Any, ids: pd.Series, tasks: pd.Series) -> Array:
    """Mark the ids that name a row of the model: in their task or, if that is None, in any."""
    held = list_rows(model)
    names = list(map(name_key, held["id"].tolist()))
    known = {
        *zip(names, map(name_key, held["task"].tolist()), strict=True),
        *((n, None) for n in names),
    }
    pairs = zip(map(name_key, ids.tolist()), map(name_key, tasks.tolist()), strict=True)
    return np.array([pair in known for pair in pairs], bool)


def read_removals(
    model: Any,
    ids: list[str] | None,
    paths: list[Path] | None,
    column: str | None,
    task: Any,
    reading: Reading,
) -> pd.DataFrame:
    """Return each "id" that was typed or is in a table, with its "task" or None."""
    wanted = [(name, task) for name in ids or ()]
    if paths:
        wanted += _read_ids(model, paths, column, task, reading)
    return pd.DataFrame(wanted, columns=["id", "task"], dtype=object).drop_duplicates()


def _read_ids(
    model: Any, paths: list[Path], column: str | None, task: Any, reading: Reading
) -> list[tuple[Any, Any]]:
    layout = find_layout(model)
    column, by_file = column or layout.id, layout.task == ORIGIN and task is None
    table = read_data(paths, reading, [column], list_tasks(model) if by_file else None)
    named = [name for name in list_named(table) if name != ORIGIN]
    if (codes_in(list_rows(model)["id"].to_numpy(), named[:1]) >= 0).any():
        raise ValueError(f"{table.source} starts with the id {named[0]!r}. Put a heading above it.")
    if column is None and len(named) != 1:
        raise ValueError(f"Name the column of {table.source} that holds the ids with --id-column.")
    (column,) = require_columns(table, [column or named[0]], "Name another with --id-column.")
    ids, tasks = table.frame[column], [task] * len(table.frame)
    if task is None and has_tasks(table, layout.task):
        written = read_tasks(table, [str(layout.task)]).astype(object).fillna("").tolist()
        # A lone list need not be named after a task.
        if not (by_file and len(paths) == 1) or (codes_in(model.tasks_, written) >= 0).any():
            tasks = written
    return [
        (name, owner) for name, owner in zip(ids.tolist(), tasks, strict=True) if pd.notna(name)
    ]


def _stack(model: Any, rows: NewRows, columns: dict[str, str]) -> tuple[NewRows, pd.Series]:
    """Return a row for each filled cell of some label columns, each of which is a task's."""
    cells = {task: rows.column(name) for task, name in columns.items()}
    labels = empty_coded_labels(pd.DataFrame(cells, rows.X.index), model.encoder_)
    if not labels.notna().any(axis=None):
        raise ValueError(f"{rows.table.source} has no label for any of the tasks.")
    _, y, tasks, sources = mtml.stack_labels(rows.X, labels)
    rows = rows.take(sources)
    return rows._replace(tasks=pd.Series(tasks, rows.X.index)), pd.Series(y, rows.X.index)

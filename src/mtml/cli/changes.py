"""Change a saved model: read the rows that are to join it, and the ids of those that leave."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mtml
from mtml.cli import tables
from mtml.cli.flags import Reading, Update
from mtml.cli.new_rows import NewRows, read_new_rows
from mtml.cli.saved import Saved, load
from mtml.cli.side_tables import find_descriptor
from mtml.cli.terminal import check_outputs, say, show
from mtml.compute.arrays import Array
from mtml.core.tasks import codes_in, name_key
from mtml.core.text import quote
from mtml.io.reading.files import ORIGIN
from mtml.io.reading.table import FileTable


@contextmanager
def updating(flags: Update, data: list[Path] | None, method: str, seed: int = 0) -> Iterator[Saved]:
    """Load a model that has a method, and then save what has become of it."""
    check_outputs([flags.output], [flags.model_file, *(data or ())])
    saved = load(flags.model_file, seed)
    if not hasattr(saved.model, method):
        deed = method.replace("_", " ").replace("task", "a task")
        raise ValueError(f"{flags.model_file} holds a {saved.about['model']}, which cannot {deed}.")
    stated = {} if saved.encoder is None else saved.encoder.get_params()
    yield saved
    if stated:  # the flags were for this table alone
        del stated["columns"]  # which has lost any levels that were erased
        saved.encoder.set_params(**stated)
    mtml.save(saved.model, flags.output)
    if flags.as_json:
        show("", mtml.describe(saved.model), as_json=True)
    say(f"Wrote {flags.output}.")
    if method.startswith("remove"):
        say(f"{flags.model_file}, and any earlier copy or export, still holds what was removed.")


def read_additions(
    saved: Saved, paths: list[Path], reading: Reading, task: str | None, labels: list[str]
) -> tuple[NewRows, Any]:
    """Return rows, all of `task` if that is given, and their labels if the table has them."""
    if saved.has_several and labels:
        raise ValueError(
            f"The model reads its labels {quote(saved.labels)} by name, so leave --label out. "
            "For another label, fit again."
        )
    if len(labels) > 1 and (task or not saved.labels_are_tasks):
        raise ValueError("Several --label columns need a model fitted with several, and no --name.")
    stand_in = task or (saved.tasks[0] if saved.labels_are_tasks else None)
    rows = read_new_rows(saved, paths, reading, None, stand_in, "--name")
    (table := rows.table).require(labels)
    _check_name(saved, table, task)
    if saved.has_several:
        y = rows.X.filter(saved.labels)
        return rows, y if y.notna().any(axis=None) else None
    if not saved.labels_are_tasks:
        return rows, rows.column(next(iter(labels or saved.labels), None))
    if task:
        cells = {task: rows.column(table.require(labels or [task])[0])}
    else:
        cells = {it: rows.column(it) for it in labels or saved.name_files() if table.find(it)}
    X, y, tasks, _ = tables.stack_labels(rows.X, pd.DataFrame(cells, rows.X.index), saved.encoder)
    return rows._replace(X=X, tasks=pd.Series(tasks, X.index)), pd.Series(y, X.index)


def _check_name(saved: Saved, table: FileTable, task: Any) -> None:
    """Refuse a --name that the table's own task column contradicts."""
    if task is not None and tables.has_tasks(table, saved.task_column):
        written = tables.read_tasks(table, [str(saved.task_column)]).dropna().unique()
        if len(others := written[codes_in(np.array([task], object), written) < 0]):
            raise ValueError(
                f"{table.source} has rows of the task {quote(others)}, but --name says {task!r}. "
                f"Correct its column {saved.task_column!r}, or leave --name out."
            )


def name_rows(rows: NewRows, column: str | None) -> Any:
    """Return the rows' ids from a column, or else None, which leaves the model to count on."""
    if column is not None:
        rows.table.require([column], "Name the column of ids with --id.")
        return rows.column(column)
    if rows.saved.has_several:
        return None
    # Where a row was given once for each of its labels, or not at all, ids run ahead of positions.
    model = rows.saved.model
    counted = pd.to_numeric(pd.Series(model.rows_.ids, dtype=object), errors="coerce")
    lead = (counted - model.rows_.positions).max()
    return model.n_rows_seen_ + int(lead) + np.arange(len(rows.X)) if lead > 0 else None


def add_task(
    saved: Saved, task: Any, described: Any, rows: NewRows | None = None, y: Any = None
) -> None:
    """Add one task, with any rows and any descriptor that it has, and say what it gets."""
    options = {} if described is None else {"descriptor": find_descriptor(described, task)}
    if rows is not None and hasattr(saved.model, "n_rows_seen_"):
        has_ids = rows.column(saved.id_column) is not None
        options["ids"] = name_rows(rows, saved.id_column if has_ids else None)
    n_labelled = 0 if y is None else len(y.dropna(how="all"))
    X = None if rows is None else rows.X
    saved.model.add_task(X, y if n_labelled else None, task=task, **options)
    if n_labelled:
        say(f"Added task {task!r}: {n_labelled:,} of its {len(y):,} row(s) have a label.")
    else:
        source = "what the tasks share" if described is None else "its descriptor"
        say(f"Task {task!r} has no labels (see --label), so it relies on {source}.")


def count_rows(model: Any) -> int:
    """Return how many rows a model holds."""
    return sum(task["rows"] for task in mtml.describe(model)["tasks"])


def find_held(model: Any, ids: Any, tasks: Any) -> Array:
    """Mark the ids that name a row of the model: in their task or, if that is None, in any."""
    known = set()
    for part in getattr(model, "separate_estimators_", {"": model}).values():
        for name, task in zip(part.rows_.ids.tolist(), part.rows_.tasks.tolist(), strict=True):
            known |= {(name_key(name), name_key(task)), (name_key(name), None)}
    pairs = zip(map(name_key, list(ids)), map(name_key, list(tasks)), strict=True)
    return np.array([pair in known for pair in pairs], bool)


def read_removals(
    saved: Saved, ids: list[str], paths: Any, column: str | None, task: Any, reading: Reading
) -> pd.DataFrame:
    """Return each "id" that was typed or is in a table, with its "task" or None."""
    wanted = [(name, task) for name in ids]
    if paths:
        column, by_file = column or saved.id_column, saved.task_column == ORIGIN and task is None
        table = tables.read_data(paths, reading, [column], saved.name_files() if by_file else None)
        source, named = table.source, [name for name in table.named if name != ORIGIN]
        if named and find_held(saved.model, named[:1], [None])[0]:
            raise ValueError(f"{source} starts with the id {named[0]!r}. Put a heading above it.")
        if column is None and len(named) != 1:
            raise ValueError(f"Name the column of {source} that holds the ids with --id-column.")
        (column,) = table.require([column or named[0]], "Name another with --id-column.")
        _check_whole(table, column)
        _check_name(saved, table, task)
        tasks = [task] * len(table.frame)
        if task is None and tables.has_tasks(table, saved.task_column):
            written = tables.read_tasks(table, [str(saved.task_column)]).astype(object).fillna("")
            # A lone list need not be named after a task.
            if (
                not (by_file and len(paths) == 1)
                or codes_in(saved.model.tasks_, written).max() >= 0
            ):
                tasks = written.tolist()
        wanted += zip(table.frame[column].tolist(), tasks, strict=True)
    return pd.DataFrame(wanted, columns=["id", "task"], dtype=object).drop_duplicates()


def _check_whole(table: FileTable, column: str) -> None:
    """Refuse a list of removals of which a part would be passed over, and so stay in the model."""
    if table.unread:
        raise ValueError(
            f"The sheet(s) {quote(table.unread)} of {table.source} are hidden or lack the column "
            f"{column!r}, so nothing was removed. Mend or delete them, or choose one with --sheet."
        )
    if len(empty := table.frame.index[table.frame[column].isna()]):
        raise ValueError(
            f"{table.source} has no {column!r} in row {quote(empty)}, so nothing was removed."
        )

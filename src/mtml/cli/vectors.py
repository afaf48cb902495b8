"""Read the queries and documents that an adapter takes."""

import re
from typing import Any

import pandas as pd

from mtml.cli import tables
from mtml.cli.flags import Query, Reading
from mtml.cli.new_rows import NewRows
from mtml.cli.saved import Saved
from mtml.columns.targets import as_integers
from mtml.compute.arrays import Array
from mtml.core.text import quote
from mtml.io.reading.table import FileTable


def read_vectors(table: FileTable, name: str, reading: Reading) -> tuple[Array, list[str]]:
    """Return the vectors in a column, or else in NAME0, NAME1 and so on; and those columns."""
    if reading.missing not in (None, "error") or reading.missing_code:
        raise ValueError("An adapter needs whole vectors: leave --missing and --missing-code out.")
    whole, pattern = table.find(name), re.compile(rf"{re.escape(name)}_?([0-9]+)")
    numbered = sorted((int(it[1]), it[0]) for it in map(pattern.fullmatch, table.frame) if it)
    if whole is None and not numbered:
        stems = quote(dict.fromkeys(re.sub(r"(?<=\D)\d+$", "", it) for it in table.frame), 12)
        raise ValueError(f"{table.source} has no vectors named {name!r}. It has {stems}.")
    cells = table.frame[[whole] if whole else [column for _, column in numbered]]
    role, options = "vector" if whole else "number", tables.encoder_options(reading)
    return tables.make_number_reader(cells, role, **options).fit_transform(cells), list(cells)


def read_tasks(table: FileTable, column: str | None, name: Any) -> pd.Series:
    """Return the tasks in a column, or else one task for all rows."""
    cells = tables.read_tasks(table, [column]) if column else pd.Series(name, table.frame.index)
    return as_integers(cells)


def as_fitted(saved: Saved, vectors: Array, index: Any = None) -> pd.DataFrame:
    """Return vectors under the adapter's names for their components, or their positions."""
    if (width := vectors.shape[1]) != len(names := saved.features):
        raise ValueError(f"The vectors have {width} numbers, and the adapter's {len(names)}.")
    return pd.DataFrame(vectors, index, names)


def read_query(saved: Saved, query: Query, column: str, is_untouched: bool) -> NewRows:
    """Read the vectors to map. For those that the adapter leaves untouched, any task will do."""
    table = tables.read_data(query.data, query, [column, saved.task_column, *(query.task or ())])
    vectors, used = read_vectors(table, column, query)
    if query.task or (query.as_task is None and tables.has_tasks(table, saved.task_column)):
        tasks = tables.read_tasks(table, query.task or [str(saved.task_column)])
    else:
        flag = "--as-task, or a column with --task"
        name = query.as_task or (saved.tasks[0] if is_untouched else saved.find_task(None, flag))
        tasks = pd.Series(name, table.frame.index, object)
    X = as_fitted(saved, vectors, table.frame.index)
    return NewRows(saved, table, dict(enumerate(used)), X, tasks)

"""Read the tables that come beside the rows: pairs, triplets, and the descriptors of tasks."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mtml.cli import tables
from mtml.cli.flags import Reading
from mtml.cli.saved import Saved, reach_learner
from mtml.cli.terminal import say
from mtml.cli.training_rows import TrainingRows
from mtml.compute.arrays import Array
from mtml.core.tasks import codes_in, name_key
from mtml.core.text import quote
from mtml.io.reading.files import read_files

_YES, _NO = ("1", "yes", "y"), ("0", "-1", "no", "n")  # to `name_key`, true is 1 and false is 0


def read_constraints(
    rows: TrainingRows, pairs: Path | None, triplets: Path | None
) -> dict[str, Any]:
    """Return the arguments for `fit_constraints`. Pairs that have no answer yet are skipped."""
    found = {}
    if pairs is not None:
        cells = _read_columns(pairs, ["first", "second", "similar"])
        cells = cells[cells["similar"].notna()]
        similar = cells.pop("similar").map(lambda cell: str(name_key(cell)).lower())
        for row, cell in similar[~similar.isin(_YES + _NO)].items():
            raise ValueError(f"{pairs}, row {row}, column 'similar': {cell!r} is not yes or no.")
        found["pairs"] = _find_positions(cells, pairs, rows)
        found["similar"] = similar.isin(_YES).to_numpy(bool)
    if triplets is not None:
        cells = _read_columns(triplets, ["anchor", "near", "far"])
        found["triplets"] = _find_positions(cells, triplets, rows)
    return found


def fit_with_constraints(
    model: Any, rows: TrainingRows, beside: dict[str, Any], constraints: dict[str, Any]
) -> None:
    """Fit a posterior to the labelled rows, and then tell it of constraints, which may name any."""
    known, given = rows.y.notna(), {"y": rows.y, "groups": rows.groups} | beside
    given |= {name: cells[known] for name, cells in given.items() if hasattr(cells, "iloc")}
    learner, X = reach_learner(model.fit(rows.X[known], **given), rows.features)
    learner.add_constraints(X, tasks=rows.tasks, **constraints)


def holds_answers(path: Path | None, columns: list[str]) -> bool:
    """Say whether a file is a table with anything in these columns."""
    if path is None or not path.is_file():
        return False
    try:
        table = read_files([path], columns, tasks=())
    except ValueError:
        return False
    return any(table.frame[name].notna().any() for name in map(table.find, columns) if name)


def read_fit_descriptors(path: Path, rows: TrainingRows) -> dict[Any, Array]:
    """Return the descriptor of each task in a training table."""
    if rows.tasks is None:
        raise ValueError("--descriptors describes tasks, so name their column with --task.")
    table = _read_descriptors(path, rows.task_column)
    return {task: find_descriptor(table, task) for task in rows.tasks.dropna().unique().tolist()}


def read_new_descriptors(path: Path, saved: Saved) -> pd.DataFrame:
    """Read descriptors for a fitted model, which knows their values but no column's name."""
    fitted = {it["task"]: it["descriptor"] for it in saved.about["tasks"] if it.get("descriptor")}
    if not fitted:
        raise ValueError("--descriptors needs a model that was fitted with --descriptors.")
    table = _read_descriptors(path, saved.task_column)
    if table.shape[1] != (size := len(next(iter(fitted.values())))):
        raise ValueError(f"The model was fitted with {size} descriptor(s), not {quote(table)}.")
    for (task, old), row in zip(fitted.items(), codes_in(table.index, list(fitted)), strict=True):
        if row >= 0 and not np.allclose(table.iloc[row], old):
            raise ValueError(
                f"{path} describes task {task!r} as {table.iloc[row].tolist()}, but the model was "
                f"fitted with {old}. Keep the columns' order and units."
            )
    return table


def find_descriptor(table: pd.DataFrame, task: Any) -> Array:
    """Return a task's row of a table of descriptors."""
    if (row := codes_in(table.index, [task])[0]) < 0:
        raise ValueError(f"--descriptors has no row for task {task!r}, only {quote(table.index)}.")
    return np.asarray(table.iloc[row])


def _read_descriptors(path: Path, task_column: str | None) -> pd.DataFrame:
    """Read a table whose tasks are named in the model's task column, or else in its first."""
    table = tables.read_data([path], Reading(), [task_column])
    has_column = tables.has_tasks(table, task_column)
    keys = tables.find_listed(table, [str(task_column)]) if has_column else table.named[:1]
    if not (numeric := [name for name in table.named if name not in keys]):
        raise ValueError(f"{path} needs a column of tasks, and at least one of numbers.")
    tasks, cells = tables.read_tasks(table, keys), table.frame[numeric]
    if len(twice := tasks[tasks.duplicated()]):
        raise ValueError(f"{path} has more than one row for task {quote(twice)}.")
    values = tables.make_number_reader(cells, "number").fit_transform(cells)
    return pd.DataFrame(values, tasks.tolist(), numeric)


def _read_columns(path: Path, names: list[str]) -> pd.DataFrame:
    table = tables.read_data([path], Reading(), names)
    return table.frame[table.require(names)].set_axis(names, axis=1)


def _find_positions(cells: pd.DataFrame, path: Path, rows: TrainingRows) -> Array:
    """Return the positions of the rows that cells name: by id, or else by position from 0."""
    if cells.empty:
        raise ValueError(f"{path} has no answered rows.")
    ids = pd.Series(range(len(rows.X))) if rows.ids is None else rows.ids
    if ids.duplicated().any():
        raise ValueError(f"Constraints name rows by id, but {quote(ids[ids.duplicated()])} recurs.")
    positions = codes_in(ids.to_numpy(), cells.to_numpy(object).ravel()).reshape(cells.shape)
    for row, column in np.argwhere(positions < 0)[:1]:
        meant = "position, from 0," if rows.ids is None else repr(ids.name)
        raise ValueError(
            f"{path}, row {cells.index[row]}, column {cells.columns[column]!r}: "
            f"{name_key(cells.iat[row, column])!r} is not the {meant} of a row."
        )
    owners = np.zeros(len(ids)) if rows.tasks is None else rows.tasks.factorize()[0]
    for row, names in cells[np.ptp(owners[positions], axis=1) > 0].iterrows():
        raise ValueError(f"{path}, row {row}: {quote(names)} are in different tasks.")
    say(f"Took {len(cells):,} rows of {path} as constraints.")
    return positions

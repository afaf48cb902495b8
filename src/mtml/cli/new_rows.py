"""Read the rows that a saved model is asked about, and write its answers beside them."""

from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

import mtml
from mtml.cli.flags import Query, Reading
from mtml.cli.tables import (
    find_listed,
    list_named,
    make_encoder_options,
    make_number_reader,
    parse_settings,
    read_data,
    read_tasks,
)
from mtml.cli.terminal import say
from mtml.columns.encoder import columns_of, inputs
from mtml.columns.totals import find_totals
from mtml.compute.arrays import Array
from mtml.core.estimator import last_step
from mtml.core.options import set_everywhere
from mtml.core.tasks import codes_in, name_key
from mtml.core.text import quote
from mtml.io.reading.files import ORIGIN, find_columns, require_columns
from mtml.io.reading.header import UNNAMED, FileTable
from mtml.io.writers import check_output, write_table
from mtml.predictors.several import has_several


class Layout(NamedTuple):
    """The columns of the table that a model was fitted on."""

    features: list[Hashable]  # positions, for a model that was fitted on an array
    named: bool
    task: str | None
    id: str | None
    labels: list[str]


class NewRows(NamedTuple):
    """A table, and those of its rows that a model is to be given."""

    table: FileTable
    used: dict[Hashable, str]  # the table's name for each of the model's columns
    positions: Array  # in the table
    X: pd.DataFrame  # under the model's names, with no task column
    tasks: pd.Series
    shown: tuple[str, ...] = ()  # the features that are written beside the answers

    @property
    def kept(self) -> pd.DataFrame:
        """The table's columns that go into the result."""
        return self.table.frame.drop(
            columns=[it for it in self.used.values() if it not in self.shown]
        )

    def take(self, rows: Any) -> Self:
        """Return some of the rows, by position or by a mask."""
        return self._replace(
            positions=self.positions[rows], X=self.X.iloc[rows], tasks=self.tasks.iloc[rows]
        )

    def for_task(self, task: Hashable) -> Self:
        """Return the rows as all of one task."""
        return self._replace(tasks=pd.Series([task] * len(self.X), self.X.index, object))

    def column(self, name: str | None) -> pd.Series | None:
        """Return the rows' cells in any column of the table, or None if it has no such column."""
        found = None if name is None else find_columns(self.table, [name])[0]
        return None if found is None else self.table.frame[found].iloc[self.positions].rename(name)


def load_model(path: Path, seed: int = 0) -> Any:
    """Load a model, and seed it unless it has a seed."""
    model = mtml.load(path)
    if isinstance(model, Pipeline):
        raise ValueError(
            f"{path} holds a Pipeline. To use it here, put it inside a classifier or a search."
        )
    set_everywhere(
        last_step(getattr(model, "metric_", model)), "random_state", seed, only_unset=True
    )
    return model


def is_automatic(model: Any) -> bool:
    """Say whether a model is one that `mtml fit` gives with no --method."""
    return isinstance(model, mtml.AutoClassifier | mtml.AutoRegressor)


def labels_are_tasks(model: Any) -> bool:
    """Say whether each of a model's tasks is a label column."""
    return len(find_layout(model).labels) > 1 and not has_several(model)


def choose_label(model: Any, name: str | None, flag: str) -> Any:
    """Return the model that one of several numeric labels has from the features alone."""
    if name not in model.estimators_:
        raise ValueError(
            f"This is for one label, so name one of {quote(model.estimators_)} with {flag}."
        )
    return model.separate_estimators_[name]


def find_task(model: Any, name: str | None, flag: str) -> Any:
    """Return the model's task that a flag names. A model of one task needs none named."""
    code = len(model.tasks_) - 1 if name is None else codes_in(model.tasks_, [name])[0]
    if code < 0 or (name is None and code > 0):
        raise ValueError(f"Name one of the model's tasks with {flag}: {quote(model.tasks_)}.")
    return model.tasks_.tolist()[code]


def list_tasks(model: Any) -> list[str]:
    """Return a model's tasks as the names of files or sheets would spell them."""
    return [str(name_key(task)) for task in model.tasks_.tolist()]


def find_layout(model: Any) -> Layout:
    """Return the columns that a model takes, and those that named and labelled its rows."""
    about, encoder = mtml.describe(model), getattr(model, "encoder_", None)
    columns, task = about["columns"], about["task_column"]
    roles = {} if encoder is None else {**(encoder.columns or {}), **encoder.roles_}
    id_column = next((str(name) for name, role in roles.items() if role == "id"), None)
    if columns is None:
        size = model.n_features_in_
        positions: list[Hashable] = [i for i in range(size) if task is None or i != task % size]
        return Layout(
            positions, False, None, None, list(model.estimators_) if has_several(model) else []
        )
    features = about["features"] if encoder is None else inputs(encoder)
    task = task if task is None or isinstance(task, str) else str(columns[task])
    return Layout(features, True, task, id_column, about["label_columns"])


def read_query(model: Any, query: Query, repeats: int = 1) -> NewRows:
    """Read the table of a command that will write `repeats` lines for each row."""
    if query.as_task is not None and query.task is not None:
        raise ValueError("Give either --task, a column, or --as-task, one task for all rows.")
    if query.unknown == "shared" or model.handle_unknown == "shared":
        for part in (model, last_step(getattr(model, "metric_", model))):
            part.set_params(handle_unknown="shared")
    rows = read_new_rows(model, query.data, query, query.task, query.as_task, "--as-task")
    if query.shown == ["all"] and "all" not in rows.table.frame:
        shown = list(rows.used.values())
    else:  # dates and titles tell rows apart
        columns = [] if getattr(model, "encoder_", None) is None else columns_of(model.encoder_)
        telling = [it.name for it in columns if it.role in ("date", "text") or it.terms is not None]
        shown = find_listed(rows.table, query.shown) + [rows.used[name] for name in telling]
    rows = rows._replace(shown=tuple(shown))
    check_output(rows.kept, query.output, query.as_json, repeats)
    return rows


def read_new_rows(
    model: Any,
    paths: list[Path],
    reading: Reading,
    task_columns: list[str] | None,
    task: Hashable | None,
    flag: str,
) -> NewRows:
    """Read rows whose task is `task`, which is the value of `flag`, or else is in a column."""
    layout = find_layout(model)
    if task is None and not task_columns and layout.task is not None:
        task_columns = [layout.task]
    wanted = [*map(str, layout.features if layout.named else ()), *(task_columns or ())]
    table = read_data(
        paths, reading, wanted, list_tasks(model) if task_columns == [ORIGIN] else None
    )
    if task_columns:
        tasks = read_tasks(table, task_columns, f"Name its task column, or use {flag}.")
    else:
        name = find_task(model, None, flag) if task is None else task
        tasks = pd.Series([name] * len(table.frame), table.frame.index, object)
    used = _match_columns(table, layout, find_listed(table, task_columns))
    X = table.frame[list(used.values())].set_axis(pd.Index(used, tupleize_cols=False), axis=1)
    rows = NewRows(table, used, np.arange(len(X)), X, tasks)
    rows = _apply_reading(model, rows, layout, reading)
    if has_several(model):
        labels = {name: cells for name in layout.labels if (cells := rows.column(name)) is not None}
        rows = rows._replace(X=rows.X.assign(**{name: it.array for name, it in labels.items()}))
    return rows


def hand_over(model: Any, rows: NewRows) -> tuple[pd.DataFrame, pd.Series | None]:
    """Return the X and the `tasks=` of a call. A model with a task column takes its tasks in X."""
    about = mtml.describe(model)
    if (column := about["task_column"]) is None:
        return rows.X, rows.tasks
    names = about["columns"] or list(range(model.n_features_in_))
    position = names.index(column) if isinstance(column, str) else column % len(names)
    X = rows.X.copy()
    X.insert(min(position, X.shape[1]), names[position], rows.tasks.array)
    return X, None


def reach_learner(model: Any, X: pd.DataFrame) -> tuple[Any, Any]:
    """Return the learner inside a neighbour model, and raw columns as that learner takes them."""
    if model.encoder_ is not None:
        X = pd.DataFrame(
            model.encoder_.transform(X), columns=model.encoder_.get_feature_names_out()
        )
    if isinstance(metric := model.metric_, Pipeline) and len(metric) > 1:
        return metric[-1], metric[:-1].transform(X)
    return last_step(metric), X


def write_answers(
    rows: NewRows, answers: pd.DataFrame, query: Query, yielding: Collection[str] = ()
) -> None:
    """Write the table's other columns, and beside them the lines that answer each row.

    The index of `answers` holds positions among the rows. A row with no line keeps its place. Of
    two columns with one name the table's gets an underscore, unless the other is `yielding`.
    """
    kept = rows.kept.reset_index(drop=True)
    names = ["index" if UNNAMED.fullmatch(name) else name for name in kept.columns]
    computed = list(answers.columns)
    for place, name in enumerate(computed):
        if name in yielding and name in names:
            computed[place] = _make_distinct(name, names)
            say(f"The table has a column {name!r}, so the computed one is {computed[place]!r}.")
    taken = set(computed)
    for place, name in enumerate(names):
        names[place] = _make_distinct(name, taken)
        taken.add(names[place])
    exact = dict.fromkeys(answers.select_dtypes(["integer", "bool"]), object)  # beside empty lines
    lines = answers.astype(exact).set_axis(rows.positions[answers.index]).set_axis(computed, axis=1)
    write_result(kept.set_axis(names, axis=1).join(lines), query)


def write_result(table: pd.DataFrame, query: Query) -> None:
    """Write a table where the flags say."""
    write_table(table, query.output, query.as_json)
    if query.output is not None:
        say(f"Wrote {query.output}.")


def _make_distinct(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _match_columns(table: FileTable, layout: Layout, tasks: list[str]) -> dict[Hashable, str]:
    """Return the table's name for each of a model's columns: by name, or else by position."""
    if layout.named:
        names = require_columns(table, list(map(str, layout.features)))
        return dict(zip(layout.features, names, strict=True))
    names, size = [name for name in list_named(table) if name not in tasks], len(layout.features)
    matrix = [f"X{position}" for position in range(size)]  # as in an .npz file
    if set(matrix) <= set(names) and f"X{size}" not in names:
        names = matrix
    if len(names) != size:
        raise ValueError(
            f"The model has no column names, so {table.source} must have just its {size} features, "
            f"in order, and any --task column. It has {len(names)}: {quote(names)}."
        )
    return dict(zip(layout.features, names, strict=True))


def _apply_reading(model: Any, rows: NewRows, layout: Layout, reading: Reading) -> NewRows:
    """Give the model's encoder what the flags state, and leave out the rows that they say to."""
    encoder = getattr(model, "encoder_", None)
    options, others = parse_settings(reading.settings)
    if others:
        raise ValueError(
            f"A fitted model takes only a TableEncoder's options, not {quote(others)}."
        )
    names = [*layout.features, *layout.labels, *filter(None, [layout.task])]
    options |= make_encoder_options(reading, names, getattr(encoder, "missing_codes", None))
    if reading.missing in ("drop", "fill"):
        options.setdefault("recoded", "missing")
        if model.handle_unknown != "shared":
            rows = _leave_out(rows, rows.tasks.isna().to_numpy(), "with no task")
    if encoder is None:
        return _read_as_numbers(rows, options, reading.missing)

    if encoder.set_params(**options).drop_totals:
        rows = _leave_out(rows, find_totals(rows.table.frame)[rows.positions], "of totals")
    gaps, keys = encoder.find_gaps(rows.X), pd.Index(inputs(encoder))
    if reading.missing == "drop":
        return _leave_out(rows, gaps.any(axis=1), "with an empty cell")
    for key in keys[gaps.all(axis=0)] if reading.missing == "fill" else ():
        if key not in encoder.levels_ and rows.X[key].nunique() > 1:
            raise ValueError(
                f"No cell of column {rows.used[key]!r} can be read, so it is not filled. Check how "
                "they are written."
            )
    if encoder.missing != "error" and gaps.any():
        where = quote(rows.used[key] for key in keys[gaps.any(axis=0)])
        say(f"{gaps.sum():,} cell(s) are empty, or hold what the fit never saw, in {where}.")
    return rows


def _read_as_numbers(rows: NewRows, options: dict[str, Any], missing: str | None) -> NewRows:
    """Turn cells into numbers, for a model that has no encoder."""
    if missing == "fill":
        raise ValueError("--missing fill needs a model from `mtml fit`, which stores the medians.")
    reader = make_number_reader(rows.X, "number", options | {"missing": "error"}).fit(rows.X)
    if missing == "drop":
        rows = _leave_out(rows, reader.find_gaps(rows.X).any(axis=1), "with an empty cell")
    return rows._replace(X=pd.DataFrame(reader.transform(rows.X), rows.X.index, rows.X.columns))


def _leave_out(rows: NewRows, marked: Any, which: str) -> NewRows:
    if not marked.any():
        return rows
    if marked.all():
        raise ValueError(f"{rows.table.source} has only rows {which}.")
    say(f"Left out {marked.sum():,} row(s) {which}: {quote(rows.X.index[marked])}.")
    return rows.take(~marked)

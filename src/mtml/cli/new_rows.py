"""Read the rows that a saved model is given, and write its answers beside them."""

from collections.abc import Callable, Collection, Hashable
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from mtml.cli import tables
from mtml.cli.flags import Query, Reading
from mtml.cli.saved import Saved, reach_learner
from mtml.cli.terminal import say
from mtml.columns.encoder import TableEncoder, columns_of, inputs
from mtml.columns.reader import typed_if_plain
from mtml.columns.totals import find_totals
from mtml.compute.arrays import Array
from mtml.core.text import quote
from mtml.io.reading.files import ORIGIN
from mtml.io.reading.table import UNNAMED, FileTable
from mtml.io.writers import check_output, write_table


class NewRows(NamedTuple):
    """A table, and those of its rows that a model is to be given."""

    saved: Saved
    table: FileTable
    used: dict[Hashable, str]  # the table's name for each of the model's columns
    X: pd.DataFrame  # under the model's names and the table's index, with no task column
    tasks: pd.Series

    @property
    def positions(self) -> Array:
        """Where the rows are in the table."""
        return self.table.frame.index.get_indexer(self.X.index)

    def take(self, rows: Any) -> Self:
        """Return some of the rows, by position or by a mask."""
        return self._replace(X=self.X.iloc[rows], tasks=self.tasks.iloc[rows])

    def column(self, name: str | None) -> Any:
        """Return the rows' cells in any column of the table, or None if it has no such column."""
        found = None if name is None else self.table.find(name)
        return None if found is None else self.table.frame[found].loc[self.X.index].rename(name)

    def ask(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call a method of the model on the rows. A model with a task column has its tasks in X."""
        if (place := self.saved.task_place) is None:
            return method(self.X, *args, tasks=self.tasks, **options)
        X = self.X.copy()
        X.insert(min(place, X.shape[1]), self.saved.columns[place], self.tasks.array)
        return method(X, *args, **options)

    def ask_learner(self, method: str, *args: Any) -> Any:
        """Call a method of the model by name or, if it has none such, of the learner inside it."""
        if hasattr(self.saved.model, method):
            return self.ask(getattr(self.saved.model, method), *args)
        learner, X = reach_learner(self.saved.model, self.X)
        return getattr(learner, method)(X, *args, tasks=self.tasks)

    def copied(self, query: Query) -> pd.DataFrame:
        """Return the table's columns that go into the result. Dates and titles tell rows apart."""
        if query.keep_columns == ["all"] and "all" not in self.table.frame:
            return self.table.frame
        columns = [] if self.saved.encoder is None else columns_of(self.saved.encoder)
        kept = [self.used[it.name] for it in columns if it.role in ("date", "text") or it.terms]
        kept += tables.find_listed(self.table, query.keep_columns)
        return self.table.frame.drop(columns=[it for it in self.used.values() if it not in kept])

    def write(self, answers: pd.DataFrame, query: Query, yielding: tuple[str, ...] = ()) -> None:
        """Write the table's other columns, and beside them the lines that answer each row.

        The index of `answers` holds positions among the rows. A row with no line keeps its place.
        Of two columns with one name the table's gets an underscore, unless it ends in `yielding`.
        """
        kept = self.copied(query).reset_index(drop=True)
        names = ["index" if UNNAMED.fullmatch(name) else name for name in kept]
        for name in [name for name in answers if name.endswith(yielding) and name in names]:
            answers = answers.rename(columns={name: (other := _make_distinct(name, names))})
            say(f"The table has a column {name!r}, so the computed one is {other!r}.")
        taken = set(answers)
        for place, name in enumerate(names):
            names[place] = _make_distinct(name, taken)
            taken.add(names[place])
        lines = answers.set_axis(self.positions[answers.index])
        if not lines.index.unique().equals(kept.index):
            exact = dict.fromkeys(lines.select_dtypes(["integer", "bool"]), object)  # beside gaps
            lines = kept[[]].join(lines.astype(exact))
        kept = kept.set_axis(names, axis=1).take(lines.index)
        write_result(pd.concat([kept, lines], axis=1), query)


def read_query(saved: Saved, query: Query, repeats: int = 1) -> NewRows:
    """Read the table of a command that will write `repeats` lines for each row."""
    if query.as_task is not None and query.task is not None:
        raise ValueError("Give either --task, a column, or --as-task, one task for all rows.")
    rows = read_new_rows(saved, query.data, query, query.task, query.as_task, "--as-task")
    check_output(rows.copied(query), query.output, query.as_json, repeats)
    return rows


def read_new_rows(
    saved: Saved,
    paths: list[Path],
    reading: Reading,
    task_columns: list[str] | None,
    task: Hashable | None,
    flag: str,
) -> NewRows:
    """Read rows whose task is `task`, which is the value of `flag`, or else is in a column."""
    if task is None and not task_columns and saved.task_column is not None:
        task_columns = [saved.task_column]
    wanted = [*map(str, saved.features if saved.is_named else ()), *(task_columns or ())]
    files = saved.name_files() if task_columns == [ORIGIN] else None
    table = tables.read_data(paths, reading, wanted, files)
    if task_columns:
        tasks = tables.read_tasks(table, task_columns, f"Name its task column, or use {flag}.")
    else:
        name = saved.find_task(None, flag) if task is None else task
        tasks = pd.Series([name] * len(table.frame), table.frame.index, object)
    names = _match_columns(saved, table, tables.find_listed(table, task_columns))
    X = table.frame[names].set_axis(pd.Index(saved.features, tupleize_cols=False), axis=1)
    rows = NewRows(saved, table, dict(zip(saved.features, names, strict=True)), X, tasks)
    rows = _apply_reading(rows, reading)
    known = [name for name in saved.labels if saved.has_several and table.find(name)]
    return rows._replace(X=rows.X.assign(**{name: rows.column(name) for name in known}))


def write_result(table: pd.DataFrame, query: Query) -> None:
    """Write a table where the flags say."""
    write_table(table, query.output, query.as_json)
    if query.output is not None:
        say(f"Wrote {query.output}.")


def _make_distinct(name: str, taken: Collection[str]) -> str:
    return _make_distinct(f"{name}_", taken) if name in taken else name


def _match_columns(saved: Saved, table: FileTable, tasks: list[str]) -> list[str]:
    """Return the table's name for each of a model's columns: by name, or else by position."""
    if saved.is_named:
        advice = "Add what is lacking, with empty cells if need be, or fit again with --ignore."
        return table.require(list(map(str, saved.features)), advice)
    names, size = [name for name in table.named if name not in tasks], len(saved.features)
    matrix = [f"X{position}" for position in range(size)]  # as in an .npz file
    if set(matrix) <= set(names) and f"X{size}" not in names:
        return matrix
    if len(names) != size:
        raise ValueError(
            f"The model has no column names, so {table.source} must have just its {size} columns, "
            f"in order, and any --task column. It has {len(names)}: {quote(names)}."
        )
    return names


def _apply_reading(rows: NewRows, reading: Reading) -> NewRows:
    """Give the model's encoder what the flags state, and leave out the rows that they say to."""
    saved, encoder = rows.saved, rows.saved.encoder
    if others := tables.model_options(reading):
        raise ValueError(f"A fitted model takes only the options of reading, not {quote(others)}.")
    names = [*saved.features, *saved.labels, *filter(None, [saved.task_column])]
    options = tables.encoder_options(reading, names, getattr(encoder, "missing_codes", None))
    if reading.missing in ("drop", "fill"):
        options.setdefault("recoded", "missing")
        if saved.model.handle_unknown != "shared":
            rows = _leave_out(rows, rows.tasks.isna().to_numpy(), "with no task")
    if encoder is None:  # the model takes only numbers
        if reading.missing == "fill":
            raise ValueError("--missing fill needs a model from `mtml fit`, which has the medians.")
        options["missing"] = "error"
        rows = rows if options.get("decimal") else rows._replace(X=typed_if_plain(rows.X))
        encoder = tables.make_number_reader(rows.X, "number", **options).fit(rows.X)
    elif encoder.set_params(**options).drop_totals:
        rows = _leave_out(rows, find_totals(rows.table.frame)[rows.positions], "of totals")
    if reading.missing == "drop" or encoder.missing != "error":  # else the encoder refuses any
        rows = _handle_gaps(rows, encoder, reading.missing)
    if saved.encoder is None:
        return rows._replace(
            X=pd.DataFrame(encoder.transform(rows.X), rows.X.index, rows.X.columns)
        )
    return rows


def _handle_gaps(rows: NewRows, encoder: TableEncoder, missing: str | None) -> NewRows:
    """Leave out the rows that have gaps, or say where those are."""
    gaps, keys = encoder.find_gaps(rows.X), pd.Index(inputs(encoder))
    for key in keys[gaps.all(axis=0)] if missing == "fill" else ():
        if key not in encoder.levels_ and rows.X[key].nunique() > 1:
            raise ValueError(f"No cell of {rows.used[key]!r} can be read, so none is filled.")
    if missing == "drop":
        return _leave_out(rows, gaps.any(axis=1), "with an empty cell")
    blank = rows.X[keys].isna().to_numpy()
    kinds = {"are empty": blank, "hold an unseen value or a code, and count as empty": ~blank}
    for what, marked in kinds.items():
        if (cells := gaps & marked).any():
            where = quote(rows.used[key] for key in keys[cells.any(axis=0)])
            say(f"{cells.sum():,} cell(s) {what}, in {where}.")
    return rows


def _leave_out(rows: NewRows, marked: Any, which: str) -> NewRows:
    if marked.all():
        raise ValueError(f"{rows.table.source} has only rows {which}.")
    if marked.any():
        say(f"Left out {marked.sum():,} row(s) {which}: {quote(rows.X.index[marked])}.")
    return rows.take(~marked) if marked.any() else rows

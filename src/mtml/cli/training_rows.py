"""Split a table into what a fit takes: features, labels, tasks, groups and ids."""

from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

import mtml
from mtml.cli.flags import Columns, Reading
from mtml.cli.tables import (
    empty_coded_labels,
    find_listed,
    list_named,
    make_encoder_options,
    read_data,
    read_tasks,
)
from mtml.cli.terminal import say
from mtml.columns.targets import as_integers, is_measurement
from mtml.columns.totals import find_totals
from mtml.core.text import quote
from mtml.io.reading.files import ORIGIN
from mtml.io.reading.header import FileTable

_MOST_LEVELS = 1000


class TrainingRows(NamedTuple):
    """The arguments of a fit, with their cells as the file has them."""

    X: pd.DataFrame  # with the task column, if the tasks have one
    labels: pd.DataFrame
    y: pd.Series | pd.DataFrame | None
    tasks: pd.Series | None
    groups: pd.Series | None
    ids: pd.Series | None
    task_column: str | None
    encoder: mtml.TableEncoder  # unfitted, with all that the flags state
    is_number: bool

    @property
    def features(self) -> pd.DataFrame:
        """X without the task column."""
        return self.X if self.task_column is None else self.X.drop(columns=self.task_column)

    @property
    def tasks_beside(self) -> pd.Series | None:
        """The `tasks=` to give beside X."""
        return self.tasks if self.task_column is None else None


def read_training_rows(
    paths: list[Path],
    columns: Columns,
    reading: Reading,
    settings: dict[str, Any],
    target: str | None,
    joint: bool = False,
) -> TrainingRows:
    """Read a training table. `settings` are options for its encoder.

    Several labels each become a task, unless they are numbers and are to be `joint` targets.
    """
    labels = columns.labels or []
    lists = labels, columns.task, columns.ids, columns.ignored, columns.one_hot, columns.features
    files_are_tasks = not columns.task and len(labels) == 1 and "," not in labels[0]
    wanted = [columns.group, *(name for names in lists for name in names or ())]
    table = read_data(paths, reading, wanted, () if files_are_tasks else None)
    frame, task_names = table.frame, columns.task
    if files_are_tasks and ORIGIN in frame:
        task_names = [ORIGIN]
        say("Each file or sheet is a task. --task names a column instead, and --sheet one sheet.")
    roles, features = _assign_roles(table, columns, task_names)
    if not isinstance(stated := settings.get("columns", {}), dict):
        raise ValueError(f'--set columns takes JSON, such as {{"zip": "id"}}; got {stated!r}.')
    options = make_encoder_options(reading, frame.columns, settings.get("missing_codes"))
    if columns.text_encoder is not None:
        options["text_encoder"] = columns.text_encoder
    encoder = mtml.TableEncoder().set_params(**settings | options | {"columns": roles | stated})

    tasks = as_integers(read_tasks(table, task_names)) if task_names else None
    X = frame if tasks is None else frame.assign(**{tasks.name: tasks})
    X = X[[name for name in X if name in features or (tasks is not None and name == tasks.name)]]
    answers = frame[find_listed(table, labels)]
    is_number = _is_number(answers, target)
    if not is_number:
        answers = answers.apply(as_integers)
    groups = frame[find_listed(table, [columns.group])[0]] if columns.group else None
    y = answers.iloc[:, 0] if labels else None
    task_column = None if tasks is None else tasks.name
    rows = TrainingRows(X, answers, y, tasks, groups, None, task_column, encoder, is_number)
    rows = rows._replace(ids=_find_ids(frame, rows))
    if joint and is_number and answers.shape[1] > 1:
        return rows._replace(y=answers)
    return _stack_labels(rows, find_totals(frame)) if answers.shape[1] > 1 else rows


def _assign_roles(
    table: FileTable, columns: Columns, task_names: list[str] | None
) -> tuple[dict[Hashable, Any], set[str]]:
    """Return the roles that the flags give, and the columns that features may come from."""
    given = {
        "label": columns.labels,
        "id": columns.ids,
        "ignore": columns.ignored,
        "category": columns.one_hot,
        "number": columns.features,
    }
    found = {role: find_listed(table, names) for role, names in given.items()}
    group = find_listed(table, [columns.group] if columns.group else None)
    named = [name for names in found.values() for name in names] + find_listed(table, task_names)
    named += [name for name in group if name not in found["id"]]
    if twice := [name for name, count in Counter(named).items() if count > 1]:
        raise ValueError(f"Column {quote(twice)} is given more than one role.")
    free = found["number"] or set(list_named(table)).difference(named)
    features = {*free, *found["category"]}
    if not features:
        raise ValueError(
            f"{table.source} has no feature columns. Read as {table.form}, it has "
            f"{quote(table.frame.columns)}."
        )
    for name in found["category"]:
        if (count := table.frame[name].nunique()) > _MOST_LEVELS:
            raise ValueError(
                f"Column {name!r} has {count:,} values; --one-hot takes {_MOST_LEVELS:,}."
            )
    if unused := table.frame.columns.difference([*named, *features], sort=False).tolist():
        say(f"Not used as features: {quote(unused)}.")
    return {name: role for role, names in found.items() for name in names}, features


def _is_number(labels: pd.DataFrame, target: str | None) -> bool:
    if target is not None:
        return target == "number"
    amounts = [name for name, cells in labels.items() if is_measurement(cells)]
    if 0 < len(amounts) < labels.shape[1]:
        raise ValueError(
            f"Column {quote(amounts)} holds amounts, and the other --label columns hold classes. "
            "Fit them apart, or choose one kind with --target."
        )
    return bool(amounts)


def _find_ids(frame: pd.DataFrame, rows: TrainingRows) -> pd.Series | None:
    """Return the first column that is stated to hold ids, or else that the encoder finds to."""
    roles = rows.encoder.columns or {}
    if (name := next((name for name in frame if roles.get(name) == "id"), None)) is not None:
        return frame[name]
    roles = (
        clone(rows.encoder).set_params(missing="fill", invalid="missing").fit(rows.features).roles_
    )
    if (name := next((name for name in frame if roles.get(name) == "id"), None)) is None:
        return None
    say(f"Rows are named by {name!r}; --id chooses another column.")
    return frame[name]


def _stack_labels(rows: TrainingRows, totals: Any) -> TrainingRows:
    """Make a task of each label column."""
    if rows.tasks is not None:
        raise ValueError("With several --label columns each is a task, so leave --task out.")
    labels = rows.labels
    if rows.encoder.drop_totals and totals.any():  # once stacked, it would no longer add up
        say(f"Left out the totals in row {quote(labels.index[totals])}.")
        labels = labels.mask(np.broadcast_to(totals[:, None], labels.shape))
    X, y, tasks, sources = mtml.stack_labels(rows.X, empty_coded_labels(labels, rows.encoder))
    X = X.set_axis(X.index.astype(str) + " for " + pd.Index(tasks))  # as messages name a row

    def repeat(cells: pd.Series | None) -> pd.Series:
        return (pd.Series(sources) if cells is None else cells.iloc[sources]).set_axis(X.index)

    return rows._replace(
        X=X,
        y=pd.Series(y, X.index, name=", ".join(labels)),
        tasks=pd.Series(tasks, X.index),
        groups=repeat(rows.groups),
        ids=repeat(rows.ids),
    )

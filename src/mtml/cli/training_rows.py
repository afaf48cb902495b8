"""Split a table into what a fit takes: features, labels, tasks, groups and ids."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import mtml
from mtml.cli import tables
from mtml.cli.flags import Training
from mtml.cli.terminal import say
from mtml.columns.targets import as_integers, is_measurement
from mtml.columns.totals import find_totals
from mtml.core.text import quote
from mtml.io.reading.files import ORIGIN
from mtml.io.reading.table import FileTable

_MOST_LEVELS = 1000


class TrainingRows:
    """The arguments of a fit, with their cells as the file has them, and an unfitted encoder.

    `target` is "classes", "number" or None. Several labels each become a task, unless they are
    numbers and are to be `joint` targets.
    """

    def __init__(self, flags: Training, target: str | None, joint: bool = False) -> None:
        labels, task_names, group = flags.label or [], flags.task, getattr(flags, "group", None)
        lists = labels, task_names, flags.id, flags.ignore, flags.one_hot, flags.features
        files_are_tasks = not task_names and len(labels) == 1 and "," not in labels[0]
        wanted = [group, *(name for names in lists for name in names or ())]
        table = tables.read_data(flags.data, flags, wanted, () if files_are_tasks else None)
        frame = table.frame
        if files_are_tasks and ORIGIN in frame:
            task_names = [ORIGIN]
            say("Each file or sheet is a task. --task names a column instead, --sheet one sheet.")
        self.groups = frame[tables.find_listed(table, [group])[0]] if group else None
        roles, features = _assign_roles(table, flags, task_names, self.groups)
        self.encoder = _make_encoder(flags, frame, roles)

        self.tasks, self.task_column = None, None
        if task_names:
            self.tasks = as_integers(tables.read_tasks(table, task_names))
            self.task_column = self.tasks.name
        X = frame if self.tasks is None else frame.assign(**{self.tasks.name: self.tasks})
        self.X = X[[name for name in X if name in features or name == self.task_column]]
        self.labels = frame[tables.find_listed(table, labels)]
        self.is_number = _is_number(self.labels) if target is None else target == "number"
        if not self.is_number:
            self.labels = self.labels.apply(as_integers)
        self.y: Any = self.labels.squeeze(axis=1) if labels else None
        self.ids = self._find_ids(frame)
        self.is_stacked = self.labels.shape[1] > 1 and not (joint and self.is_number)
        if self.is_stacked:
            self._stack_labels(find_totals(frame))

    @property
    def features(self) -> pd.DataFrame:
        """X without the task column."""
        return self.X if self.task_column is None else self.X.drop(columns=self.task_column)

    def _find_ids(self, frame: pd.DataFrame) -> Any:
        """Return the first column that is stated to hold ids, or else that the encoder finds to."""
        if stated := [name for name in frame if (self.encoder.columns or {}).get(name) == "id"]:
            return frame[stated[0]]
        trial = clone(self.encoder).set_params(missing="fill", invalid="missing").fit(self.features)
        if found := [name for name in frame if trial.roles_.get(name) == "id"]:
            say(f"Rows are named by {found[0]!r}; --id chooses another column.")
            return frame[found[0]]
        return None

    def _stack_labels(self, totals: Any) -> None:
        """Make a task of each label column."""
        if self.tasks is not None:
            raise ValueError("With several --label columns each is a task, so leave --task out.")
        labels = self.labels
        if self.encoder.drop_totals and totals.any():  # once stacked, it would no longer add up
            say(f"Left out the totals in row {quote(labels.index[totals])}.")
            labels = labels.mask(np.broadcast_to(totals[:, None], labels.shape))
        X, y, tasks, sources = tables.stack_labels(self.X, labels, self.encoder)
        index = X.index.astype(str) + " for " + pd.Index(tasks)  # as messages name a row
        self.X, self.tasks = X.set_axis(index), pd.Series(tasks, index)
        self.y = pd.Series(y, index, name=", ".join(labels))
        self.groups, self.ids = (
            (pd.Series(sources) if cells is None else cells.iloc[sources]).set_axis(index)
            for cells in (self.groups, self.ids)
        )


def _assign_roles(
    table: FileTable, flags: Training, task_names: list[str] | None, groups: pd.Series | None
) -> tuple[dict[str, str], set[str]]:
    """Return the roles that the flags give, and the columns that features may come from."""
    given = {"label": flags.label, "id": flags.id, "ignore": flags.ignore}
    given |= {"category": flags.one_hot, "number": flags.features}
    found = {role: tables.find_listed(table, names) for role, names in given.items()}
    named = [name for names in found.values() for name in names]
    named += tables.find_listed(table, task_names)
    if groups is not None and groups.name not in found["id"]:
        named.append(groups.name)
    if twice := [name for name, count in Counter(named).items() if count > 1]:
        raise ValueError(f"Column {quote(twice)} is given more than one role.")
    features = {*(found["number"] or set(table.named).difference(named)), *found["category"]}
    if not features:
        raise ValueError(f"{table.source} has no column left to learn from. {table.contents}")
    for name in found["category"]:
        if (n := table.frame[name].nunique()) > _MOST_LEVELS:
            raise ValueError(f"Column {name!r} has {n:,} values; --one-hot takes {_MOST_LEVELS:,}.")
    if unused := table.frame.columns.difference([*named, *features], sort=False).tolist():
        say(f"Not used: {quote(unused)}.")
    return {name: role for role, names in found.items() for name in names}, features


def _make_encoder(flags: Training, frame: pd.DataFrame, roles: dict[str, str]) -> mtml.TableEncoder:
    options = tables.encoder_options(flags, frame.columns)
    if not isinstance(stated := options.get("columns", {}), dict):
        raise ValueError(f'--set columns takes JSON, such as {{"zip": "id"}}; got {stated!r}.')
    if (name := getattr(flags, "text_encoder", None)) is not None:
        options["text_encoder"] = name
    return mtml.TableEncoder().set_params(**options | {"columns": roles | stated})


def _is_number(labels: pd.DataFrame) -> bool:
    amounts = [name for name, cells in labels.items() if is_measurement(cells)]
    if 0 < len(amounts) < labels.shape[1]:
        raise ValueError(
            f"Column {quote(amounts)} holds amounts, and the other --label columns hold classes. "
            "Fit them apart, or choose one kind with --target."
        )
    return bool(amounts)

"""Feed a table to a saved model, a chunk at a time and in the columns that it needs."""

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

import mtml
from mtml.cli.flags import Query, Reading
from mtml.cli.terminal import say
from mtml.columns.codes import codes_of
from mtml.columns.encoder import inputs
from mtml.columns.levels import as_text, by_any_spelling
from mtml.compute.arrays import Array, Table
from mtml.core.estimator import last_step
from mtml.core.options import set_everywhere
from mtml.core.text import quote
from mtml.io.cells import texts
from mtml.io.combining import JOINT, ORIGIN, open_tables, with_joint_column
from mtml.io.layout import Part, read_parts, refuse_empty
from mtml.io.missing_codes import stated_codes, with_codes_emptied
from mtml.io.names import as_names
from mtml.io.numbers import NumberReader
from mtml.io.sources import Source
from mtml.io.spellings import spelling_hint, with_spellings


def learner_of(model: Any) -> Any:
    """Return the learner inside a model, or the model itself if it is one."""
    return last_step(getattr(model, "metric_", model))


def features(model: Any, X: Table) -> Table:
    """Return raw columns as the learner inside a model takes them."""
    if (encoder := getattr(model, "encoder_", None)) is not None:
        X = pd.DataFrame(encoder.transform(X), columns=encoder.get_feature_names_out(), copy=False)
    metric = getattr(model, "metric_", None)
    return metric[:-1].transform(X) if isinstance(metric, Pipeline) and len(metric) > 1 else X


class Server:
    """A model from a file, with the columns that it needs.

    `keys` are the model's names or positions for them, and `inputs` their names in a table.
    """

    def __init__(self, path: Path, seed: int = 0) -> None:
        self.model = mtml.load(path)
        if isinstance(self.model, Pipeline):
            raise ValueError(
                f"{path} holds a Pipeline. For the command line, put it inside a classifier or a "
                "search."
            )
        self.learner = set_everywhere(learner_of(self.model), "random_state", seed, only_unset=True)
        self.about = mtml.describe(self.model)
        self.encoder = getattr(self.model, "encoder_", None)
        columns, task = self.about["columns"], self.about["task_column"]
        self.task_column = None
        if columns is not None and task is not None:
            self.task_column = task if isinstance(task, str) else str(columns[task])
        self.automatic = isinstance(self.model, mtml.AutoClassifier | mtml.AutoRegressor)
        roles = (
            {} if self.encoder is None else {**(self.encoder.columns or {}), **self.encoder.roles_}
        )
        self.id_column = next((str(name) for name, role in roles.items() if role == "id"), None)
        self.keys: list[Hashable]
        if columns is None:  # a model that was fitted on an array has only positions
            size = self.model.n_features_in_
            self.keys = [i for i in range(size) if task is None or i != task % size]
            if self.encoder is not None and not self.automatic:
                self.keys = list(self.encoder.roles_)
        else:
            self.keys = self.about["features"] if self.encoder is None else inputs(self.encoder)
        self.inputs = [] if columns is None else [str(name) for name in self.keys]
        tasks = {as_text(task): task for task in self.model.tasks_.tolist()}
        self._task_names, self._tasks = list(tasks), by_any_spelling(tasks)

    def task(self, name: str | None, flag: str | None = None) -> Any:
        """Return the model's task that is written so, or None; or blame the flag that named it."""
        if name is None and len(self.model.tasks_) == 1:
            return self.model.tasks_.tolist()[0]
        if name not in self._tasks and flag is not None:
            raise ValueError(
                f"Name one of the model's tasks with {flag}: {quote(self.model.tasks_)}."
            )
        return self._tasks.get(str(name))

    @property
    def task_columns(self) -> list[str]:
        """The model's task column, if it has one."""
        return [] if self.task_column is None else [self.task_column]

    def open(
        self, paths: list[Path], reading: Reading, tasks: list[str]
    ) -> tuple[Source, Iterator[Part], str | None]:
        """Open tables as one, and say what is read. Also return the name of its task column.

        A task column that the table lacks is derived as it was at fit.
        """
        source = self.source(paths, reading, tasks)
        if len(tasks) == 1 and source.find(tasks[0]) is None:
            columns = tasks[0].replace(JOINT, ",").split(",")
            tasks = tasks if None in source.find_all(columns) else columns
        skipped = source.find_all(tasks)
        if not self.inputs:
            self.inputs = [name for i, name in enumerate(source.names) if name and i not in skipped]
            size = len(self.keys)
            matrix = {f"X{i}" for i in range(size)}  # as in an .npz file
            if matrix <= set(self.inputs) and f"X{size}" not in self.inputs:
                self.inputs = [name for name in self.inputs if name in matrix]
            if len(self.inputs) != size:
                raise ValueError(
                    f"The model has no column names, so {source.path} must have just its {size} "
                    f"features, in order, and any --task column. It has {len(self.inputs)}: "
                    f"{quote(self.inputs)}."
                )
        say(f"Reading {source.path} ({source.description}).")
        names = dict(zip(self.keys, self.inputs, strict=True))
        codes = self._codes(source, reading, names)
        source = with_codes_emptied(source, reading.format, codes)
        self.n_written = len(source.names)
        if len(tasks) > 1:
            source = with_joint_column(source, source.positions(tasks))
            tasks = source.names[-1:]
        if reading.merge_spellings:
            source = with_spellings(source, self._spellings(source, names, tasks))
        self.numbers = NumberReader(source, reading.decimal)
        fills = self.automatic or (codes and self.encoder is not None)
        missing = reading.missing or (None if fills else "error")
        parts = read_parts(
            self.numbers, names, self.encoder, missing, self.automatic, reading.dates
        )
        parts = self._filled(parts, names) if missing in (None, "fill") else parts
        return source, self._noted(parts), next(iter(tasks), None)

    def source(self, paths: list[Path], reading: Reading, tasks: list[str]) -> Source:
        """Open tables as one, with their cells as they are written."""
        wanted = [*self.inputs, *(part for name in tasks for part in name.split(JOINT))]
        return open_tables(
            paths, reading.format, wanted, self._tasks if tasks == [ORIGIN] else None
        )

    def _spellings(
        self, source: Source, names: dict[Hashable, str], tasks: list[str]
    ) -> dict[int, list[str]]:
        """Return the model's categories, classes and tasks, by their columns' positions."""
        known = {names[key]: levels for key, levels in getattr(self.encoder, "levels_", {}).items()}
        if classes := [*map(as_text, self.about["classes"] or ())]:
            known |= dict.fromkeys(self.about["label_columns"], classes)
        known |= dict.fromkeys(tasks, self._task_names)
        places = zip(source.find_all(known), known.values(), strict=True)
        return {position: values for position, values in places if position is not None}

    def task_hint(self, strangers: list[str]) -> str:
        """Return a sentence on an unknown task that looks like one of the model's, if any does."""
        return spelling_hint(strangers, self._task_names)

    def _noted(self, parts: Iterator[Part]) -> Iterator[Part]:
        yield from parts
        say(*self.numbers.source.notes, *self.numbers.notes)

    def _codes(
        self, source: Source, reading: Reading, names: dict[Hashable, str]
    ) -> dict[int, list[Any]]:
        """Return each column's codes for a missing value: the model's, and those of the flags."""
        codes = stated_codes(source, reading.format, source.positions(self.inputs))
        stored = getattr(self.encoder, "missing_codes", None)
        labels = {name: name for name in self.about["label_columns"] if isinstance(stored, dict)}
        names = names | labels
        for key, position in zip(names, source.find_all(names.values()), strict=True):
            if position is not None and (known := codes_of(stored, key)):
                codes.setdefault(position, []).extend(known)
        return codes

    def _filled(self, parts: Iterator[Part], names: dict[Hashable, str]) -> Iterator[Part]:
        """Pass parts on, and then count their empty cells and unseen levels."""
        counts = np.zeros((), int)
        unseen: set[str] = set()
        hint = ""
        for part in parts:
            assert self.encoder is not None  # or there would be no parts
            self.encoder.set_params(missing="fill")
            counts = counts + part.gaps.sum(axis=0)
            for key, gaps in zip(inputs(self.encoder), part.gaps.T, strict=True):
                if key in self.encoder.levels_:
                    strangers = sorted(filter(None, set(part.table[key][gaps])))
                    unseen |= {f"{names[key]}={cell}" for cell in strangers}
                    if strangers and not hint:
                        hint = spelling_hint(strangers, self.encoder.levels_[key])
            yield part
        if self.encoder is not None and counts.any():
            where = np.array([names[key] for key in inputs(self.encoder)])[counts > 0]
            among = (
                f" Among them are values not seen at fit: {quote(sorted(unseen))}."
                if unseen
                else ""
            )
            cells = f"{counts.sum():,} cell{'s' * int(counts.sum() > 1)}"
            say(f"Filled {cells}, in {quote(where)}.{among}{hint}")

    def call(self, method: str, X: pd.DataFrame, tasks: Any, **options: Any) -> Any:
        """Call a method of the model, or else of its learner, on the columns that were read."""
        if not hasattr(self.model, method):
            return getattr(self.learner, method)(features(self.model, X), tasks=tasks, **options)
        if (column := self.about["task_column"]) is None:
            return getattr(self.model, method)(X, tasks=tasks, **options)
        names = self.about["columns"] or list(range(self.model.n_features_in_))
        position = names.index(column) if isinstance(column, str) else column % len(names)
        X = X.copy(deep=False)
        X.insert(min(position, X.shape[1]), names[position], tasks)
        return getattr(self.model, method)(X, **options)

    def rows(self, query: Query) -> tuple[Source, Iterator[tuple[Part, Array]]]:
        """Open a table, and return its parts with each row's task."""
        if query.as_task is not None and query.task is not None:
            raise ValueError("Give either --task, a column, or --as-task, one task for all rows.")
        if query.unknown == "shared" or self.about["handle_unknown"] == "shared":
            for model in (self.model, self.learner):
                model.set_params(handle_unknown="shared")
        source, parts, column = self.open(query.data, query, self.task_columns_for(query))
        if column is not None:
            position = source.position(column, "Name another with --task, or use --as-task.")
            return source, ((part, self._tasks_in(source, part, position, query)) for part in parts)
        task = np.empty(1, object)
        if query.as_task is None:
            task[0] = self.task(None, "--as-task, or a column with --task")
        else:
            task[0] = self._known(query.as_task, f"Task {query.as_task!r}")
        return source, ((part, task.repeat(len(part.table))) for part in parts)

    def task_columns_for(self, query: Query) -> list[str]:
        """Return the columns that name each row's task."""
        return [] if query.as_task is not None else query.task or self.task_columns

    def _known(self, name: str, which: str) -> Any:
        if name not in self._tasks and self.model.handle_unknown != "shared":
            raise ValueError(
                f"{which} is not among the model's. "
                "Use --unknown shared, or `mtml add-task`."
                + " --as-task says which it is." * (self.task_column == ORIGIN)
                + self.task_hint([name])
            )
        return self._tasks.get(name, name)

    def _tasks_in(self, source: Source, part: Part, position: int, query: Query) -> Array:
        cells, lines = as_names(texts(part.chunk.columns[position])), part.chunk.lines
        empty = cells == ""
        if empty.any() and query.missing not in ("drop", "fill"):
            raise refuse_empty(source, lines[empty], source.names[position])
        part.usable[empty] = False
        names, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
        tasks = (
            name and self._known(name, f"{source.place(line)}: task {name!r}")
            for name, line in zip(names.tolist(), lines[first], strict=True)
        )
        return np.fromiter(tasks, object, len(names))[inverse]

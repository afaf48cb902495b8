"""Build learners and neighbour models from flags, and lay tables out for them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from mtml.cli.descriptors import descriptors_to_fit
from mtml.cli.flags import Columns, Reading, UngroupedColumns
from mtml.cli.serving import features, learner_of
from mtml.cli.terminal import say, wants_progress
from mtml.compute.arrays import Array
from mtml.core.text import quote
from mtml.io.constraint_table import read_constraint_table
from mtml.io.training_table import TrainingTable, read_training_table
from mtml.learners.catalog import methods

_CLASSIFIER_OPTIONS = ("n_neighbors", "borrow_neighbors", "weights", "handle_unknown")


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Read NAME=VALUE, where a value is JSON, Python's True, False or None, or else plain text."""
    found = {}
    for setting in settings or ():
        name, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE; got {setting!r}.")
        try:
            value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            value = text
        found[name.strip().replace("-", "_")] = value
    return found


def with_keys_of(option: Any, values: Array | None) -> Any:
    """Give a mapping these tasks or classes as keys: JSON's are text, and they may be numbers."""
    if not isinstance(option, dict) or values is None:
        return option
    by_text = {str(value): value for value in set(values.tolist())}
    return {by_text.get(key, key): weight for key, weight in option.items()}


def make_learner(
    method: str, options: dict[str, Any], seed: int, jobs: int, tasks: Array | None
) -> Any:
    """Return the learner for `--method`, with the options of `--set`."""
    offered = methods()
    if method not in offered:
        raise ValueError(f"--method must be one of {', '.join(sorted(offered))}; got {method!r}.")
    kind, multitask = offered[method]
    learner = kind()
    known = set(learner.get_params()) - {"task_column"}
    if "n_components" in set(options) - known:
        raise ValueError(f"--method {method} has no rank, so leave --rank out.")
    if unknown := set(options) - known:
        raise ValueError(
            f"--method {method} has no option {quote(sorted(unknown))}. It has "
            f"{', '.join(sorted(known))}."
        )
    options = {name: with_keys_of(value, tasks) for name, value in options.items()}
    usual = {
        "random_state": seed,
        "n_jobs": None if jobs == 1 else jobs,
        "verbose": wants_progress() and multitask,
    }
    learner.set_params(**{name: value for name, value in usual.items() if name in known} | options)
    return learner if multitask else mtml.PerTask(learner, n_jobs=jobs)


def fit_neighbors(
    data: list[Path],
    columns: Columns,
    reading: Reading,
    method: str,
    options: dict[str, Any],
    *,
    standardize: bool,
    pairs: Path | None,
    triplets: Path | None,
    descriptors: Path | None,
    seed: int,
    jobs: int,
) -> Any:
    """Return a neighbour classifier, or a search if there are constraints and no labels."""
    mixed = bool(columns.labels and (pairs or triplets))
    if mixed and method != "bayes":
        raise ValueError("Only --method bayes learns from labels and constraints together.")
    every, y = read_rows(data, columns, reading, keep_unlabelled=mixed)
    constraints = read_constraints(every, pairs, triplets)

    outer = {name: options.pop(name) for name in _CLASSIFIER_OPTIONS if name in options}
    learner = make_learner(method, options, seed, jobs, every.tasks)
    metric = make_pipeline(StandardScaler(), learner) if standardize else learner
    kind = mtml.MultitaskKNeighborsClassifier if columns.labels else mtml.MultitaskNearestNeighbors
    model: Any = kind(
        metric, task_column=every.task_column, encoder=every.encoder, random_state=seed
    )
    model.set_params(**outer)

    rows = every
    if mixed and y is not None:  # rows with no label serve the constraints only
        labelled = np.flatnonzero(pd.notna(y))
        rows, y = some_rows(every, labelled), np.array(y[labelled].tolist())
    X, tasks = with_tasks(rows)
    if columns.labels:
        described = None if descriptors is None else descriptors_to_fit(descriptors, rows)
        model.fit(X, y, tasks=tasks, groups=rows.groups, ids=rows.ids, task_descriptors=described)
    else:
        model.fit_constraints(X, tasks=tasks, ids=rows.ids, **constraints)
    if mixed:
        learner_of(model).add_constraints(
            features(model, every.X), tasks=every.tasks, **constraints
        )
    return model


def read_constraints(
    table: TrainingTable, pairs: Path | None, triplets: Path | None
) -> dict[str, Any]:
    """Return the arguments for `fit_constraints` that two files give, and say what was read."""
    constraints: dict[str, Any] = {}
    for path, are_pairs in ((pairs, True), (triplets, False)):
        if path is not None:
            found, summary = read_constraint_table(
                path, table.ids, table.id_column, table.tasks, pairs=are_pairs
            )
            constraints |= found
            say(summary)
    return constraints


def read_rows(
    paths: list[Path], columns: UngroupedColumns, reading: Reading, keep_unlabelled: bool = False
) -> tuple[TrainingTable, Array | None]:
    """Read a training table and its labels, and say what was read."""
    roles = replace(columns.roles, keep_unlabelled=keep_unlabelled)
    missing = reading.missing or ("fill" if reading.missing_codes else "error")
    table, y = as_tasks(read_training_table(paths, reading.format, roles, missing))
    say(*table.summary)
    return table, y


def as_tasks(table: TrainingTable) -> tuple[TrainingTable, Array | None]:
    """Return a table and its one vector of labels: several label columns become tasks."""
    y = next(iter(table.labels.values()), None)
    if len(table.labels) > 1:
        if table.tasks is not None:
            raise ValueError("With several --label columns each is a task, so leave --task out.")
        _, y, tasks, sources = mtml.stack_labels(table.X, pd.DataFrame(table.labels))
        table = some_rows(table, sources)
        table = table._replace(
            tasks=tasks, groups=sources if table.groups is None else table.groups
        )
    if table.tasks is not None:
        labelled = table.tasks if y is None else table.tasks[pd.notna(y)]
        sizes = pd.Series(labelled).value_counts()
        extent = " to ".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()}))
        table.summary.append(f"{len(sizes)} tasks, with {extent} rows each.")
    return table, y


def some_rows(table: TrainingTable, rows: Array) -> TrainingTable:
    """Return these rows of a table."""
    tasks, groups = (None if v is None else v[rows] for v in (table.tasks, table.groups))
    return table._replace(X=table.X.iloc[rows], tasks=tasks, groups=groups, ids=table.ids[rows])


def with_tasks(table: TrainingTable) -> tuple[pd.DataFrame, Array | None]:
    """Return X with the task column where the file had it, or else X and the tasks."""
    if table.task_column is None:
        return table.X, table.tasks
    X = table.X.copy(deep=False)
    X.insert(table.task_position, table.task_column, table.tasks)
    return X, None

"""Add the tasks or the rows in a table to a saved model."""

from pathlib import Path
from typing import Any

import numpy as np

from mtml.cli.descriptors import Descriptors
from mtml.cli.flags import Reading
from mtml.cli.incoming import as_known, labelled_rows, rows_by_task, typed_task
from mtml.cli.removing import held_ids
from mtml.cli.serving import Server
from mtml.cli.terminal import say
from mtml.columns.levels import as_text
from mtml.compute.arrays import Array
from mtml.core.text import quote
from mtml.io.cells import texts
from mtml.io.layout import Part, join_parts, refuse_empty
from mtml.io.names import as_names
from mtml.io.sources import Source


def add_tasks(
    server: Server, paths: list[Path] | None, name: str | None, labels: list[str], reading: Reading,
    described: Descriptors | None,
) -> None:  # fmt: skip
    """Add every task in a table, or tasks with no rows."""
    known_labels = server.about["label_columns"]
    if not paths:
        _add_empty_tasks(server, name, described)
        return
    columns_are_tasks = len(known_labels) > 1
    if len(labels) > 1 and (name or not columns_are_tasks):
        raise ValueError(
            "Several --label columns need a model that was fitted with several, and no --name."
        )
    source, chunks, column = server.open(paths, reading, [] if name else server.task_columns)
    table = join_parts(source, list(chunks))
    for label in labels:
        source.position(label)  # a column that was asked for must be there

    if columns_are_tasks:
        if not (labels or name):
            raise ValueError("This model's tasks are label columns. Name the new one with --label.")
        for label in labels or [str(name)]:
            answered = as_names(texts(table.chunk.columns[source.position(label)])) != ""
            rows = np.flatnonzero(answered)
            _add_task(server, source, table, rows, name or label, label, reading, described)
        return
    first = next(iter(labels or known_labels), None)
    for task, rows in rows_by_task(source, table, column or server.task_column, name, reading):
        _add_task(server, source, table, rows, task, first, reading, described)


def _add_empty_tasks(server: Server, name: str | None, described: Descriptors | None) -> None:
    if described is None:
        if name is None:
            raise ValueError("add-task needs DATA, or --name for a task with no rows.")
        server.model.add_task(None, task=typed_task(server, name))
        return
    if not (names := [name] if name else [n for n in described.rows if server.task(n) is None]):
        raise ValueError(f"The model already has every task in {described.path}.")
    for task, descriptor in described.of(names).items():
        server.model.add_task(None, task=typed_task(server, task), descriptor=descriptor)
    say(f"Task {quote(names)} has no rows, so its metric comes from its descriptor.")


def add_rows(
    server: Server, paths: list[Path], name: str | None, label: str | None, id_column: str | None,
    reading: Reading, replace: bool | None,
) -> None:  # fmt: skip
    """Add a table's rows to the model's tasks, in place of any that have their ids."""
    model, labels = server.model, server.about["label_columns"]
    source, chunks, column = server.open(paths, reading, [] if name else server.task_columns)
    guessed = id_column is None and server.id_column not in (
        getattr(server.encoder, "columns", None) or ()
    )
    table, id_column = join_parts(source, list(chunks)), id_column or server.id_column
    everyone = np.arange(len(table.table))
    if len(labels) > 1:  # each label column is a task
        columns = [name] if name else [c for c in labels if source.find(c) is not None]
        columns = [c for c in columns if name or server.task(c) is not None]
        if label and not name:
            raise ValueError("This model's tasks are label columns. Say which with --name.")
        filled = (
            as_names(texts(table.chunk.columns[source.position(label or c)])) != "" for c in columns
        )
        groups = [
            (c, everyone[f], label or c) for c, f in zip(columns, filled, strict=True) if f.any()
        ]
        if not groups:
            raise ValueError(f"{source.path} has no label in any of {quote(model.tasks_)}.")
    else:
        column = column or server.task_column
        if not name and column is None and len(model.tasks_) == 1:
            name = as_text(model.tasks_.tolist()[0])
        label = (label or next(iter(labels), None)) if server.about["target"] else None
        if server.about["target"] and label is None:
            raise ValueError("The rows need labels. Name their column with --label.")
        groups = [(*group, label) for group in rows_by_task(source, table, column, name, reading)]
    if strangers := [task for task, _, _ in groups if server.task(task) is None]:
        raise ValueError(
            f"Task {quote(strangers)} is not among the model's, {quote(model.tasks_)}. "
            f"Use `mtml add-task`.{server.task_hint(strangers)}"
        )
    taken, tasks, targets = [], [], []
    for task, rows, label in groups:
        if label is not None:
            source.position(label)
        rows, y = labelled_rows(server, source, table, rows, task, label, reading)
        if y is None and label is not None:
            raise ValueError(f"No row of task {task!r} in {source.path} has a label in {label!r}.")
        taken.append(rows)
        tasks += [server.task(task)] * len(rows)
        targets += [] if y is None else list(y)
    rows, before = np.concatenate(taken), len(model.rows_.ids)
    ids = _new_ids(server, source, table, rows, id_column)
    owners = np.fromiter(tasks, object, len(tasks))
    if guessed and replace is None and id_column is not None:
        held = set(zip(model.rows_.tasks.tolist(), model.rows_.ids.tolist(), strict=True))
        if known := [name for task, name in zip(tasks, ids, strict=True) if (task, name) in held]:
            raise ValueError(
                f"The model already has rows whose {id_column!r} is {quote(known)}. If these "
                "correct them, give --replace. If they are other rows, give --no-replace."
            )
    how = "auto" if replace is None else replace
    server.call("add_rows", table.table.iloc[rows], owners, y=targets or None, ids=ids, replace=how)
    replaced = before + len(rows) - len(model.rows_.ids)
    say(
        f"Added {len(rows):,} row(s) to task {quote(dict.fromkeys(tasks))}, "
        f"replacing {replaced:,} of the same id."
    )


def _new_ids(server: Server, source: Source, table: Part, rows: Array, column: str | None) -> Any:
    """Return the rows' ids as the model writes its own, or numbers that no row has had."""
    held = server.model.rows_
    whole = held.ids.dtype.kind == "i"
    if column is None:
        return None if whole else (_first_free(server) + np.arange(len(rows))).astype(str)
    source.position(column, "Name the column of ids with --id.")
    cells = table.cells(source, column, rows)
    assert cells is not None
    if (cells == "").any():
        raise refuse_empty(source, table.chunk.lines[rows[cells == ""]], column)
    return as_known(held_ids(server), cells.tolist(), whole)


def _first_free(server: Server) -> int:
    """Return a number above every row's that the model ever named by counting."""
    held = server.model.rows_
    pairs = zip(map(as_text, held.ids.tolist()), held.positions.tolist(), strict=True)
    return server.model.n_rows_seen_ + max([0, *(int(n) - at for n, at in pairs if n.isdecimal())])


def _add_task(
    server: Server, source: Source, table: Part, rows: Array, task: str, label: str | None,
    reading: Reading, described: Descriptors | None,
) -> None:  # fmt: skip
    model = server.model
    if server.task(task) is not None:
        raise ValueError(f"The model already has task {task!r}. `mtml add-rows` adds to it.")
    if hint := server.task_hint([task]):
        say(f"Task {task!r} is taken as new.{hint}")
    options = {} if described is None else {"descriptor": described.of([task])[task]}
    rows, targets = labelled_rows(server, source, table, rows, task, label, reading)
    if targets is None:
        metric = "the metric that its descriptor predicts" if options else "the shared metric"
        say(f"Task {task!r} has no labels (see --label), so it gets {metric}.")
    else:
        say(f"Adding task {task!r}, with {len(rows):,} rows labelled by {label!r}.")
    # An automatic model that Python fitted names its rows by position, unless it was given ids.
    if server.encoder is not None and not (server.automatic and model.rows_.ids.dtype.kind == "i"):
        ids = table.cells(source, server.id_column, rows)
        options["ids"] = (
            (_first_free(server) + np.arange(len(rows))).astype(str) if ids is None else ids
        )
    model.add_task(table.table.iloc[rows], targets, task=typed_task(server, task), **options)

"""Read a table of any columns for the automatic models.

The reader tells numbers from text, since only it knows the decimal mark. What the text is, and
which numbers are ids, the model's encoder decides.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mtml.columns.column import SET_ASIDE
from mtml.columns.encoder import TableEncoder
from mtml.columns.levels import as_text
from mtml.columns.targets import is_measurement
from mtml.compute.arrays import Array
from mtml.core.text import quote
from mtml.io.cells import in_seconds
from mtml.io.dates import DateReader, convert_dates
from mtml.io.doubts import doubts
from mtml.io.named_columns import Places, Roles, open_with_roles
from mtml.io.names import as_names, check_ids, missing_looking, typed
from mtml.io.numbers import NumberReader
from mtml.io.raw_rows import rows_with_tasks, usable_rows
from mtml.io.sources import Format, Source
from mtml.io.spellings import merge_spellings
from mtml.io.survey import Survey, choice_columns
from mtml.io.training_table import (
    Contents,
    TrainingTable,
    checked_levels,
    holds_vectors,
    no_features,
    read_contents,
    read_vectors,
    what_was_read,
    with_first_chunk,
)


def read_raw_table(
    paths: Sequence[Path],
    form: Format,
    roles: Roles,
    missing: str | None = None,
    target: str | None = None,
    overrides: Mapping[Hashable, Any] | None = None,
) -> TrainingTable:
    """Read numbers as floats, and other columns as text or vectors.

    With no `missing`, empty cells are kept and a word among numbers is refused. `target` is
    "classes" or "number", or None to decide; labels are floats only if they are numbers. Rows with
    no label are kept. `overrides` are roles for the encoder, whose `columns` go to the model.
    """
    source, places, numeric = _survey(paths, form, roles, target)
    names, reader = source.names, NumberReader(source, form.decimal)
    features = sorted([*places.free, *places.one_hot])
    textual = [*places.labels, *places.task, *places.group, *places.ids[:1]]
    worded = sorted(set(features) - set(numeric))
    read = read_contents(reader, numeric, [*textual, *worded])
    notes = [
        note
        for index in dict.fromkeys([*places.labels, *places.task, *places.group, *worded])
        for note in merge_spellings(names[index], read.cells[index], form.merge_spellings)
    ]
    numbers = dict(zip(numeric, read.numbers.T, strict=True))
    labels = _labels(source, places, read, numbers, target)
    labelled = np.any([pd.notna(y) for y in labels.values()], axis=0)
    if not labelled.any():
        raise ValueError(
            f"No row of {source.path} has a label in {quote(names[i] for i in labels)}."
        )
    measured = [index for index, y in labels.items() if y.dtype.kind == "f"]
    named = rows_with_tasks(source, places, read, labelled, missing)
    stated = _stated(source, places, roles) | dict(overrides or {})
    dated = {i: read.cells[i] for i in worded if stated.get(names[i], "date") == "date"}
    unread, said = convert_dates(DateReader(source, form.dates), read.lines, dated)
    kinds = dict.fromkeys(worded, "text") | {index: "date" for _, index in unread}
    kinds |= dict.fromkeys({*features, *measured} & {*numeric}, "number")
    unread |= {(row, numeric[column]): cell for (row, column), cell in read.strays.items()}

    def features_of(rows: Array) -> pd.DataFrame:
        text = {i: _column(source, read, i, rows) for i in worded}
        return pd.DataFrame(
            {names[i]: text[i] if i in text else numbers[i][rows] for i in features}
        )

    if missing in ("error", "drop"):  # a gap in a column that is set aside costs nothing
        found = _find_roles(source, features_of(np.flatnonzero(named & labelled)), stated)
        stated |= {name: role for name, role in found.items() if role in SET_ASIDE}
    in_use = {
        index: kind
        for index, kind in kinds.items()
        if index in measured or stated.get(names[index]) not in SET_ASIDE
    }
    kept, dropped = usable_rows(source, places, read, unread, in_use, labelled, named, missing)
    notes += said + dropped
    cells = {index: [column[row] for row in kept] for index, column in read.cells.items()}
    X = features_of(kept)
    for index in places.one_hot:
        checked_levels(X[names[index]])
    found = _find_roles(source, X[labelled[kept]], stated)
    # Stated, these hold however the rows are later repeated or split.
    stated |= {name: role for name, role in found.items() if role == "text"}

    id_column = next((str(name) for name, role in (stated | found).items() if role == "id"), None)
    if places.ids:
        ids = as_names(cells[places.ids[0]])
    elif id_column in X:
        ids = as_names([as_text(value) for value in X[id_column].tolist()])
        notes.append(f"Rows are named by {id_column!r}; --id chooses another column.")
    else:
        ids = kept.astype(str)
    for index in (*places.task, *(i for i in labels if i not in measured)):
        notes += missing_looking(names[index], cells[index])
    targets = {names[i]: y[kept] if i in measured else typed(cells[i]) for i, y in labels.items()}
    notes += doubts(X, found, stated) + doubts(pd.DataFrame(targets), found, stated)
    tasks, groups = (typed(cells[p[0]]) if p else None for p in (places.task, places.group))
    if id_column is not None and [id_column] != [names[index] for index in places.group]:
        notes += check_ids(id_column, ids, tasks)
    return TrainingTable(
        X, targets, tasks, groups, ids,
        TableEncoder(columns=stated, missing_codes=places.missing_codes),
        names[places.task[0]] if places.task else None,
        sum(index < task for index in features for task in places.task),
        id_column,
        what_was_read(reader, places, len(read.lines), "") + notes,
    )  # fmt: skip


def _survey(
    paths: Sequence[Path], form: Format, roles: Roles, target: str | None
) -> tuple[Source, Places, list[int]]:
    """Return the table, still to be read, and the positions of its columns of numbers."""
    source, places = open_with_roles(paths, form, roles)
    source, first = with_first_chunk(source)
    choices = set(choice_columns(first, [*places.free, *places.labels], form.decimal))
    surveys = {index: Survey() for index in (*places.free, *places.labels)}
    head = list(islice(source.chunks, 2))
    for chunk in chain(head, source.chunks):
        for index, survey in surveys.items():
            survey.add(chunk.columns[index])
    if roles.features and (
        text := [i for i in places.free if surveys[i].words > surveys[i].numbers]
    ):
        raise ValueError(
            f"--features lists numeric columns, but {quote(source.names[i] for i in text)} holds "
            "text or dates. Name categories with --one-hot, or use --ignore in its place."
        )
    amounts = {index for index, survey in surveys.items() if survey.holds_numbers} - choices
    numeric = [index for index in places.free if roles.features or index in amounts]
    if target != "classes":
        numeric += [index for index in places.labels if target == "number" or index in amounts]
    # A long table is read twice, since its cells as text would take many times the memory.
    source = (
        source._replace(chunks=iter(head))
        if len(head) < 2
        else open_with_roles(paths, form, roles)[0]
    )
    return source._replace(chunks=map(in_seconds, source.chunks)), places, numeric


def _labels(
    source: Source, places: Places, read: Contents, numbers: dict[int, Array], target: str | None
) -> dict[int, Array]:
    """Return every label column as floats, or every one as classes."""
    amounts = [i for i in places.labels if i in numbers and is_measurement(numbers[i])]
    if target == "number" or len(amounts) == len(places.labels):
        for index in places.labels:
            if np.isnan(numbers[index]).all() and (words := set(read.cells[index]) - {""}):
                raise ValueError(
                    f"--target number needs numbers, but column {source.names[index]!r} holds "
                    f"{quote(sorted(words), 3)}."
                )
        return {index: numbers[index] for index in places.labels}
    if amounts:
        raise ValueError(
            f"Column {quote(source.names[i] for i in amounts)} holds amounts, and the other "
            "--label columns hold classes. Fit them apart, or choose one kind with --target."
        )
    return {index: typed(read.cells[index]) for index in places.labels}


def _column(source: Source, read: Contents, index: int, rows: Array) -> pd.Series:
    cells = [read.cells[index][row] for row in rows]
    if holds_vectors(cells):
        return read_vectors(source, read.lines[rows], source.names[index], cells)
    return pd.Series([cell or None for cell in cells], dtype=object)


def _stated(source: Source, places: Places, roles: Roles) -> dict[Hashable, Any]:
    """Return what the flags say, as the encoder's roles."""
    given = {
        "label": places.labels,
        "id": places.ids,
        "ignore": places.ignored,
        "category": places.one_hot,
        "number": places.free if roles.features else [],
    }
    return {source.names[index]: role for role, indices in given.items() for index in indices}


def _find_roles(
    source: Source, X: pd.DataFrame, stated: dict[Hashable, Any]
) -> dict[Hashable, str]:
    """Return the roles that the model will find, which say what names the rows."""
    if not X.shape[1]:
        raise no_features(source)
    try:
        return dict(TableEncoder(columns=stated).fit(X).roles_)
    except ValueError as error:
        advice = "name it with --one-hot or --features"
        message = str(error).replace("state its role in `columns`", advice)
        raise ValueError(f"{source.path}: {message}") from error

"""Read a table with all that comes beside it: targets, tasks, ids, groups and weights."""

from collections.abc import Hashable
from copy import copy
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from mtml.columns.codes import codes_of, mark_cells, with_cells_emptied
from mtml.columns.column import Column, Notation
from mtml.columns.encoder import (
    TableEncoder,
    check_options,
    learn,
    read_with_text,
    refuse_gaps,
    target_of,
)
from mtml.columns.notes import describe_reading
from mtml.columns.reader import GAP_WORDS, CellReader
from mtml.columns.roles import learn_classes, learn_number
from mtml.columns.spellings import Key, choose_spellings, key_for
from mtml.columns.table import as_pandas, is_numeric_array
from mtml.columns.totals import find_totals
from mtml.columns.values import CellError, row_name
from mtml.compute.arrays import Array, Table
from mtml.core.inputs import check_order, column_names
from mtml.core.tasks import as_known, as_vector, codes_in, encode, is_one_task, name_key, read_tasks

_NO_CLASS = (*sorted(GAP_WORDS), -99, -999, -9999, -99999)


class TableRows(NamedTuple):
    """The rows that count, of all that were given. What was not given is None."""

    table: pd.DataFrame  # their cells, as they came
    features: Array
    gaps: Array
    text: sparse.csr_array | None  # as `read_with_text` gives it
    y: Any
    tasks: Any
    task_name: Hashable
    ids: Any
    groups: Any  # a hash of each one's group, so that a model need keep no names
    weights: Array  # with a mean of 1
    scale: float | None  # the mean that the user gave them
    positions: Array  # among the rows that were given
    n_given: int
    n_unlabelled: int
    notes: list[str]  # on the targets, and on the rows that were left out


def read_training(
    encoder: TableEncoder, X: Table, y: Any, *, numbers: bool = False, **beside: Any
) -> tuple[TableEncoder, TableRows]:
    """Fit a copy of an encoder on the rows that count, and return it with them.

    X has no task column. `numbers` says whether y holds numbers or classes, and `beside` has any
    `tasks`, `ids`, `groups` and `sample_weight`.
    """
    encoder = clone(encoder)
    if isinstance(beside.get("tasks"), str):
        read_tasks(beside["tasks"], 0)  # refuses it
    given = _Given(encoder, X, y, beside)
    check_options(encoder, [*given.frame.columns.tolist(), *given.names.values()])
    given.choose_rows(numbers, None, None)
    table, named = given.table(), column_names(X) is not None
    reader = CellReader(encoder, given.frame)  # rows with no target may still show a notation
    learn(encoder, table, named, reader, given.target, given.vectors.get("tasks"))
    rows = given.rows(*read_with_text(encoder, table, reader.counted))
    encoder.notes_ += rows.notes + _describe_ids(rows)
    return encoder, rows


def read_more(
    encoder: TableEncoder,
    X: Table,
    y: Any,
    *,
    numbers: bool = False,
    classes: Array | None = None,
    **beside: Any,
) -> TableRows:
    """Read rows by a fitted encoder's rules. A label that is one of `classes` is spelled as it."""
    given = _Given(encoder, X, y, beside)
    given.choose_rows(numbers, target_of(encoder) or Column("y", "label"), classes)
    whole = is_numeric_array(X) and len(given.positions) == len(X)
    table = given.table() if column_names(X) is not None else given.table().to_numpy()
    return given.rows(*read_with_text(encoder, X if whole else table))


def with_notes(encoder: TableEncoder, rows: TableRows) -> TableEncoder:
    """Return a fitted encoder that also says what was done with more rows."""
    if new := [note for note in rows.notes if note not in encoder.notes_]:
        encoder = copy(encoder)
        encoder.notes_ = encoder.notes_ + new
    return encoder


def spell_tasks(encoder: TableEncoder | None, tasks: Any, known: Array) -> Any:
    """Return the tasks of new rows as the model spells them, if it was told to merge spellings."""
    if encoder is None or encoder.merge_spellings is not True or tasks is None:
        return tasks
    if is_one_task(tasks, known):
        return as_known(as_vector([tasks], "tasks", 1), known, key_for(True))[0]
    return as_known(as_vector(tasks, "tasks", len(tasks)), known, key_for(True))


def hashed(names: Array) -> Array:
    """Return a key for each name, whether it is typed as text or as a number."""
    texts = np.array([str(name_key(name)) for name in names.tolist()], object)
    return pd.util.hash_array(texts).view(np.int64) & np.iinfo(np.int64).max


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return each row's weight, or name the first that is none."""
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, 1 if sample_weight is None else sample_weight)
    cells = _as_cells(as_vector(sample_weight, "sample_weight", n_rows), "sample_weight", None)
    if cells.dtype.kind in "biuf":
        weights = cells.to_numpy(float)
    else:
        weights = CellReader(TableEncoder(), cells.to_frame()).read_numbers(cells, Notation())[0]
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ValueError(
            f"sample_weight must be finite and not negative; row {bad.argmax()} has "
            f"{weights[bad.argmax()]}."
        )
    return np.asarray(weights)


class _Given:
    """A table and its vectors, from which the rows that do not count are struck in turn."""

    def __init__(self, encoder: TableEncoder, X: Table, y: Any, beside: dict[str, Any]) -> None:
        self.encoder, self.frame = encoder, as_pandas(X)
        given = {key: values for key, values in {"y": y, **beside}.items() if values is not None}
        check_order(X, **given)
        self.positions = np.arange(size := len(self.frame))  # of the rows that are left
        self.weights = given.pop("sample_weight", None)
        self.vectors = {key: as_vector(values, key, size) for key, values in given.items()}
        self.names = {key: _name_vector(key, values, encoder) for key, values in given.items()}
        self.target: Column | None = None
        self.notes: list[str] = []
        self.n_unlabelled = 0

    def choose_rows(self, numbers: bool, target: Column | None, classes: Array | None) -> None:
        """Read the vectors, and strike the rows that cannot be used. `target` is None at fit."""
        if self.encoder.drop_totals:
            totals = find_totals(self.frame, [self._cells(key) for key in self.vectors])
            self._strike(totals, "of totals. drop_totals=False undoes that")
        if "y" in self.vectors:
            self._read_targets(numbers, target, classes)
        if self.weights is not None:
            self._read_weights()
        for key in ("tasks", "groups"):
            if key in self.vectors:
                self._read_owners(key)

    def table(self) -> pd.DataFrame:
        """Return the cells of the rows that are left."""
        is_whole = len(self.positions) == len(self.frame)
        return self.frame if is_whole else self.frame.iloc[self.positions]

    def rows(self, features: Array, gaps: Array, text: sparse.csr_array | None) -> TableRows:
        """Return the record, given the features of the rows that are left."""
        refuse_gaps(self.encoder, gaps, self.frame.index[self.positions])
        if self.encoder.missing == "drop" and (gappy := np.asarray(gaps.any(axis=1))).any():
            if gappy.all():
                raise ValueError("Every row has an empty cell. Set missing='fill' on the encoder.")
            self._strike(gappy, "with an empty cell")
            features, gaps = features[~gappy], gaps[~gappy]
            text = None if text is None else text[np.flatnonzero(~gappy)]
        weights, scale, vectors = np.ones(len(features)), None, self.vectors
        if self.weights is not None:
            weights = self.weights[self.positions] / (peak := self.weights[self.positions].max())
            weights, scale = weights / weights.mean(), float(peak * weights.mean())
        for key, values in vectors.items():  # rows that were struck may alone have made objects
            if values.dtype == object and len(values) < len(self.frame):
                vectors[key] = as_vector(values.tolist(), key, len(values))
        if (groups := vectors.get("groups")) is not None:
            names, codes = encode(groups, "groups", len(groups))
            groups = hashed(names)[codes]
        return TableRows(
            table=self.table(),
            features=features,
            gaps=gaps,
            text=text,
            y=vectors.get("y"),
            tasks=vectors.get("tasks"),
            task_name=self.names.get("tasks", "tasks"),
            ids=vectors.get("ids"),
            groups=groups,
            weights=weights,
            scale=scale,
            positions=self.positions,
            n_given=len(self.frame),
            n_unlabelled=self.n_unlabelled,
            notes=self.notes,
        )

    def _read_targets(self, numbers: bool, target: Column | None, classes: Array | None) -> None:
        if self.vectors["y"].dtype.kind == "c":
            raise ValueError("Complex data not supported in y.")
        cells, fitting = self._cells("y"), target is None
        reader = CellReader(self.encoder, self.frame, target and {cells.name: target})
        if numbers:
            self.vectors["y"], target = read_amounts(cells, reader, target)
        else:
            target = target or learn_classes(cells, reader)
            codes: list[Any] = [*target.codes.found]
            if classes is not None and self.encoder.detect_codes:  # they never start a new class
                codes += compress(_NO_CLASS, codes_in(classes, _NO_CLASS) < 0)
            self._read_names("y", codes, key_for(self.encoder.merge_spellings), classes)
        if fitting:
            self.target = target
            self.notes += describe_reading([target], reader.handled, roles=False)
        if (empty := pd.isna(self.vectors["y"])).all():
            raise ValueError("y holds only None or NaN, so no row has a target.")
        if self.encoder.missing == "error" and empty.any():
            raise self._error("y", empty, "is empty", "missing")
        self.n_unlabelled = int(empty.sum())
        self._strike(empty)

    def _read_weights(self) -> None:
        weights, size = self.weights, len(self.frame)
        if not np.isscalar(weights) and len(self.positions) < size:  # a struck row needs none
            left = np.isin(np.arange(size), self.positions)
            weights = np.where(left, as_vector(weights, "sample_weight", size), 0)
        self.weights = read_weights(weights, size)
        self._strike(self.weights[self.positions] == 0)
        if not len(self.positions):
            raise ValueError("sample_weight is zero for every row that has a target.")

    def _read_owners(self, key: str) -> None:
        """Read tasks or groups, which may be distinct though they differ only in case."""
        self._read_names(key, [], key_for(self.encoder.merge_spellings is True))
        if (empty := pd.isna(self.vectors[key])).any():
            if self.encoder.invalid == "error" or empty.all():
                raise self._error(key, empty, "has a missing value", "invalid")
            self._strike(empty, f"with no {self.names[key]!r}")

    def _read_names(self, key: str, codes: list[Any], same: Key, known: Any = None) -> None:
        """Empty a vector's blank and coded cells, and give each of its values one spelling."""
        values = self.vectors[key]
        codes = codes + codes_of(self.encoder.missing_codes, self.names[key], is_feature=False)
        if values.dtype.kind in "OU":
            try:
                places, distinct = pd.factorize(values.astype(object))
            except TypeError as error:
                raise ValueError(f"{key} must hold hashable values: {error}.") from error
            counts = np.bincount(places + 1, minlength=len(distinct) + 1)[1:]
            usual = choose_spellings(dict(zip(distinct, counts, strict=True)), same)
            names = [None if name_key(name) == "" else usual[name] for name in distinct]
            if names != distinct.tolist():
                values = np.fromiter([*names, None], object)[places]
            if len(set(usual.values())) < len(usual):
                self.notes += describe_reading([], {"spellings": [self.names[key]]})
        if codes and (empty := mark_cells(self._cells(key), codes)).any():
            values = np.where(empty, np.array(None), values)
        self.vectors[key] = values if known is None else as_known(values, known, same)

    def _strike(self, rows: Array, reason: str = "") -> None:
        if rows.any():
            self.positions = self.positions[~rows]
            self.vectors = {key: values[~rows] for key, values in self.vectors.items()}
            self.notes += [f"Left out {rows.sum():,} row(s) {reason}."] if reason else []

    def _cells(self, key: str) -> pd.Series:
        return _as_cells(self.vectors[key], self.names[key], self.frame.index[self.positions])

    def _error(self, key: str, rows: Array, problem: str, option: str) -> CellError:
        row = row_name(self.frame.index, self.positions[rows.argmax()])
        return CellError(self.names[key], row, problem, option)


def _name_vector(key: str, values: Any, encoder: TableEncoder) -> Hashable:
    """Return the name by which `missing_codes` and the messages know a vector."""
    if isinstance(name := getattr(values, "name", None), str) and name:
        return name
    stated = encoder.columns if isinstance(encoder.columns, dict) else {}
    labels = [name for name, role in stated.items() if isinstance(role, str) and role == "label"]
    return labels[0] if key == "y" and len(labels) == 1 else key


def _describe_ids(rows: TableRows) -> list[str]:
    if rows.ids is None or rows.groups is not None:
        return []
    owners = {"id": rows.ids, "task": 0 if rows.tasks is None else rows.tasks}
    if not (count := pd.DataFrame(owners).dropna().duplicated().sum()):
        return []
    return [f"{count:,} row(s) repeat an id within their task. Such an id stands for all its rows."]


def _as_cells(values: Array, name: Hashable, index: Any) -> pd.Series:
    return pd.Series(values, index, object if values.dtype.kind in "OUS" else None, name, False)


def read_amounts(
    cells: pd.Series, reader: CellReader, target: Column | None
) -> tuple[Array, Column]:
    """Return numeric targets, and the rules by which they are read."""
    codes = codes_of(reader.options.missing_codes, cells.name, is_feature=False)
    cells = with_cells_emptied(cells, codes)
    try:
        target = target or learn_number(cells, reader)[0]._replace(fill=0.0)
        values = reader.read_numbers(cells, target.notation)[0]
    except CellError as error:
        if error.option == "invalid":
            error.args = (f"{error} For classes, use AutoClassifier.",)
        raise
    return np.where(target.codes.mark(values), np.nan, values), target

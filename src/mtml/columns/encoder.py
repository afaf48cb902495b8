"""Turn a table's columns into numbers."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from mtml.columns.codes import check_codes, without_codes
from mtml.columns.column import COMPONENT, CYCLE, LEVEL, NUMBER, USED, Column
from mtml.columns.notes import write_notes
from mtml.columns.roles import BLOCK, learn_columns
from mtml.columns.table import (
    as_pandas,
    cells_of,
    floats_of,
    is_numeric_array,
    plain_numbers,
)
from mtml.columns.values import check_size
from mtml.compute.arrays import Array, Table, as_slice, blocks
from mtml.core.inputs import column_names, split_task_column
from mtml.core.options import one_of
from mtml.core.state import Stored, require_fitted, with_options
from mtml.core.text import quote

__all__ = [
    "COMPONENT", "CYCLE", "LEVEL", "NUMBER", "TableEncoder", "encoded_table", "feature_layout",
    "inputs", "number_columns", "read", "without_column",
]  # fmt: skip


@with_options
class TableEncoder(TransformerMixin, Stored):
    """Turn a raw table of numbers, words, dates and vectors into numeric features.

    It takes a pandas, polars or Arrow table, whose columns are matched by name, or an array or a
    list of rows, whose columns are named and matched by position.

    Parameters
    ----------
    columns : mapping, default=None
        From a column's name to its role. Any other column's role is inferred.

        - "number": itself. A boolean is 0 or 1, and a duration is in seconds.
        - "category", or a list of its levels: a feature for each level. An inferred category
          keeps its 200 most frequent levels.
        - "ordered": its rank, and a feature for each level.
        - "date": days since 1970 in UTC, and the sine and cosine of each of the year, the week
          and the day that the training dates are long and fine enough to show.
        - "vector": a feature for each component.
        - "id", "text", "constant", "empty", "label" or "ignore": no feature, and the column need
          not be present.
    missing : {"fill", "error"}, default="fill"
        Whether an empty number gets the training median, and an empty or unseen category none of
        the levels, or whether they are refused. Among numbers and dates, text such as "NA" or "?"
        is an empty cell.
    missing_codes : list or mapping, default=None
        Numbers or words that stand for an empty cell: `[-9999]` in every column, or
        `{"q1": [98, 99]}` in some. The components of a vector are taken as they are.

    Attributes
    ----------
    roles_ : dict
        Each column's role.
    levels_ : dict
        The levels of each category, ordered or not, as text.
    notes_ : list of str
        What was done with which columns, in plain sentences.
    """

    _state: ClassVar = {"columns": "_columns", "named": "_named", "notes": "notes_"}

    columns: Mapping[Hashable, Any] | None = None
    missing: str = "fill"
    missing_codes: Sequence[Any] | Mapping[Hashable, Any] | None = None

    def fit(self, X: Table, y: Any = None) -> Self:
        """Learn each column's role, levels and median.

        Parameters
        ----------
        X : data frame, array or list of rows
        y : ignored

        Returns
        -------
        self
        """
        one_of("fill", "error").check("missing", self.missing)
        if not isinstance(self.columns, Mapping | None):
            raise TypeError(
                f"columns must map names to roles, as a dict does; got {self.columns!r}."
            )
        frame, named = as_pandas(X), column_names(X) is not None
        check_codes(self.missing_codes, {*frame.columns.tolist(), *(self.columns or ())})
        frame = without_codes(frame, self.missing_codes)
        decisions = learn_columns(frame, self.columns or {}, named)
        notes = write_notes(decisions, set(frame.columns.tolist()), self.missing)
        if not any(decision.column.kinds for decision in decisions):
            raise ValueError(
                f"No column of X gives a feature, from {len(frame):,} sample(s). {' '.join(notes)} "
                "To use a column, state its role in `columns`."
            )
        self._columns = [decision.column for decision in decisions]
        self._named, self.notes_, self.n_features_in_ = named, notes, frame.shape[1]
        self._restored()
        return self

    def transform(self, X: Table) -> Array:
        """Return the features. Columns may come in any order, and extra ones are ignored.

        Parameters
        ----------
        X : data frame, array or list of rows

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        features, gaps = read(self, X)
        if self.missing == "error" and gaps.any():
            row, column = np.argwhere(gaps)[0]
            raise ValueError(
                f"X has an empty cell, NaN or an unseen value at row {row}, column "
                f"{self._inputs[column].name!r}. Drop such rows, or set missing='fill' on the "
                "encoder."
            )
        return features

    def find_gaps(self, X: Table) -> Array:
        """Mark the cells that are empty, or hold a value that is not among the levels.

        Parameters
        ----------
        X : data frame, array or list of rows

        Returns
        -------
        ndarray of bool of shape (n_rows, n_columns)
            With a column for each one that gives features, in the order of `roles_`.
        """
        return read(self, X)[1]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the features' names, as in `age`, `ward=a`, `seen:week_sin` and `scan[0]`.

        Parameters
        ----------
        input_features : sequence of str, default=None
            Names for the columns of an array. A frame's columns keep their own.

        Returns
        -------
        ndarray of str
        """
        require_fitted(self)
        columns = self._columns
        if input_features is not None and not self._named:
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}."
                )
            columns = [c._replace(name=n) for c, n in zip(columns, input_features, strict=False)]
        return np.array([name for column in columns for name in column.features], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "fill"
        return tags

    def _restored(self) -> None:
        self._inputs: list[Column] = [c for c in self._columns if c.role in USED]
        self.roles_ = {column.name: column.role for column in self._columns}
        self.levels_ = {
            c.name: list(c.levels) for c in self._inputs if c.role in ("category", "ordered")
        }
        widths = [1 if c.role == "number" else len(c.kinds) for c in self._inputs]
        self._bounds = np.cumsum([0, *widths])
        # What every call of `read` would otherwise work out again.
        self._names = [c.name for c in self._inputs]
        self._places = np.flatnonzero([c.role in USED for c in self._columns])
        self._numeric = np.array([c.role == "number" for c in self._inputs])
        self._fills = np.array([c.fill for c in self._inputs])
        self._spellings = {i: c.spellings() for i, c in enumerate(self._inputs) if c.levels}


def read(encoder: TableEncoder, X: Table) -> tuple[Array, Array]:
    """Return the features with their fills, and a column of gaps for each of `inputs`.

    Gaps are never refused here, whatever `missing` says.
    """
    require_fitted(encoder)
    table, positions, plain = _located(encoder, X)
    columns, bounds, n_rows = encoder._inputs, encoder._bounds, len(table)
    features, gaps = np.zeros((n_rows, bounds[-1])), np.empty((n_rows, len(columns)), bool)
    if len(chosen := plain.nonzero()[0]):
        names = encoder._names if plain.all() else [encoder._names[i] for i in chosen]
        sources, marks, targets = map(as_slice, (positions[chosen], chosen, bounds[chosen]))
        # A block at a time, so that no second copy is made.
        for rows in blocks(n_rows, len(chosen), BLOCK):
            values = floats_of(table, rows, sources)
            check_size(values, names, rows.start)
            gaps[rows, marks] = empty = np.isnan(values)
            values = np.where(empty, encoder._fills[marks], values) if empty.any() else values
            features[rows, targets] = values
    for i in (~plain).nonzero()[0].tolist():
        cells, out = cells_of(table, columns[i].name), features[:, bounds[i] : bounds[i + 1]]
        gaps[:, i] = columns[i].write(cells, out, encoder._spellings.get(i, {}))
    return features, gaps


def _located(encoder: TableEncoder, X: Table) -> tuple[Table, Array, Array]:
    """Return an array or a frame, where each input is in it, and which are plain numbers."""
    if (
        is_numeric_array(X)
        and encoder._places[-1] < X.shape[1] == encoder.n_features_in_
        and encoder.missing_codes is None
        and encoder._numeric.all()
    ):
        return X, encoder._places, encoder._numeric
    frame = without_codes(_matched(encoder, X), encoder.missing_codes)
    places = {name: place for place, name in enumerate(frame.columns.tolist())}
    if absent := [name for name in encoder._names if name not in places]:
        raise ValueError(f"X lacks the column {quote(absent)}, which the fit had.")
    positions = np.array([places[name] for name in encoder._names])
    return frame, positions, plain_numbers(frame)[positions] & encoder._numeric


def inputs(encoder: TableEncoder) -> list[Hashable]:
    """Return the names of the columns that give features."""
    require_fitted(encoder)
    return list(encoder._names)


def feature_layout(encoder: TableEncoder) -> tuple[Array, Array]:
    """Return each feature's index into `inputs`, and its kind, such as NUMBER or LEVEL."""
    require_fitted(encoder)
    sources = np.repeat(np.arange(len(encoder._inputs)), np.diff(encoder._bounds))
    return sources, np.array([kind for column in encoder._inputs for kind in column.kinds], int)


def number_columns(encoder: TableEncoder) -> list[Hashable | None]:
    """Return each feature's column if that is a plain number, and otherwise None."""
    return [c.name if c.role == "number" else None for c in encoder._inputs for _ in c.kinds]


def without_unused_levels(encoder: TableEncoder, X: Array) -> tuple[TableEncoder, dict[str, str]]:
    """Return an encoder without the words that no encoded row has, and the features' new names.

    Such a level keeps its place, so that whatever was learned on the features still applies.
    """
    used, columns = X.max(axis=0, initial=0) > 0.5, {}
    for column, end in zip(encoder._inputs, encoder._bounds[1:], strict=True):
        if not (kept := used[end - len(column.levels) : end]).all():
            levels = (it if kept[i] else f"(withheld {i})" for i, it in enumerate(column.levels))
            columns[column.name] = column._replace(levels=tuple(levels))
    result = copy(encoder)
    result._columns = [columns.get(column.name, column) for column in encoder._columns]
    if encoder.columns:
        listed = {
            n for n, role in encoder.columns.items() if n in columns and not isinstance(role, str)
        }
        result.columns = {**encoder.columns, **{n: list(columns[n].levels) for n in listed}}
    result._restored()
    names = zip(encoder.get_feature_names_out(), result.get_feature_names_out(), strict=True)
    return result, {old: new for old, new in names if old != new}


def without_column(X: Table, column: str | int | None) -> Table:
    """Return a table without its task column, if it has one."""
    return X if column is None else split_task_column(X, column)[0]


def encoded_table(
    encoder: TableEncoder, X: Table, task_column: str | int | None, fitted: list[Any] | None
) -> Table:
    """Return features as a frame, with any task column where the `fitted` columns have it.

    Rows that need no encoding pass unchanged.
    """
    if (names := column_names(X)) is None:
        return X
    features, present = encoder.get_feature_names_out(), set(names)
    raw = {column.name for column in encoder._inputs if column.role != "number"}
    # A date or a rank keeps its column's name, so only further features show that X is encoded.
    if not present >= raw or (
        raw and len(features) > len(encoder._inputs) and present >= {*features}
    ):
        return X
    frame = as_pandas(X)
    if not raw and _needs_nothing(encoder, frame):
        return X
    table = pd.DataFrame(encoder.transform(frame), columns=features)
    if isinstance(task_column, str) and task_column in names:
        before = set(names[: names.index(task_column)])
        place = sum(len(c.kinds) for c in encoder._columns if c.name in before)
        place = fitted.index(task_column) if fitted else place
        table.insert(place, task_column, frame[task_column].to_numpy())
    elif isinstance(task_column, int) and len(names) > encoder.n_features_in_:
        place = task_column % (table.shape[1] + 1)
        table.insert(place, names[task_column], frame.iloc[:, task_column].to_numpy())
    return table


def _needs_nothing(encoder: TableEncoder, frame: pd.DataFrame) -> bool:
    """Say whether the fitted columns that a frame has are all in use, and full of plain numbers."""
    roles = map(encoder.roles_.get, frame.columns.tolist())
    ready = zip(roles, plain_numbers(frame), strict=True)
    plain = all(role is None or (role == "number" and plain) for role, plain in ready)
    return plain and not without_codes(frame, encoder.missing_codes).isna().to_numpy().any()


def _matched(encoder: TableEncoder, X: Table) -> pd.DataFrame:
    """Return X under the fitted names, by position if either side has none."""
    frame = as_pandas(X)
    if encoder._named and (frame is X or column_names(X) is not None):
        return frame
    if frame.shape[1] != encoder.n_features_in_:
        raise ValueError(
            f"X has {frame.shape[1]} features, but TableEncoder is expecting "
            f"{encoder.n_features_in_} features as input."
        )
    frame = frame.copy(deep=False)
    frame.columns = [column.name for column in encoder._columns[: frame.shape[1]]]
    return frame

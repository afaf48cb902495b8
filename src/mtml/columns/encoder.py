"""Turn a table's columns into numbers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags

from mtml.columns.codes import LEAST_CODE, check_codes, without_codes
from mtml.columns.column import Column
from mtml.columns.dates import DAY, EPOCH, ORDERS, is_zone
from mtml.columns.embeddings import embed
from mtml.columns.notes import describe_gaps, describe_reading
from mtml.columns.numbers import MULTIPLES, PARTS
from mtml.columns.reader import CellReader
from mtml.columns.roles import BLOCK, is_nested, learn_columns
from mtml.columns.table import as_pandas, cells_of, is_numeric_array, plain_numbers, with_names
from mtml.columns.terms import BUCKETS, count_terms, sketch
from mtml.columns.values import CellError, check_size, row_name, words
from mtml.compute.arrays import Array, Table, as_slice, blocks
from mtml.core.inputs import column_names
from mtml.core.options import AUTO, FLAG, NONE, Rule, one_of
from mtml.core.state import Stored, require_fitted, with_options
from mtml.core.text import quote

_RULES = {
    "missing": one_of("fill", "error", "drop"),
    "invalid": one_of("error", "missing"),
    "detect_codes": FLAG,
    "decimal": one_of(".", ",") | NONE,
    "date_order": one_of(*ORDERS) | NONE,
    "time_zone": Rule("a name such as 'Asia/Tokyo'", is_zone) | NONE,
    "merge_spellings": AUTO | FLAG,
    "recoded": one_of("error", "missing"),
    "drop_totals": FLAG,
    "text_encoder": Rule("a name, as a str", lambda it: isinstance(it, str) and it != "") | NONE,
}


@with_options
class TableEncoder(TransformerMixin, Stored):
    """Turn a raw table of numbers, words, text, dates and vectors into numeric features.

    It takes a pandas, polars or Arrow table, or dicts, whose columns are matched by name; or an
    array or a list of rows, whose columns are named and matched by position. Cells may be typed, or
    text as people write it, such as "12,5", "$1,020" or "31/01/2024". The fit stores how each
    column is written, and new rows are read alike. A model that is given an encoder reads its
    targets, tasks and groups by the same options.

    Parameters
    ----------
    columns : mapping, default=None
        From a column's name to its role. Any other column's role is inferred.

        - "number": itself. A boolean is 0 or 1, and a duration is in seconds.
        - "category", or a list of its levels: a feature for each level. An inferred category
          keeps its 200 most frequent levels.
        - "ordered": its rank, and a feature for each level.
        - "date": days since 1970 in UTC, and the sine and cosine of each of the year, the week
          and the day that the training dates are long and fine enough to show. A month or a
          quarter is its first day.
        - "vector": a feature for each component.
        - "text": 256 features that sketch its TF-IDF, or the embedding of `text_encoder`.
        - "id", "code", "constant", "empty", "label" or "ignore": no feature, and the column need
          not be present.
    missing : {"fill", "error", "drop"}, default="fill"
        Whether an empty number gets the training median, and an empty or unseen category none of
        the levels, or whether they are refused. "drop" fills too, but a model does not learn from
        such rows. Among numbers and dates, text such as "NA" or "?" is an empty cell.
    invalid : {"error", "missing"}, default="error"
        Whether a stray word among numbers or dates is refused, or is an empty cell. With "missing",
        a model also leaves out the training rows that have no task or no group.
    missing_codes : list or mapping, default=None
        Numbers or words that stand for an empty cell: `[-9999]` in every feature, or
        `{"q1": [98, 99]}` in some columns, which may be a model's targets, tasks or groups. The
        key None stands for every feature. The components of a vector are taken as they are.
    detect_codes : bool, default=True
        Take a plain code such as -9999 for an empty cell where it lies far from a column's other
        values, at fit or later; and "NA" among words, if the table has it among numbers too,
        unless it stands beside regions such as "EU".
    decimal : {".", ","}, default=None
        The decimal mark. By default the cells show it, and "1,234" alone is refused.
    date_order : {"day-first", "month-first", "year-first"}, default=None
        How to read 01/02/2024. By default the other dates show it, or else it is refused.
    time_zone : str, default=None
        The zone of times that have none. By default it is that of the column at fit.
    merge_spellings : "auto" or bool, default="auto"
        "auto" takes words that differ only in case or spaces for one value, in categories and
        classes. True also merges tasks, groups, short codes such as "AA" and "Aa", and values that
        differ in a full stop or extra zeros. Ids are never merged.
    recoded : {"error", "missing"}, default="error"
        Whether to refuse 20 or more new rows that have none of a category's few fixed values, but
        several others, or to take those for empty cells.
    drop_totals : bool, default=True
        Whether a model leaves out a row that sums up the others.
    text_encoder : str, default=None
        The name or the folder of a sentence-transformers model, which then embeds each column of
        text in place of TF-IDF. It needs the extra `text`. Only a fit may download the model.

    Attributes
    ----------
    roles_ : dict
        Each column's role.
    levels_ : dict
        The levels of each category, ordered or not, as text.
    notes_ : list of str
        What was done with which columns, in plain sentences.
    """

    _state: ClassVar = {
        "columns": "_columns",
        "named": "_named",
        "notes": "notes_",
        "target": "_target",
    }

    columns: Mapping[Hashable, Any] | None = None
    missing: str = "fill"
    invalid: str = "error"
    missing_codes: Sequence[Any] | Mapping[Hashable, Any] | None = None
    detect_codes: bool = True
    decimal: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    merge_spellings: str | bool = "auto"
    recoded: str = "error"
    drop_totals: bool = True
    text_encoder: str | None = None

    def fit(self, X: Table, y: Any = None) -> Self:
        """Learn each column's role, notation, codes, levels and median.

        Parameters
        ----------
        X : data frame, array or list of rows
        y : ignored

        Returns
        -------
        self
        """
        frame = as_pandas(X)
        check_options(self, frame.columns.tolist())
        learn(self, frame, column_names(X) is not None, CellReader(self, frame))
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
        features, gaps, _ = read_with_text(self, X)
        refuse_gaps(self, gaps, X.index if isinstance(X, pd.DataFrame) else None)
        return features

    def find_gaps(self, X: Table) -> Array:
        """Mark the cells that are empty, unreadable, or not among the levels.

        Parameters
        ----------
        X : data frame, array or list of rows

        Returns
        -------
        ndarray of bool of shape (n_rows, n_columns)
            With a column for each one that gives features, in the order of `roles_`.
        """
        return read_with_text(copy(self).set_params(invalid="missing", recoded="missing"), X)[1]

    def clean(self, X: Table) -> pd.DataFrame:
        """Return the columns that give features, with each cell as it is understood.

        Parameters
        ----------
        X : data frame, array or list of rows

        Returns
        -------
        pandas DataFrame
            Floats, times in UTC, categoricals of the levels, text and vectors. A gap is left empty,
            but a category whose words are used keeps the values that are not among its levels.
        """
        require_fitted(self)
        frame = _matched(self, X)
        reader, found = CellReader(self, frame, self._by_name), dict[Hashable, Any]()
        for i, column in enumerate(self._inputs):
            cells = cells_of(frame, column.name)
            if column.role == "text":
                found[column.name] = _texts(cells)
                continue
            values: Any = reader.read_values(cells, column, self._indexes[i])
            if column.role == "date":
                values = EPOCH + np.rint(values * (DAY / np.timedelta64(1, "ms"))).astype("m8[ms]")
            elif column.terms:
                values = np.where(values < 0, _texts(cells), np.array(column.levels)[values])
            elif column.role in ("category", "ordered"):
                values = pd.Categorical.from_codes(values, column.levels, column.role == "ordered")
            found[column.name] = list(values) if column.role == "vector" else values
        return pd.DataFrame(found, frame.index)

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
            if len(input_features) != (size := self.n_features_in_):
                raise ValueError(f"input_features should have length equal to {size}.")
            columns = [c._replace(name=n) for c, n in zip(columns, input_features, strict=False)]
        return np.array([name for column in columns for name in column.features], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _restored(self) -> None:
        used = [column for column in self._columns if column.is_used]
        self._inputs: list[Column] = used
        self.roles_ = {column.name: column.role for column in self._columns}
        self.levels_ = {c.name: list(c.levels) for c in used if c.role in ("category", "ordered")}
        # What every reading would otherwise work out again.
        self._bounds = np.cumsum([0, *(1 if c.role == "number" else len(c.kinds) for c in used)])
        self._names, self._by_name = [c.name for c in used], {c.name: c for c in used}
        self._places = np.flatnonzero([c.is_used for c in self._columns])
        scaled = [c.notation.unit in (*PARTS, *MULTIPLES) for c in used]
        self._plain = np.array([c.role == "number" for c in used]) & ~np.array(scaled, bool)
        self._fills = np.array([c.fill for c in used])
        self._clear = np.array([c.codes.clear for c in used]).T
        self._indexes = [{level: i for i, level in enumerate(c.levels)} for c in used]


def check_options(encoder: TableEncoder, names: Iterable[Hashable]) -> None:
    """Refuse a bad option. `names` are the columns that the options may speak of."""
    for name, rule in _RULES.items():
        rule.check(name, getattr(encoder, name))
    if not isinstance(roles := encoder.columns, Mapping | None):
        raise TypeError(f"columns must map names to roles, as a dict does; got {roles!r}.")
    check_codes(encoder.missing_codes, {*names, *(roles or ())})


def learn(
    encoder: TableEncoder,
    frame: pd.DataFrame,
    named: bool,
    reader: CellReader,
    target: Column | None = None,
    tasks: Array | None = None,
) -> None:
    """Fit an encoder, and let it keep the rules by which a model's targets are read."""
    learned = learn_columns(without_codes(frame, encoder.missing_codes), named, reader)
    columns = [column for column, _ in learned]
    notes = describe_reading(columns[: frame.shape[1]], reader.handled)
    notes += describe_gaps({column.name: n_empty for column, n_empty in learned})
    if not any(column.kinds for column in columns):
        raise ValueError(
            f"No column of X gives a feature, from {len(frame):,} sample(s). {' '.join(notes)} "
            "To use a column, state its role in `columns`."
        )
    encoder._columns = [
        c._replace(is_closed=False) if c.is_closed and is_nested(frame[c.name], tasks) else c
        for c in columns
    ]
    encoder._named, encoder._target = named, target
    encoder.notes_, encoder.n_features_in_ = notes, frame.shape[1]
    encoder._restored()


def read_with_text(
    encoder: TableEncoder, X: Table, counted: Mapping[Hashable, sparse.csr_array] | None = None
) -> tuple[Array, Array, sparse.csr_array | None]:
    """Return the features with their fills, a column of gaps for each of `inputs`, and the text.

    No gap is refused here. The text is the TF-IDF of all columns that have terms, in rows of a
    length of at most 1. `counted` is that of the reader that learned from X.
    """
    require_fitted(encoder)
    table, positions, plain = _located(encoder, X)
    columns, bounds, n_rows = encoder._inputs, encoder._bounds, len(table)
    features, gaps = np.zeros((n_rows, bounds[-1])), np.empty((n_rows, len(columns)), bool)
    index = None if isinstance(table, np.ndarray) else table.index
    if len(chosen := plain.nonzero()[0]):
        names = encoder._names if plain.all() else [encoder._names[i] for i in chosen]
        sources, marks, targets = map(as_slice, (positions[chosen], chosen, bounds[chosen]))
        # A block at a time, so that no second copy is made.
        for rows in blocks(n_rows, len(chosen), BLOCK):
            values = _floats_of(table, rows, sources)
            if check_size(values, names, index, rows.start) > LEAST_CODE - 1:
                values = _without_found_codes(encoder, values, chosen, marks)
            gaps[rows, marks] = empty = np.isnan(values)
            values = np.where(empty, encoder._fills[marks], values) if empty.any() else values
            features[rows, targets] = values
    parts = []
    if others := (~plain).nonzero()[0].tolist():
        reader = CellReader(encoder, table, encoder._by_name)
        for i in others:
            column, out = columns[i], features[:, bounds[i] : bounds[i + 1]]
            cells = cells_of(table, column.name)
            if column.role == "text" or column.terms:
                texts, codes = words(cells)
            if terms := column.terms:
                counts = counted[column.name] if counted else count_terms(texts, terms.is_long)
                parts.append((distinct := terms.weigh(counts))[codes])
            if column.role == "text":
                model, width = str(encoder.text_encoder), out.shape[1]
                out[:] = (sketch(distinct) if terms else embed(model, texts, width))[codes]
                gaps[:, i] = np.array([not text for text in texts])[codes]
            else:
                values = reader.read_values(cells, column, encoder._indexes[i])
                gaps[:, i] = column.write(values, out)
    text = sparse.hstack(parts, format="csr") * len(parts) ** -0.5 if parts else None
    return features, gaps, text


def _floats_of(table: Table, rows: slice, columns: slice | Array) -> Array:
    """Return plain numbers from a frame or an array. They may share its memory."""
    if isinstance(table, np.ndarray):
        return table[rows, columns].astype(float, copy=False)
    if rows.stop - rows.start < len(table):
        table = table.iloc[rows]
    if len(table) == 1 or not isinstance(columns, slice):  # a copy is quicker to make than a view
        return np.asarray(table.take(np.arange(table.shape[1])[columns], axis=1).to_numpy(float))
    return np.asarray(table.iloc[:, columns].to_numpy(float))


def _texts(cells: pd.Series) -> Array:
    texts, codes = words(cells)
    return np.asarray(np.array([text or None for text in texts], object)[codes])


def _without_found_codes(encoder: TableEncoder, values: Array, chosen: Array, marks: Any) -> Array:
    low, high = encoder._clear[:, marks]
    if (suspects := (values <= low) | (values >= high)).any():
        values = values.copy()
        for i in np.flatnonzero(suspects.any(axis=0)):
            values[encoder._inputs[chosen[i]].codes.mark(values[:, i]), i] = np.nan
    return values


def is_own_encoding(encoder: TableEncoder, X: Table, task_column: Any) -> bool:
    """Say whether a frame has just the features, as plain numbers with no gap or code."""
    if not (isinstance(X, pd.DataFrame) and encoder._plain.all() and encoder.missing_codes is None):
        return False
    names = X.columns.tolist()
    places = [i for i, name in enumerate(names) if name != task_column]
    if [names[i] for i in places] != encoder._names or not plain_numbers(X)[places].all():
        return False
    values = (X if len(places) == len(names) else X.take(places, axis=1)).to_numpy(float)
    return bool(((values > encoder._clear[0]) & (values < encoder._clear[1])).all())


def refuse_gaps(encoder: TableEncoder, gaps: Array, index: pd.Index | None) -> None:
    """Name the first gap, if the encoder allows none."""
    if encoder.missing == "error" and gaps.any():
        row, column = np.argwhere(gaps)[0]
        problem = "is empty, NaN, a missing code or an unseen value"
        raise CellError(encoder._names[column], row_name(index, row), problem, "missing")


def _located(encoder: TableEncoder, X: Table) -> tuple[Table, Array, Array]:
    """Return an array or a frame, where each input is in it, and which are plain numbers."""
    fits = is_numeric_array(X) and encoder._places[-1] < X.shape[1] == encoder.n_features_in_
    if fits and encoder.missing_codes is None and encoder._plain.all():
        return X, encoder._places, encoder._plain
    frame = _matched(encoder, X)
    places = {name: place for place, name in enumerate(frame.columns.tolist())}
    positions = np.array([places[name] for name in encoder._names])
    return frame, positions, plain_numbers(frame)[positions] & encoder._plain


def inputs(encoder: TableEncoder) -> list[Hashable]:
    """Return the names of the columns that give features."""
    require_fitted(encoder)
    return list(encoder._names)


def columns_of(encoder: TableEncoder) -> list[Column]:
    """Return the records of the columns that give features."""
    return encoder._inputs


def target_of(encoder: TableEncoder) -> Column | None:
    """Return the rules by which a model's targets are read, if the encoder was fitted with any."""
    return encoder._target


def for_clean_rows(encoder: TableEncoder) -> TableEncoder:
    """Return an unfitted encoder that takes any rows of `clean` as this one takes the table."""
    roles = {c.name: list(c.levels) if c.role == "category" else c.role for c in encoder._inputs}
    plain = TableEncoder(columns=roles, detect_codes=False, recoded="missing", drop_totals=False)
    return plain.set_params(text_encoder=encoder.text_encoder)


def with_stated(
    encoder: TableEncoder | None, columns: Any, missing_codes: Any, text_encoder: Any
) -> TableEncoder:
    """Return an unfitted copy of a model's encoder, with the options that the model has too."""
    if not isinstance(encoder, TableEncoder | None):
        raise TypeError(f"encoder must be a TableEncoder; got {encoder!r}.")
    result = TableEncoder() if encoder is None else clone(encoder)
    if isinstance(columns, Mapping) and isinstance(result.columns, Mapping):
        columns = {**result.columns, **columns}
    given = {"missing_codes": missing_codes, "text_encoder": text_encoder}
    for name, value in given.items():
        if value is not None and getattr(result, name) is not None:
            raise ValueError(f"Got {name} on both the model and its encoder; give only one.")
    given["columns"] = columns
    return result.set_params(**{name: it for name, it in given.items() if it is not None})


def feature_layout(encoder: TableEncoder) -> tuple[Array, Array]:
    """Return each feature's index into `inputs`, and its kind, such as NUMBER or LEVEL."""
    require_fitted(encoder)
    sources = np.repeat(np.arange(len(encoder._inputs)), np.diff(encoder._bounds))
    return sources, np.array([kind for column in encoder._inputs for kind in column.kinds], int)


def number_columns(encoder: TableEncoder) -> list[Hashable | None]:
    """Return each feature's column if that is a plain number, and otherwise None."""
    return [c.name if c.role == "number" else None for c in encoder._inputs for _ in c.kinds]


def has_terms(encoder: TableEncoder) -> bool:
    """Say whether the encoder gives sparse text."""
    return any(column.terms for column in encoder._inputs)


def without_unused_levels(
    encoder: TableEncoder, X: Array, text: sparse.csr_array | None = None
) -> tuple[TableEncoder, dict[str, str]]:
    """Return an encoder without the words that no encoded row has, and the features' new names.

    Such a level keeps its place, so that whatever was learned on the features still applies. Given
    the rows' `text`, the terms that none of them has go too.
    """
    used, columns = X.max(axis=0, initial=0) > 0.5, {}
    for column, end in zip(encoder._inputs, encoder._bounds[1:], strict=True):
        if not (kept := used[end - len(column.levels) : end]).all():
            levels = (it if kept[i] else f"(withheld {i})" for i, it in enumerate(column.levels))
            columns[column.name] = column._replace(levels=tuple(levels), is_closed=False)
    result = copy(encoder)
    result._columns = [columns.get(column.name, column) for column in encoder._columns]
    if text is not None:
        owners, buckets = np.divmod(text.indices, BUCKETS)
        worded = [(i, column) for i, column in enumerate(result._columns) if column.terms]
        for owner, (i, column) in enumerate(worded):
            terms = column.terms.within(buckets[owners == owner])
            result._columns[i] = column._replace(terms=terms)
    if encoder.columns:
        listed = [n for n in columns if not isinstance(encoder.columns.get(n, ""), str)]
        result.columns = {**encoder.columns, **{n: list(columns[n].levels) for n in listed}}
    result._restored()
    names = zip(encoder.get_feature_names_out(), result.get_feature_names_out(), strict=True)
    return result, {old: new for old, new in names if old != new}


def _matched(encoder: TableEncoder, X: Table) -> pd.DataFrame:
    """Return X without stated codes, under the fitted names; by position if either has none."""
    frame = as_pandas(X)
    if encoder._named and (frame is X or column_names(X) is not None):
        frame = with_names(frame, encoder._names)
    elif frame.shape[1] == encoder.n_features_in_:
        frame = frame.copy(deep=False)
        frame.columns = [column.name for column in encoder._columns[: frame.shape[1]]]
    else:
        raise ValueError(
            f"X has {frame.shape[1]} features, but TableEncoder is expecting "
            f"{encoder.n_features_in_} features as input."
        )
    present = set(frame.columns.tolist())
    if absent := [name for name in encoder._names if name not in present]:
        raise ValueError(f"X lacks the column {quote(absent)}, which the fit had.")
    return without_codes(frame, encoder.missing_codes)

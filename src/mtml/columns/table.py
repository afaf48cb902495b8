"""Take any kind of table as a pandas frame, and refuse what is not a table."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute.arrays import Array, Table
from mtml.core.inputs import as_frame, column_names
from mtml.core.tasks import match_names
from mtml.core.text import quote


def as_pandas(X: Table) -> pd.DataFrame:
    """Return a table as a frame that may share its memory. An array's names are its positions."""
    if sparse.issparse(X):
        raise TypeError("X is sparse, but a table must be dense. Pass X.toarray().")
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    if (names := column_names(X)) is None:
        frame = _from_rows(X)
    elif len(set(names)) < len(names):
        twice = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has duplicate columns named {quote(twice)}; rename all but one.")
    elif not isinstance(frame := as_frame(X), pd.DataFrame):
        frame = _from_columns(nw.from_native(frame, eager_only=True))
    for size, what in zip(frame.shape, ("sample", "feature"), strict=True):
        if not size:
            raise ValueError(
                f"X is empty: it has 0 {what}(s) (shape={frame.shape}) while a minimum of 1 is "
                "required."
            )
    return frame


def with_names(frame: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
    """Return a frame with any of these names that it has only in another case or spacing."""
    present, wanted = frame.columns.tolist(), set(names)
    if not (absent := list(wanted.difference(present))):
        return frame
    others = [name for name in present if name not in wanted]
    places = match_names(others, absent, [lambda name: " ".join(str(name).casefold().split())])
    spellings = {others[i]: name for name, i in zip(absent, places, strict=True) if i >= 0}
    return frame.rename(columns=spellings)


def plain_numbers(frame: pd.DataFrame) -> Array:
    """Mark the columns that NumPy holds as real numbers, which can be read many at a time."""
    return np.array([isinstance(t, np.dtype) and t.kind in "biuf" for t in frame.dtypes.tolist()])


def is_numeric_array(X: Table) -> bool:
    """Say whether a table is a NumPy array of real numbers, which needs no frame to be read."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def cells_of(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """Return a column, in the type that pandas would give it without Arrow."""
    cells = frame[name]
    if isinstance(kind := cells.dtype, pd.ArrowDtype):
        held = cells.array.__arrow_array__()
        return held.to_pandas(date_as_object=False, integer_object_nulls=True).rename(name)
    if isinstance(kind, pd.SparseDtype):
        return cells.sparse.to_dense()
    return cells.dt.to_timestamp() if isinstance(kind, pd.PeriodDtype) else cells


def _from_rows(X: Any) -> pd.DataFrame:
    if isinstance(X, list | tuple):
        if not len(X):
            return pd.DataFrame()
        if all(isinstance(row, list | tuple) or np.ndim(row) == 1 for row in X):
            return _from_lists(X)
        X = np.fromiter(X, object)
    values = np.asarray(X)
    if values.ndim != 2:
        raise ValueError(
            f"Expected a 2D table, got a {values.ndim}D {type(X).__name__} of shape "
            f"{values.shape}. Reshape your data to rows and columns: X.reshape(-1, 1) for one "
            "column, or X.reshape(1, -1) for one row."
        )
    if np.ma.is_masked(X):
        gap: Any = np.nan if values.dtype.kind in "biuf" else None
        values = np.where(X.mask, gap, values)
    if values.dtype.kind == "S":
        values = np.char.decode(values)
    return pd.DataFrame(values, dtype=object if values.dtype.kind in "OUT" else None, copy=False)


def _from_lists(rows: Any) -> pd.DataFrame:
    for position, row in enumerate(rows):
        if len(row) != (width := len(rows[0])):
            raise ValueError(f"X has {len(row)} cells in row {position}, but {width} in row 0.")
    frame = pd.DataFrame([list(row) for row in rows], dtype=object)
    kind = pd.api.types.infer_dtype(frame.to_numpy().ravel("K"), skipna=False)
    return frame.astype(float) if kind in ("floating", "mixed-integer-float") else frame


def _from_columns(frame: nw.DataFrame[Any]) -> pd.DataFrame:
    """Convert without Arrow, which polars' own `to_pandas` needs."""
    if set(frame.schema.values()) in ({nw.Float64()}, {nw.Float32()}):
        return pd.DataFrame(frame.to_numpy(), columns=frame.columns, copy=False)
    return pd.DataFrame({c.name: _from_column(c) for c in frame.iter_columns()}, copy=False)


def _from_column(cells: nw.Series[Any]) -> Any:
    dtype = cells.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(cells.to_list(), list(dtype.categories), ordered=True)
    if dtype == nw.Categorical:
        return pd.Categorical(cells.to_list())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.DatetimeIndex(cells.to_numpy(), tz="UTC").tz_convert(dtype.time_zone)
    whole = (dtype.is_integer() or dtype == nw.Boolean) and dtype != nw.Int128
    has_nan = dtype.is_float() or dtype in (nw.Datetime, nw.Date, nw.Duration)
    if has_nan or (whole and not cells.null_count()):
        return cells.to_numpy()
    return pd.Series(np.fromiter(cells.to_list(), object, len(cells)), dtype=object)

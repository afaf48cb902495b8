"""Read a user's table: take out the task column and check the features."""

from collections.abc import Mapping
from numbers import Integral
from threading import RLock
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from mtml.compute.arrays import Array, Matrix, Table
from mtml.core.text import quote

LARGEST_VALUE = 1e100  # squares of larger numbers, summed and inverted, leave float64's range
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_converting = RLock()


def column_names(X: Table) -> list[Any] | None:
    """Return a data frame's column names, or None for any other input."""
    if type(X) is np.ndarray:
        return None
    if isinstance(X, pd.DataFrame):
        return list(X.columns.tolist())
    if nw.dependencies.is_pyarrow_table(X):  # its `columns` are its data
        return [name for name in X.column_names if not name.startswith("__index_level_")]
    if _is_mapping(X):
        return list(X)
    if isinstance(X, list | tuple) and len(X) and all(map(_is_mapping, X)):
        return list({name: None for row in X for name in row})
    is_frame = hasattr(X, "columns") and nw.dependencies.is_into_dataframe(X)
    return list(X.columns) if is_frame else None


def as_frame(X: Table) -> Table:
    """Return an Arrow table, a dict of columns or of one row's cells, or dicts, as a pandas frame.

    Any other table is returned as it is.
    """
    if nw.dependencies.is_pyarrow_table(X):
        # A named index of pandas' is a column like any other, as it is to Arrow and polars.
        X = X.select(column_names(X)).replace_schema_metadata()
        return X.to_pandas(date_as_object=False, integer_object_nulls=True, split_blocks=True)
    if not isinstance(X, Mapping | list | tuple) or column_names(X) is None:
        return X
    if isinstance(X, Mapping) and all(np.ndim(cells) for cells in X.values()):
        return pd.DataFrame(dict(X))
    return pd.DataFrame([X] if isinstance(X, Mapping) else list(X))


def _is_mapping(X: Table) -> bool:
    return isinstance(X, Mapping) and not sparse.issparse(X)


def check_order(X: Table, **vectors: Any) -> None:
    """Refuse a pandas Series that has a frame's rows in another order.

    Matching by index is no safer than by position: a Series may have been made from bare values.
    """
    if not isinstance(X, pd.DataFrame):
        return
    for name, values in vectors.items():
        if not nw.dependencies.is_pandas_like_series(values) or values.index.equals(X.index):
            continue
        if len(values) == len(X) and set(values.index) == set(X.index):
            raise ValueError(
                f"{name} has the index of X in another order, so their rows may not match. Pass "
                f"{name}.loc[X.index] to match them by index, or {name}.to_numpy() by position."
            )


def count_rows(X: Table) -> int:
    """Return the number of rows of any table."""
    X = as_frame(X) if isinstance(X, Mapping) else X
    if hasattr(X, "shape") and len(X.shape):
        return int(X.shape[0])
    return len(X if hasattr(X, "__len__") else np.asarray(X))


def take_rows(X: Table, rows: Array) -> Table:
    """Return some rows of any table, as the same kind of table."""
    if column_names(X) is not None:
        frame = as_frame(X) if isinstance(X, Mapping | list) else X
        return nw.from_native(frame, eager_only=True)[rows].to_native()
    return (sparse.csr_array(X) if sparse.issparse(X) else _as_array(X))[rows]


def _as_array(X: Table) -> Array:
    return np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)


def split_task_column(X: Table, column: str | int | None, tasks: Any = None) -> tuple[Table, Any]:
    """Return `X` without any task column, and the tasks: from there, or as given."""
    if column is None:
        return X, tasks
    if tasks is not None:
        raise ValueError(f"Got both tasks= and task_column={column!r}; give only one.")
    X = as_frame(X)
    names = column_names(X)
    if names is None and not sparse.issparse(X):
        X = _as_array(X)
    if len(X.shape) != 2:
        raise ValueError(f"Expected a 2D table with the task column in it; got shape {X.shape}.")
    position = task_position(column, names, X.shape[1])
    if names is not None:
        others = [index for index in range(len(names)) if index != position]
        if isinstance(X, pd.DataFrame) and len(set(names)) == len(names):
            return X.take(others, axis=1), X[names[position]]
        frame = nw.from_native(X, eager_only=True)
        return frame[:, others].to_native(), frame[:, position].to_native()
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        return X[:, np.arange(X.shape[1]) != position], X[:, [position]].toarray().ravel()
    return np.delete(X, position, axis=1), X[:, position]


def task_position(column: str | int, names: list[Any] | None, n_columns: int) -> int:
    """Return where the task column stands. An integer is a position."""
    if isinstance(column, Integral):
        if not -n_columns <= int(column) < n_columns:
            raise ValueError(f"task_column={column} is out of range: X has {n_columns} columns.")
        return int(column) % n_columns
    if names is None:
        raise ValueError(
            f"task_column={column!r} is a name, but X has no column names. "
            "Pass a data frame, or give the column's position."
        )
    if column not in names:
        raise ValueError(f"task_column={column!r} is not among X's columns: {quote(names, 20)}.")
    return names.index(column)


def read_features(X: Table, name: str = "X") -> Matrix:
    """Return finite float32 or float64 features, dense or CSR. `X` itself is never changed."""
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in _FLOATS
    features = X if is_plain else _as_matrix(X := as_frame(X), name)
    _refuse_unusable_values(features, name, X)
    return features


def _as_matrix(X: Table, name: str) -> Matrix:
    if isinstance(X, pd.DataFrame) and X.size and X.columns.is_unique:
        kinds = set(X.dtypes.tolist())
        if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
            return X.to_numpy(np.float32 if np.result_type(*kinds) == np.float32 else np.float64)
    schema = {} if column_names(X) is None else nw.from_native(X, eager_only=True).schema
    if dates := [column for column, kind in schema.items() if kind.is_temporal()]:
        raise _not_numbers(name, dates)  # polars would turn them into day counts
    try:
        # scikit-learn swaps the process's warning filters here; two threads can leave them so.
        with _converting:
            features = check_array(
                X, "csr", dtype=list(_FLOATS), ensure_all_finite=False, input_name=name
            )
    except (TypeError, ValueError) as error:
        if text := [c for c, it in schema.items() if not it.is_numeric() and it != nw.Boolean]:
            raise _not_numbers(name, text) from error
        raise
    if sparse.issparse(features):
        features = sparse.csr_array(features)
        if not features.has_canonical_format:
            features = features.copy()
            features.sum_duplicates()
    return features


def _not_numbers(name: str, columns: list[Any]) -> ValueError:
    return ValueError(
        f"{name} has columns that are not numbers: {quote(columns)}. Encode or drop them; "
        "if one holds the task, name it with task_column=."
    )


def _refuse_unusable_values(X: Matrix, name: str, given: Table) -> None:
    values = X.data if sparse.issparse(X) else X
    if values.flags.forc:  # one pass at the speed of memory settles nearly every case
        flat = values.ravel(order="K")
        if float(np.vdot(flat, flat)) <= LARGEST_VALUE**2:  # unlike `@`, it warns of no overflow
            return
    # NaN fails the comparison, and neither reduction makes a temporary array.
    if max(-float(values.min(initial=0)), float(values.max(initial=0))) <= LARGEST_VALUE:
        return
    bad = ~(np.abs(values) <= np.float64(LARGEST_VALUE))
    first = int(bad.argmax())
    if sparse.issparse(X):
        row = int(np.searchsorted(X.indptr, first, side="right")) - 1
        column = int(X.indices[first])
    else:
        row, column = divmod(first, X.shape[1])
    value, names = X[row, column], column_names(given)
    where = f"row {row}, column {column if names is None else repr(names[column])}"
    if np.isfinite(value):
        raise ValueError(
            f"{name} holds {value:g} at {where}, which is too large to square safely "
            f"(the limit is {LARGEST_VALUE:g}). Rescale the data."
        )
    raise ValueError(
        f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at {where} "
        f"({bad.sum()} unusable in all). Drop those rows or fill them in."
    )

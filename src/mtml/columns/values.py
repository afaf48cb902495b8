"""A column's cells as distinct texts, typed numbers or vectors, and the error for a bad one."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import time, timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array
from mtml.core.tasks import is_missing

LARGEST = 1e100  # squares of sums of such numbers still fit in a float
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "?", "."}
NO_VALUE |= {"-", "–", "—", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
VECTOR = (list, tuple, np.ndarray)
_FEW_CELLS = 32  # up to here, pandas costs more to call than Python does to run
_REAL = ("floating", "integer", "mixed-integer-float", "boolean", "decimal")
_REMEDIES = {
    "decimal": "Name the decimal mark: decimal='.' or decimal=',' on the encoder.",
    "date_order": "Name the order, as with date_order='day-first' on the encoder.",
    "time_zone": "Name the zone of the times that have none, with time_zone on the encoder.",
    "invalid": "Correct it, or set invalid='missing' on the encoder to take it as empty.",
    "missing": "Fill it in, or set missing='fill' on the encoder.",
    "recoded": "Recode it, or set recoded='missing' on the encoder to take such cells as empty.",
}


class CellError(ValueError):
    """A cell cannot be read. `row` is its label, and the encoder's `option` would settle it."""

    def __init__(self, column: Hashable, row: Any, problem: str, option: str | None = None) -> None:
        self.column = column.item() if isinstance(column, np.generic) else column
        self.row, self.problem, self.option = row, problem, option
        place = f"The cell at row {row}, column {self.column!r}"
        super().__init__(f"{place} {problem}. {_REMEDIES.get(option or '', '')}".rstrip())

    def __reduce__(self) -> tuple[Any, ...]:
        cell = self.column, self.row, self.problem, self.option
        return type(self), cell, {"args": self.args}


def cell_error(cells: pd.Series, row: Any, problem: str, option: str | None = None) -> CellError:
    """Return the error for the cell at a position."""
    return CellError(cells.name, row_name(cells.index, row), problem, option)


def row_name(index: pd.Index | None, position: Any) -> Any:
    """Return a row's label, or its position if labels do not tell rows apart."""
    return index[position] if index is not None and index.is_unique else int(position)


class Words(NamedTuple):
    """A column's distinct values as text, and each cell's index among them.

    The last text is "", which an empty cell's code of -1 finds.
    """

    texts: list[str]
    codes: Array

    def counts(self) -> dict[str, int]:
        """Return how often each text occurs, leaving out empty cells."""
        found: dict[str, int] = {}
        counts = np.bincount(self.codes + 1, minlength=len(self.texts))[1:].tolist()
        for text, count in zip(self.texts, counts, strict=False):
            found[text] = found.get(text, 0) + count
        found.pop("", None)
        return found

    def error(self, cells: pd.Series, code: int, why: str, option: str | None = None) -> CellError:
        """Return the error for the first cell that has one of the texts."""
        problem = f"holds {self.texts[code][:40]!r}, {why}"
        return cell_error(cells, np.argmax(self.codes == code), problem, option)


def as_text(value: Any) -> str:
    """Return a typed cell as a spreadsheet would show it."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if is_missing(value):
        return ""
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value)) if whole else str(value).strip()


def words(cells: pd.Series) -> Words:
    """Read cells as text, with work in Python only for each distinct value."""
    if len(cells) <= _FEW_CELLS and set(map(type, texts := np.asarray(cells.array))) == {str}:
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(text, len(seen)) for text in texts])
        return Words([*map(str.strip, seen), ""], codes)
    try:
        codes, distinct = cells.array.factorize()
    except TypeError:
        row = next(row for row, cell in enumerate(cells) if not isinstance(cell, Hashable))
        problem = (
            f"holds a {type(cells.iloc[row]).__name__}, but the argument must be a string or a "
            "number. Convert the column, or give it the role 'ignore'"
        )
        raise TypeError(str(cell_error(cells, row, problem))) from None
    # NumPy's own floats print as they were typed, whatever their precision.
    values = np.asarray(distinct, None if cells.dtype.kind == "f" else object)
    if isinstance(cells.dtype, pd.StringDtype):
        return Words([*map(str.strip, values), ""], codes)
    for code, value in enumerate(values):
        if isinstance(value, complex | np.complexfloating):
            problem = f"holds {value}. Complex data not supported"
            raise cell_error(cells, np.argmax(codes == code), problem)
    return Words([v.strip() if type(v) is str else as_text(v) for v in values] + [""], codes)


def holds_numbers(cells: pd.Series) -> bool:
    """Say whether the cells' types are all numbers, booleans or durations."""
    if cells.dtype == object:
        return pd.api.types.infer_dtype(cells) in (*_REAL, "timedelta", "timedelta64", "time")
    return cells.dtype.kind in "biufm"


def parse_vector(text: str) -> Array | None:
    """Return the vector that is written as `[1.5, 2.0]`, or as NumPy prints it; or None."""
    if text[:1] + text[-1:] == "[]":
        with suppress(ValueError):
            parts = text[1:-1].replace(",", " ").split()
            return np.array(["nan" if part in ("null", "None") else part for part in parts], float)
    return None


def vectors(cells: pd.Series, length: int | None = None) -> Array:
    """Read cells as rows of this length, or else of the most common one."""
    held = np.fromiter(map(_as_vector, cells.to_numpy(object)), object, len(cells))
    rows = np.flatnonzero(~pd.isna(held))
    sizes = np.array([_length(cell) for cell in held[rows]], int)
    if length is None:
        length = int(np.bincount(sizes[sizes > 0], minlength=1).argmax())
    for row, size in zip(rows[sizes != length], sizes[sizes != length], strict=True):
        found = f"a vector of length {size}" if size >= 0 else repr(held[row])[:40]
        raise cell_error(cells, row, f"holds {found}, not a vector of length {length}")
    values = np.full((len(held), length), np.nan)
    for row in rows:
        try:
            if np.iscomplexobj(held[row]):
                raise ValueError("Complex data not supported")
            values[row] = held[row]
        except (TypeError, ValueError, OverflowError) as error:
            problem = f"is not a vector of numbers ({error}). Convert the column, or ignore it"
            raise cell_error(cells, row, problem) from None
    check_size(values, [cells.name] * length, cells.index)
    return values


def check_size(
    values: Array, names: Sequence[Hashable], index: pd.Index | None, first_row: int = 0
) -> float:
    """Refuse infinite and huge numbers, and return the largest size. NaN passes."""
    low, high = (float(f.reduce(values, axis=None, initial=0)) for f in (np.fmin, np.fmax))
    if max(-low, high) > LARGEST:
        row, column = np.argwhere(np.abs(values, dtype=float) > LARGEST)[0]
        value = values[row, column]
        found = "infinity" if np.isinf(value) else f"{value:g}, which is too large (beyond 1e100)"
        problem = f"holds {found}. Correct or empty it"
        raise CellError(names[column], row_name(index, first_row + row), problem)
    return max(-low, high)


def medians(ordered: Array) -> tuple[Array, Array]:
    """Return each sorted row's median, or 0 if it is all NaN, and its count of numbers."""
    counts = ordered.shape[1] - np.count_nonzero(np.isnan(ordered), axis=1)
    middle = np.take_along_axis(ordered, np.column_stack([(counts - 1) // 2, counts // 2]), axis=1)
    return np.where(counts, middle.mean(axis=1, dtype=float), 0.0), counts


def typed_numbers(cells: pd.Series) -> Array | None:
    """Return numbers, and durations in seconds, if the cells' types allow it; or else None."""
    if not holds_numbers(cells):
        return None
    if cells.dtype == object:
        first = next(iter(cells.dropna()), None)
        if isinstance(first, time):
            cells = pd.to_timedelta(cells.map(time.isoformat, na_action="ignore"))
        elif isinstance(first, timedelta | np.timedelta64):
            cells = pd.to_timedelta(cells)
    if cells.dtype.kind == "m":
        return cells.to_numpy() / np.timedelta64(1, "s")
    try:
        return cells.to_numpy(float, na_value=np.nan)
    except OverflowError:  # read as text, it is refused with its row
        return None


def _as_vector(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    if (text := cell.strip()).lower() in NO_VALUE:
        return None
    return text if (vector := parse_vector(text)) is None else vector


def _length(cell: Any) -> int:
    return len(cell) if isinstance(cell, VECTOR) and getattr(cell, "ndim", 1) == 1 else -1

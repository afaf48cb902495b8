"""Array types, and the slicing that keeps temporary arrays small."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from math import ceil
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a dense array or a SciPy CSR array
Table: TypeAlias = Any  # whatever a user may pass as X: array, sparse matrix, data frame, list

Value = TypeVar("Value")

BLOCK_ENTRIES = 2**19  # a few megabytes: stays in cache, and hides Python's overhead


def blocks(n_rows: int, row_size: int, entries: int = BLOCK_ENTRIES) -> Iterator[slice]:
    """Yield slices of rows that each hold about `entries` numbers."""
    step = max(1, entries // max(1, row_size))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def even_blocks(n_rows: int, row_size: int, entries: int = BLOCK_ENTRIES) -> list[slice]:
    """Return slices of equal length and at most about `entries` numbers, for threads to share."""
    count = min(n_rows, ceil(n_rows * row_size / entries))
    if count < 2:
        return [slice(0, n_rows)]
    count = min(n_rows, count + count % 2)  # with three blocks, one of two threads would idle
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]


def batches(bounds: Array, least: int) -> list[slice]:
    """Return runs of successive spans that each cover about `least` positions, or one span."""
    firsts = np.flatnonzero(np.diff(bounds[:-1] // max(1, least), prepend=-1))
    return spans(np.append(firsts, len(bounds) - 1))


def spans(bounds: Array) -> list[slice]:
    """Return the slices between successive bounds."""
    return [slice(start, stop) for start, stop in pairwise(bounds.tolist())]


def bounds_of(codes: Array, n_codes: int) -> Array:
    """Return where each code would start and end if `codes` were sorted."""
    return np.concatenate([[0], np.cumsum(np.bincount(codes, minlength=n_codes))])


def codes_of(bounds: Array) -> Array:
    """Return the index of the span that each position lies in."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def runs(starts: Array, lengths: Array) -> Array:
    """Return runs of successive positions, end to end."""
    offsets = (starts - lengths.cumsum() + lengths).repeat(lengths)
    return offsets + np.arange(len(offsets))


def rows_by_code(codes: Array) -> Iterator[tuple[int, Array]]:
    """Yield each code that occurs, with its positions in ascending order."""
    if len(codes) == 1 or (len(codes) and codes[0] == codes[-1] and (codes == codes[0]).all()):
        yield int(codes[0]), np.arange(len(codes))
        return
    small = codes.max(initial=0) < 2**15  # 16-bit keys get a radix sort
    order = np.argsort(codes.astype(np.int16) if small else codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if len(rows):
            yield int(codes[rows[0]]), rows


def thinned(rows: Array, count: int) -> Array:
    """Return at most `count` evenly spaced rows."""
    return rows[:: max(1, ceil(len(rows) / count))]


def ranks_of(values: Array) -> Array:
    """Return each value's position among the distinct values."""
    return np.unique(values, return_inverse=True)[1]


def as_slice(indices: Array) -> slice | Array:
    """Return consecutive indices as a slice, which is several times quicker."""
    gaps = np.count_nonzero(indices[1:] - indices[:-1] != 1)
    return indices if gaps else slice(int(indices[0]), int(indices[-1]) + 1)


class lazy(cached_property[Value]):
    """A `cached_property` without Python 3.11's lock, which all objects of a class share."""

    def __get__(self, instance: Any, owner: Any = None) -> Value:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.attrname, self.func(instance))

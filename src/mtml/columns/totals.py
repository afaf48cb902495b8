"""Find the rows that sum up a table's other rows."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mtml.columns.numbers import guess_numbers
from mtml.columns.table import cells_of
from mtml.columns.values import NO_VALUE, as_text, typed_numbers, words
from mtml.compute.arrays import Array

_MEAN = r"average|avg|mean|mittelwert|durchschnitt|moyenne|promedio"
_SUM = (
    r"(sub-?)?tota+l(s|e|es|t)?|totaux|sum(a|me|ma)?|som(a|me)|(ins)?gesamt\w*|zwischensumme|razem"
    r"|celkem|toplam|all|overall|итого|всего|合計|合计|総計|总计|小計|합계"
)
_NAMED = re.compile(rf"(?=.{{0,40}}$).*\b({_SUM}|{_MEAN})\b", re.IGNORECASE)
_PLAIN = re.compile(r"(grand )?totals?:?", re.IGNORECASE)  # in the last row, beyond doubt
_NAMED_MEAN = re.compile(rf"\b({_MEAN})\b", re.IGNORECASE)
_ROUNDING = 2e-3  # a sheet sums its cells before it rounds them


def find_totals(frame: pd.DataFrame, beside: Sequence[pd.Series] = ()) -> Array:
    """Mark the rows of totals and subtotals. `beside` has the targets, tasks and so on.

    A name such as Total is never enough: the row's numbers must also add up.
    """
    found = np.zeros(len(frame), bool)
    if len(frame) < 4:
        return found
    names = _find_names(frame, beside)
    if not names and not _ends_in_gap(frame, beside):
        return found
    columns = [*(cells_of(frame, name) for name in frame.columns.tolist()), *beside]
    values = np.column_stack([_as_numbers(cells) for cells in columns])
    if not names:
        filled = np.isfinite(values[-1]) & (values[-1] != 0)
        found[-1] = filled.sum() > 1 and _agree(values[-1], values[:-1])[filled].all()
        return found
    found[list(names)] = True
    details, start, summed = values[~found], 0, {}
    for row, name in sorted(names.items()):
        parts = (it for it in (details, values[start:row]) if _sums_up(values[row], it, name))
        if (part := next(parts, None)) is not None:
            summed[row] = part
        start = row + 1
    if len(summed) == 1 and not _PLAIN.fullmatch(names.get(len(frame) - 1, "")):
        summed = {row: it for row, it in summed.items() if _is_no_chance(row, it, values, columns)}
    # Where Total is an ordinary value, a few of its rows may add up by chance.
    return np.isin(np.arange(len(frame)), list(summed) if len(summed) > len(names) / 2 else [])


def _find_names(frame: pd.DataFrame, beside: Sequence[pd.Series]) -> dict[int, str]:
    """Return the rows that are named like a total, in the columns where one may be."""
    worded = np.flatnonzero([dtype.kind in "OU" for dtype in frame.dtypes.tolist()])
    ends = frame.iloc[[0, -3, -2, -1], worded].to_numpy(object).T
    chosen = [i for i, end in zip(worded, ends, strict=True) if any(map(_is_named, end))]
    columns = [frame.iloc[:, i] for i in {*worded[:1], *chosen}]
    names: dict[int, str] = {}
    for cells in (*columns, *beside, frame.index):
        if cells.dtype.kind in "OU":
            held = cells.to_numpy(object).tolist()
            if named := set(filter(_is_named, {it for it in held if isinstance(it, str)})):
                names |= {i: it for i, it in enumerate(held) if isinstance(it, str) and it in named}
    return names


def _is_named(cell: object) -> bool:
    return isinstance(cell, str) and not cell[-1:].isdigit() and bool(_NAMED.match(cell))


def _ends_in_gap(frame: pd.DataFrame, beside: Sequence[pd.Series]) -> bool:
    """Say whether the last row lacks what all others have, as a total with no name does."""
    empty = frame.iloc[:, np.flatnonzero(frame.iloc[-1].isna())]
    columns = [*(cells for _, cells in empty.items()), *beside]
    return any(pd.isna(cells.iloc[-1]) is True and cells.isna().sum() == 1 for cells in columns)


def _as_numbers(cells: pd.Series) -> Array:
    if (values := typed_numbers(cells)) is not None:
        return values
    try:
        texts, codes = words(cells)
    except (TypeError, ValueError):
        return np.full(len(cells), np.nan)
    return guess_numbers(texts)[codes]


def _sums_up(row: Array, others: Array, name: str) -> bool:
    if not _NAMED_MEAN.search(name):
        return bool(_agree(row, others).any())
    filled = np.isfinite(row)
    counts = np.isfinite(others).sum(axis=0)
    return bool(2 * _agree(row * counts, others, 10 * _ROUNDING)[filled].sum() > filled.sum())


def _is_no_chance(row: int, others: Array, values: Array, columns: Sequence[pd.Series]) -> bool:
    """Say whether a lone row that adds up is a total. Among a few small counts, many a row does."""
    own = values[row]
    sums, largest = _agree(own, others), np.nan_to_num(np.abs(others)).max(axis=0)
    digits = [len(f"{abs(it):.5e}"[:7].rstrip("0")) - 1 for it in own[sums]]
    if (np.abs(own) / 3 > largest)[sums].any() or max(digits, default=0) >= 3:
        return True
    # Otherwise most of its cells must be those of a total: sums, means, or blanks where none is.
    means = _agree(own * np.isfinite(others).sum(axis=0), others, 10 * _ROUNDING)
    texts = [as_text(cells.iloc[row]).lower() for cells in columns]
    blank = np.isin(texts, list(NO_VALUE))
    full = np.array([cells.isna().sum() <= 1 for cells in columns])
    ordinary = ~(sums | means | blank | (own == 0) | [*map(_is_named, texts)])
    return bool((sums | means | (blank & full)).sum() > ordinary.sum())


def _agree(row: Array, others: Array, tolerance: float = _ROUNDING) -> Array:
    """Mark the columns in which a row is the sum of two or more other numbers."""
    others = np.nan_to_num(others, posinf=0, neginf=0)
    close = np.isclose(row, others.sum(axis=0), rtol=tolerance, atol=0)
    return np.asarray(close & (row != 0) & (np.count_nonzero(others, axis=0) > 1))

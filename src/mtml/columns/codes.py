"""Codes for a missing value: those that the user states, and those that stand out."""

import re
from collections.abc import Collection, Hashable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.columns.numbers import parse_number
from mtml.columns.table import cells_of
from mtml.columns.values import VECTOR, as_text, typed_numbers, words
from mtml.compute.arrays import Array
from mtml.core.state import stored
from mtml.core.text import quote

# Runs of nines, and the ends of machine types.
_PLAIN = re.compile(
    r"-?(99+(\.9+)?|32767|1e\+(20|30)|3\.40282\d*e\+38)|-32768|65535|-?214748364[78]"
)
# The refusals of surveys, and short codes, which are as often values.
_POSSIBLE = re.compile(r"-?(9(\.9+)?|9+[678]|7{2,}|8{2,})|-[178]")
_FEWEST = 10  # other values, to judge by
LEAST_CODE = 77  # in size, of those that are taken as missing unasked


@stored("Codes", "found below above")
class Codes(NamedTuple):
    """The codes that a column had at fit, and the bounds from which on a plain code is one too.

    The bounds are runs of nines, so they say no more of the rows than their order of magnitude.
    """

    found: tuple[float | str, ...] = ()
    below: float = -np.inf
    above: float = np.inf

    @property
    def clear(self) -> tuple[float, float]:
        """The open interval in which no number is a code."""
        numbers = [code for code in self.found if not isinstance(code, str)]
        below = max([self.below, *(code for code in numbers if code < 0)])
        above = min([self.above, *(code for code in numbers if code > 0)])
        return below * (1 - 1e-6), above * (1 - 1e-6)  # single precision rounds either way

    def mark(self, values: Array) -> Array:
        """Mark the numbers that are codes."""
        low, high = self.clear
        if not (beyond := (values <= low) | (values >= high)).any():
            return np.asarray(beyond)
        codes = [
            value
            for value in np.unique(values[beyond]).tolist()
            if float(spelled(value)) in self.found
            or (_PLAIN.fullmatch(spelled(value)) and not self.below < round(value) < self.above)
        ]
        return np.isin(values, codes)


def learn_codes(ordered: Array) -> Codes:
    """Return the codes that plainly stand apart from some sorted numbers, and the bounds."""
    if len(ordered) < _FEWEST:
        return Codes()
    found, ends = [], (float(ordered[0]), float(ordered[-1]))
    if any(abs(end) >= LEAST_CODE and is_code(end) for end in ends):
        suspects, held = find_suspects(ordered)
        rest = ordered[~held]
        found = [code for code in suspects if _is_plain(code, rest)]
        ordered = ordered[~np.isin(ordered, [it for it in ordered[held] if _as_typed(it) in found])]
    low, high = float(ordered[0]), float(ordered[-1])
    below = 99.0 if low >= 0 else _nines_from(high - 2 * low, 999)
    above = _nines_from(high + 5 * (high - low), 99 if _is_scale(ordered) else 999)
    return Codes(tuple(found), -below, above)


def find_suspects(values: Array) -> tuple[list[float], Array]:
    """Return the possible codes at the ends of some numbers, and mark their cells."""
    distinct, counts = np.unique(values, return_counts=True)
    start, stop = 0, len(distinct)
    while stop - start > 2 and is_code(distinct[start]):
        start += 1
    while stop - start > 2 and is_code(distinct[stop - 1]):
        stop -= 1
    if counts[start:stop].sum() < _FEWEST or stop - start < 2:
        return [], np.zeros(len(values), bool)
    # From the inside outwards, so that a true 9 widens the range by which 99 is judged.
    while start and not _apart(distinct[start - 1], counts[:start].sum(), distinct[start:stop]):
        start -= 1
    while stop < len(distinct) and not _apart(
        distinct[stop], counts[stop:].sum(), distinct[start:stop]
    ):
        stop += 1
    rest = slice(start + 1, stop)
    if distinct[start] == 0 and _zero_is_impossible(counts[start], distinct[rest], counts[rest]):
        start += 1
    codes = np.delete(distinct, np.s_[start:stop])
    return [_as_typed(code) for code in codes], np.isin(values, codes)


def is_code(value: float) -> bool:
    """Say whether a number is one that people and instruments write for a missing value."""
    return bool(_PLAIN.fullmatch(text := spelled(value)) or _POSSIBLE.fullmatch(text))


def spelled(value: float) -> str:
    """Return a number as it was typed, which single precision holds only to seven digits."""
    return f"{value:.7g}" if value % 1 or 1e12 < abs(value) < 1e39 else f"{value:.17g}"


def _as_typed(value: float) -> float:
    return float(spelled(value))


def _apart(code: float, count: int, rest: Array) -> bool:
    """Say whether a code is too far out to be a value. One that recurs need not be as far."""
    low, high = rest[0], rest[-1]
    if code <= -7 and low >= 0 and (code <= -99 or (count > 1 and len(rest) >= _FEWEST)):
        return True  # an amount that is otherwise never negative
    gap = max(low - code, code - high) / (high - low)
    if abs(code) < 10:  # a small count may well be 9, so it must recur, beyond a clear gap
        return count >= 5 and gap >= 0.75 and max(low - code, code - high) >= 3
    return gap >= (1 if count > 2 or code <= -999 else 3 if count == 2 else 10)


def _zero_is_impossible(count: int, rest: Array, counts: Array) -> bool:
    """Say whether zeros recur below a measurement that keeps well clear of zero."""
    if count < 3 or len(rest) < 2 * _FEWEST:
        return False
    lower, middle, upper = np.quantile(rest, [0.1, 0.5, 0.9], weights=counts, method="inverted_cdf")
    clear = 1.35 + 2 / np.sqrt(counts.sum())  # few values may lie close together by chance
    return bool(middle > clear * (upper - lower) > 0 and rest[0] > middle / 3)


def _is_plain(code: float, rest: Array) -> bool:
    """Say whether a suspect is beyond doubt. A price may be 999, and a long-tailed count 99."""
    low, high = rest[0], rest[-1]
    far = max(low - code, code - high) >= 3 * (high - low)
    if code < 0:
        return code <= -LEAST_CODE and (far or code <= -999 or low >= 0)
    certain = code >= 999 and bool(_PLAIN.fullmatch(spelled(code)))
    return bool(code >= LEAST_CODE and far and (certain or _is_scale(rest)))


def _is_scale(ordered: Array) -> bool:
    """Say whether numbers are whole and stop short at a top that recurs, as answers do."""
    top = ordered[-max(3, len(ordered) // 200)]
    return bool(top == ordered[-1] > ordered[0] and not (ordered % 1).any())


def _nines_from(value: float, least: int) -> float:
    """Return the first run of nines that is above a value."""
    return max(float(least), 10.0 ** len(f"{max(value + 1, 1):.0f}") - 1)


def check_codes(option: Any, names: Collection[Hashable]) -> None:
    """Refuse a `missing_codes` that is malformed, or names a column that is not among these."""
    lists = option.values() if isinstance(option, Mapping) else [option]
    if not all(isinstance(code, str | Real) for codes in lists for code in _listed(codes)):
        raise ValueError(
            "missing_codes must be a list of numbers or words, or map columns to such lists; got "
            f"{option!r}."
        )
    named = option if isinstance(option, Mapping) else ()
    if absent := [name for name in named if name is not None and name not in names]:
        raise ValueError(f"missing_codes names {quote(absent)}, but X has no such column.")


def codes_of(option: Any, name: Hashable, is_feature: bool = True) -> list[Any]:
    """Return the codes that `missing_codes` gives to a column. Those for all are for features."""
    by_name = option if isinstance(option, Mapping) else {None: option}
    own = [] if name is None else _listed(by_name.get(name))
    return own + _listed(by_name.get(None)) if is_feature else own


def as_number(code: Any) -> float:
    """Return the number that a code or a cell spells, or NaN."""
    text = as_text(code)
    return np.nan if text.isalpha() else parse_number(text)


def holds_code(values: Array, codes: list[Any]) -> Array:
    """Mark the numbers that equal a code, in their own precision."""
    wanted = np.array([as_number(code) for code in codes])
    with np.errstate(over="ignore"):
        return np.isin(values, wanted.astype(values.dtype) if values.dtype.kind == "f" else wanted)


def without_codes(frame: pd.DataFrame, option: Any) -> pd.DataFrame:
    """Return the frame with the cells that hold a stated code empty. It is not itself changed."""
    if option is None:
        return frame
    result = frame.copy(deep=False)
    for name in frame.columns.tolist():
        if codes := codes_of(option, name):
            cells = cells_of(frame, name)
            if (emptied := with_cells_emptied(cells, codes)) is not cells:
                result[name] = emptied
    return result


def with_cells_emptied(cells: pd.Series, codes: list[Any]) -> pd.Series:
    """Return a column without some codes; the same column if it has none."""
    if not codes or not (coded := mark_cells(cells, codes)).any():
        return cells
    if isinstance(cells.dtype, pd.CategoricalDtype):  # or an ordered one would keep its rank
        return cells.cat.remove_categories(cells[coded].unique().tolist())
    return cells.mask(coded)


def mark_cells(cells: pd.Series, codes: list[Any]) -> Array:
    """Mark the cells of any type that hold one of the codes."""
    if cells.dtype.kind == "f":
        return holds_code(cells.to_numpy(na_value=np.nan), codes)
    if (values := typed_numbers(cells)) is not None:
        return holds_code(values, codes)
    try:
        texts, places = words(cells)
    except TypeError:  # vectors, or other cells that cannot be a code
        return np.zeros(len(cells), bool)
    written = np.isin(np.array(texts, object), [as_text(code) for code in codes])
    return (written | holds_code(np.array([as_number(text) for text in texts]), codes))[places]


def _listed(codes: Any) -> list[Any]:
    return [] if codes is None else list(codes) if isinstance(codes, VECTOR) else [codes]

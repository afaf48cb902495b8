"""Decide each column's role, and learn its notation, codes, levels and fills."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from math import frexp, ldexp
from typing import Any

import numpy as np
import pandas as pd

from mtml.columns import dates, numbers, periods
from mtml.columns.codes import Codes, as_number, learn_codes
from mtml.columns.column import PERIODS, SET_ASIDE, USED, Column, Notation
from mtml.columns.embeddings import embedding_width
from mtml.columns.ids import FEW, Repeats, looks_like_id, text_looks_like_id
from mtml.columns.reader import GAP_WORDS, CellReader
from mtml.columns.spellings import choose_spellings, key_for
from mtml.columns.table import cells_of, plain_numbers
from mtml.columns.terms import SKETCH, count_words, learn_terms
from mtml.columns.values import (
    NO_VALUE,
    VECTOR,
    Words,
    as_text,
    check_size,
    holds_numbers,
    medians,
    parse_vector,
    vectors,
    words,
)
from mtml.compute.arrays import Array, as_slice
from mtml.core.options import one_of

MOST_LEVELS = 200
BLOCK = 2**21  # cells of plain numbers that are handled at once
_ROLE = one_of(*USED, *SET_ASIDE)
_UNNAMED = re.compile(r"Unnamed: \d+")  # an index that was saved with its table
_FIXED_LEVELS, _ROWS_TO_A_LEVEL = 20, 5
_MANY_LEVELS = 30  # beyond which the words that levels share are worth knowing
_SAMPLE = 1000  # distinct texts, by which dates and vectors are known

Learned = tuple[Column, int]  # with the count of its empty cells


def learn_columns(frame: pd.DataFrame, named: bool, reader: CellReader) -> list[Learned]:
    """Learn the frame's columns in order, and then any that are only stated."""
    names, roles = frame.columns.tolist(), reader.options.columns or {}
    stated = {name: "id" for name in names if _UNNAMED.fullmatch(str(name))}
    stated |= {name: _checked(name, role) for name, role in roles.items() if role is not None}
    for name in (absent := [name for name in stated if name not in frame.columns]):
        if (role := stated[name]) in USED:
            raise ValueError(f"columns names {name!r} as a {role}, but X has no such column.")
    repeats = Repeats(frame)
    plain = plain_numbers(frame) & [stated.get(name, "number") == "number" for name in names]
    found = {}
    for name, ordered in _sorted_columns(frame, np.flatnonzero(plain)):
        found[name] = _number(name, ordered, Notation(), reader)
        if named and name not in stated:
            found[name] = _unless_id(found[name], ordered, repeats)
            if periods.LEAST <= ordered[0] <= periods.MOST and _spell_dates(frame[name]):
                found[name] = _date(frame[name], reader, inferred=True)
    for name in names:
        if name not in found:
            found[name] = _learn(cells_of(frame, name), stated.get(name), reader, repeats)
    for name, (column, n_empty) in found.items():
        # One or two values teach nothing, and their median would outlast the erasure of their rows.
        # A vector counts as empty if any component is, but its others are still values.
        n_filled = frame[name].count() if column.role == "vector" else len(frame) - n_empty
        is_bare = n_filled <= min(2, len(frame) / 10)
        if is_bare and column.role in ("number", "date", "vector") and named and name not in stated:
            found[name] = Column(name, "empty"), 0
    if not any(column.role in USED for column, _ in found.values()) and repeats.times > 1:
        # With nothing else to tell rows apart, balanced levels look like a repeated table.
        for name in names:
            if found[name][0].role == "code" and name not in stated:
                found[name] = _category(name, words(cells_of(frame, name)), MOST_LEVELS, reader)
    found |= {name: (_as_stated(name, stated[name]), 0) for name in absent}
    return [found[name] for name in names + absent]


def learn_number(cells: pd.Series, reader: CellReader) -> Learned:
    """Learn a column that must hold numbers."""
    units = () if holds_numbers(cells) else numbers.find_units(words(cells).counts())
    values, notation = reader.read_numbers(cells, Notation(unit=min(units, default="")))
    return _number(cells.name, np.sort(values), notation, reader)


def learn_classes(cells: pd.Series, reader: CellReader) -> Column:
    """Learn which labels stand for none. A class may well be numbered 99 or -1."""
    found: list[Any] = []
    if reader.options.detect_codes and cells.dtype.kind in "ifO":
        hashable = cells.dtype != object or all(isinstance(it, Hashable) for it in cells.to_numpy())
        counts = cells.value_counts(sort=False).to_dict() if hashable else {}
        values = np.repeat([as_number(label) for label in counts], list(counts.values()))
        codes = learn_codes(np.sort(values[np.isfinite(values)])).found
        found = [code for code in codes if not -99 < float(code) < 9999]
        if GAP_WORDS & counts.keys() and not cells.isna().any():
            found += reader.find_gap_words(counts)
    return Column(cells.name, "label", codes=Codes(tuple(found)))


def _checked(name: Hashable, role: Any) -> Any:
    if isinstance(role, str) or not np.iterable(role):
        _ROLE.check(f"The role of column {name!r}", role)
        return role
    levels = tuple(map(as_text, role))
    if len(set(levels)) < len(levels):
        raise ValueError(f"columns lists a level of {name!r} more than once.")
    return tuple(sorted(levels)) if isinstance(role, set | frozenset) else levels


def _as_stated(name: Hashable, role: str | tuple[str, ...]) -> Column:
    return Column(name, role) if isinstance(role, str) else Column(name, "category", role)


def _sorted_columns(frame: pd.DataFrame, positions: Array) -> Iterator[tuple[Hashable, Array]]:
    """Sort plain numeric columns a block at a time, so that no whole copy is made."""
    step = max(1, BLOCK // len(frame))
    for start in range(0, len(positions), step):
        block = frame.iloc[:, as_slice(positions[start : start + step])]
        # One type needs no conversion here; a mix with booleans would become objects.
        common = None if len(set(block.dtypes.tolist())) == 1 else float
        ordered = np.array(block.to_numpy(common).T, float, order="C")
        check_size(ordered.T, block.columns.tolist(), frame.index)
        ordered.sort()
        yield from zip(block.columns.tolist(), ordered, strict=True)


def _learn(cells: pd.Series, role: Any, reader: CellReader, repeats: Repeats) -> Learned:
    name, inferred, read, unit = cells.name, role is None, None, ""
    if inferred and (role := _role_by_type(cells)) is None:
        read = words(cells)
        role, unit = _role_by_text(cells, read, reader, repeats)
    if role in SET_ASIDE:
        return Column(name, role), 0
    if role == "vector":
        values = vectors(cells)
        fills = tuple(medians(np.sort(values.T))[0].tolist())
        return Column(name, "vector", fills=fills), int(np.isnan(values).any(axis=1).sum())
    if role == "number" and inferred:
        values, notation = reader.read_numbers(cells, Notation(unit=unit), read)
        ordered = np.sort(values)
        return _unless_id(_number(name, ordered, notation, reader), ordered, repeats)
    if role == "number":
        return learn_number(cells, reader)
    if role == "date":
        return _date(cells, reader, inferred)
    read = read or words(cells)
    if role == "ordered":
        return _ordered(cells, read, reader)
    n_empty = len(cells) - sum(read.counts().values())
    if role == "text":
        if model := reader.options.text_encoder:
            return Column(name, "text", fills=(0.0,) * embedding_width(model)), n_empty
        return _with_terms(Column(name, "text", fills=(0.0,) * SKETCH), read, reader), n_empty
    if role == "category":
        column, n_empty = _category(name, read, MOST_LEVELS if inferred else None, reader)
    else:
        column = Column(name, "category", role)
    if len(column.levels) >= _MANY_LEVELS and np.mean(count_words(column.levels) > 1) > 0.5:
        if inferred:  # its terms tell the rarer levels apart
            column = _category(name, read, _MANY_LEVELS, reader)[0]
        column = _with_terms(column, read, reader)
    return column, n_empty


def _with_terms(column: Column, read: Words, reader: CellReader) -> Column:
    terms, reader.counted[column.name] = learn_terms(read)
    return column._replace(terms=terms)


def _role_by_type(cells: pd.Series) -> str | None:
    if cells.dtype.kind == "M":
        return "date"
    if holds_numbers(cells):
        return "date" if _spell_dates(cells) else "number"
    mixed = cells.dtype == object and pd.api.types.infer_dtype(cells).startswith("mixed")
    if mixed and (lists := [cell for cell in cells if isinstance(cell, VECTOR)]):
        return "vector" if any(getattr(cell, "size", cell) for cell in lists) else "empty"
    return None


def _spell_dates(cells: pd.Series) -> bool:
    """Say whether typed numbers are dates, as 201801 and 20180101 may be."""
    first = next(iter(cells.dropna()), None)
    is_likely = as_text(first).isdigit() and periods.split_period(as_text(first))
    return bool(is_likely) and periods.are_periods(cells.name, words(cells).counts())


def _role_by_text(
    cells: pd.Series, read: Words, reader: CellReader, repeats: Repeats
) -> tuple[str, str]:
    """Return the role of a column of text, and the unit of its numbers."""
    declared = isinstance(cells.dtype, pd.CategoricalDtype)
    if not (counts := read.counts()):
        return "empty", ""
    if not declared:
        if periods.are_periods(cells.name, counts):
            return "date", ""
        if len(units := numbers.find_units(counts)) > 1:
            reader.handled["units"].append(cells.name)
        unit = units.pop() if len(units) == 1 else ""
        if numbers.lists_choices(counts) and _has_no_decimal_commas(counts, reader):
            reader.handled["choices"].append(cells.name)
        elif numbers.are_numbers(counts, unit):
            return "number", unit
        if role := _role_by_shape(counts):
            return role, ""
    return _role_of_words(cells, counts, repeats), ""


def _role_by_shape(counts: Mapping[str, int]) -> str | None:
    """Return "date" or "vector" if most cells have the shape of one."""
    texts = sorted(text for text in counts if text.lower() not in NO_VALUE)
    texts = texts[:: 1 + len(texts) // _SAMPLE]
    total = sum(counts[text] for text in texts)
    if sum(counts[it] for it in texts if dates.is_iso(it) or dates.split_date(it)) > total / 2:
        return "date"
    lengths: Counter[int] = Counter()
    for text in texts:
        if (vector := parse_vector(text)) is not None and len(vector):
            lengths[len(vector)] += counts[text]
        elif text[0] + text[-1] == "[]" and " ... " in " ".join(text.split()):
            return "vector"  # NumPy cut it short in print, so that it is refused
    return "vector" if max(lengths.values(), default=0) > 0.8 * total else None


def _has_no_decimal_commas(counts: Mapping[str, int], reader: CellReader) -> bool:
    if stated := reader.options.decimal:
        return bool(stated == ".")
    return any(text.count(",") > 1 for text in counts) or "." in reader.marks


def _role_of_words(cells: pd.Series, counts: Mapping[str, int], repeats: Repeats) -> str:
    declared = isinstance(cells.dtype, pd.CategoricalDtype)
    if list(counts.values()) == [len(cells)]:  # beside gaps, one value tells rows apart
        return "constant"
    if declared and cells.cat.ordered:
        return "ordered"
    share = repeats.share(np.array(list(counts.values())))
    many = share > 0.6 or len(counts) > MOST_LEVELS
    # Sentences are free text even if some recur, but the answers of a questionnaire are few.
    lengths = count_words(sorted(counts)[:: 1 + len(counts) // _SAMPLE]) if many else np.zeros(1)
    sentences = lengths.mean() >= 5
    if share >= 0.9 and not sentences and text_looks_like_id(cells.name, counts):
        return "id"
    if declared or len(counts) < FEW or (share < 0.9 and not sentences):
        return "category"
    return "text" if sentences or np.mean(lengths > 1) > 0.25 else "code"


def _number(name: Hashable, ordered: Array, notation: Notation, reader: CellReader) -> Learned:
    """Learn from a column's sorted numbers, among which NaN comes last."""
    known = ordered[: ordered.searchsorted(np.nan)]
    codes = learn_codes(known) if reader.options.detect_codes else Codes()
    if codes.found:
        known = known[~codes.mark(known)]
    if not (n := len(known)):
        return Column(name, "number", notation=notation), len(ordered)
    fill = float(known[(n - 1) // 2] + known[n // 2]) / 2
    size = max(-known[n // 4], known[3 * n // 4]) or max(-known[0], known[-1])
    notation = notation._replace(size=ldexp(0.5, frexp(size)[1]) if size else 0.0)
    return Column(name, "number", fill=fill, notation=notation, codes=codes), len(ordered) - n


def _unless_id(learned: Learned, ordered: Array, repeats: Repeats) -> Learned:
    column, n_empty = learned
    if n_empty == len(ordered):
        return Column(column.name, "empty"), 0
    is_id = looks_like_id(column.name, ordered, repeats)
    return (Column(column.name, "id"), 0) if is_id else learned


def _date(cells: pd.Series, reader: CellReader, inferred: bool) -> Learned:
    values, notation = reader.read_days(cells, Notation())
    known = np.sort(values[~np.isnan(values)])
    if inferred and not len(known):
        return Column(cells.name, "empty"), 0
    if inferred and len(known) == len(values) and known[0] == known[-1]:
        return Column(cells.name, "constant"), 0
    if len(known) and not notation.first_year:
        years = (1970 + known[[0, -1]] // PERIODS["year"]).astype(int)
        notation = notation._replace(first_year=dates.choose_first_year(years))
    column = Column(cells.name, "date", (), _median(known), _cycles(known), notation=notation)
    return column, len(values) - len(known)


def _category(name: Hashable, read: Words, limit: int | None, reader: CellReader) -> Learned:
    written, gaps = read.counts(), []
    full = sum(written.values()) == len(read.codes)  # beside empty cells, NA is something else
    if reader.options.detect_codes and full and GAP_WORDS & written.keys():
        gaps = reader.find_gap_words(written)
    counts: Counter[str] = Counter()
    for text, usual in choose_spellings(written, key_for(reader.options.merge_spellings)).items():
        if text not in gaps:
            counts[usual] += written[text]
    if len(counts) + len(gaps) < len(written):
        reader.handled["spellings"].append(name)
    levels = sorted(counts, key=lambda text: (-counts[text], text))[:limit]
    if len(levels) < len(counts):
        reader.handled["capped"].append(name)
    column = Column(name, "category", tuple(sorted(levels)), codes=Codes(tuple(gaps)))
    return column._replace(is_closed=_are_fixed(counts)), len(read.codes) - counts.total()


def is_nested(cells: pd.Series, tasks: Array | None) -> bool:
    """Say whether each task has values of its own, so that a new task will have others."""
    if tasks is None or not (owners := pd.factorize(tasks)[0]).any():
        return False
    return bool(pd.Series(owners).groupby(pd.factorize(cells)[0]).nunique().loc[0:].median() == 1)


def _are_fixed(counts: Mapping[str, int]) -> bool:
    """Say whether a category's values are so few and frequent that it can hardly have others."""
    few = 1 < len(counts) <= min(_FIXED_LEVELS, sum(counts.values()) / _ROWS_TO_A_LEVEL)
    return few and list(counts.values()).count(1) <= 1


def _ordered(cells: pd.Series, read: Words, reader: CellReader) -> Learned:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = [text for text in words(cells.dtype.categories.to_series()).texts if text]
    else:
        levels = sorted(read.counts(), key=numbers.parse_number)
        if np.isnan([numbers.parse_number(level) for level in levels]).any():
            raise ValueError(  # the alphabet would put "high" before "low" before "medium"
                f"Column {cells.name!r} is stated as ordered, but its words have no order. Make it "
                "an ordered pandas Categorical or a polars Enum."
            )
    column = Column(cells.name, "ordered", tuple(dict.fromkeys(levels)))
    codes = reader.read_levels(cells, column, {level: i for i, level in enumerate(column.levels)})
    column = column._replace(fill=_median(codes[codes >= 0]), is_closed=_are_fixed(read.counts()))
    return column, int(np.sum(codes < 0))


def _median(known: Array) -> float:
    return float(np.median(known)) if len(known) else 0.0


def _cycles(known: Array) -> tuple[str, ...]:
    """Return the cycles that sorted days cover once, with more than two points to a turn."""
    steps = np.diff(known)
    if not len(steps := steps[steps > 0]):
        return ()
    step, span = steps.min(), known[-1] - known[0]
    return tuple(
        cycle
        for cycle, period in PERIODS.items()
        if step < 0.49 * period and span + step >= 0.99 * period
    )

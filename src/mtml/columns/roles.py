"""Decide each column's role, and learn its levels and fills."""

import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.columns import values as read
from mtml.columns.column import PERIODS, SET_ASIDE, USED, Column
from mtml.columns.ids import FEW, Repeats, looks_like_id, text_looks_like_id
from mtml.columns.levels import as_text
from mtml.columns.table import cells_of, plain_numbers
from mtml.compute.arrays import Array, as_slice
from mtml.core.options import one_of

MOST_LEVELS = 200
BLOCK = 2**21  # cells of plain numbers that are handled at once
_ROLE = one_of(*USED, *SET_ASIDE)
_LEADING_ZERO = re.compile(r"0[0-9]+")


class Decision(NamedTuple):
    """A column, with what the notes say of it."""

    column: Column
    n_empty: int = 0
    capped: bool = False


def learn_columns(
    frame: pd.DataFrame, stated: Mapping[Hashable, Any], named: bool
) -> list[Decision]:
    """Learn the frame's columns in order, and then any that are only stated."""
    names = frame.columns.tolist()
    stated = {name: _checked(name, role) for name, role in stated.items() if role is not None}
    for name in (absent := [name for name in stated if name not in frame.columns]):
        if stated[name] in USED:
            raise ValueError(
                f"columns names {name!r} as a {stated[name]}, but X has no such column."
            )
    repeats = Repeats(frame)
    plain = plain_numbers(frame) & [stated.get(name, "number") == "number" for name in names]
    found = {
        decision.column.name: decision
        for decision in _learn_plain(frame, np.flatnonzero(plain), stated, named, repeats)
    }
    for name in names:
        if name not in found:
            found[name] = _learn(name, cells_of(frame, name), stated.get(name), repeats)
    if not any(decision.column.role in USED for decision in found.values()) and repeats.times > 1:
        # With nothing else to tell rows apart, balanced levels look like a repeated table.
        for name in names:
            if found[name].column.role == "text" and name not in stated:
                found[name] = _category(name, read.words(cells_of(frame, name)), MOST_LEVELS)
    return [found[name] for name in names] + [_as_stated(name, stated[name]) for name in absent]


def _checked(name: Hashable, role: Any) -> str | tuple[str, ...]:
    if isinstance(role, str) or not np.iterable(role):
        _ROLE.check(f"The role of column {name!r}", role)
        return role
    levels = tuple(map(as_text, role))
    if len(set(levels)) < len(levels):
        raise ValueError(f"columns lists a level of {name!r} more than once.")
    return tuple(sorted(levels)) if isinstance(role, set | frozenset) else levels


def _as_stated(name: Hashable, role: str | tuple[str, ...]) -> Decision:
    return Decision(Column(name, role) if isinstance(role, str) else Column(name, "category", role))


def _learn_plain(
    frame: pd.DataFrame, positions: Array, stated: Mapping[Any, Any], named: bool, repeats: Repeats
) -> Iterator[Decision]:
    """Learn plain numeric columns a block at a time, so that no whole copy is made."""
    step = max(1, BLOCK // len(frame))
    for start in range(0, len(positions), step):
        block = frame.iloc[:, as_slice(positions[start : start + step])]
        # One type needs no conversion here; a mix with booleans would become objects.
        common = None if len(set(block.dtypes.tolist())) == 1 else float
        names, values = block.columns.tolist(), block.to_numpy(common)
        ordered = np.array(values.T, float, order="C")
        read.check_size(ordered.T, names)
        ordered.sort()
        fills, counts = read.medians(ordered)
        # Only whole numbers can be ids; this spares most columns a look of their own.
        head = values[:64].astype(float)
        whole = ~(np.floor(head) < head).any(axis=0)
        for i, (name, fill, n) in enumerate(
            zip(names, fills.tolist(), counts.tolist(), strict=True)
        ):
            free = named and name not in stated
            if free and not n:
                yield Decision(Column(name, "empty"))
            elif free and whole[i] and looks_like_id(name, ordered[i], repeats):
                yield Decision(Column(name, "id"))
            else:
                yield Decision(Column(name, "number", fill=fill), len(frame) - n)


def _learn(name: Hashable, cells: pd.Series, role: Any, repeats: Repeats) -> Decision:
    if role in SET_ASIDE:
        return Decision(Column(name, role))
    inferred, words = role is None, None
    if inferred and (role := _role_by_type(cells)) is None:
        words = read.words(cells)
        role = _role_by_text(name, words, cells.dtype, repeats)
    if role in SET_ASIDE:
        return Decision(Column(name, role))
    if role == "vector":
        return _vector(name, read.vectors(cells))
    if role in ("number", "date"):
        values = read.numbers(cells) if role == "number" else read.days(cells)
        known = np.sort(values[~np.isnan(values)])
        if inferred and not len(known):
            return Decision(Column(name, "empty"))
        if inferred and role == "number" and looks_like_id(name, known, repeats):
            return Decision(Column(name, "id"))
        if inferred and role == "date" and len(known) == len(values) and known[0] == known[-1]:
            return Decision(Column(name, "constant"))
        cycles = _cycles(known) if role == "date" else ()
        return Decision(Column(name, role, (), _median(known), cycles), len(values) - len(known))
    words = words or read.words(cells)
    if role == "ordered":
        return _ordered(name, cells, words)
    if role == "category":
        return _category(name, words, MOST_LEVELS if inferred else None)
    return Decision(Column(name, "category", role), len(cells) - sum(words.counts().values()))


def _role_by_type(cells: pd.Series) -> str | None:
    if cells.dtype.kind == "M":
        return "date"
    if read.holds_numbers(cells):
        return "number"
    mixed = cells.dtype == object and pd.api.types.infer_dtype(cells).startswith("mixed")
    if mixed and (lists := [cell for cell in cells if isinstance(cell, read.VECTOR)]):
        return "vector" if any(getattr(cell, "size", cell) for cell in lists) else "empty"
    return None


def _role_by_text(name: Hashable, words: read.Words, dtype: Any, repeats: Repeats) -> str:
    if not (counts := words.counts()):
        return "empty"
    declared = isinstance(dtype, pd.CategoricalDtype)
    if not declared and (texts := [t for t in counts if t.lower() not in read.NO_VALUE]):
        if all(map(read.NUMBER_TEXT.fullmatch, texts)):
            if not any(map(_LEADING_ZERO.fullmatch, texts)):
                return "number"
        elif (
            all(map(read.DATE_TEXT.fullmatch, texts)) and np.isfinite(read.parse_dates(texts)).all()
        ):
            return "date"
    if list(counts.values()) == [len(words.codes)]:  # beside gaps, one value tells rows apart
        return "constant"
    if declared and dtype.ordered:
        return "ordered"
    share = repeats.share(np.array(list(counts.values())))
    if share >= 0.9 and text_looks_like_id(name, counts):
        return "id"
    if declared or len(counts) < FEW:
        return "category"
    # Sentences are free text even if some recur, but the answers of a questionnaire are few.
    many = share > 0.6 or len(counts) > MOST_LEVELS
    sentences = many and sum(text.count(" ") + 1 for text in counts) >= 5 * len(counts)
    return "text" if share >= 0.9 or sentences else "category"


def _category(name: Hashable, words: read.Words, limit: int | None) -> Decision:
    counts = words.counts()
    levels = sorted(counts, key=lambda text: (-counts[text], text))[:limit]
    n_empty = len(words.codes) - sum(counts.values())
    return Decision(
        Column(name, "category", tuple(sorted(levels))), n_empty, len(levels) < len(counts)
    )


def _ordered(name: Hashable, cells: pd.Series, words: read.Words) -> Decision:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = [text for text in read.words(cells.dtype.categories.to_series()).texts if text]
    elif all(map(read.NUMBER_TEXT.fullmatch, levels := sorted(words.counts()))):
        levels = [levels[i] for i in np.argsort(read.numbers(pd.Series(levels, name=name)))]
    else:  # the alphabet would put "high" before "low" before "medium"
        raise ValueError(
            f"Column {name!r} is stated as ordered, but its words have no order. Make it an "
            "ordered pandas Categorical or a polars Enum."
        )
    column = Column(name, "ordered", tuple(dict.fromkeys(levels)))
    codes = words.among(column.spellings())
    return Decision(column._replace(fill=_median(codes[codes >= 0])), int(np.sum(codes < 0)))


def _vector(name: Hashable, values: Array) -> Decision:
    fills = tuple(read.medians(np.sort(values.T))[0].tolist())
    return Decision(Column(name, "vector", fills=fills), int(np.isnan(values).any(axis=1).sum()))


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

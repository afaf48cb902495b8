"""Tell a column that names its rows from one that measures them."""

import re
from collections.abc import Collection, Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array

# These match a name's words, in lower case with single spaces.
_ID = re.compile(r"(.* )?(id|uuid|guid|identifier)|id .*|index|idx|row( number)?|unnamed \d+|")
_THING = re.compile(
    r"(patient|subject|participant|person|respondent|customer|user|account|record|row|case|sample"
    r"|specimen|serial|invoice|ticket) ?(id|no|nr|num|number|code|key)?|mrn|no|nr|key|pk"
)
_MEASURE = re.compile(
    r"\b(age|year|yr|quarter|month|week|day|hour|minute|second|sec|ms|time|timestamp|date|duration"
    r"|period|step|epoch|cycle|dose|count|score|rank|level|size|length|height|width|depth|weight"
    r"|distance|position|price|cost|amount|temp|temperature|percent|value|feature|[txyz])s?\b"
)
_CODE = re.compile(r"[A-Za-z]*[-_#]?[0-9]+")
FEW = 8  # fewer distinct values than this can all differ by chance


class Repeats:
    """How many times over a table holds all its rows. Found when first needed."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    @cached_property
    def times(self) -> int:
        """The greatest common divisor of the counts of the distinct rows."""
        rows, times = np.zeros(len(self._frame), np.int64), len(self._frame)
        for _, cells in self._frame.items():
            try:
                codes, distinct = pd.factorize(cells)
            except (TypeError, NotImplementedError):  # vectors cannot be hashed
                codes, distinct = pd.factorize(cells.astype(object).map(_fingerprint))
            rows = pd.factorize(rows * (len(distinct) + 1) + codes + 1)[0]
            if (times := int(np.gcd.reduce(np.bincount(rows)))) == 1:
                break
        return times

    def share(self, counts: Array) -> float:
        """Return the distinct values for each filled cell, counting the table's rows once."""
        times = 1 if np.gcd.reduce(counts) == 1 else self.times
        return len(counts) * times / int(counts.sum())


def looks_like_id(name: Hashable, values: Array, repeats: Repeats | None = None) -> bool:
    """Say whether numbers are whole, nearly all distinct, and named like an id or count the rows.

    Their order plays no part. Without `repeats`, every row counts as a row of its own.
    """
    if not isinstance(name, str):
        return False
    head = values[:64]  # most columns show a fraction at once
    if (np.floor(head) < head).any():
        return False
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3 or (np.floor(distinct) < distinct).any():
        return False
    # A short run may be a scale or a design, unless it starts where counting does.
    runs = len(distinct) >= (20 if distinct[0] in (0, 1) else 100)
    runs = runs and float(distinct[-1]) - float(distinct[0]) < 1.2 * len(distinct)
    if not (
        is_named_like_id(name, len(distinct)) or (runs and not _MEASURE.search(name_words(name)))
    ):
        return False
    share = len(counts) / counts.sum() if repeats is None else repeats.share(counts)
    return bool(share >= 0.9)


def text_looks_like_id(name: Hashable, texts: Collection[str]) -> bool:
    """Say whether texts that are nearly all distinct are named like an id, or run as P1, P2, …."""
    if not isinstance(name, str):
        return False
    return is_named_like_id(name, len(texts)) or (
        len(texts) >= FEW and all(map(_CODE.fullmatch, texts))
    )


def names_subjects(name: Hashable, n_distinct: int, n_rows: int) -> bool:
    """Say whether a column whose values recur is named like that of a patient or a customer."""
    if not isinstance(name, str) or not is_named_like_id(name, n_distinct):
        return False
    # A "ward id" with many rows to each value is a category.
    return bool(_THING.fullmatch(name_words(name))) or 5 * n_distinct >= n_rows


def is_named_like_id(name: str, n_distinct: int) -> bool:
    """Say whether a column with so many values has the name of an id."""
    words = name_words(name)
    return bool(
        (n_distinct >= 3 and _ID.fullmatch(words))
        or (n_distinct >= FEW and _THING.fullmatch(words))
    )


def name_words(name: str) -> str:
    """Return the words of a name, in lower case with single spaces."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _fingerprint(cell: object) -> str:
    return repr(cell.tolist() if isinstance(cell, np.ndarray) else cell)

"""Match the values of a category, however a file or a data frame happens to type them."""

import re
from typing import TypeVar
from unicodedata import normalize

import pandas as pd

from mtml.columns.values import as_text as as_text

_WHOLE = re.compile(r"(-?[0-9]+)(\.0+)?")

Value = TypeVar("Value")


def by_any_spelling(known: dict[str, Value]) -> dict[str, Value]:
    """Let 1 be found as 1.0, which pandas writes beside a gap, and é as e with an accent."""
    others = {
        whole[1] if whole[2] else f"{name}.0": value
        for name, value in known.items()
        if (whole := _WHOLE.fullmatch(name))
    }
    forms = {normalize(form, name): v for name, v in known.items() for form in ("NFC", "NFD")}
    return others | forms | known


def without_point_zero(cell: str) -> str:
    """Write the whole number 1.0 as 1, and leave any other text as it is."""
    return whole[1] if (whole := _WHOLE.fullmatch(cell)) else cell


def levels_of(cells: pd.Series) -> tuple[str, ...]:
    """Return a column's distinct values as sorted text. An empty cell is no value."""
    return tuple(sorted({as_text(value) for value in cells.unique()} - {""}))

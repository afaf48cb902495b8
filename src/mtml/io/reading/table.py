"""A table that was read from a file, whose columns are found by name in any letter case."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from mtml.core.text import quote

UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class FileTable:
    """What was read. The frame's index holds the rows' numbers, as a spreadsheet shows them."""

    frame: pd.DataFrame
    source: str  # the file, for messages
    form: str  # such as "UTF-8 text with commas"
    notes: list[str]
    unread: tuple[str, ...] = ()  # the filled sheets that were passed over

    @property
    def named(self) -> list[str]:
        """The columns that have a name. One that has none is an index, and never a feature."""
        return [name for name in self.frame if not UNNAMED.fullmatch(name)]

    @property
    def contents(self) -> str:
        """A sentence for errors, which shows whether the file was misread."""
        return f"Read as {self.form}, its columns are {quote(self.frame, 12)}."

    def find(self, name: str) -> str | None:
        """Return how the table spells a column, or None."""
        if name in self.frame:
            return name
        if len(alike := self.frame.columns[self._folded == fold(name)].tolist()) > 1:
            raise ValueError(f"In {self.source}, {name!r} may be any of {quote(alike)}.")
        return alike[0] if alike else None

    def require(self, names: Sequence[str], advice: str = "") -> list[str]:
        """Return how the table spells these columns, or raise ValueError with those that it has."""
        found = {name: self.find(name) for name in names}
        if absent := [name for name in names if found[name] is None]:
            message = f"{self.source} has no column {quote(absent)}. {self.contents} {advice}"
            raise ValueError(message.rstrip())
        return [str(found[name]) for name in names]

    @cached_property
    def _folded(self) -> pd.Index:
        return self.frame.columns.map(fold)


def fold(name: str) -> str:
    """Return a name without the case and the spacing that people vary."""
    return " ".join(name.casefold().split())


def name_columns(frame: pd.DataFrame, names: Iterable[Any], source: str) -> pd.DataFrame:
    """Give a frame's columns distinct names. One that has none is called as pandas would."""
    written = [str(name).strip() for name in names]
    written = [f"Unnamed: {i}" if UNNAMED.fullmatch(it) else it for i, it in enumerate(written)]
    if twice := [name for name, count in Counter(written).items() if count > 1]:
        raise ValueError(f"{source} has several columns named {quote(twice)}; rename all but one.")
    return frame.set_axis(written, axis=1)

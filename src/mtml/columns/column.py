"""What was learned of one column, and the features that it gives."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from mtml.columns.codes import Codes
from mtml.columns.terms import Terms
from mtml.compute.arrays import Array
from mtml.core.state import stored

NUMBER, LEVEL, CYCLE, COMPONENT, DAYS, SKETCH = range(6)  # the kinds of feature
USED = ("number", "category", "ordered", "date", "vector", "text")
SET_ASIDE = ("id", "code", "constant", "empty", "ignore", "label")
PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days


@stored("Notation", "decimal unit size order first_year zone")
class Notation(NamedTuple):
    """How a column wrote its numbers or dates at fit. What it did not show is "" or 0."""

    decimal: str = ""  # the mark; of dates, the marks between numbers for which `order` holds
    unit: str = ""  # such as % or $ or kg
    size: float = 0.0  # the typical one, to a power of two, which tells 12.5 from 12.5%
    order: str = ""  # of the day, the month and the year
    first_year: int = 0  # of the hundred that two digits stand for
    zone: str = ""


@stored("Column", "name role levels fill cycles fills notation codes is_closed terms")
class Column(NamedTuple):
    """A column's role, and what that role needs to turn cells into features."""

    name: Hashable
    role: str
    levels: tuple[str, ...] = ()
    fill: float = 0.0  # the median number, rank or day
    cycles: tuple[str, ...] = ()
    fills: tuple[float, ...] = ()  # the median of each component of a vector; zeros for text
    notation: Notation = Notation()
    codes: Codes = Codes()
    is_closed: bool = False  # whether a category had a few fixed values
    terms: Terms | None = None  # if it is part of the sparse text

    @property
    def is_used(self) -> bool:
        """Whether it is read. Text has no components if its model is from before format 3."""
        return bool(self.fills) if self.role == "text" else self.role in USED

    @property
    def features(self) -> list[str]:
        """The names of the features that it gives."""
        return (
            ([str(self.name)] if self._has_number else [])
            + [f"{self.name}={level}" for level in self.levels]
            + [f"{self.name}:{cycle}_{wave}" for cycle in self.cycles for wave in ("sin", "cos")]
            + [f"{self.name}[{index}]" for index in range(len(self.fills))]
        )

    @property
    def kinds(self) -> list[int]:
        """The kind of each feature."""
        return (
            ([DAYS if self.role == "date" else NUMBER] if self._has_number else [])
            + [LEVEL] * len(self.levels)
            + [CYCLE] * (2 * len(self.cycles))
            + [COMPONENT if self.terms is None else SKETCH] * len(self.fills)
        )

    @property
    def _has_number(self) -> bool:
        return self.role in ("number", "ordered", "date")

    def write(self, values: Array, out: Array) -> Array:
        """Put the features into the zeros of `out`, and return which cells were empty or unseen.

        `values` are numbers, days, vectors, or indices into the levels.
        """
        if self.role == "vector":
            out[:] = np.where(np.isnan(values), self.fills, values)
            return np.asarray(np.isnan(values).any(axis=1))
        if self.role in ("category", "ordered"):
            rows = (values >= 0).nonzero()[0]
            out[rows, values[rows] + self._has_number] = 1
            if self.role == "ordered":
                out[:, 0] = np.where(values < 0, self.fill, values)
            return values < 0
        gaps = np.isnan(values)
        out[:, 0] = np.where(gaps, self.fill, values)
        # An unknown date lies at the centre of each circle, as far from one season as another.
        known = ~gaps if gaps.any() else slice(None)
        for index, cycle in enumerate(self.cycles):
            angles = 2 * np.pi * (values[known] / PERIODS[cycle] % 1)
            out[known, 2 * index + 1], out[known, 2 * index + 2] = np.sin(angles), np.cos(angles)
        return gaps

"""Find the column that says when each row happened, and cut its dates into periods."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.columns.dates import DAY, EPOCH, in_utc
from mtml.columns.encoder import TableEncoder
from mtml.compute.arrays import Array
from mtml.core.text import quote

YEAR = 365.2425
_NO_CLOCK = re.compile(
    r"birth|expir|(?<![a-z])(dob|born|bday|built|founded|death|died|since)(?![a-z])"
)
_FEWEST_DATES, _MOST_GAPS = 4, 0.2
_GENERATION = 20 * YEAR
_SCORED = 0.3, 0.6  # the least and the most of the rows


class Clock(NamedTuple):
    """Each row's time: days since 1970, or a plain number such as a year. A gap is NaN."""

    column: Hashable
    times: Array
    is_date: bool
    is_stated: bool

    def show(self, times: Array) -> Any:
        """Return times as the table had them."""
        return pd.to_datetime(times, unit="D").round("ms") if self.is_date else times

    def write(self, time: float) -> str:
        """Return a time as text."""
        if not self.is_date:
            return f"{time:.15g}"
        return str(self.show(np.array([time]))[0]).removesuffix(" 00:00:00")


def find_clock(
    encoder: TableEncoder, table: pd.DataFrame, tasks: Array, column: Hashable
) -> Clock | None:
    """Return the stated column, or with "auto" the latest date that tells when rows happened."""
    if column is None or column is False:
        return None
    if column == "auto":
        names = [name for name in table if encoder.roles_[name] == "date"]
        cells = encoder.clean(table) if names else table
        clocks = (Clock(name, _days(cells[name]), True, False) for name in names)
        # A date that describes a row's subject, as that of signing up does, precedes the row's own.
        keeping = (clock for clock in clocks if _keeps_time(clock, tasks))
        return max(keeping, key=lambda clock: float(np.nanmedian(clock.times)), default=None)
    if column not in table:
        raise ValueError(
            f"The time column {column!r} is not among the model's columns: {quote(list(table))}."
        )
    if encoder.roles_[column] not in ("date", "number"):  # the model may have been told to skip it
        table = table[[column]]
        try:
            encoder = TableEncoder(columns={column: _role_of(table[column])}).fit(table)
        except ValueError as error:
            raise ValueError(f"The time column {column!r} must hold dates or numbers.") from error
    cells = encoder.clean(table)[column]
    is_date = cells.dtype.kind == "M"
    return Clock(column, _days(cells) if is_date else cells.to_numpy(float), is_date, True)


def cut_periods(clock: Clock, times: Array, count: int) -> Array:
    """Return each row's period, of about `count` at the end, or -1 for those before them all.

    Each is a year if the rows allow, since models are often used for about that long. No date is
    cut in two, and the first date is never scored.
    """
    recent = np.mean(times > times.max() - count * YEAR) if clock.is_date else 0
    shares = 1 - np.clip(recent, *_SCORED) * np.arange(count, 0, -1) / count
    dates, sizes = np.unique(times, return_counts=True)
    before = np.cumsum(sizes)[:-1] / len(times)
    if not len(before):
        return np.full(len(times), -1)
    starts = dates[1:][np.unique(np.abs(before - shares[:, None]).argmin(axis=1))]
    return np.searchsorted(starts, times, "right") - 1


def _role_of(cells: pd.Series) -> str:
    is_number = cells.dtype.kind != "M" and pd.to_numeric(cells, errors="coerce").notna().any()
    return "number" if is_number else "date"


def _days(cells: pd.Series) -> Array:
    return np.asarray((in_utc(pd.DatetimeIndex(cells)) - EPOCH) / DAY)


def _keeps_time(clock: Clock, tasks: Array) -> bool:
    """Tell the date of a row from a date that describes its subject, as a date of birth does."""
    times = pd.Series(clock.times)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(clock.column)).lower().replace(".", "")
    if _NO_CLOCK.search(words) or times.isna().mean() > _MOST_GAPS:
        return False
    if times.nunique() < _FEWEST_DATES or times.groupby(tasks).nunique().median() < 2:
        return False
    # Records that span a generation are in order, share dates across tasks, or are monthly.
    steps, span = times.groupby(tasks).diff(), times.max() - times.min()
    if span < _GENERATION:
        return True
    sharers = pd.Series(tasks).groupby(times).transform("nunique").mean() - 1
    return bool(
        min((steps < 0).mean(), (steps > 0).mean()) < 0.1
        or sharers > 0.5 + 3 * len(times) / span  # far more than by chance
        or clock.show(times.dropna().to_numpy()).day.nunique() <= 4
    )

"""Dates as people write them: 31/01/2024 and 1/31/24 5:30 PM and Jan 31, 2024, and their zones."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = ORDERS = "day-first", "month-first", "year-first"
SEVERAL_ZONES = "several"
EPOCH, DAY = np.datetime64(0, "us"), np.timedelta64(1, "D")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:?\d\d(:?\d\d(\.\d+)?)?)? ?(Z|[-+][\d:]+)?)?", re.A)
# Dates that NumPy and every supported pandas read alike.
_PLAIN = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?", re.A)
_WRITTEN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<date>\d{1,4}(?P<mark>[./-])\d\d?(?P=mark)\d{1,4}"
    r"|\d\d?(?:st|nd|rd|th|\.)?[ /-]?[a-z]{3,9}[.,]?[ /-]?\d{2,4}"
    r"|[a-z]{3,9}\.?[ /-]\d\d?(?:st|nd|rd|th)?,?[ /-]\d{2,4})"
    r"(?:,?[ T]+(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d)?)?",
    re.A | re.I,
)
_FIELD = re.compile(r"[0-9]+|[a-z]{3,}")
_OFFSET = re.compile(r"[T ]\d\d[\d:.]* ?(Z|[-+][\d:]+)$")
_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:n]: i for i, name in enumerate(_NAMES.split(), 1) for n in (3, 4, 9)}
_FEW_CELLS = 32  # up to here, pandas costs more to call than Python does to run


class WrittenDate(NamedTuple):
    """A date's three numbers as they stand, their order if it shows, and its time in ISO form."""

    numbers: tuple[int, int, int]
    order: str
    mark: str  # between the numbers, if the month has no name
    time: str

    @property
    def is_unclear(self) -> bool:
        """Whether it would be another date if the day and the month changed places."""
        return not self.order and self.numbers[0] != self.numbers[1] and not self.shows()

    def shows(self) -> str:
        """Return the order that a number above 12 gives away, or ""."""
        first, second, _ = self.numbers
        if self.order or not min(first, second) <= 12 < max(first, second):
            return ""
        return DAY_FIRST if first > 12 else MONTH_FIRST

    def fields(self, order: str) -> tuple[int, int, int]:
        """Return the year, the month and the day."""
        first, second, third = self.numbers
        order = self.order or order
        if order == YEAR_FIRST and third < 100:
            return first, second, third
        return (third, first, second) if order == MONTH_FIRST else (third, second, first)

    def as_iso(self, order: str, first_year: int) -> str:
        """Return the ISO form. A year of two digits is `first_year`, or one of the 99 after it."""
        year, month, day = self.fields(order)
        year = first_year + (year - first_year) % 100 if year < 100 else year
        return f"{year:04}-{month:02}-{day:02}{self.time}"


def is_iso(text: str) -> bool:
    """Say whether a text has the shape of an ISO date."""
    return bool(_ISO.fullmatch(text))


def split_date(text: str) -> WrittenDate | None:
    """Take apart a date that is not in ISO form, or return None if it is no date."""
    if (found := _WRITTEN.fullmatch(text)) is None:
        return None
    parts, mark = _FIELD.findall(found["date"].lower()), found["mark"]
    if len(parts) != 3:
        return None
    first, second, third = (int(p) if p.isdigit() else MONTHS.get(p, 0) for p in parts)
    lengths = [len(part) for part in parts]
    if not mark:
        order = DAY_FIRST if parts[0].isdigit() else MONTH_FIRST
    elif lengths[0] == 4 or (lengths == [2, 2, 2] and first > 31):
        order = YEAR_FIRST
    elif lengths[2] == 4 or lengths == [2, 2, 2] or (mark == "/" and lengths[2] == 2):
        order = ""
    else:  # 1.2.10 is a version
        return None
    time = ""
    if found["hour"]:
        hour, half = int(found["hour"]), (found["half"] or "").lower()
        hour = hour % 12 + (12 if half == "pm" else 0) if half else hour
        zone = found["zone"] or ""
        time = f"T{hour:02}{found['rest']}{'Z' if zone.isalpha() else zone}"
    date = WrittenDate((first, second, third), order, mark or "", time)
    _, month, day = date.fields(date.shows())
    return date if 1 <= month <= 12 and 1 <= day <= 31 else None


def find_orders(dates: Iterable[WrittenDate | None]) -> set[str]:
    """Return the orders that some dates in digits give away."""
    written = [date for date in dates if date]
    if any(date.order == YEAR_FIRST and date.numbers[0] < 100 for date in written):
        return {YEAR_FIRST}
    return {date.shows() for date in written} - {""}


def may_begin_with_year(dates: Iterable[WrittenDate | None]) -> bool:
    """Say whether dates such as 24/08/18 vary in their last number as days do, and years do not."""
    numbers = np.array([date.numbers for date in dates if date and not date.order]).reshape(-1, 3)
    if not len(numbers) or numbers[:, 1].max() > 12 or not 0 < numbers[:, 2].min() <= 31:
        return False
    first, _, last = np.ptp(numbers, axis=0)
    return bool(numbers[:, 2].max() <= 31 and last >= max(15, 2 * first))


def choose_first_year(years: Iterable[int]) -> int:
    """Return the start of the hundred years in whose middle these lie, of two digits or four."""
    found = np.unique(list(years))
    if len(full := found[found >= 100]):
        return int(full[0] + full[-1]) // 2 - 50
    gaps = np.diff(found, append=found[0] + 100)
    return 1900 + int(found[gaps.argmax()] + gaps.max() // 2) % 100


def parse_iso(texts: Sequence[str]) -> tuple[Array, Array, str]:
    """Return the times of ISO texts or NaT for "", which of them carry a zone, and that zone."""
    if len(texts) <= _FEW_CELLS and all(not text or _PLAIN.fullmatch(text) for text in texts):
        with suppress(ValueError):  # such as the 30th of February
            return np.array(texts, "datetime64[us]"), np.zeros(len(texts), bool), ""
    times = pd.to_datetime(list(texts), format="ISO8601", utc=True, errors="coerce")
    offsets = [found[1] if (found := _OFFSET.search(text)) else "" for text in texts]
    zones = {_zone_of(offset) for offset in set(offsets) - {""}}
    zone = SEVERAL_ZONES if len(zones) > 1 else min(zones, default="")
    return in_utc(times), np.array(offsets) != "", zone


def in_utc(times: Any) -> Array:
    """Convert pandas' times, in one unit for all, so that a date gives one float however typed."""
    naive = times if times.tz is None else times.tz_convert(None)
    return np.asarray(naive.to_numpy().astype("datetime64[us]"))


def from_clock(times: Array, zone: str) -> Array:
    """Return, in UTC, the times that a zone's clocks show. An hour that repeats is the first."""
    summer = np.ones(len(times), bool)
    return in_utc(pd.DatetimeIndex(times).tz_localize(zone, summer, "shift_forward"))


def to_clock(times: Array, zone: str) -> Array:
    """Undo `from_clock`."""
    return in_utc(pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).tz_localize(None))


def is_zone(name: Any) -> bool:
    """Say whether pandas knows a time zone by this name."""
    try:
        return isinstance(name, str) and pd.Timestamp(0, tz=name).tz is not None
    except (KeyError, ValueError, OSError):
        return False


def _zone_of(offset: str) -> str:
    digits = offset[1:].replace(":", "").ljust(4, "0")
    return "UTC" if digits == "0000" else f"UTC{offset[0]}{digits[:2]}:{digits[2:4]}"

"""Months and quarters, as in 2023-07 and Jul-23 and 2018Q1, and dates that are whole numbers."""

import re
from calendar import monthrange
from collections.abc import Collection, Hashable, Mapping
from itertools import islice

import numpy as np

from mtml.columns.dates import MONTH_FIRST, MONTHS, WrittenDate, is_iso, split_date
from mtml.columns.ids import FEW, is_named_like_id, name_words
from mtml.columns.values import NO_VALUE
from mtml.compute.arrays import Array

LEAST, MOST = 1800_01, 2099_12_31  # of the dates that are whole numbers
_EARLIEST = 1970  # of the years in digits that no name vouches for
_YEAR = r"(?:18|19|20)\d\d"
_FORMS = [
    re.compile(form, re.A | re.I)
    for form in (
        rf"(?P<year>{_YEAR})(?:(?P<month>\d\d)(?P<day>\d\d)?)?",
        rf"(?P<year>{_YEAR})(?:[-/]|[ -]?M)(?P<month>\d\d?)",
        rf"(?P<month>\d\d?(?=[-/])|\d\d)[-/.](?P<year>{_YEAR})",
        rf"(?P<year>{_YEAR})[ /-]?(?:Q(?P<quarter>[1-4])|(?P<name>[a-z]{{3,9}}))",
        rf"(?:Q(?P<quarter>[1-4])|(?P<name>[a-z]{{3,9}})[.,]?)[ /-]?'?"
        rf"(?P<year>{_YEAR}|(?<![a-z] )\d\d)",  # Apr 15 is a day
        rf"(?P<quarter>[1-4])Q[ /-]?(?P<year>{_YEAR}|\d\d)",
    )
]
_NAMED = re.compile(r"(date|month|period|yyyymm(dd)?|\b(dt|day|ym|ymd|datum|monat|mois|fecha))\b")


def split_period(text: str) -> WrittenDate | None:
    """Return the first day of a month, a quarter or a year, or the date that digits spell."""
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if found is None:
        return None
    parts = {key: part for key, part in found.groupdict().items() if part}
    if "quarter" in parts:
        month = 3 * int(parts["quarter"]) - 2
    else:
        month = (
            MONTHS.get(parts["name"].lower(), 0) if "name" in parts else int(parts.get("month", 1))
        )
    year, day = int(parts["year"]), int(parts.get("day", 1))
    if not (1 <= month <= 12 and 1 <= day <= monthrange(year, month)[1]):
        return None
    return WrittenDate((month, day, year), MONTH_FIRST, "", "")


def are_periods(name: Hashable, counts: Mapping[str, int]) -> bool:
    """Say whether texts, with their counts, are periods, and not seasons, codes or amounts."""
    if not any(map(split_period, islice(counts, 2 * FEW))):  # most columns show at once
        return False
    texts = [text for text in counts if text.lower() not in NO_VALUE]
    found = {text: date for text in texts if (date := split_period(text))}
    strays = [it for it in texts if not (it in found or is_iso(it) or split_date(it))]
    if any(re.fullmatch(_YEAR, text) for text in found):
        return False  # a year is a date only if that is stated, as it may be a car's or a house's
    months, days, years = np.array([date.numbers for date in found.values()]).T
    is_worded = any(re.search("[A-Za-z]", text) for text in found)
    if not is_worded and _are_other_numbers(found, months, years):
        return False
    if not all(map(str.isdigit, found)):
        few = sum(counts[it] for it in strays) <= sum(counts[it] for it in texts) / 10
        # A week such as 2023-13 has the form of a month, and shows that the others are none.
        alike = sum(counts[it] for it in strays if _form(it) == _form(next(iter(found))))
        return few and alike <= sum(counts.values()) / 50 and not has_unclear_years(found.values())
    # Of numbers that run on, only dates jump at the end of each year or month.
    passed = 12 * years + months
    jumps = (np.ptp(years) and _run_evenly(passed)) or (np.ptp(passed) and days.max() >= 25)
    is_named = isinstance(name, str) and _NAMED.search(name_words(name))
    if strays or (isinstance(name, str) and is_named_like_id(name, len(found))):
        return False
    return bool(is_named or (jumps and len(found) >= FEW and years.min() >= _EARLIEST))


def has_unclear_years(periods: Collection[WrittenDate]) -> bool:
    """Say whether the 23 of Jul-23 may be a day, or part of a code, to judge by the others."""
    numbers = np.array([it.numbers for it in periods if it.numbers[2] < 100]).reshape(-1, 3)
    months, _, years = numbers.T
    if len(set(years)) < 2:
        return False
    if years.min() == 0 or years.max() > 31:
        return not np.ptp(months)
    # Every day of a year would pass for every month of 31 years.
    return bool(np.ptp(years) >= 27 or not _run_evenly(12 * years + months))


def _are_other_numbers(texts: Collection[str], months: Array, years: Array) -> bool:
    """Say whether what could be months is seasons, terms or quarters by number, or decimals."""
    if all("." in text for text in texts):
        return bool(months.min() >= 10)  # no decimal begins as 07.2023 does
    if not np.ptp(years) or max(map(len, texts)) > len("2011-12"):
        return False
    seasons = (months == (years + 1) % 100).all()
    return bool(seasons or (1 < months.max() <= 4 and months.min() == 1))


def _form(text: str) -> str:
    return re.sub("[0-9]+", "0", text)


def _run_evenly(months: Array) -> bool:
    """Say whether counts of months fill most of their span, by the month or by the quarter."""
    steps = np.diff(np.unique(months))
    return bool(np.gcd.reduce([*steps, 3]) * len(steps) >= 0.75 * steps.sum())

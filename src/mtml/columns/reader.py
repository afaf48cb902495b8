"""Read a table's cells as numbers, dates and levels, by the options and by what a fit learned."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mtml.columns import dates, numbers, periods
from mtml.columns.codes import codes_of, holds_code
from mtml.columns.column import Column, Notation
from mtml.columns.spellings import key_for, number_key
from mtml.columns.table import cells_of
from mtml.columns.values import (
    NO_VALUE,
    Words,
    cell_error,
    check_size,
    typed_numbers,
    vectors,
    words,
)
from mtml.compute.arrays import Array
from mtml.core.tasks import match_names

GAP_WORDS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?"}
_NO_DATE = re.compile("-?9{4,8}")
_REGIONS = {"EU", "EMEA", "APAC", "LATAM", "EUROPE", "ASIA", "AF", "OC", "ZA", "BW"}
_MANY_ROWS = 20


class CellReader:
    """Reads the columns of one table. `options` is a `TableEncoder`.

    A stated option comes first, then what a column's own cells show, then what the other columns
    show, and then the notation of the fit. Cells that still have two readings are refused.
    """

    def __init__(
        self, options: Any, frame: pd.DataFrame, fitted: Mapping[Hashable, Column] | None = None
    ) -> None:
        self.options, self._frame, self._fitted = options, frame, fitted
        self.handled: dict[str, list[Hashable]] = defaultdict(list)  # columns, by kind of note
        self.counted: dict[Hashable, Any] = {}  # the terms that a fit has counted, by column

    def read_values(self, cells: pd.Series, column: Column, index: Mapping[str, int]) -> Array:
        """Return what a fitted column makes its features from. `index` finds its levels."""
        if column.role == "vector":
            return vectors(cells, len(column.fills))
        if column.role == "date":
            return self.read_days(cells, column.notation)[0]
        if column.role != "number":
            return self.read_levels(cells, column, index)
        values = self.read_numbers(cells, column.notation)[0]
        return np.where(column.codes.mark(values), np.nan, values)

    def read_numbers(
        self, cells: pd.Series, known: Notation, read: Words | None = None
    ) -> tuple[Array, Notation]:
        """Return a column's numbers and their notation. `read` has its words, if they are known."""
        if (values := typed_numbers(cells)) is not None:
            self._check_units(cells, values, np.zeros(len(cells), bool), known)
        else:
            values, known = self._written_numbers(cells, known, read)
        check_size(values[:, None], [cells.name], cells.index)
        if self.options.missing_codes is not None:  # -9.999 shows as a code only now
            codes = codes_of(self.options.missing_codes, cells.name, is_feature=False)
            values = np.where(holds_code(values, codes), np.nan, values)
        return values, known

    def read_days(self, cells: pd.Series, known: Notation) -> tuple[Array, Notation]:
        """Return a column's days since 1970 in UTC, and their notation."""
        if cells.dtype.kind == "M":
            times, tz = dates.in_utc(cells.array), getattr(cells.dtype, "tz", None)
            zone = "" if tz is None else str(tz) if dates.is_zone(str(tz)) else dates.SEVERAL_ZONES
            zoned = np.full(len(cells), tz is not None)
        else:
            read = words(cells)
            texts, known = self._iso_dates(cells, read, known)
            times, zoned, zone = dates.parse_iso(texts)
            unread = np.isnat(times)
            for code in np.flatnonzero(unread) if self.options.detect_codes else ():
                unread[code] = not _NO_DATE.fullmatch(read.texts[code])
            self._check_strays(cells, read, unread, "a date")
            times, zoned = times[read.codes], zoned[read.codes]
        if self._fitted is None:
            known = known._replace(zone=self.options.time_zone or zone)
        return (self._in_zone(cells, times, zoned, zone, known) - dates.EPOCH) / dates.DAY, known

    def read_levels(self, cells: pd.Series, column: Column, index: Mapping[str, int]) -> Array:
        """Return each cell's index among a column's levels, or -1."""
        texts, places = words(cells)
        codes = np.array([index.get(text, -1) for text in texts])
        if unseen := [i for i, text in enumerate(texts) if text and text not in index]:
            merge = self.options.merge_spellings
            # Programs drop the zeros of codes such as 07.
            keys = [key_for(False), key_for(merge), number_key] if merge else [key_for(False)]
            codes[unseen] = match_names(column.levels, [texts[i] for i in unseen], keys)
            if column.is_closed and codes.max() < 0 and self.options.recoded == "error":
                _refuse_recoded(cells, Words(texts, places))
        return np.asarray(codes[places])

    def find_gap_words(self, counts: Mapping[Any, int]) -> list[str]:
        """Return those of a column's words, such as NA, that the table shows to mean a gap."""
        found = self._gap_words & counts.keys()
        if "NA" in found and _REGIONS & {str(word).upper() for word in counts}:
            found.remove("NA")  # it is North America, or Namibia
        return sorted(found)

    @cached_property
    def _gap_words(self) -> set[str]:
        """The words that this table writes for a gap among numbers."""
        found: set[str] = set()
        for _, counts in self._texts():
            if (used := GAP_WORDS & counts.keys()) - found and numbers.are_numbers(counts):
                found |= used
        return found

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that the table shows; after a fit, those that differ from the fit's."""
        shown, doubtful = set(), set()
        for known, counts in self._texts():
            digits = list(counts)
            if numbers.parse_plain(digits)[0] is None:
                digits = [numbers.split_amount(text).digits for text in digits]
            found = numbers.find_marks(digits) - {known.decimal}
            if numbers.lists_choices(counts):
                doubtful |= found
            elif found and numbers.are_numbers(counts):
                shown |= found
        if self._fitted is None and (self._frame.select_dtypes(float) % 1 > 0).to_numpy().any():
            return shown or {"."}  # pandas has read the columns that had points
        return shown or doubtful

    @cached_property
    def _has_commas(self) -> bool:
        """Whether any text has a comma. It is much quicker to know than `marks`."""
        worded = (np.asarray(it.array) for _, it in self._frame.items() if it.dtype.kind in "OU")
        return any("," in cell for cells in worded for cell in cells if isinstance(cell, str))

    @cached_property
    def _orders(self) -> dict[str, set[str]]:
        """The orders of dates that the table shows, for each mark between their numbers."""
        shown: dict[str, set[str]] = defaultdict(set)
        for known, counts in self._texts():
            written = [date for date in map(dates.split_date, counts) if date]
            for mark in {date.mark for date in written}:
                alike = (date for date in written if date.mark == mark)
                shown[mark] |= dates.find_orders(alike) - {known.order}
        return shown

    def _texts(self) -> Iterator[tuple[Notation, dict[str, int]]]:
        """Yield the fit's notation, and the counts of the texts, of each column that has text."""
        for name, dtype in self._frame.dtypes.items():
            if dtype.kind in "OU" and (self._fitted is None or name in self._fitted):
                cells = cells_of(self._frame, name)
                known = Notation() if self._fitted is None else self._fitted[name].notation
                yield known, words(cells[_holds(cells, str)]).counts()

    def _written_numbers(
        self, cells: pd.Series, known: Notation, read: Words | None
    ) -> tuple[Array, Notation]:
        typed = _holds(cells, Real | Decimal)
        # A workbook's true numbers have no decimal mark, whatever the text beside them has.
        read = words(cells.mask(typed)) if typed.any() else read or words(cells)
        digits, divisors = read.texts, np.ones(len(read.texts))
        signed, (parsed, usual) = np.zeros(len(digits), bool), numbers.parse_plain(digits)
        if parsed is None:
            amounts = [numbers.split_amount(text, known.unit) for text in read.texts]
            known = known._replace(unit=self._unit(cells, read, amounts, known))
            digits = [it.digits for it in amounts]
            divisors = np.array([it.divisor for it in amounts])
            signed = np.array([it.unit in numbers.PARTS for it in amounts])
            if known.unit in numbers.MULTIPLES:
                signed = np.array([text.endswith(known.unit) for text in read.texts])
            if (code := numbers.find_stopwatch(digits)) is not None:
                problem = "which may be hours or minutes. Write all the column's times as h:mm:ss"
                raise read.error(cells, code, problem)
        mark = self._mark(cells, read, digits, known)
        if parsed is None or mark not in ("", usual):
            marks = self.options.decimal or (",." if mark == "," else ".,")
            parsed = np.array([numbers.parse_number(text, marks) for text in digits]) / divisors
            self._check_strays(cells, read, np.isnan(parsed), "a number")
        values = parsed[read.codes]
        if typed.any():
            values[typed] = [_as_float(cell) for cell in cells.to_numpy()[typed]]
        self._check_units(cells, values, signed[read.codes], known)
        return values, known._replace(decimal=mark)

    def _mark(self, cells: pd.Series, read: Words, digits: list[str], known: Notation) -> str:
        """Return a column's decimal mark, or "" if it needs none."""
        if self.options.decimal:
            return str(self.options.decimal)
        if len(own := numbers.find_marks(digits)) == 1:
            return own.pop()
        unclear = [i for i, text in enumerate(digits) if numbers.EITHER_MARK.fullmatch(text)]
        if not unclear:
            return ""
        if not own and (mark := self._likely_mark(digits, [digits[i] for i in unclear], known)):
            return mark
        point, comma = (numbers.parse_number(digits[unclear[0]], mark) for mark in ".,")
        problem = f"which may have a decimal mark or a thousands mark: {point:g} or {comma:g}"
        raise read.error(cells, unclear[0], problem, "decimal")

    def _likely_mark(self, digits: list[str], unclear: list[str], known: Notation) -> str:
        """Return the mark of a column whose own cells, such as 1.234, allow either; or ""."""
        commas, delimiter = any("," in it for it in unclear), self._frame.attrs.get("delimiter")
        dollars = known.unit in ("$", "£")
        priced = numbers.is_currency(known.unit) and not dollars  # seldom to three places
        is_open = not (commas or known.decimal) and (priced or self._fitted is None)
        if is_open and numbers.may_group_thousands(digits):
            if len(self.marks) == 1:
                return min(self.marks)
            return "." if delimiter == "," and not priced else ""
        # Semicolons come with decimal commas, so there a point may well group thousands.
        doubtful = delimiter == ";" or priced
        if not (commas or doubtful or known.decimal == "," or self._has_commas):
            return "."
        if len(self.marks) == 1:
            return min(self.marks)
        if known.decimal:
            # A file from another locale shows by its delimiter, and by sizes 1000 times the fit's.
            is_foreign = (delimiter, known.decimal) in ((";", "."), (",", ","))
            size = np.median([abs(numbers.parse_number(it, known.decimal)) for it in unclear])
            is_far = size >= 1000 and size > 32 * known.size > 0
            return "" if is_foreign and is_far else known.decimal
        return "." if not (self.marks or doubtful) and (dollars or not commas) else ""

    def _unit(
        self, cells: pd.Series, read: Words, amounts: list[numbers.Amount], known: Notation
    ) -> str:
        """Return the one unit that a column's cells may have."""
        unit = known.unit
        for code, amount in enumerate(amounts):
            unit = unit or amount.unit
            if amount.unit not in ("", unit):
                problem = f"but the column is in {unit}. Convert its cells to one unit"
                raise read.error(cells, code, problem)
        if any(amount.is_limit for amount in amounts):
            self.handled["limit"].append(cells.name)
        return unit

    def _check_units(self, cells: pd.Series, values: Array, signed: Array, known: Notation) -> None:
        """Refuse 12.5 where 12.5% or 12.5k is due, and the reverse. Sheets hold 12.5% as 0.125."""
        if known.unit not in (*numbers.PARTS, *numbers.MULTIPLES):
            return
        sizes = np.abs(values)
        bare, marked = (sizes > 0) & ~signed, (sizes > 0) & signed
        size = known.size or (float(np.median(sizes[marked])) if marked.any() else np.inf)
        fitted = (self._fitted or {}).get(cells.name)
        had_signs = self._fitted is None or bool(fitted and fitted.notation.unit in numbers.PARTS)
        if known.unit in numbers.MULTIPLES:
            # New rows may leave it off, as K is also kelvin, if their size shows that they did.
            if not bare.any() or (not marked.any() and 0.1 < np.median(sizes[bare]) / size < 10):
                return
            row, problem = bare.argmax(), f"lacks the {known.unit!r} that the column has had"
        elif had_signs and bare.any() and np.median(sizes[bare]) > min(10 * size, max(1, 3 * size)):
            row, problem = bare.argmax(), "has no percent sign, though the column has had them"
        elif not had_signs and marked.any() and np.median(sizes[marked]) < known.size / 10:
            row, problem = marked.argmax(), "has a percent sign, which the column lacked at fit"
        else:
            return
        problem = f"holds {cells.tolist()[row]!r}, which {problem}. Write all its cells alike"
        raise cell_error(cells, row, problem)

    def _check_strays(self, cells: pd.Series, read: Words, unread: Array, kind: str) -> None:
        """Refuse, or note, texts that gave no value and are no word for a gap."""
        for code in unread.nonzero()[0].tolist():
            if read.texts[code].lower() not in NO_VALUE:
                if self.options.invalid != "missing":
                    raise read.error(cells, code, f"which is not {kind}", "invalid")
                self.handled["invalid"].append(cells.name)
                return

    def _iso_dates(
        self, cells: pd.Series, read: Words, known: Notation
    ) -> tuple[list[str], Notation]:
        """Return each text as an ISO date, or "" if it is no date."""
        texts = [text if dates.is_iso(text) else "" for text in read.texts]
        split = {i: dates.split_date(it) for i, it in enumerate(read.texts) if it and not texts[i]}
        written = {code: date for code, date in split.items() if date}
        others = [code for code, date in split.items() if not date]
        written |= self._periods(cells, read, others, any(texts) or bool(written))
        if written:
            # Dates with another mark come from another source, which may have another order.
            orders = {}
            for mark in sorted({date.mark for date in written.values()}):
                alike = {code: date for code, date in written.items() if date.mark == mark}
                usual = known.order if mark in (known.decimal or mark) else ""
                orders[mark] = self._order(cells, read, alike, usual)
            years = (date.fields(orders[date.mark])[0] for date in written.values())
            first_year = known.first_year or dates.choose_first_year(years)
            # Points have their custom to fall back on, so it is another mark's order that is kept.
            unusual = {
                it: orders[it] for it in orders if (it, orders[it]) != (".", dates.DAY_FIRST)
            }
            order = (
                unusual.get(".")
                or max(unusual.values(), key=bool, default="")
                or orders.get(".", "")
            )
            marks = "".join(mark for mark in orders if order and orders[mark] == order)
            known = known._replace(decimal=marks, order=order, first_year=first_year)
            for code, date in written.items():
                texts[code] = date.as_iso(orders[date.mark], first_year)
        return texts, known

    def _periods(
        self, cells: pd.Series, read: Words, codes: list[int], has_days: bool
    ) -> dict[int, dates.WrittenDate]:
        """Return which of some texts are months, quarters or digits. Jul-23 may be a day."""
        found = {code: date for code in codes if (date := periods.split_period(read.texts[code]))}
        if short := [code for code, date in found.items() if date.numbers[2] < 100]:
            if self._fitted is None:
                has_days = has_days or periods.has_unclear_years(found.values())
            if has_days or (self._fitted and "week" in self._fitted[cells.name].cycles):
                problem = "which may end in a day or in a year. Write the year in full"
                raise read.error(cells, short[0], problem)
        return found

    def _order(
        self, cells: pd.Series, read: Words, written: dict[int, dates.WrittenDate], order: str
    ) -> str:
        """Return the order of dates with one mark, or "" if none asks. `order` is the fit's."""
        if self.options.date_order:
            return str(self.options.date_order)
        if not order and dates.may_begin_with_year(written.values()):
            problem = "which may begin with the day or with the year"
            raise read.error(cells, min(written), problem, "date_order")
        own = dates.find_orders(written.values())
        if dates.YEAR_FIRST in (order, *own):
            return dates.YEAR_FIRST
        for code, date in written.items():
            order = order or date.shows()
            if date.shows() not in ("", order):
                problem = f"which is {date.shows()}, but the column has been {order}"
                raise read.error(cells, code, problem, "date_order")
        unclear = [code for code, date in written.items() if date.is_unclear]
        if order or not unclear:
            return order
        if len(shown := self._orders[mark := written[unclear[0]].mark]) == 1:
            return min(shown)
        if mark == ".":  # as wherever points are the custom
            return dates.DAY_FIRST
        problem = "which may begin with the day or with the month"
        raise read.error(cells, unclear[0], problem, "date_order")

    def _in_zone(
        self, cells: pd.Series, times: Array, zoned: Array, zone: str, known: Notation
    ) -> Array:
        """Return times in UTC; or as the clock shows them, if those of the fit had no zone."""
        stated, naive = self.options.time_zone, ~zoned & ~np.isnat(times)
        if not known.zone and zone not in ("", "UTC"):
            if stated:
                return np.where(zoned, dates.to_clock(times, stated), times)
            row, problem = zoned.argmax(), "has a time zone, but the times of the fit had none"
        elif not known.zone or not naive.any() or (stated or known.zone) == "UTC":
            return times
        elif stated or known.zone != dates.SEVERAL_ZONES:
            return np.where(naive, dates.from_clock(times, stated or known.zone), times)
        else:
            row, problem = naive.argmax(), "has no time zone, and the column has had several"
        raise cell_error(cells, row, problem, "time_zone")


def typed_if_plain(frame: pd.DataFrame) -> pd.DataFrame:
    """Read a table of bare numbers at one go, where a column at a time would find the same."""
    cells = frame.to_numpy(object).ravel()
    if frame.attrs.get("delimiter") == ";" or pd.api.types.infer_dtype(cells, False) != "string":
        return frame
    values, mark = numbers.parse_plain(cells.tolist())
    if values is None or mark == ",":
        return frame
    return pd.DataFrame(values.reshape(frame.shape), frame.index, frame.columns)


def _holds(cells: pd.Series, kind: Any) -> Array:
    """Mark the cells of one type."""
    if cells.dtype != object:
        return np.full(len(cells), kind is str and isinstance(cells.dtype, pd.StringDtype))
    return np.fromiter((isinstance(cell, kind) for cell in cells.to_numpy()), bool, len(cells))


def _as_float(number: Any) -> float:
    return float(str(number)) if type(number) is int else float(number)  # a vast one is infinite


def _refuse_recoded(cells: pd.Series, read: Words) -> None:
    """Refuse many rows that have several values, none of which the fit had."""
    counts = {text: n for text, n in read.counts().items() if text.lower() not in NO_VALUE}
    if len(counts) > 1 and sum(counts.values()) >= _MANY_ROWS:
        problem = (
            f"and none of its {sum(counts.values()):,} filled cells has a value that the fit had, "
            "so it seems to be coded differently"
        )
        raise read.error(cells, read.texts.index(next(iter(counts))), problem, "recoded")

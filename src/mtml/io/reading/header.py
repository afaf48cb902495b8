"""Find the header among the rows of a text file or a sheet, and make a frame of the records."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.core.text import quote
from mtml.io.reading.table import UNNAMED, fold, name_columns

HEAD_ROWS = 60  # the filled rows among which the header is looked for
_BLOCK_CELLS = 250_000  # held as Python objects at a time
_NUMERIC = re.compile(r"[-+]?(?:[0-9]*[.,])?[0-9]+([eE][-+]?[0-9]+)?")
_MOST_ROWS = 5  # of description under one header
# A number, amount, limit, date or time, as people write them.
_VALUE = re.compile(r"(?i:true|false)|[-+−<>≤≥=~$€£¥(.,\s]*[0-9][-+0-9.,:/'%$€£)eETZ\s]*")
_NO_RESULT = re.compile(
    r"[-–—.*?]*|#.*|[<>≤≥].*|[-+]?inf(inity)?|n\.?[adr]\.?|n/[ad]|b?[dl]l|lo[dq]|bql|tbd|unknown"
    r"|missing|pending|refused|absent|skipped|(not|no|below|above|did not|don't|prefer not) .*",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"\(.+\)|\[.+\]|[%‰$€£]|°.?|(?!n/[ad]$)[\w^*µ°%]+/[^\W\d][\w^/ .]*|(deg ?)[cf]?"
    r"|[kcdmµμunp]?(m[23²³]?|g|l|s|mol|v|w|j|hz)|[khm]?pa|kcal|mmhg|bpm|ppm|ppb|rpm|psi|m?bar"
    r"|usd|eur|gbp|lbs?|oz|ft|in|h|(hr|hour|min|minute|sec|second|day|week|month|yr|year)s?"
    r"|percent|degrees|units?|counts?|points|(open-ended )?response",
    re.IGNORECASE,
)
_NOTHING = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?"}
_SURVEY_CODE = '{"ImportId"'

Row = tuple[int, list[Any]]  # its number in the file, and its cells; an empty one is ""


class Header(NamedTuple):
    """The row that names the columns. A column with no name has the name ""."""

    number: int
    names: list[str]
    n_wanted: int  # of the names that were looked for


def is_filled(row: Row) -> bool:
    """Say whether a row has anything in it."""
    return row[1].count("") < len(row[1])


def find_header(head: Sequence[Row], wanted: Sequence[str]) -> Header:
    """Take the first of some filled rows that has most of the wanted names, and most cells."""
    texts = [_as_text(cells) for _, cells in head]
    rows = [_name_row_numbers(cells, texts[place + 1 :]) for place, cells in enumerate(texts)]
    folded = set(map(fold, wanted))
    matches = [len(folded.intersection(map(fold, cells))) for cells in rows]
    # The first cell past the margin does not count, as an index has no name.
    margin = min(next(place for place, cell in enumerate(cells) if cell) for cells in texts)
    sizes = [sum(map(bool, cells[margin + 1 :])) for cells in rows]
    ranks = list(zip(matches, sizes, strict=True))
    start = ranks.index(max(ranks))
    # A record may be fuller than a header that lacks a name.
    if any(map(_VALUE.fullmatch, rows[start])):
        least = matches[start], sizes[start] / 2
        full = [place for place in range(start) if ranks[place] > least]
        worded = [place for place in full if not any(map(_VALUE.fullmatch, rows[place]))]
        start = max(worded, key=ranks.__getitem__, default=start)
    names = ["" if UNNAMED.fullmatch(name) else name for name in rows[start]]
    while names and not names[-1]:
        names.pop()
    # A line of metadata may be wider than the table. The true header would then describe it.
    if (below := texts[start + 1 :]) and not any(any(it[len(names) - 1 :]) for it in below):
        inner = find_header(head[start + 1 :], wanted)
        body = [_as_text(cells) for number, cells in head if number >= inner.number]
        named = [place for place, name in enumerate(inner.names) if name]
        has_units = any(map(_UNIT.fullmatch, inner.names))
        # One column less may be a row of descriptions, beside an empty last column.
        is_above = len(inner.names) < len(names) - 1 or any(map(_VALUE.fullmatch, names))
        fits = is_above and inner.n_wanted >= matches[start]
        if fits and not has_units and _Descriptions(body, named).count:
            return inner
    return Header(head[start][0], names, matches[start])


def make_frame(rows: Iterator[Row], header: Header, source: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the records among a file's filled rows, and notes on the rows that are none."""
    names = header.names
    if not header.n_wanted and _looks_like_data(names):
        raise ValueError(
            f"{source}, row {header.number}: expected column names, but found {quote(names, 3)}. "
            "Put a row of names above the numbers."
        )
    skipped: dict[str, list[int]] = defaultdict(list)
    records = _skip_headings(rows, header, source, skipped)
    blocks = []
    while block := list(islice(records, _BLOCK_CELLS // max(len(names), 1) + 1)):
        blocks.append(_make_block(block, len(names), source))
    if not blocks:
        raise ValueError(f"{source} has a header but no rows.")
    frame = pd.concat(blocks).infer_objects() if len(blocks) > 1 else blocks[0]
    margins = [place for place, name in enumerate(names) if not name and frame[place].isna().all()]
    frame = name_columns(frame, names, source)
    reasons = [(why, at) for why, at in skipped.items() if at]
    notes = [f"Skipped {len(at):,} row(s) that {why}: {quote(at)}." for why, at in reasons]
    return frame.drop(columns=frame.columns[margins]), notes


def _make_block(rows: list[Row], width: int, source: str) -> pd.DataFrame:
    cells = np.full((len(rows), width), "", object)
    for place, (number, row) in enumerate(rows):
        if beyond := [cell for cell in row[width:] if cell != ""]:
            raise ValueError(
                f"{source}, row {number}: {quote(beyond, 1)} lies beyond the named columns. Name "
                "its column, or quote cells that hold the delimiter."
            )
        cells[place, : len(row)] = row[:width]
    cells[cells == ""] = None
    return pd.DataFrame(cells, index=[number for number, _ in rows])


def _skip_headings(
    rows: Iterator[Row], header: Header, source: str, skipped: dict[str, list[int]]
) -> Iterator[Row]:
    """Leave out the header, what is above it, rows that describe it, and all their repeats."""
    head = list(islice(rows, 2 * HEAD_ROWS))
    body = [row for row in head if row[0] > header.number]
    texts = [_as_text(cells) for _, cells in body]
    descriptions = _Descriptions(texts, [place for place, name in enumerate(header.names) if name])
    skipped["stand above the header"] = [number for number, _ in head if number < header.number]
    skipped["describe the columns"] = [number for number, _ in body[: descriptions.count]]
    names = _key(header.names)
    headings = {names} | {_key(cells) for _, cells in head[: len(head) - len(body)]}
    headings |= {_key(cells) for cells in texts[: descriptions.count]}
    # A record may well equal a header of numbers, or the name of a lone column of words.
    lone_words = len(names) == 1 and not any(_NUMERIC.fullmatch(cells[-1]) for cells in texts)
    if lone_words or all(map(_NUMERIC.fullmatch, names)):
        headings = set()
    openers = {cell for heading in headings for cell in heading}
    under_header = False
    for number, cells in chain(body[descriptions.count :], rows):
        first = next(cell for cell in cells if cell != "")
        key = _key(cells) if fold(str(first)) in openers else ()
        if key in headings:
            skipped["repeat the header"].append(number)
            under_header = under_header or key == names
        elif key and sorted(key) == sorted(names):
            raise ValueError(
                f"{source}, row {number}: the header is repeated with its columns in another "
                "order. Put them in one order, or keep the tables in separate files."
            )
        elif under_header and descriptions.describes(_as_text(cells)):
            skipped["describe the columns"].append(number)
        else:
            under_header = False
            yield number, cells


def _as_text(cells: list[Any]) -> list[str]:
    return [str(cell).strip() for cell in cells]


def _key(cells: list[Any]) -> tuple[str, ...]:
    return tuple(fold(cell) for cell in _as_text(cells) if cell)


def _name_row_numbers(cells: list[str], below: list[list[str]]) -> list[str]:
    """Give an empty name to the row numbers that R leaves out of its header."""
    below = below[: below.index(cells)] if cells in below else below  # a joined file counts anew
    numbered = len(below) > 1 and all(
        len(row) == len(cells) + 1 and row[-1] and row[0] == str(position)
        for position, row in enumerate(below, 1)
    )
    return ["", *cells] if numbered else cells


def _looks_like_data(names: list[str]) -> bool:
    numbers = list(filter(_NUMERIC.fullmatch, names))
    counts_columns = numbers == [str(index) for index in range(len(numbers))]  # as pandas does
    return len(numbers) > sum(map(bool, names)) / 2 and not counts_columns


class _Descriptions:
    """Finds the rows that describe the columns, given the first rows under a header.

    A doubtful row is kept: a stray word is then named in an error, but a lost record never is.
    """

    def __init__(self, body: Sequence[Sequence[str]], named: Sequence[int]) -> None:
        self.body, self.named = body, named
        self.count = 0
        for position, cells in enumerate(body[:_MOST_ROWS]):
            if any(cell.startswith(_SURVEY_CODE) for cell in cells):
                self.count = position + 1
                break
            if self._has_value(cells):
                break
        while self.count < min(len(body), _MOST_ROWS) and self.describes(body[self.count]):
            self.count += 1

    def describes(self, cells: Sequence[str]) -> bool:
        """Say whether a row has units or wording over numbers, and nothing that records have."""
        if self._has_value(cells):
            return False
        if len(self.named) > 1 and not "".join(cells).strip("-–—="):  # no units, or a rule
            return True
        records = [row for row in self.body if self._has_value(row)]
        over_numbers = []
        for index in self.named:
            cell = cells[index] if index < len(cells) else ""
            below = [row[index] for row in records if index < len(row) and _says(row[index])]
            if _says(cell) and cell in below:
                return False
            if len([*filter(_VALUE.fullmatch, below)]) > len(below) / 2:
                over_numbers.append(cell)
        said = [cell for cell in over_numbers if _says(cell)]
        said = [cell for cell in said if not _NO_RESULT.fullmatch(cell.strip("([])"))]
        if any(map(_UNIT.fullmatch, said)):
            return True
        words = [cell for cell in said if not cell[0].isdigit()]
        if len(words) <= len(over_numbers) / 2:
            return False
        return len(set(words)) > 1 or words[0].endswith("?")

    def _has_value(self, cells: Sequence[str]) -> bool:
        return any(_VALUE.fullmatch(cells[index]) for index in self.named if index < len(cells))


def _says(cell: str) -> bool:
    return cell.lower() not in _NOTHING

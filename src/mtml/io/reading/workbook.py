"""Read the sheets of an Excel or OpenDocument workbook. Numbers and dates keep their types."""

import io
from collections.abc import Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mtml.core.text import quote
from mtml.exceptions import DataWarning, warn
from mtml.io.reading.header import HEAD_ROWS, Header, Row, find_header, is_filled, make_frame
from mtml.io.reading.sheet_xml import Range, find_uncalculated, read_ods_merges
from mtml.io.reading.table import FileTable
from mtml.io.reading.typed import blaming, infer_types

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LARGEST_EXACT = 2**53  # as a float


def read_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> dict[str, FileTable]:
    """Return the tables of the sheets that have the wanted columns, and name the other sheets."""
    content, source, suffix = path.read_bytes(), str(path), path.suffix.lower()
    with blaming(source, suffix):
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    visible = {
        about.name: about.visible == SheetVisibleEnum.Visible
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet
    }
    if sheet is not None and sheet not in visible:
        raise ValueError(f"{source} has no sheet {sheet!r}; it has {quote(visible)}.")
    sheets, merges, is_ods = {}, {}, suffix == ".ods"
    with blaming(source, suffix):
        for title in visible if sheet is None else [sheet]:
            held = book.get_sheet_by_name(title, load_merged_cells=not is_ods)
            merges[title] = read_ods_merges(content, title) if is_ods else held.merged_cell_ranges
            if rows := _read_rows(held.to_python(skip_empty_area=False), merges[title]):
                sheets[title] = rows
    if not sheets:
        raise ValueError(f"{source} is empty.")

    tables, headers = {}, _choose_sheets(sheets, visible, wanted)
    unread = tuple(title for title in sheets if title not in headers)
    for title, header in headers.items():
        place = f"{source}, sheet {title!r}"
        with blaming(source, suffix):
            formula = find_uncalculated(content, suffix, title)
        if formula:
            raise ValueError(
                f"{place}: the formula {formula} was never calculated, so it has no value. Open "
                "the workbook in Excel, or recalculate it in LibreOffice, and save it."
            )
        rows, merged = _fill_across(sheets[title], merges[title], header)
        frame, notes = make_frame(iter(rows), header, place)
        form = f"sheet {title!r}"
        tables[title] = FileTable(infer_types(frame), source, form, merged + notes, unread)
    if (others := quote(unread)) and wanted:
        next(iter(tables.values())).notes.append(f"Did not read the sheet(s) {others}.")
    elif others:  # nothing said which table was meant
        read = f"Read the sheet(s) {quote(tables)} of {path}, and not {others}."
        warn(f"{read} Name the one that you mean with sheet=.", DataWarning)
    return tables


def _choose_sheets(
    sheets: dict[str, list[Row]], visible: dict[str, bool], wanted: Sequence[str]
) -> dict[str, Header]:
    """Return the headers of the sheets that have at least half as many wanted names as any.

    With no wanted name in any, the largest sheet's names are wanted. A hidden sheet counts only
    if no visible one has any of them.
    """
    headers = {title: find_header(rows[:HEAD_ROWS], wanted) for title, rows in sheets.items()}
    if not any(header.n_wanted for header in headers.values()):
        largest = max(sheets, key=lambda t: (visible[t], len(sheets[t]) * len(headers[t].names)))
        names = list(filter(None, headers[largest].names))
        if len(sheets) == 1 or not names:
            return {largest: headers[largest]}
        return _choose_sheets(sheets, visible, names)
    shown, most = max((visible[title], h.n_wanted) for title, h in headers.items() if h.n_wanted)
    return {t: it for t, it in headers.items() if visible[t] == shown and 2 * it.n_wanted >= most}


def _read_rows(grid: list[list[Any]], merges: list[Range]) -> list[Row]:
    """Return the filled rows, with each merged range's value all down its first column."""
    rows = [(number, list(map(_read_cell, cells))) for number, cells in enumerate(grid, 1)]
    filled = list(filter(is_filled, rows))  # a merge alone makes no record of an empty row
    for (top, left), (bottom, _) in merges:
        for _, cells in rows[top + 1 : bottom + 1]:
            cells[left : left + 1] = rows[top][1][left : left + 1]
    return filled


def _read_cell(value: Any) -> Any:
    if type(value) is float and value.is_integer() and abs(value) < _LARGEST_EXACT:
        return int(value)
    if type(value) is date:
        return datetime.combine(value, time())
    return "" if isinstance(value, str) and not value.strip() else value


def _fill_across(
    rows: list[Row], merges: list[Range], header: Header
) -> tuple[list[Row], list[str]]:
    """Give all the cells of the records' merged ranges their values, and drop merged headings."""
    by_number, width = dict(rows), len(header.names)
    margin = next((place for place, name in enumerate(header.names) if name), 0)
    headings, n_merged = [], 0
    for (top, left), (bottom, right) in merges:
        if top < header.number or top + 1 not in by_number:
            continue
        if left <= margin < width - 1 <= right:
            headings.append(top + 1)
            del by_number[top + 1]
            continue
        n_merged += 1
        for number in by_number.keys() & range(top + 1, bottom + 2):
            cells = by_number[number]
            for place in range(left + 1, min(right + 1, width)):
                cells[place] = cells[left]
    notes = []
    if n_merged:
        notes.append(f"Gave each cell of {n_merged:,} merged range(s) its range's value.")
    if headings:
        notes.append(f"Skipped {len(headings):,} row(s) of one merged heading: {quote(headings)}.")
    return list(by_number.items()), notes

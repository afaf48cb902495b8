"""Read from a workbook's XML what calamine does not tell: formulas, and merges in .ods files."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree

Range = tuple[tuple[int, int], tuple[int, int]]  # the first and the last (row, column), from 0

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_FORMULA = re.compile(rb"<(\w+:)?f[ />]")


def find_uncalculated(content: bytes, suffix: str, title: str) -> str | None:
    """Say where a sheet has a formula that no spreadsheet has calculated, if it has one."""
    if suffix == ".ods":
        for row, _, cell in _walk_ods_cells(content, title):
            if cell.get(f"{_TABLE}formula") and not (cell.get(f"{_OFFICE}value-type") or len(cell)):
                return f"in row {row + 1}"
    if suffix not in (".xlsx", ".xlsm"):
        return None
    sheet, asks_for_calculation = _read_xlsx_sheet(content, title)
    if not _FORMULA.search(sheet):
        return None
    columns = defaultdict(list)
    for _, node in ElementTree.iterparse(io.BytesIO(sheet)):
        if node.tag.endswith("}row"):
            for cell in node.iterfind("{*}c/{*}f/.."):
                place, value = cell.get("r", "a cell"), cell.findtext("{*}v")
                if not value and cell.get("t") not in ("str", "inlineStr"):
                    return f"in {place}"
                columns[place.rstrip("0123456789")].append((place, value))
            node.clear()
    # XlsxWriter stores 0 for every formula, and leaves the calculation to whoever opens the file.
    zeros = (cells[0][0] for cells in columns.values() if all(value == "0" for _, value in cells))
    return next((f"in {place}" for place in zeros if asks_for_calculation), None)


def read_ods_merges(content: bytes, title: str) -> list[Range]:
    """Return the merged ranges of a sheet."""
    merges = []
    for row, column, cell in _walk_ods_cells(content, title):
        height, width = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
        if height * width > 1:
            merges.append(((row, column), (row + height - 1, column + width - 1)))
    return merges


def _read_xlsx_sheet(content: bytes, title: str) -> tuple[bytes, bool]:
    """Return a sheet's XML, and whether its workbook asks to be calculated when it is opened."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        ids = {sheet.get("name"): sheet.get(_RELATION) for sheet in book.iterfind(".//{*}sheet")}
        target = {link.get("Id"): link.get("Target", "") for link in links}[ids[title]]
        sheet = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    asks = any(it.get("fullCalcOnLoad") in ("1", "true") for it in book.iterfind("{*}calcPr"))
    return sheet, asks


def _walk_ods_cells(content: bytes, title: str) -> Iterator[tuple[int, int, ElementTree.Element]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        xml = archive.read("content.xml")
    if b"-spanned" not in xml and b":formula" not in xml:
        return
    tables = ElementTree.fromstring(xml).iter(f"{_TABLE}table")
    table = next(table for table in tables if table.get(f"{_TABLE}name") == title)
    row = 0
    for cells in table.iter(f"{_TABLE}table-row"):
        column = 0
        for cell in cells:
            yield row, column, cell
            column += _count(cell, "columns-repeated")
        row += _count(cells, "rows-repeated")


def _count(element: ElementTree.Element, what: str) -> int:
    return max(1, int(element.get(f"{_TABLE}number-{what}", 1)))  # pandas writes spans of 0

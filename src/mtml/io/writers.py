"""Write a data frame as CSV, TSV, JSON, Excel or Parquet, so that users' text stays text."""

import codecs
import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from mtml.core.text import printable
from mtml.io.atomic import replacing

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".xlsx", ".parquet")
_BLOCK_CELLS = 250_000  # held as Python objects at a time
_FORMULA = re.compile(r"(?![-+][0-9.,]+([eE][-+]?[0-9]+)?$)[=+\-@\t\r]")  # a spreadsheet runs it
_SHEET_ROWS, _SHEET_COLUMNS, _LONGEST_CELL = 2**20, 2**14, 32_767
_DIGITS = 15  # that Excel keeps of a number
_FIRST_DAY = datetime(1900, 3, 1)  # from which Excel's calendar is right


def write_table(table: pd.DataFrame, path: Path | None, as_json: bool = False) -> None:
    """Write in the format of the extension, or to standard output as CSV or JSON."""
    suffix = check_output(table, path, as_json)
    if path is None:
        _write_text(table, sys.stdout, suffix)
        return
    with replacing(path) as file:
        if suffix == ".xlsx":
            _write_workbook(table, file)
        elif suffix == ".parquet":
            columns = [_to_arrow(cells) for _, cells in table.items()]
            pq.write_table(pa.table(columns, names=list(table.columns)), file)
        else:
            _write_text(table, codecs.getwriter("utf-8")(file), suffix)


def check_output(table: pd.DataFrame, path: Path | None, as_json: bool, repeats: int = 1) -> str:
    """Return the format to write, or refuse it if it cannot hold each row `repeats` times."""
    suffix = "" if path is None else path.suffix.lower()
    if as_json and suffix in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise ValueError(f"--json contradicts the name {path}. Leave it out, or write .json.")
    if suffix and suffix not in _SUFFIXES and not as_json:
        raise ValueError(f"Cannot write a {suffix} table; use one of {', '.join(_SUFFIXES)}.")
    if suffix == ".xlsx":
        _check_sheet(table, repeats)
    return ".json" if as_json else suffix


def _check_sheet(table: pd.DataFrame, repeats: int) -> None:
    if repeats * len(table) >= _SHEET_ROWS or table.shape[1] > _SHEET_COLUMNS:
        raise ValueError(
            f"The result is too large for an Excel sheet, which holds {_SHEET_ROWS - 1:,} rows "
            f"and {_SHEET_COLUMNS:,} columns. Write .csv or .parquet."
        )
    for name, cells in table.select_dtypes(exclude="number").items():
        for row, value in zip(cells.index, _to_python(cells), strict=True):
            size = len(_spell(value).encode("utf-16-le", "surrogatepass")) // 2  # as Excel counts
            if size > _LONGEST_CELL:
                raise ValueError(
                    f"The cell in row {row}, column {name!r} has {size:,} characters, and an Excel "
                    f"cell holds {_LONGEST_CELL:,}. Write .csv or .parquet."
                )


def _iterate_rows(table: pd.DataFrame) -> Iterator[Sequence[Any]]:
    size = _BLOCK_CELLS // table.shape[1] + 1
    for start in range(0, len(table), size):
        block = table.iloc[start : start + size]
        yield from zip(*(_to_python(cells) for _, cells in block.items()), strict=True)


def _to_python(cells: pd.Series) -> list[Any]:
    """Return a column's values as Python's own, with None for an empty cell."""
    if isinstance(cells.dtype, pd.ArrowDtype):
        return list(pa.array(cells).to_pylist())
    if cells.dtype == "float32":  # by way of text, 0.1 does not become 0.10000000149
        cells = cells.astype(str).astype(float)
    return list(cells.astype(object).where(cells.notna(), None))


def _spell(value: Any) -> str:
    """Return a value as text that has all its digits."""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, date | time):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, list | dict):
        return json.dumps(value, default=_spell, ensure_ascii=False)
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _write_text(table: pd.DataFrame, file: Any, suffix: str) -> None:
    names, rows = list(table.columns), _iterate_rows(table)
    if suffix == ".json":
        file.write("[")
        for index, row in enumerate(rows):
            file.write((",\n" if index else "\n") + _to_json(dict(zip(names, row, strict=True))))
        file.write("\n]\n")
        return
    show = printable if file.isatty() else str

    def guard(cell: Any) -> Any:
        if cell is None or isinstance(cell, int | float):
            return cell
        text = _spell(cell)
        return show("'" + text if _FORMULA.match(text) else text)

    # The writer quotes a bare carriage return only if its own line ends have one.
    lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
    writer = csv.writer(lines, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\r\n")
    writer.writerows(map(guard, row) for row in chain([names], rows))


def _to_json(row: dict[str, Any]) -> str:
    try:
        return json.dumps(row, default=_spell, allow_nan=False)
    except ValueError:  # JSON has neither NaN nor infinity
        text = json.dumps(row, default=_spell)
        return json.dumps(json.loads(text, parse_constant=lambda w: None if w == "NaN" else w))


def _write_workbook(table: pd.DataFrame, file: BinaryIO) -> None:
    content = io.BytesIO()  # so that a full disk fails our write, and leaves no archive half open
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        day, moment = (book.add_format({"num_format": f"yyyy-mm-dd{t}"}) for t in ("", " hh:mm:ss"))
        for row, cells in enumerate(chain([table.columns], _iterate_rows(table))):
            for column, value in enumerate(map(_to_workbook, cells)):
                if isinstance(value, str):
                    sheet.write_string(row, column, value)
                elif isinstance(value, datetime):
                    sheet.write(row, column, value, day if value.time() == time() else moment)
                elif value is not None:
                    sheet.write(row, column, value)
    file.write(content.getbuffer())


def _to_workbook(value: Any) -> Any:
    """Return a cell as a number, a date or a boolean if Excel holds it exactly, or else as text."""
    if type(value) is date:
        value = datetime.combine(value, time())
    if isinstance(value, datetime):
        whole = not (value.microsecond % 1000 or getattr(value, "nanosecond", 0))
        exact = value.tzinfo is None and whole and value >= _FIRST_DAY
    elif isinstance(value, int | Decimal):
        exact = abs(value) < 10**_DIGITS and Decimal(f"{float(value):.{_DIGITS}g}") == value
    else:
        exact = value is None or (isinstance(value, float) and math.isfinite(value))
    return value if exact else _spell(value)


def _to_arrow(cells: pd.Series) -> Any:
    """Return a column in its own type, or as text if its cells are of several."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else _spell(value) for value in _to_python(cells)])

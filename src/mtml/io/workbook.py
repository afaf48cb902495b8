"""Read the sheets of an Excel workbook."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from mtml.compute.extras import require
from mtml.core.text import printable, quote
from mtml.io.cells import Chunk
from mtml.io.header import HEAD_ROWS, Row, from_rows, matches
from mtml.io.sources import Format, Source


def sheets_with(path: Path, form: Format, wanted: Sequence[str]) -> list[str]:
    """Return the titles of the visible sheets that have half as many wanted names as any.

    A hidden sheet counts only if no visible one has any of them. If none has, the first is given.
    """
    book = _book(path)
    if form.sheet is not None:
        if form.sheet not in [sheet.title for sheet in book.worksheets]:
            raise ValueError(
                f"{path} has no sheet {form.sheet!r}; it has {quote(book.sheetnames)}."
            )
        return [form.sheet]
    from mtml.io.sheet_cells import Seen

    ranks = {}
    for sheet in book.worksheets:
        if head := [cells for _, cells in islice(_rows(path, sheet, Seen()), HEAD_ROWS)]:
            count = max(matches(head, wanted))
            ranks[sheet.title] = (count > 0, sheet.sheet_state == "visible", count)
    if not ranks:
        raise ValueError(f"{path} is empty.")
    top = max(ranks.values())
    best = [title for title, rank in ranks.items() if rank[:2] == top[:2] and 2 * rank[2] >= top[2]]
    return best if top[0] else best[:1]


def open_workbook(path: Path, form: Format, wanted: Sequence[str]) -> Source:
    """Open the sheet that has the wanted columns."""
    title, *others = sheets_with(path, form, wanted)
    if others:
        raise ValueError(
            f"{path} has these columns on sheets {quote([title, *others])}. Choose with --sheet."
        )
    from mtml.io.sheet_cells import Seen, Unsaved

    seen, notes = Seen(), list[str]()
    source = from_rows(
        path, _rows(path, _book(path)[title], seen), wanted, f"sheet {title!r}", notes
    )
    for cell in seen.unsaved:
        if cell in source.names:
            _Unreadable(path, title, cell.place, 0).refuse()

    def chunks() -> Iterator[Chunk]:
        first_row = 0
        for chunk in source.chunks:
            first_row = first_row or int(chunk.lines[0])
            for index, column in enumerate(chunk.columns if seen.unsaved else ()):
                if place := next((c.place for c in column if isinstance(c, Unsaved)), None):
                    chunk.columns[index] = _Unreadable(path, title, place, len(column))
            yield chunk
        notes.extend(seen.notes(first_row))

    return source._replace(chunks=chunks())


class _Unreadable(Sequence[str]):
    """A column with an unsaved formula, which is refused only if its cells are asked for."""

    def __init__(self, path: Path, title: str, place: str, size: int) -> None:
        self.where, self.size = f"{path}, sheet {title!r}, cell {place}", size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> NoReturn:
        self.refuse()

    def refuse(self) -> NoReturn:
        raise ValueError(
            f"{self.where}: the formula has no stored value. Open the workbook in Excel or "
            "LibreOffice and save it, which calculates its formulas."
        )


def _book(path: Path) -> Any:
    require("openpyxl", "Reading an Excel file")
    status = path.stat()
    return _load(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _load(path: Path, version: tuple[int, ...]) -> Any:
    """Load a workbook once for all its sheets, while the file's `version` stays the same."""
    from mtml.io.sheet_cells import load

    content = path.read_bytes()
    if not content:
        raise ValueError(f"{path} is empty.")
    with _naming_damage(path):
        return load(content)


def _rows(path: Path, sheet: Any, seen: Any) -> Iterator[Row]:
    from mtml.io.sheet_cells import sheet_rows

    with _naming_damage(path):
        yield from sheet_rows(sheet, seen)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib, the XML parser and openpyxl each have their own
        cause = printable(error.__cause__ or error)[:200] or type(error).__name__
        raise ValueError(
            f"{path} is not a valid .xlsx file ({cause}). It may be damaged, or have a password; "
            "save it again from Excel."
        ) from error

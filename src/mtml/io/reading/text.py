"""Read a table of delimited text. Every cell stays text."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import chardet
import clevercsv

from mtml.io.reading.header import HEAD_ROWS, Row, find_header, is_filled, make_frame
from mtml.io.reading.table import FileTable

# A table has few words, so chardet is right far more often if it chooses only among these.
_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 "
    "cp1252 cp1250 cp1251 gb18030 cp932 cp949 big5"
)
_HEAD_START = {"Windows-1252": 0.002}  # of confidence
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_LONGEST_CELL = 2**31 - 1  # the most that csv accepts on every platform
_STATED = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_FENCE = re.compile(r"```\w*\s*")  # round a table that was pasted from Markdown
_LONG_TEXT = re.compile(r'[^,;\t|"\r\n]{40,}')
_QUOTED = re.compile(r'"[^"]*"')
_TAB = re.compile(r"[^,;|\s] *\t[ \t]*[^,;|\s]")
_MANY_LINES = 10
_WORD = re.compile(r"(?!(NA|NaN|Inf|TRUE|FALSE)$)[^\W\d]", re.IGNORECASE)  # R leaves those bare
_GUARD = re.compile(r"^'(?=[=+\-@])")  # how spreadsheets, and our writer, mark text as text


def read_text(
    path: Path, wanted: Sequence[str], encoding: str | None, delimiter: str | None
) -> FileTable:
    """Read a file, finding the encoding and the delimiter unless they are given."""
    content, source, notes = path.read_bytes(), str(path), []
    if encoding is None:
        encoding = _detect_encoding(content)
        if not codecs.lookup(encoding).name.startswith("utf"):
            notes.append(
                f"The file is not Unicode, and was read as {encoding}. If names look wrong, give "
                "its own with encoding=."
            )
    filled = (line for line in _decode(content, source, encoding) if line.strip(",;| \t\r\n"))
    first_lines = list(islice(filled, HEAD_ROWS))
    if any("\0" in line for line in first_lines):
        raise ValueError(f"{source} holds NUL bytes: it is not a table, or it needs encoding=.")
    lines: Iterable[str] = _decode(content, source, encoding)
    if first_lines and (stated := _STATED.fullmatch(first_lines[0])):
        lines = ("\n" if line == stated[0] else line for line in lines)
        delimiter = delimiter or stated[1]
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter or _detect_delimiter(first_lines)
    if len(delimiter) != 1:
        raise ValueError(f"delimiter= takes one character, or 'tab'; got {delimiter!r}.")
    like_r = _quotes_all_text(first_lines, delimiter)
    if like_r and b"NA" in content:
        notes.append("Took any bare NA as an empty cell, since other text is quoted.")

    limit = csv.field_size_limit(_LONGEST_CELL)  # it is the whole process's, so put it back
    try:
        rows = filter(is_filled, _parse(lines, source, delimiter, like_r))
        if not (head := list(islice(rows, HEAD_ROWS))):
            raise ValueError(f"{source} is empty.")
        frame, skipped = make_frame(chain(head, rows), find_header(head, wanted), source)
    finally:
        csv.field_size_limit(limit)
    frame.attrs["delimiter"] = delimiter
    name = encoding.replace("_", "-").upper().removesuffix("-SIG")
    form = f"{name} text with {_DELIMITERS.get(delimiter, repr(delimiter))}"
    return FileTable(frame, source, form, notes + skipped)


def _detect_encoding(content: bytes) -> str:
    guesses = chardet.detect_all(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS.split()
    )
    # A few signs, as in £5, fit several code pages alike. The commonest wins such near ties.
    best = max(guesses, key=lambda it: it["confidence"] + _HEAD_START.get(str(it["encoding"]), 0))
    return "utf-8" if best["encoding"] in (None, "ascii") else str(best["encoding"])


def _decode(content: bytes, source: str, encoding: str) -> Iterator[str]:
    try:
        lines = io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
        yield lines.readline().removeprefix("\ufeff")
        yield from lines
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"Cannot read {source} as {encoding} ({error}). Give its own with encoding=."
        ) from error


def _detect_delimiter(lines: list[str]) -> str:
    # The detector's time grows as the square of a cell's length.
    sample = _QUOTED.sub(lambda cell: cell[0] if len(cell[0]) < 200 else '"text"', "".join(lines))
    sample = _LONG_TEXT.sub("text", sample)[:50_000]
    # Unlike the others, a tab is never inside a cell, though it may pad one to keep it as text.
    has_tabs = 2 * sum("\t" in line for line in lines) > len(lines)
    if has_tabs and _TAB.search(_QUOTED.sub('"', sample)):
        return "\t"
    found = clevercsv.Detector().detect(sample, delimiters=list(_DELIMITERS), method="consistency")
    return (found and found.delimiter) or ","


def _quotes_all_text(lines: list[str], delimiter: str) -> bool:
    """Say whether even text that needs no quotes has them, as in the files that R writes."""
    text = "".join(lines)
    needless = any(
        len(cell) > 2 and not {delimiter, "\r", "\n"} & set(cell) for cell in _QUOTED.findall(text)
    )
    bare = re.split(rf"[\r\n{re.escape(delimiter)}]", _QUOTED.sub('"', text))
    return needless and not any(_WORD.match(cell.strip()) for cell in bare)


def _are_records(lines: list[str], delimiter: str, width: int) -> bool:
    """Say whether the lines of one row are whole rows, in which a quote is a ditto or an inch."""
    rows = [line.split(delimiter) for line in lines if line.strip()]
    if width < 2 or any(len(cells) != width for cells in rows):
        return False
    return len(rows) >= _MANY_LINES or sum(it.strip() == '"' for row in rows for it in row) > 1


def _parse(lines: Iterable[str], source: str, delimiter: str, like_r: bool) -> Iterator[Row]:
    written: list[str] = []  # the lines of the row that is being read

    def recorded() -> Iterator[str]:
        for line in chain(lines, ["\n"]):  # so a quote left open in the last row spans lines too
            # Each of several files joined end to end may bring a byte-order mark.
            written.append(line if written else line.removeprefix("\ufeff"))
            yield written[-1]

    rows = csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True)
    width = 0  # of the last row
    for number, cells in enumerate(rows, 1):
        if (len(written) > 1 or len(cells) < width) and _are_records(written, delimiter, width):
            raise ValueError(
                f"{source}, row {number}: two stray quotes would join all that is between them "
                'into one cell. Remove them, or write a cell of one quote as """".'
            )
        width = len(cells) or width
        if len(written) > 1:  # a stray quote would swallow rows
            try:
                next(csv.reader(written, rows.dialect, strict=True))
            except csv.Error as error:
                raise ValueError(f"{source}, row {number}: is a quote left open?") from error
        text, cells = "".join(written), list(map(str.strip, cells))
        if like_r and "NA" in cells:
            for place, cell in enumerate(_QUOTED.sub('"', text).split(delimiter)[: len(cells)]):
                if cell.strip() == cells[place] == "NA":
                    cells[place] = ""
        if "'" in text:
            cells = [_GUARD.sub("", cell) for cell in cells]
        written.clear()
        if not _FENCE.fullmatch(text):
            yield number, cells

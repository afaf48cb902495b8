"""Read one file, or several files or sheets, as one table."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mtml.core.text import quote
from mtml.io.atomic import FilePath
from mtml.io.reading.table import UNNAMED, FileTable, fold, name_columns
from mtml.io.reading.text import read_text
from mtml.io.reading.typed import TYPED, read_typed
from mtml.io.reading.workbook import WORKBOOKS, read_workbook

ORIGIN = "file or sheet"  # the column that says where each row of several tables came from
JOINT = " / "  # between the parts of a task's name
_UNREADABLE = ("numbers", "gz", "zip", "sas7bdat", "rds", "rdata", "feather", "pkl", "mtml")


class _Piece(NamedTuple):
    """A file, or one of its sheets."""

    path: Path
    sheet: str | None
    table: FileTable

    @property
    def names(self) -> list[str]:
        """What it might be called, shortest first."""
        path, sheet, _ = self
        both = (JOINT.join(filter(None, (whole, sheet))) for whole in (path.stem, str(path)))
        return [path.stem, sheet or path.stem, path.name, *both]

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)


def read_table(
    path: FilePath | Sequence[FilePath],
    *,
    columns: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> pd.DataFrame:
    """Read a table as the command line does, for a model to fit or to predict.

    It finds the header, and leaves out titles, rows of units and repeated headers. The cells of a
    text file stay text, such as "007", "1,5" or "12.5%": the model decides what they mean, and
    remembers it. Other formats keep their types. An empty cell is missing.

    Parameters
    ----------
    path : str or path, or a list of them
        By its extension, an Excel or .ods workbook, or a Parquet, Stata, SPSS, JSON or .npz file.
        Any other is delimited text. Several files, or sheets with the same columns, are stacked,
        and the column "file or sheet" says where each row came from.
    columns : list of str, default=()
        Some names that the table has, in any letter case. They help to find the header and the
        sheets, and those columns get these spellings. The other columns are read too.
    sheet : str, optional
        The only sheet to read.
    encoding, delimiter : str, optional
        Those of a text file. They are found by default.

    Returns
    -------
    pandas DataFrame
        Its `attrs["notes"]` lists what was skipped or assumed.

    Raises
    ------
    ValueError
        If the file is damaged or is no table, or holds formulas that were never calculated.
    """
    if isinstance(columns, str):
        raise TypeError(f"columns must be a list of names, such as [{columns!r}].")
    paths = [Path(one) for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    table = read_files(paths, columns, (), sheet, encoding, delimiter)
    spellings = dict(zip(table.require(columns), columns, strict=True))
    frame = table.frame.rename(columns=spellings).reset_index(drop=True)
    frame.attrs["notes"] = table.notes
    return frame


def read_files(
    paths: Sequence[Path],
    wanted: Sequence[str],
    tasks: Collection[str] | None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> FileTable:
    """Read files as one table, whose columns match by name.

    Unless `tasks` is None, each file or sheet is a task, named in the column ORIGIN. `tasks` are
    the names to expect: with none, one table alone is left as it is.
    """
    if not paths:
        raise ValueError("There is no file to read: the list is empty.")
    if twice := [path for path, n in Counter(path.resolve() for path in paths).items() if n > 1]:
        raise ValueError(f"{twice[0]} is given twice.")
    pieces = []
    for path in paths:
        tables: Mapping[Any, FileTable]  # by the titles of sheets
        if (suffix := path.suffix.lower())[1:] in _UNREADABLE:
            raise ValueError(f"{path}: {suffix} files cannot be read. Save it as .xlsx or .csv.")
        if suffix in TYPED:
            tables = {None: read_typed(path)}
        elif suffix in WORKBOOKS:
            tables = read_workbook(path, wanted, sheet)
        else:
            tables = {None: read_text(path, wanted, encoding, delimiter)}
        if len(tables) > 1 and tasks is None:
            raise ValueError(f"{path} has the columns on {quote(tables)}. Choose with sheet=.")
        pieces += [_Piece(path, title, table) for title, table in tables.items()]
    if len(pieces) == 1 and (not tasks or ORIGIN in pieces[0].table.frame):
        return pieces[0].table
    table = _stack(pieces)
    if tasks is None or ORIGIN in table.frame:
        return table
    names = _name_tasks(pieces, tasks)
    origins = pd.Index(names).repeat([len(piece.table.frame) for piece in pieces])
    return replace(table, frame=table.frame.assign(**{ORIGIN: origins}))


def _stack(pieces: list[_Piece]) -> FileTable:
    """Put tables under one another. A row is then called "5 of north.csv"."""
    if len(pieces) == 1:
        return pieces[0].table
    spellings: dict[str, str] = {}
    frames, notes = [], defaultdict(list)
    for piece in pieces:
        frame = piece.table.frame
        names = [spellings.setdefault(fold(name), name) for name in frame.columns]
        frame = name_columns(frame, names, str(piece))
        frames.append(frame.set_axis(frame.index.astype(str) + f" of {piece}"))
    named = [name for name in spellings.values() if not UNNAMED.fullmatch(name)]
    for piece, frame in zip(pieces, frames, strict=True):
        for note in piece.table.notes:
            notes[note].append(str(piece))
        if absent := [name for name in named if name not in frame]:
            notes[f"Column {quote(absent)} is not there, so it is empty."].append(str(piece))
    first, n_more = pieces[0].path, len({piece.path for piece in pieces}) - 1
    return FileTable(
        pd.concat(frames),
        f"{first} and {n_more:,} more" if n_more else str(first),
        f"{len(pieces):,} tables",
        [f"{quote(places, 3)}: {note}" for note, places in notes.items()],
        tuple(dict.fromkeys(title for piece in pieces for title in piece.table.unread)),
    )


def _name_tasks(pieces: list[_Piece], known: Collection[str]) -> list[str]:
    """Return the shortest names that tell the pieces apart; if possible, the known ones."""
    ways = [*zip(*(piece.names for piece in pieces), strict=True)]
    paths = {piece.path for piece in pieces}
    if len(paths) > 1 and len({path.name for path in paths}) == 1:
        # Files of one name differ only by their folders, as they are written in the command.
        ways.insert(2, tuple(piece.path.parent.name or "." for piece in pieces))
    distinct = [list(way) for way in ways if len(set(way)) == len(way)]
    return max(distinct, key=lambda way: sum(name in known for name in way))

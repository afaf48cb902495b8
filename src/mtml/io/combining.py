"""Read several files or sheets as one table, and derive a task column."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mtml.columns.levels import without_point_zero
from mtml.core.text import quote
from mtml.io.cells import Chunk, texts
from mtml.io.opening import open_table, sheets_of
from mtml.io.sources import PIECE_ROWS, Format, Source, fold

ORIGIN = "file or sheet"  # the task column, where each of them is a task
JOINT = " / "


class _Piece(NamedTuple):
    path: Path
    sheet: str | None

    def open(self, form: Format, wanted: Sequence[str]) -> Source:
        return open_table(self.path, replace(form, sheet=self.sheet or form.sheet), wanted)

    @property
    def names(self) -> list[str]:
        """What it might be called, shortest first."""
        path, sheet = self
        both = (JOINT.join(filter(None, (whole, sheet))) for whole in (path.stem, str(path)))
        return [path.stem, sheet or path.stem, path.name, *both]

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)


def open_tables(
    paths: Sequence[Path],
    form: Format,
    wanted: Sequence[str],
    tasks: Collection[str] | None = None,
) -> Source:
    """Open files as one table, whose columns match by name.

    Unless `tasks` is None, each file or sheet is a task, named in the column ORIGIN. `tasks` are
    the names to expect: with none, one table alone is left as it is.
    """
    if twice := [path for path, n in Counter(p.resolve() for p in paths).items() if n > 1]:
        raise ValueError(f"{twice[0]} is given twice.")
    pieces: list[_Piece] = []
    for path in paths:
        sheets = [] if tasks is None else sheets_of(path, form, wanted)
        pieces += [_Piece(path, sheet) for sheet in sheets] or [_Piece(path, None)]
    if len(pieces) == 1 and not tasks:
        return open_table(paths[0], form, wanted)
    headers = [_header(piece.open(form, wanted)) for piece in pieces]
    names: dict[str, str] = {}
    for header in headers:
        names |= {key: name for key, name in header.items() if key not in names}
    notes = _absences(pieces, headers, names)
    origins = None if tasks is None or ORIGIN in names else _task_names(pieces, tasks)
    if origins is not None:
        notes.append(
            f"Each file or sheet is a task: {quote(origins)}. --task names a column instead, and "
            "--sheet takes one sheet."
        )

    def chunks() -> Iterator[Chunk]:
        said: dict[str, list[_Piece]] = {}
        for number, piece in enumerate(pieces):
            source, n_rows = piece.open(form, wanted), 0
            places = {fold(name): index for index, name in enumerate(source.names)}
            for chunk in source.chunks:
                size, n_rows = len(chunk.lines), n_rows + len(chunk.lines)
                columns = [chunk.columns[places[k]] if k in places else [""] * size for k in names]
                columns += [] if origins is None else [[origins[number]] * size]
                yield Chunk(number * PIECE_ROWS + chunk.lines, columns, source)
            for note in (*source.notes, *["It has no rows."] * (not n_rows)):
                said.setdefault(note, []).append(piece)
        notes.extend(f"{quote(map(str, where), 3)}: {note}" for note, where in said.items())

    path = paths[0] if len(paths) == 1 else Path(f"{paths[0]} and {len(paths) - 1:,} more")
    return Source(
        path, [*names.values(), *[ORIGIN] * (origins is not None)], chunks(),
        f"{len(pieces):,} table{'s' * (len(pieces) > 1)}", None, notes, list(map(str, pieces)),
    )  # fmt: skip


def with_joint_column(source: Source, positions: Sequence[int]) -> Source:
    """Return the table with one more column, which names each combination of some others."""

    def joint(cells: Sequence[str]) -> str:
        parts = (repr(cell) if JOINT in cell else without_point_zero(cell) for cell in cells)
        return JOINT.join(parts) if all(cells) else ""

    def longer(chunk: Chunk) -> Chunk:
        rows = list(zip(*(texts(chunk.columns[index]) for index in positions), strict=True))
        names = {cells: joint(cells) for cells in set(rows)}
        return chunk._replace(columns=[*chunk.columns, [names[cells] for cells in rows]])

    name = JOINT.join(source.names[index] for index in positions)
    return source._replace(names=[*source.names, name], chunks=map(longer, source.chunks))


def _header(source: Source) -> dict[str, str]:
    names = [name for name in source.names if name]
    header = {fold(name): name for name in names}
    if len(header) < len(names):
        twice = [name for name, count in Counter(map(fold, names)).items() if count > 1]
        raise ValueError(
            f"{source.path} has several columns named {quote(twice)}; rename all but one."
        )
    return header


def _absences(
    pieces: list[_Piece], headers: list[dict[str, str]], names: dict[str, str]
) -> list[str]:
    lacking: dict[tuple[str, ...], list[str]] = {}
    for piece, header in zip(pieces, headers, strict=True):
        if absent := tuple(name for key, name in names.items() if key not in header):
            lacking.setdefault(absent, []).append(str(piece))
    return [
        f"Column {quote(absent)} is not in {quote(where, 3)}, so it is empty there."
        for absent, where in lacking.items()
    ]


def _task_names(pieces: list[_Piece], known: Collection[str]) -> list[str]:
    """Return the shortest names that tell the pieces apart; if possible, the known ones."""
    ways = [*zip(*(piece.names for piece in pieces), strict=True)]
    if (
        len({piece.path for piece in pieces}) > 1
        and len({piece.path.name for piece in pieces}) == 1
    ):
        # Files of one name differ only by their folders, as they are written in the command.
        ways.insert(2, tuple(piece.path.parent.name or "." for piece in pieces))
    distinct = [list(way) for way in ways if len(set(way)) == len(way)]
    return max(distinct, key=lambda way: sum(name in known for name in way))

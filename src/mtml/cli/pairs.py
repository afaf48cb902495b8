"""Feed tables of vectors to an adapter."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mtml
from mtml.cli.flags import Query, Reading
from mtml.cli.terminal import counted, say
from mtml.columns.levels import as_text, by_any_spelling
from mtml.compute.arrays import Array, Table
from mtml.core.text import quote
from mtml.io.cells import passed_through
from mtml.io.combining import open_tables
from mtml.io.names import check_names, typed
from mtml.io.numbers import NumberReader
from mtml.io.spellings import merge_spellings, with_spellings
from mtml.io.vector_table import VectorColumn, read_names
from mtml.io.writers import Block, write_table


class PairTable(NamedTuple):
    """Pairs, with their tasks and groups as they are written."""

    queries: Array
    documents: Array
    tasks: list[str] | None
    groups: Array | None


def _open(paths: list[Path], reading: Reading, wanted: Sequence[str | None]) -> NumberReader:
    if reading.missing not in (None, "error") or reading.missing_codes:
        raise ValueError("An adapter needs whole vectors: leave --missing and --missing-code out.")
    source = open_tables(paths, reading.format, [*filter(None, wanted)])
    return NumberReader(source, reading.decimal)


def read_pairs(
    paths: list[Path], reading: Reading, vectors: list[str], task: str | None, group: str | None
) -> PairTable:
    """Read the two columns of `vectors`, and any tasks and groups."""
    reader = _open(paths, reading, [*vectors, task, group])
    source, columns = reader.source, [VectorColumn(reader, name) for name in vectors]
    if columns[0].positions == columns[1].positions:
        raise ValueError("--queries and --documents name the same column.")
    cells: dict[str, list[str]] = {name: [] for name in filter(None, (task, group))}
    positions, parts = source.positions([*cells]), []
    for chunk in source.chunks:
        parts.append([column.read(chunk) for column in columns])
        for names, position in zip(cells.values(), positions, strict=True):
            names += read_names(source, chunk, position)
    if not parts:
        raise ValueError(f"{source.path} has no rows.")
    queries, documents = map(np.vstack, zip(*parts, strict=True))
    say(f"Read {len(queries):,} pairs from {source.path} ({source.description}).", *source.notes)
    for name, names in cells.items():
        say(*merge_spellings(name, names, reading.merge_spellings))
        say(*check_names(name, names, is_label=False))
    groups = typed(cells[group]) if group else None
    return PairTable(queries, documents, cells[task] if task else None, groups)


def task_column(adapter: mtml.MultitaskAdapter) -> str | None:
    """Return the name of the adapter's task column, if it has one."""
    columns, task = mtml.describe(adapter)["columns"], adapter.task_column
    if columns is None or task is None:
        return None
    return task if isinstance(task, str) else str(columns[task])


def known_tasks(adapter: mtml.MultitaskAdapter) -> dict[str, Any]:
    """Return the adapter's tasks by the ways in which a table may write them."""
    return by_any_spelling({as_text(task): task for task in adapter.tasks_.tolist()})


def as_fitted(about: dict[str, Any], vectors: Array, tasks: Any = None) -> Table:
    """Return vectors under the adapter's column names, with `tasks` in any task column."""
    names, column = about["features"], about["task_column"]
    table = pd.DataFrame(vectors, columns=None if isinstance(names, int) else names)
    if tasks is not None and column is not None:
        names = about["columns"] or [*range(about["width"] + 1)]
        position = names.index(column) if isinstance(column, str) else column % len(names)
        table.insert(position, names[position], tasks, allow_duplicates=True)
    return table if about["columns"] else table.to_numpy()


def write_mapped(
    adapter: mtml.MultitaskAdapter, query: Query, queries: str | None, documents: str | None
) -> None:
    """Write a table's other columns, and then its mapped queries or documents."""
    if queries is not None and documents is not None:
        raise ValueError("Give either --queries or --documents: each is mapped in its own run.")
    if len(query.task or ()) + (query.as_task is not None) > 1:
        raise ValueError("Give either --task, one column, or --as-task, one task for all rows.")
    if query.unknown == "shared":
        adapter.set_params(handle_unknown="shared")
    about, known = mtml.describe(adapter), known_tasks(adapter)
    untouched = documents is not None and adapter.query_only
    lone = as_text(adapter.tasks_.tolist()[0]) if untouched or len(adapter.tasks_) == 1 else None
    column = None if query.as_task else query.task[0] if query.task else task_column(adapter)
    reader = _open(query.data, query, [queries or documents, column])
    source, vectors = reader.source, VectorColumn(reader, str(queries or documents), about["width"])
    if lone is not None and not query.task and column and source.find(column) is None:
        column = None
    if column is None and (query.as_task or lone) is None:
        raise ValueError(
            f"Name a column with --task, or one task with --as-task: {quote(adapter.tasks_)}."
        )
    advice = "Name another with --task, or use --as-task."
    position = None if column is None else source.position(column, advice)
    if position is not None and query.merge_spellings:
        source = with_spellings(source, {position: [*map(as_text, adapter.tasks_.tolist())]})
    passed = sorted(set(range(len(source.names))) - set(vectors.positions))
    names = [f"z{index}" for index in range(about["width"])]
    header = [source.names[index] or "index" for index in passed]
    header = [f"{name}_" if name in names else name for name in header] + names
    transform = adapter.transform_documents if queries is None else adapter.transform_queries
    say(f"Reading {source.path} ({source.description}).")

    def lines() -> Iterator[Block]:
        for chunk in counted(source.chunks, lambda chunk: len(chunk.lines)):
            cells: Sequence[str] = [str(query.as_task or lone)] * len(chunk.lines)
            cells = cells if position is None else read_names(source, chunk, position)
            strangers = [cell for cell in dict.fromkeys(cells) if cell not in known]
            if strangers and adapter.handle_unknown != "shared":
                raise ValueError(
                    f"Task {quote(strangers)} is not among the model's. "
                    "Use --unknown shared, or `mtml adapt --add-to`."
                )
            tasks = np.fromiter((known.get(cell, cell) for cell in cells), object, len(cells))
            mapped = transform(
                as_fitted(about, vectors.read(chunk), tasks),
                tasks=tasks if adapter.task_column is None else None,
            )
            kept = (passed_through(chunk.columns[index]).tolist() for index in passed)
            yield [*kept, *mapped.T.tolist()]

    write_table(query.output, header, lines(), query.as_json)

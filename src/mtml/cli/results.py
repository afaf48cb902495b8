"""Write a model's answers beside the rows of a table."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from mtml.cli.checks import each_warning_once
from mtml.cli.flags import Query
from mtml.cli.serving import Server
from mtml.cli.terminal import counted, say
from mtml.compute.arrays import Array, blocks
from mtml.io.cells import passed_through
from mtml.io.sources import chunk_rows
from mtml.io.writers import LONGEST_CELL, Block, check_sheet, is_workbook, write_table

_CELL = 4


class Answers(NamedTuple):
    """Computed columns, and the lines that each row has in them if that varies."""

    columns: Block
    counts: Array | None = None


# From rows, their tasks, and their names: their ids, or else their positions.
Compute: TypeAlias = Callable[[pd.DataFrame, Array, Array], Answers]


def write_answers(
    server: Server,
    query: Query,
    names: list[str],
    compute: Compute,
    repeats: int = 1,
    yielding: Sequence[str] = (),
    held: int = 0,
) -> None:
    """Write the table's other columns, then up to `repeats` computed lines for each of its rows.

    A dropped row keeps its place, with empty results. Of two columns with one name, the table's
    gets an underscore, unless the computed one is among the `yielding`. `held` counts the numbers
    that `compute` holds for each row besides its results.
    """
    source, parts = server.rows(query)
    used = set(source.positions(server.inputs))
    passed = [index for index in range(server.n_written) if index not in used]
    header = _header([source.names[index] or "index" for index in passed], names, yielding)
    if is_workbook(query.output):
        _check_workbook(server, query, passed, len(header), repeats)

    def lines() -> Iterator[Block]:
        n_rows = n_dropped = 0
        for part, tasks in counted(parts, lambda item: len(item[1])):
            everyone, usable = np.arange(len(tasks)), part.usable
            ids = part.cells(source, server.id_column, everyone)
            ids = n_rows + everyone if ids is None else ids
            kept = [passed_through(part.chunk.columns[index]) for index in passed]
            # A result is a Python object in several lists, and weighs several plain numbers.
            for span in blocks(len(tasks), 1, chunk_rows(_CELL * repeats * len(header) + held)):
                rows = everyone[span][usable[span]]
                asked = part.table.iloc[rows], tasks[rows], ids[rows]
                answers = compute(*asked) if len(rows) else Answers([])
                counts = np.full(len(usable[span]), repeats)
                if answers.counts is not None:
                    counts[usable[span]] = answers.counts
                results = np.full((len(names), counts.sum()), None)
                for target, values in zip(results, answers.columns, strict=False):
                    target[usable[span].repeat(counts)] = np.fromiter(values, object, len(values))
                yield [
                    *(column[span].repeat(counts).tolist() for column in kept),
                    *results.tolist(),
                ]
            n_rows, n_dropped = n_rows + len(tasks), n_dropped + int((~usable).sum())
        if n_dropped:
            say(f"Incomplete rows, left with no result: {n_dropped:,}.")

    with each_warning_once():
        write_table(query.output, header, lines(), query.as_json)
    if query.output is not None:
        say(f"Wrote {query.output}.")


def _check_workbook(
    server: Server, query: Query, passed: list[int], width: int, repeats: int
) -> None:
    """Refuse what a sheet cannot hold. Reading the table once more costs far less than writing."""
    source, n_rows = server.source(query.data, query, server.task_columns_for(query)), 1
    for chunk in source.chunks:
        n_rows += repeats * len(chunk.lines)
        check_sheet(n_rows, width)
        for index in passed:
            cells = chunk.columns[index]
            if (
                not isinstance(cells, np.ndarray)
                and max(sizes := [*map(len, cells)]) > LONGEST_CELL
            ):
                raise ValueError(
                    f"{source.place(chunk.lines[np.argmax(sizes)])}, column "
                    f"{source.names[index]!r}: the cell has {max(sizes):,} characters, and an "
                    f"Excel cell holds {LONGEST_CELL:,}. Write .csv or .parquet."
                )


def _header(passed: list[str], computed: list[str], yielding: Sequence[str]) -> list[str]:
    header, taken, soft = passed + computed, set(passed), set(yielding)
    for index, name in enumerate(computed, len(passed)):
        while name in soft and header[index] in taken:
            header[index] += "_"
        if header[index] != name:
            say(f"The table has a column {name!r}, so the computed one is {header[index]!r}.")
    uses = Counter(header)
    for index in range(len(passed)):
        while uses[header[index]] > 1:
            uses[header[index]] -= 1
            header[index] += "_"
            uses[header[index]] += 1
    return header

"""Take rows out of a saved model, by ids that are typed or in a table."""

from pathlib import Path
from typing import Any

import numpy as np

from mtml.cli.flags import Reading
from mtml.cli.serving import Server
from mtml.cli.terminal import say
from mtml.columns.levels import as_text, by_any_spelling
from mtml.core.text import quote
from mtml.io.cells import texts
from mtml.io.combining import JOINT, ORIGIN, open_tables, with_joint_column
from mtml.io.names import as_names


def held_ids(server: Server) -> dict[str, Any]:
    """Return the model's ids, by the ways in which they may be written."""
    return by_any_spelling({as_text(name): name for name in server.model.rows_.ids.tolist()})


def read_ids(
    server: Server, paths: list[Path], column: str | None, task: str | None, reading: Reading
) -> list[tuple[str, str | None]]:
    """Return each id in a table, with its task if the table has the model's task column."""
    wanted, by_file = [c for c in (column, server.id_column) if c], server.task_column == ORIGIN
    known = [*map(as_text, server.model.tasks_.tolist())]
    source = open_tables(paths, reading.format, wanted, known if by_file and not task else None)
    named = [name for name in source.names if name != ORIGIN]
    column = column or server.id_column or (named[0] if len(named) == 1 else None)
    if named[0] in held_ids(server):
        raise ValueError(f"{source.path} starts with the id {named[0]!r}. Put a heading above it.")
    if column is None:
        raise ValueError(f"Name the column of {source.path} that holds the ids with --id-column.")
    places = [source.position(column, "Name another with --id-column.")]
    if server.task_column is not None and task is None:
        parts = server.task_column.split(JOINT)
        if source.find(server.task_column) is not None:
            places.append(source.position(server.task_column))
        elif None not in source.find_all(parts):
            source = with_joint_column(source, source.positions(parts))
            places.append(len(source.names) - 1)
    found: list[tuple[str, str | None]] = []
    for chunk in source.chunks:
        ids, *tasks = (as_names(texts(chunk.columns[place])).tolist() for place in places)
        found += zip(ids, tasks[0] if tasks else [task] * len(ids), strict=True)
    if by_file and len(paths) == 1 and not {owner for _, owner in found} & {*known}:
        found = [(name, task) for name, _ in found]  # the list is not named after a task
    return [(name, owner) for name, owner in found if name]


def remove_rows(
    server: Server, wanted: list[tuple[str, str | None]], lenient: bool, all_tasks: bool
) -> None:
    """Remove the rows that have these ids, each within its task if it has one."""
    rows, known = server.model.rows_, held_ids(server)
    owners: dict[str, list[tuple[Any, Any]]] = {}
    for name, task in zip(rows.ids.tolist(), rows.tasks.tolist(), strict=True):
        owners.setdefault(as_text(name), []).append((name, task))
    found, lost = [], []
    for name, task in dict.fromkeys(wanted):
        pairs = owners[as_text(known[name])] if name in known else []
        pairs = [pair for pair in pairs if task is None or pair[1] == server.task(task)]
        if not all_tasks and len({task for _, task in pairs}) > 1 >= len(
            server.about["label_columns"]
        ):
            raise ValueError(
                f"The id {name!r} names rows in several tasks. Say which with --name, or give "
                "--all-tasks."
            )
        found += pairs
        lost += [] if pairs else [name if task is None else f"{name} in {task}"]
    if lost and not lenient:
        raise ValueError(f"No row has the id {quote(lost)}. Use --ignore-unknown to pass over it.")
    if lost:
        say(f"Passed over {len(lost):,} id(s) that no row has: {quote(lost)}.")
    if not found:
        say("Removed no row.")
        return
    ids, tasks = (np.fromiter(part, object, len(found)) for part in zip(*found, strict=True))
    server.model.remove_rows(ids, tasks=tasks)
    count = len(rows.ids) - len(server.model.rows_.ids)
    say(f"Removed {count:,} row(s) from task {quote(dict.fromkeys(tasks))}.")

"""Regroup a Dask array or DataFrame, on the workers, into shards that hold whole tasks."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array, Table, rows_by_code, spans
from mtml.compute.extras import require
from mtml.compute.partitions import MARK, is_partitioned, require_fixed_order, with_columns
from mtml.compute.shards import Shards, constant, lazily
from mtml.core.inputs import split_task_column, task_position
from mtml.core.tasks import as_vector, encode, is_missing, read_tasks

_SHARD_SIZE = "64MB"
_FEWEST_SHARDS = 8


class Shard(NamedTuple):
    """All the rows of some tasks, in the order of the input.

    Attributes
    ----------
    X : pandas DataFrame or ndarray
        Without the task column. Its values are not checked.
    vectors : dict of ndarray
        "position" is each row's place in the whole input, and "task" its index into all the
        tasks' names. "y" and the extras are there if they were given.
    """

    X: Table
    vectors: dict[str, Array]


class Sharded(NamedTuple):
    """The shards; each task's name and number of rows; and where each shard's tasks start."""

    shards: Shards[Shard]
    names: Array
    sizes: Array
    bounds: Array


def by_task(
    X: Any,
    y: Any,
    tasks: Any,
    task_column: str | int | None = None,
    extras: Mapping[str, Any] | None = None,
) -> Sharded:
    """Move each task's rows to one shard. Only names and counts reach the client.

    `y`, `tasks` and the extras are None, Dask vectors, or vectors in memory, with no missing value.
    Series join a DataFrame as its columns; others are matched to X by position. A shard holds at
    most the Dask setting "mtml.shard-size", or by default 64 MB and an eighth of X. A larger task
    is never split: it is a shard of its own, which must fit in one worker's memory.
    """
    dask = require("dask", "A Dask collection")
    width = _width(X)
    if task_column is not None:
        if tasks is not None:
            raise ValueError(f"Got both tasks= and task_column={task_column!r}; give only one.")
        task_position(task_column, list(X.columns) if hasattr(X, "columns") else None, width)
    if isinstance(tasks, str):
        read_tasks(tasks, 0)  # refuses it
    given = {"y": y, "tasks": tasks, **(extras or {})}
    parts, n_bytes = _aligned(X, {k: v for k, v in given.items() if v is not None})

    surveys = dask.compute(*(lazily(_survey, *part, task_column) for part in parts))
    found = _joined(*(names for names, _ in surveys))
    names, codes = encode(found, "tasks", len(found))
    sizes = np.bincount(codes, np.concatenate([counts for _, counts in surveys])).astype(np.intp)
    limit = dask.config.get("mtml.shard-size", None)
    limit = dask.utils.parse_bytes(
        limit or min(dask.utils.parse_bytes(_SHARD_SIZE), n_bytes / _FEWEST_SHARDS)
    )
    bounds = _packed(sizes * (n_bytes / sizes.sum()), limit)

    pieces: list[list[Any]] = [[] for _ in bounds[1:]]
    cuts = np.cumsum([len(counts) for _, counts in surveys])[:-1]
    for part, own in zip(parts, np.split(codes, cuts), strict=True):
        homes = np.searchsorted(bounds, own, side="right") - 1
        split = lazily(partial(_split, own, homes, task_column), *part)
        with dask.annotate(priority=1):
            for home in np.unique(homes).tolist():
                pieces[home].append(lazily(getitem, split, home))
    # Take each partition apart at once, or Dask reads a spilled one back for every shard.
    pieces = list(dask.persist(*pieces))
    return Sharded(Shards.persist(lazily(merged, *some) for some in pieces), names, sizes, bounds)


@contextmanager
def rows_as_given(shard: Shard) -> Iterator[None]:
    """Make an error that names a row of a shard name that row of the whole input."""
    try:
        yield
    except ValueError as error:
        positions = shard.vectors["position"]
        message = re.sub(
            r"\brow (\d+)", lambda m: f"row {positions[int(m[1])]}", str(error), count=1
        )
        error.args = (message.replace(" in all", " in its shard"),)
        raise


def empty_like(X: Any) -> Table:
    """Return a table in memory with a Dask collection's columns, and no rows."""
    width = _width(X)
    return X._meta if hasattr(X, "columns") else np.empty((0, width), X.dtype)


def _width(X: Any) -> int:
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but it has {X.ndim} dimension(s).")
    if np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes().")
    return int(X.shape[1])


def _partitions(collection: Any) -> list[Any]:
    grid = collection.to_delayed()
    if isinstance(grid, list) or grid.ndim == 1:
        return list(grid)
    return [row[0] if len(row) == 1 else lazily(_side_by_side, *row) for row in grid]


def _side_by_side(*blocks: Array) -> Array:
    return np.hstack(blocks)


def _aligned(X: Any, vectors: dict[str, Any]) -> tuple[list[tuple[Any, Any]], int]:
    """Return X's partitions that have rows, each with those rows of the vectors; and X's size."""
    dask = require("dask", "A Dask collection")
    riding = {
        name: v
        for name, v in vectors.items()
        if hasattr(X, "map_partitions") and hasattr(v, "map_partitions")
    }
    vectors = {name: vector for name, vector in vectors.items() if name not in riding}
    for name, vector in vectors.items():
        require_fixed_order(X, vector, name)
    X = with_columns(X, riding) if riding else X
    lazy = {"X": X} | {name: vector for name, vector in vectors.items() if is_partitioned(vector)}
    # Kept until they are regrouped, so that the input is read once.
    (parts,) = dask.persist({name: _partitions(collection) for name, collection in lazy.items()})
    (measures,) = dask.compute(
        {k: [lazily(_measure, p) for p in some] for k, some in parts.items()}
    )
    bounds = {name: np.cumsum([0, *(m[0] for m in some)]) for name, some in measures.items()}
    if not (n_rows := bounds["X"][-1]):
        raise ValueError("X has no rows.")
    for name in vectors:
        if name not in lazy:
            vectors[name] = as_vector(vectors[name], name, n_rows)
        elif (length := bounds[name][-1]) != n_rows:
            raise ValueError(f"The lengths differ: X has {n_rows} rows but {name} has {length}.")

    def pieces(name: str, rows: slice) -> list[Any]:
        if name in riding:
            return [
                lazily(
                    _riding, parts["X"][np.searchsorted(bounds["X"], rows.start, "right") - 1], name
                )
            ]
        if name not in lazy:
            return [constant(vectors[name][rows])]
        starts, stops = bounds[name][:-1], bounds[name][1:]
        overlapping = np.flatnonzero(np.maximum(starts, rows.start) < np.minimum(stops, rows.stop))
        return [
            lazily(
                _cut, parts[name][i], name, max(rows.start - starts[i], 0), rows.stop - starts[i]
            )
            for i in overlapping
        ]

    aligned, names = [], [*vectors, *riding]
    for part, rows in zip(parts["X"], spans(bounds["X"]), strict=True):
        if rows.stop > rows.start:
            joined = (lazily(_joined, *pieces(name, rows)) for name in names)
            own = lazily(partial(_without_riders, riding=list(riding)), part) if riding else part
            aligned.append((own, lazily(partial(_vectors, names, rows), *joined)))
    return aligned, sum(n_bytes for _, n_bytes in measures["X"])


def _measure(part: Any) -> tuple[int, int]:
    """Return a partition's rows and its bytes."""
    if sparse.issparse(part):
        raise TypeError("A fit on a Dask array needs dense chunks, but these are sparse.")
    if not hasattr(part, "iloc"):
        return len(part), part.nbytes
    return len(part), int(np.sum(part.memory_usage(index=False, deep=True)))


def _riding(part: Any, name: str) -> Array:
    return as_vector(part[MARK + name], name, len(part))


def _without_riders(part: Any, riding: list[str]) -> Any:
    return part.drop(columns=[MARK + name for name in riding])


def _cut(part: Any, name: str, start: int, stop: int) -> Array:
    return as_vector(part, name, len(part))[start:stop]


def _joined(*pieces: Array) -> Array:
    mixed = len({piece.dtype.kind for piece in pieces}) > 1  # NumPy would make text of numbers
    return np.concatenate(pieces, dtype=object if mixed else None)


def _vectors(names: list[str], rows: slice, *values: Array) -> dict[str, Array]:
    return dict(zip(names, values, strict=True), position=np.arange(rows.start, rows.stop))


def _tasks(X: Table, vectors: dict[str, Array], column: str | int | None) -> tuple[Table, Array]:
    if column is None:
        return X, vectors.get("tasks", np.zeros(len(X), int))
    X, tasks = split_task_column(X, column)
    return X, as_vector(tasks, "tasks", len(X))


def _survey(X: Table, vectors: dict[str, Array], column: str | int | None) -> tuple[Array, Array]:
    """Refuse missing values, and return a partition's tasks with their numbers of rows."""
    tasks = _tasks(X, vectors, column)[1]
    for name, values in (vectors | {"tasks": tasks}).items():
        is_object = values.dtype == object
        missing = np.fromiter(map(is_missing, values), bool) if is_object else values != values
        if missing.any():
            raise ValueError(
                f"{name} has a missing value (None or NaN) in row "
                f"{vectors['position'][missing.argmax()]}. Drop those rows or fill them in."
            )
    names, codes = encode(tasks, "tasks", len(tasks))
    return names, np.bincount(codes)


def _packed(sizes: Array, limit: float) -> Array:
    """Return the bounds of runs of tasks that each fill at most `limit`, or hold one task."""
    ends, bounds = np.concatenate([[0], np.cumsum(sizes)]), [0]
    while (start := bounds[-1]) < len(sizes):
        bounds.append(max(start + 1, int(np.searchsorted(ends, ends[start] + limit, "right")) - 1))
    return np.array(bounds)


def _split(
    codes: Array, homes: Array, column: str | int | None, X: Table, vectors: dict[str, Array]
) -> dict[int, Shard]:
    """Cut a partition by shard. `codes` and `homes` follow the tasks that `_survey` found."""
    X, tasks = _tasks(X, vectors, column)
    own = encode(tasks, "tasks", len(tasks))[1]
    vectors = {name: v for name, v in vectors.items() if name != "tasks"} | {"task": codes[own]}
    return {
        home: Shard(X.take(rows, axis=0), {name: v[rows] for name, v in vectors.items()})
        for home, rows in rows_by_code(homes[own])
    }


def merged(*pieces: Shard) -> Shard:
    """Return the rows of several shards as one."""
    tables = [piece.X for piece in pieces]
    vectors = {name: _joined(*(p.vectors[name] for p in pieces)) for name in pieces[0].vectors}
    if isinstance(tables[0], np.ndarray):
        return Shard(np.concatenate(tables), vectors)
    # Unlike pandas' own, this keeps a categorical column whose partitions know different levels.
    return Shard(require("dask.dataframe.dispatch", "A Dask DataFrame").concat(tables), vectors)

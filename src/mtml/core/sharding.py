"""Regroup a Dask array or DataFrame, on the workers, into shards that hold whole tasks."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute import partitions
from mtml.compute.arrays import Array, Table, rows_by_code, spans
from mtml.compute.rows import joined
from mtml.compute.shards import Shards, constant, lazily, load_dask
from mtml.core.inputs import split_task_column
from mtml.core.tasks import as_vector, encode, read_tasks

_SHARD_BYTES = 64_000_000
_FEWEST_SHARDS = 8


class Shard(NamedTuple):
    """All the rows of some tasks, in the order of the input.

    Of the vectors, "position" is each row's place in the whole input, and "task" its index into
    all the tasks' names. "y" and the extras are there if they were given.
    """

    X: Table  # a pandas frame or an array, without the task column; its values are not checked
    vectors: dict[str, Array]

    def take(self, rows: Array) -> "Shard":
        """Return some rows."""
        return Shard(self.X.take(rows, axis=0), {k: v[rows] for k, v in self.vectors.items()})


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
    dask = load_dask()
    split_task_column(empty_like(X), task_column, tasks)  # refuses bad ones before any work
    if isinstance(tasks, str):
        read_tasks(tasks, 0)  # refuses it
    given = {"y": y, "tasks": tasks, **(extras or {})}
    parts, n_bytes = _aligned(X, task_column, {k: v for k, v in given.items() if v is not None})

    surveys = dask.compute(*(lazily(_survey, part) for part in parts))
    found = joined(*(names for names, _ in surveys))
    names, codes = encode(found, "tasks", len(found))
    sizes = np.bincount(codes, np.concatenate([counts for _, counts in surveys])).astype(np.intp)
    limit = dask.config.get("mtml.shard-size", None)
    limit = dask.utils.parse_bytes(limit or min(_SHARD_BYTES, n_bytes / _FEWEST_SHARDS))
    bounds = _packed(sizes * (n_bytes / sizes.sum()), limit)

    pieces: list[list[Any]] = [[] for _ in bounds[1:]]
    cuts = np.cumsum([len(counts) for _, counts in surveys])[:-1]
    for part, own in zip(parts, np.split(codes, cuts), strict=True):
        homes = np.searchsorted(bounds, own, side="right") - 1
        split = lazily(partial(_split, own, homes), part)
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
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but it has {X.ndim} dimension(s).")
    if np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes().")
    return X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]), X.dtype)


def _partitions(collection: Any) -> list[Any]:
    if hasattr(collection, "rechunk") and collection.ndim == 2:
        collection = collection.rechunk({1: -1}, method="tasks")
    grid = collection.to_delayed()
    return grid if isinstance(grid, list) else list(grid.flat)


def _aligned(X: Any, column: str | int | None, vectors: dict[str, Any]) -> tuple[list[Any], int]:
    """Return each of X's partitions that has rows, as a delayed `Shard`; and X's size."""
    dask = load_dask()
    in_frame = hasattr(X, "map_partitions")
    riding = {k: v for k, v in vectors.items() if in_frame and hasattr(v, "map_partitions")}
    vectors = {name: vector for name, vector in vectors.items() if name not in riding}
    for name, vector in vectors.items():
        partitions.require_fixed_order(X, vector, name)
    X = partitions.with_columns(X, riding) if riding else X
    lazy = {"X": X} | {k: v for k, v in vectors.items() if partitions.is_partitioned(v)}
    # Kept until they are regrouped, so that the input is read once.
    (parts,) = dask.persist({name: _partitions(collection) for name, collection in lazy.items()})
    (measures,) = dask.compute({k: [lazily(_measure, p) for p in parts[k]] for k in parts})
    bounds = {name: np.cumsum([0, *(m[0] for m in some)]) for name, some in measures.items()}
    if not (n_rows := bounds["X"][-1]):
        raise ValueError("X has no rows.")
    for name in vectors:
        if name not in lazy:
            vectors[name] = as_vector(vectors[name], name, n_rows)
        elif (length := bounds[name][-1]) != n_rows:
            raise ValueError(f"The lengths differ: X has {n_rows} rows but {name} has {length}.")

    def cut(name: str, rows: slice) -> Any:
        if name not in lazy:
            return constant(vectors[name][rows])
        ends = bounds[name]
        first, last = ends.searchsorted(rows.start, "right") - 1, ends.searchsorted(rows.stop)
        within = slice(rows.start - ends[first], rows.stop - ends[first])
        return lazily(partial(_cut, name, within), *parts[name][first:last])

    read = partial(_read, column, list(riding), list(vectors))
    aligned = [
        lazily(read, rows.start, part, *(cut(name, rows) for name in vectors))
        for part, rows in zip(parts["X"], spans(bounds["X"]), strict=True)
        if rows.stop > rows.start
    ]
    return aligned, sum(n_bytes for _, n_bytes in measures["X"])


def _measure(part: Any) -> tuple[int, int]:
    """Return a partition's rows and its bytes."""
    if sparse.issparse(part):
        raise TypeError("A fit on a Dask array needs dense chunks, but these are sparse.")
    if not hasattr(part, "iloc"):
        return len(part), part.nbytes
    return len(part), int(np.sum(part.memory_usage(index=False, deep=True)))


def _cut(name: str, rows: slice, *parts: Any) -> Array:
    vectors = [as_vector(part, name, len(part)) for part in parts]
    return (joined(*vectors) if len(vectors) > 1 else vectors[0])[rows]


def _read(
    column: str | int | None, riding: list[str], names: list[str], start: int, X: Table, *cut: Array
) -> Shard:
    """Return a partition with its vectors: those that ride in it, and those that were cut to it."""
    X, given = partitions.without_columns(X, riding) if riding else (X, {})
    given |= zip(names, cut, strict=True)
    X, tasks = split_task_column(X, column, given.get("tasks"))
    given["tasks"] = np.zeros(len(X), int) if tasks is None else tasks
    vectors = {name: as_vector(values, name, len(X)) for name, values in given.items()}
    return Shard(X, vectors | {"position": np.arange(start, start + len(X))})


def _survey(part: Shard) -> tuple[Array, Array]:
    """Refuse missing values, and return a partition's tasks with their numbers of rows."""
    for name, values in part.vectors.items():
        if (missing := pd.isna(values)).any():
            raise ValueError(
                f"{name} has a missing value (None or NaN) in row "
                f"{part.vectors['position'][missing.argmax()]}. Drop those rows or fill them in."
            )
    names, codes = encode(part.vectors["tasks"], "tasks", len(part.X))
    return names, np.bincount(codes)


def _packed(sizes: Array, limit: float) -> Array:
    """Return the bounds of runs of tasks that each fill at most `limit`, or hold one task."""
    ends, bounds = np.concatenate([[0], np.cumsum(sizes)]), [0]
    while (start := bounds[-1]) < len(sizes):
        bounds.append(max(start + 1, int(np.searchsorted(ends, ends[start] + limit, "right")) - 1))
    return np.array(bounds)


def _split(codes: Array, homes: Array, part: Shard) -> dict[int, Shard]:
    """Cut a partition by shard. `codes` and `homes` follow the tasks that `_survey` found."""
    vectors = dict(part.vectors)
    own = encode(vectors.pop("tasks"), "tasks", len(part.X))[1]
    coded = Shard(part.X, vectors | {"task": codes[own]})
    return {home: coded.take(rows) for home, rows in rows_by_code(homes[own])}


def merged(*pieces: Shard) -> Shard:
    """Return the rows of several shards as one."""
    tables = [piece.X for piece in pieces]
    vectors = {name: joined(*(p.vectors[name] for p in pieces)) for name in pieces[0].vectors}
    if isinstance(tables[0], np.ndarray):
        return Shard(np.concatenate(tables), vectors)
    # Unlike pandas' own, this keeps a categorical column whose partitions know different levels.
    return Shard(load_dask("dask.dataframe.dispatch").concat(tables), vectors)

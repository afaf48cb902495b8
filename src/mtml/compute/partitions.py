"""Apply a fitted model to a Dask array or DataFrame, lazily and partition by partition."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from mtml.compute.shards import constant, lazily, load_dask

_MARK = "mtml:"  # starts the name of a column that travels with a frame, and is no part of it
_SHUFFLE = re.compile("diskshuffle|shuffle-transfer|p2p|hashjoin|hash-join|taskshuffle")


def is_partitioned(X: Any) -> bool:
    """Say whether X is a Dask collection, without importing Dask."""
    return hasattr(type(X), "__dask_graph__")  # a frame would look among its columns


def map_partitions(
    model: Any,
    method: str,
    X: Any,
    tasks: Any,
    columns: Sequence[Any] | None,
    dtype: Any,
    **options: Any,
) -> Any:
    """Return `model.method(X, tasks=tasks, **options)` as a lazy collection of X's kind.

    `columns` names the result's columns; None stands for one value per row. The result is made
    partition by partition in X's own graph, so that Dask keeps each answer with its row.
    """
    tail = () if columns is None else (len(columns),)
    answer = _Answer(model, method, options, columns, tail, dtype)
    per_row = not (tasks is None or np.isscalar(tasks))
    if not hasattr(X, "map_partitions"):
        array, X = load_dask("dask.array"), X.rechunk({1: -1})
        owners, shipped = [tasks] * X.numblocks[0], constant(answer)
        if per_row:
            require_fixed_order(X, tasks, "tasks")
            tasks = array.asarray(tasks if is_partitioned(tasks) else np.asarray(tasks))
            owners = tasks.rechunk(X.chunks[:1]).to_delayed()
        parts = map(partial(lazily, _Answer.of_rows, shipped), X.to_delayed()[:, 0], owners)
        sized = zip(parts, X.chunks[0], strict=True)
        return array.concatenate([array.from_delayed(it, (n, *tail), dtype) for it, n in sized])
    if per_row:
        if not hasattr(tasks, "map_partitions"):
            raise TypeError("With a Dask DataFrame, tasks must be one task or a Dask Series.")
        X, tasks = with_columns(X, {"tasks": tasks}), None
    return X.map_partitions(answer, tasks, meta=answer(X._meta, None), enforce_metadata=False)


def with_columns(X: Any, vectors: dict[str, Any]) -> Any:
    """Return a Dask DataFrame with Dask Series as more columns, or refuse if rows may not match."""
    expressions = load_dask("dask.dataframe.dask_expr._expr")
    for name, vector in vectors.items():
        indexed = X.known_divisions and vector.known_divisions
        if not (indexed or expressions.are_co_aligned(X.expr, vector.expr)):
            raise ValueError(
                f"{name} is not aligned with X, so Dask cannot tell which value belongs to which "
                "row. Take both from one frame, or give both a sorted index with set_index."
            )
    return X.assign(**{_MARK + name: vector for name, vector in vectors.items()})


def without_columns(X: Any, names: Iterable[str]) -> tuple[Any, dict[str, Any]]:
    """Undo `with_columns` for a partition: return it without these vectors, and those it had."""
    found = {name: X[_MARK + name] for name in names if _MARK + name in X.columns}
    return X.drop(columns=[_MARK + name for name in found]), found


def require_fixed_order(X: Any, vector: Any, name: str) -> None:
    """Refuse to match rows by position where Dask may have put them in another order."""
    for collection in filter(is_partitioned, (X, vector)):
        steps = {str(key[0] if isinstance(key, tuple) else key) for key in collection.dask}
        nodes = collection.expr.walk() if hasattr(collection, "map_partitions") else ()
        # from_pandas sorts a frame by its index.
        frames = (it.operand("frame") for it in nodes if type(it).__name__ == "FromPandas")
        in_order = all(vars(frame)["_data"].index.is_monotonic_increasing for frame in frames)
        if not in_order or any(map(_SHUFFLE.search, steps)):
            raise ValueError(
                f"{name} cannot be matched to X by position, since Dask has sorted or shuffled the "
                f"rows. Make {name} a column of the same Dask DataFrame, and pass that column."
            )


@dataclass(frozen=True, eq=False)
class _Answer:
    """Calls a model's method for one partition."""

    model: Any
    method: str
    options: dict[str, Any]
    columns: Sequence[Any] | None
    tail: tuple[int, ...]  # the shape of one row's answer
    dtype: Any
    token: str = field(default_factory=lambda: uuid4().hex)

    def __dask_tokenize__(self) -> str:  # or Dask would hash the whole model
        return self.token

    def __call__(self, frame: pd.DataFrame, task: Any) -> Any:
        frame, beside = without_columns(frame, ["tasks"])
        values = self.of_rows(frame, beside.get("tasks", task))
        if self.columns is not None:
            return pd.DataFrame(values, frame.index, self.columns)
        kind = object if values.dtype.kind in "OU" else None
        return pd.Series(values, frame.index, kind, "prediction")

    def of_rows(self, X: Any, tasks: Any) -> Any:
        if not X.shape[0]:
            return np.empty((0, *self.tail), self.dtype)
        found = getattr(self.model, self.method)(X, tasks=tasks, **self.options)
        return np.asarray(found, self.dtype)

"""Apply a fitted model to a Dask array or DataFrame, lazily and partition by partition."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from mtml.compute.extras import require

MARK = "mtml:"  # starts the name of a column that travels with a frame, and is no part of it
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
    dask, tail = require("dask", "A Dask collection"), () if columns is None else (len(columns),)
    answer = partial(_answer, model, method, options, tail, dtype)
    per_row = not (tasks is None or np.isscalar(tasks))
    if not hasattr(X, "map_partitions"):
        array, X = require("dask.array", "A Dask array"), X.rechunk({1: -1})
        parts, shipped = X.to_delayed()[:, 0], dask.delayed(answer, traverse=False)
        owners = [tasks] * len(parts)
        if per_row:
            require_fixed_order(X, tasks, "tasks")
            tasks = array.asarray(tasks if is_partitioned(tasks) else np.asarray(tasks))
            owners = tasks.rechunk(X.chunks[:1]).to_delayed()
        sized = zip(map(shipped, parts, owners), X.chunks[0], strict=True)
        return array.concatenate([array.from_delayed(it, (n, *tail), dtype) for it, n in sized])
    if per_row:
        if not hasattr(tasks, "map_partitions"):
            raise TypeError("With a Dask DataFrame, tasks must be one task or a Dask Series.")
        X, tasks = with_columns(X, {"tasks": tasks}), None
    meta = _label(columns, np.empty((0, *tail), dtype), X._meta)
    return X.map_partitions(_Partition(answer, columns, tasks), meta=meta, enforce_metadata=False)


def with_columns(X: Any, vectors: dict[str, Any]) -> Any:
    """Return a Dask DataFrame with Dask Series as more columns, or refuse if rows may not match."""
    expressions = require("dask.dataframe.dask_expr._expr", "A Dask DataFrame")
    for name, vector in vectors.items():
        indexed = X.known_divisions and vector.known_divisions
        if not (indexed or expressions.are_co_aligned(X.expr, vector.expr)):
            raise ValueError(
                f"{name} is not aligned with X, so Dask cannot tell which value belongs to which "
                "row. Take both from one frame, or give both a sorted index with set_index."
            )
    return X.assign(**{MARK + name: vector for name, vector in vectors.items()})


def require_fixed_order(X: Any, vector: Any, name: str) -> None:
    """Refuse to match rows by position where Dask may have put them in another order."""
    for collection in filter(is_partitioned, (X, vector)):
        steps = {str(key[0] if isinstance(key, tuple) else key) for key in collection.dask}
        # from_pandas sorts a frame by its index.
        sources = collection.expr.walk() if hasattr(collection, "map_partitions") else ()
        frames = (
            vars(it.operand("frame"))["_data"]
            for it in sources
            if type(it).__name__ == "FromPandas"
        )
        if any(map(_SHUFFLE.search, steps)) or not all(
            frame.index.is_monotonic_increasing for frame in frames
        ):
            raise ValueError(
                f"{name} cannot be matched to X by position, since Dask has sorted or shuffled the "
                f"rows. Make {name} a column of the same Dask DataFrame, and pass that column."
            )


@dataclass(frozen=True, eq=False)
class _Partition:
    """Answers for one partition of a frame."""

    answer: Callable[[Any, Any], Any]
    columns: Sequence[Any] | None
    tasks: Any
    token: str = field(default_factory=lambda: uuid4().hex)

    def __dask_tokenize__(self) -> str:  # or Dask would hash the whole model
        return self.token

    def __call__(self, X: Any) -> Any:
        tasks = X.get(MARK + "tasks", self.tasks)
        found = self.answer(X.drop(columns=MARK + "tasks", errors="ignore"), tasks)
        return _label(self.columns, found, X)


def _answer(
    model: Any, method: str, options: Any, tail: tuple[int, ...], kind: Any, X: Any, tasks: Any
) -> Any:
    if not X.shape[0]:
        return np.empty((0, *tail), kind)
    return np.asarray(getattr(model, method)(X, tasks=tasks, **options), kind)


def _label(columns: Sequence[Any] | None, values: Any, rows: Any) -> Any:
    import pandas as pd  # slow to import

    if columns is None:
        kind = object if values.dtype.kind in "OU" else None
        return pd.Series(values, rows.index, kind, "prediction")
    return pd.DataFrame(values, rows.index, columns)

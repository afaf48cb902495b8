"""The fitted form: the one way that every learner holds its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, blocks, rows_by_code
from mtml.compute.factors import compress, sum_factors
from mtml.compute.memory import require_memory
from mtml.core.state import stored
from mtml.core.tasks import SHARED

_CACHED_ENTRIES = 2**23
_BLOCK_ENTRIES = 2**18
_WIDEST_MEAN = 512  # a mean of task metrics may widen the output up to here, to stay exact


@stored("TaskMetric", "weights own diagonal")
class TaskMetric(NamedTuple):
    """M = diag(diagonal) + Σ_k weights[k] B_kᵀB_k + ownᵀown, for a form's bases B_k."""

    weights: Array  # (bases,)
    own: Array  # (rank, features); the rank may be 0
    diagonal: Array | None = None  # (features,)

    def scaled(self, factor: float) -> "TaskMetric":
        """Return factor·M."""
        if not factor:
            return type(self)(0.0 * self.weights, self.own[:0])
        diagonal = None if self.diagonal is None else factor * self.diagonal
        return type(self)(factor * self.weights, np.sqrt(factor) * self.own, diagonal)

    @staticmethod
    def total(parts: Sequence["TaskMetric"]) -> "TaskMetric":
        """Return the sum of metrics whose bases are laid end to end."""
        diagonals = [part.diagonal for part in parts if part.diagonal is not None]
        return TaskMetric(
            np.concatenate([part.weights for part in parts]),
            compress(np.vstack([part.own for part in parts])),
            np.sum(diagonals, axis=0) if diagonals else None,
        )


@stored("WideMetric", "weights own diagonal")
class WideMetric(TaskMetric):
    """An added task's metric that needs more than its form's width.

    All of it is in `own`, strongest direction first. Distances use every row, and maps of the
    form's width use the first ones.
    """

    __slots__ = ()


@stored("MetricForm", "bases tasks shared width")
@dataclass(frozen=True, eq=False)
class MetricForm:
    """The metrics of all tasks, in the user's units."""

    bases: tuple[Array, ...]  # factors that tasks share, stored once; each (rank, features)
    tasks: tuple[TaskMetric, ...]
    shared: TaskMetric  # what a task with no data of its own gets
    width: int  # the number of columns that every task's rows are mapped to
    _cache: dict[int, Array] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bases, self.tasks, self.shared, self.width)

    @classmethod
    def assemble(
        cls,
        tasks: Sequence[TaskMetric],
        bases: Sequence[Array] = (),
        shared: TaskMetric | None = None,
        width: int | None = None,
    ) -> Self:
        """Build a form. The shared metric defaults to the tasks' mean, the width to what fits."""
        n_features = tasks[0].own.shape[1]
        if width is None:
            ranks = np.array([len(basis) for basis in bases], int)
            needed = [
                ranks[task.weights > 0].sum() + len(task.own)
                if task.diagonal is None
                else n_features
                for task in ([*tasks, shared] if shared else tasks)
            ]
            if shared is None:
                needed.append(min(ranks.sum() + sum(len(t.own) for t in tasks), _WIDEST_MEAN))
            width = int(np.clip(max(needed), 1, n_features))
        return cls(tuple(bases), tuple(tasks), shared or _mean(tasks, width), width)

    @classmethod
    def from_factors(
        cls, own: Sequence[Array], shared: Array | None = None, width: int | None = None
    ) -> Self:
        """Build the form M_t = sharedᵀshared + own[t]ᵀown[t]."""
        if shared is None or not shared.any():
            return cls.assemble([TaskMetric(np.ones(0), factor) for factor in own], width=width)
        tasks = [TaskMetric(np.ones(1), factor) for factor in own]
        return cls.assemble(tasks, [shared], TaskMetric(np.ones(1), shared[:0]), width)

    @classmethod
    def from_diagonals(cls, diagonals: Array) -> Self:
        """Build diagonal metrics from a row for each task, and a last one for the shared metric."""
        nothing = np.zeros((0, diagonals.shape[1]))
        *tasks, shared = (TaskMetric(np.ones(0), nothing, row) for row in diagonals)
        return cls.assemble(tasks, shared=shared)

    @property
    def n_features(self) -> int:
        """The number of feature columns."""
        return int(self.shared.own.shape[1])

    def __getitem__(self, task: int) -> TaskMetric:
        return self.shared if task == SHARED else self.tasks[task]

    def select(self, tasks: Sequence[int] | Array) -> Self:
        """Return a form with these tasks, in this order; `SHARED` gives the shared metric."""
        return replace(self, tasks=tuple(self[task] for task in tasks))

    def factor(self, task: int) -> Array:
        """Return a factor of a task's metric without its diagonal; it may have many rows."""
        weights, own, _ = self[task]
        used = [np.sqrt(w) * basis for w, basis in zip(weights, self.bases, strict=True) if w > 0]
        return np.vstack([*used, own])

    def standalone(self, task: int) -> TaskMetric:
        """Return a task's metric in a way that needs no bases."""
        return TaskMetric(np.ones(0), compress(self.factor(task)), self[task].diagonal)

    def is_zero(self, task: int) -> bool:
        """Say whether all of a task's distances are zero."""
        weights, own, diagonal = self[task]
        in_use = (basis for w, basis in zip(weights, self.bases, strict=True) if w > 0)
        return not any(part is not None and part.any() for part in (own, diagonal, *in_use))

    @cached_property
    def wide_tasks(self) -> list[int]:
        """The tasks of whose metrics `components` and `transform` leave out a part."""
        return [task for task, metric in enumerate(self.tasks) if isinstance(metric, WideMetric)]

    def full_components(self, task: int) -> Array:
        """Return the L that gives a task's distances, however wide. Callers must not change it."""
        return self[task].own if task in self.wide_tasks else self.components(task)

    def components(self, task: int) -> Array:
        """Return a task's L, of shape (width, features). Callers must not change it."""
        components = self._cache.get(task)
        if components is None:
            factor, diagonal = self.factor(task), self[task].diagonal
            if task in self.wide_tasks:
                factor = factor[: self.width]
            if diagonal is not None:
                require_memory(
                    24 * self.n_features**2, "A diagonal metric's matrix", "Use transform."
                )
                factor = np.vstack([np.diag(np.sqrt(diagonal)), factor])
            factor = compress(factor, self.width)
            components = np.zeros((self.width, self.n_features))
            components[: len(factor)] = factor
            if len(self._cache) * components.size > _CACHED_ENTRIES:
                self._cache.clear()  # keeping every task's L would cost tasks × d × d
            self._cache[task] = components
        return components

    def transform(self, X: Matrix, mean: Array, tasks: Array) -> Matrix:
        """Return (X − mean) Lᵀ with each row's own L, in X's precision.

        Sparse rows stay sparse where that can be: under diagonal metrics, with a zero mean.
        """
        if sparse.issparse(X) and not mean.any() and self._is_diagonal:
            scaled = X.copy()
            for task, entries in rows_by_code(np.repeat(tasks, np.diff(X.indptr))):
                scaled.data[entries] *= self._scales(task)[X.indices[entries]]
            return scaled
        result, centre = np.empty((X.shape[0], self.width), X.dtype), mean.astype(X.dtype)
        for task, rows in rows_by_code(tasks):
            if self._is_diagonal:
                scales = self._scales(task).astype(X.dtype)
                for block in blocks(len(rows), X.shape[1]):
                    result[rows[block]] = (X[rows[block]] - centre) * scales
            elif sparse.issparse(X):
                projection = _projection(self.components(task), X)
                result[rows] = X[rows] @ projection - centre @ projection
            else:
                _project(X, rows, centre, _projection(self.components(task), X), result)
        return result

    def transform_task(self, X: Matrix, mean: Array, task: int) -> Matrix:
        """Return (X − mean) Lᵀ with one task's `full_components`."""
        if isinstance(X, np.ndarray) and X.size <= _BLOCK_ENTRIES:  # one block needs no gathering
            centred = np.subtract(X, mean, dtype=X.dtype, order="C")
            if self._is_diagonal:
                return centred * self._scales(task).astype(X.dtype, copy=False)
            return centred @ _projection(self.full_components(task), X)
        form = replace(self, width=len(self[task].own)) if task in self.wide_tasks else self
        return form.transform(X, mean, np.full(X.shape[0], task))

    def embed(self, X: Array, task: int) -> Array:
        """Map dense rows by a task's metric, in whatever width needs no factorisation."""
        factor, diagonal = self.factor(task), self[task].diagonal
        if diagonal is None:
            return X @ factor.T
        scaled = X * np.sqrt(diagonal)
        return np.hstack([X @ factor.T, scaled]) if len(factor) else scaled

    def in_units(self, scales: Array) -> Self:
        """Return metrics that were learned on columns times `scales`, for the columns as given."""
        *tasks, shared = (
            m._replace(
                own=m.own * scales, diagonal=None if m.diagonal is None else m.diagonal * scales**2
            )
            for m in (*self.tasks, self.shared)
        )
        bases = tuple(basis * scales for basis in self.bases)
        return replace(self, bases=bases, tasks=tuple(tasks), shared=shared)

    def on_columns(self, count: int) -> Self:
        """Return the metrics on the first `count` columns; further ones get no weight."""

        def cut(part: Array) -> Array:
            more = max(count - part.shape[-1], 0)
            return np.pad(part[..., :count], [(0, 0)] * (part.ndim - 1) + [(0, more)])

        *tasks, shared = (
            TaskMetric(weights, cut(own), None if diagonal is None else cut(diagonal))
            for weights, own, diagonal in (*self.tasks, self.shared)
        )
        return self.assemble(tasks, [cut(basis) for basis in self.bases], shared)

    @cached_property
    def _is_diagonal(self) -> bool:
        return (
            not self.bases
            and self.width == self.n_features
            and all(t.diagonal is not None and not len(t.own) for t in (self.shared, *self.tasks))
        )

    def _scales(self, task: int) -> Array:
        return np.sqrt(np.asarray(self[task].diagonal))


def _projection(components: Array, X: Matrix) -> Array:
    """Return Lᵀ in X's precision. Copying it into the faster order does not pay for one row."""
    return components.T.astype(X.dtype, "K" if X.shape[0] == 1 else "C", copy=False)


def _project(X: Array, rows: Array, centre: Array, projection: Array, result: Array) -> None:
    """Fill in some ascending rows of the result, a cache-sized block at a time."""
    for block in blocks(len(rows), X.shape[1], _BLOCK_ENTRIES):
        chosen = rows[block]
        # Centring comes before the product, or a large offset would swamp the digits.
        if chosen[-1] - chosen[0] < len(chosen):  # adjacent rows need no gathering or scattering
            run = slice(chosen[0], chosen[-1] + 1)
            np.matmul(X[run] - centre, projection, out=result[run])
        else:
            centred = X.take(chosen, axis=0) if X.flags.c_contiguous else X[chosen]
            centred -= centre
            result[chosen] = centred @ projection


def _mean(tasks: Sequence[TaskMetric], width: int) -> TaskMetric:
    diagonals = [task.diagonal for task in tasks if task.diagonal is not None]
    return TaskMetric(
        np.mean([task.weights for task in tasks], axis=0),
        sum_factors((task.own for task in tasks), width) / np.sqrt(len(tasks)),
        sum(diagonals[1:], diagonals[0]) / len(tasks) if diagonals else None,
    )

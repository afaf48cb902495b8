"""The pair operator: all that a solver needs to know of its constraints' geometry."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtml.compute.arrays import (
    BLOCK_ENTRIES,
    Array,
    Matrix,
    batches,
    blocks,
    codes_of,
    even_blocks,
    spans,
    thinned,
)
from mtml.compute.rows import capped_mean, squared_norms
from mtml.compute.threads import thread_count, thread_map
from mtml.core.state import stored

_NARROW = 8
_LARGEST_GRAM = 1024


class Laplacian:
    """The signed graph Laplacian L of weighted pairs: XᵀLX = Σ w (x_i − x_j)(x_i − x_j)ᵀ.

    `adjacency` is a CSR array with each pair once.
    """

    def __init__(self, adjacency: Matrix) -> None:
        self.adjacency, self.transposed = adjacency, adjacency.T
        ones = np.ones(adjacency.shape[0], adjacency.dtype)
        self.degrees = (adjacency @ ones + self.transposed @ ones)[:, None]

    def __matmul__(self, Z: Array) -> Array:
        product = self.degrees * Z
        product -= self.adjacency @ Z
        product -= self.transposed @ Z
        return product

    def half(self, Z: Array, rows: slice) -> Array:
        """Return some rows of Y such that ZᵀY + YᵀZ = ZᵀLZ. It takes one sparse product."""
        is_whole = rows.stop - rows.start == len(Z)  # SciPy's slices are copies
        product = (self.adjacency if is_whole else self.adjacency[rows]) @ Z
        return np.subtract((self.degrees[rows] / 2) * Z[rows], product, out=product)


class _Piece(NamedTuple):
    """A task's rows, or a block of them."""

    task: int
    rows: slice
    X: Matrix


@stored("PairOperator", "X row_bounds anchors others")
@dataclass(frozen=True, eq=False)
class PairOperator:
    """Pairs of rows, laid out as stars: anchor `a` is paired with each of `others[:, a]`.

    Quantities per pair have the shape of `others`, so that sums over a star run along contiguous
    memory. A plain list of pairs has one slot. An unused slot pairs the anchor with itself,
    which adds nothing to any sum. Differences of rows are never stored.
    """

    X: Matrix  # ordered by task
    row_bounds: Array  # where each task's rows start
    anchors: Array  # (stars,), ascending
    others: Array  # (slots, stars)

    @property
    def n_tasks(self) -> int:
        """The number of tasks."""
        return len(self.row_bounds) - 1

    @cached_property
    def bounds(self) -> Array:
        """Where each task's stars start."""
        return np.searchsorted(self.anchors, self.row_bounds)

    @cached_property
    def stars(self) -> list[slice]:
        """Each task's stars."""
        return spans(self.bounds)

    @cached_property
    def owners(self) -> Array:
        """Each star's task."""
        return codes_of(self.bounds)

    @cached_property
    def _gram_positions(self) -> Array | None:
        """Each pair's place in its task's Gram matrix, where those are small enough to pay."""
        sizes = np.diff(self.row_bounds)
        if sizes.max() > _LARGEST_GRAM or (sizes**2).sum() > 40 * self.others.size:
            return None
        first = self.row_bounds[self.owners]
        return (self.anchors - first) * sizes[self.owners] + self.others - first

    @cached_property
    def _task_rows(self) -> list[tuple[slice, Matrix]]:
        return [(rows, self.X[rows]) for rows in spans(self.row_bounds)]

    @cached_property
    def _jobs(self) -> list[list[_Piece]]:
        """The rows in shares for one thread: several small tasks, or a block of a large one."""
        is_dense = not sparse.issparse(self.X)
        row_size = _row_size(self.X)
        jobs: list[list[_Piece]] = []
        for tasks in batches(self.row_bounds, BLOCK_ENTRIES // row_size):
            jobs.append([])
            for task in range(tasks.start, tasks.stop):
                rows, X = self._task_rows[task]
                if is_dense and X.size > 2 * BLOCK_ENTRIES:
                    jobs.extend(
                        [_Piece(task, _shifted(block, rows.start), X[block])]
                        for block in even_blocks(*X.shape)
                    )
                else:
                    jobs[-1].append(_Piece(task, rows, X))
        return [job for job in jobs if job]

    @cached_property
    def _pattern(self) -> tuple[Array, Array]:
        n_rows = self.X.shape[0]
        kind = np.int32 if max(self.others.size, n_rows) < 2**31 else np.int64
        starts = np.searchsorted(self.anchors, np.arange(n_rows + 1)) * len(self.others)
        return self.others.T.astype(kind, order="C").ravel(), starts.astype(kind)

    def part(self, start: int, stop: int) -> "PairOperator":
        """Return the operator for a range of tasks."""
        if stop - start == self.n_tasks:
            return self
        bounds = self.row_bounds[start : stop + 1]
        stars = slice(self.bounds[start], self.bounds[stop])
        return PairOperator(
            self.X[bounds[0] : bounds[-1]],
            bounds - bounds[0],
            self.anchors[stars] - bounds[0],
            self.others[:, stars] - bounds[0],
        )

    def some(self, stars: Array) -> "PairOperator":
        """Return the operator for some ascending stars."""
        return replace(self, anchors=self.anchors[stars], others=self.others[:, stars])

    def embed(self, factors: Array) -> Array:
        """Map rows by one factor (rank, d), or by their task's among (tasks, rank, d)."""
        if factors.ndim == 2:
            return _project(self.X, factors.T)
        Z = np.empty((self.X.shape[0], factors.shape[1]), self.X.dtype)

        def fill(job: list[_Piece]) -> None:
            for task, rows, X in job:
                Z[rows] = X @ factors[task].T

        thread_map(fill, self._jobs)
        return Z

    def distances(self, Z: Matrix) -> Array:
        """Return each pair's squared distance among mapped rows Z, (rows, rank) or (rows,)."""
        if Z.ndim == 1:
            return _squared_gaps(Z, self.anchors, self.others)
        result = np.empty(self.others.shape, Z.dtype)

        def fill(stars: slice) -> None:
            centres = Z[self.anchors[stars]]
            for slot, others in enumerate(self.others[:, stars]):
                result[slot, stars] = squared_norms(Z[others] - centres)

        thread_map(fill, blocks(len(self.anchors), 8 * _row_size(Z)))
        return result

    def mean_distance(self) -> float:
        """Return the pairs' mean squared Euclidean distance, with the largest 2% capped."""
        sample = self.some(thinned(np.arange(len(self.anchors)), 20_000))
        distances = sample.distances(self.X)[sample.others != sample.anchors]
        return capped_mean(distances, 0.98)

    def distances_under(self, matrices: Array) -> Array:
        """Return squared distances under each task's matrix among (tasks, d, d). X is dense."""
        return self.products(self.embed(matrices), self.X)

    def products(self, Y: Array, Z: Array) -> Array:
        """Return (y_i − y_j)·(z_i − z_j) for each pair, where y_i·z_j must equal y_j·z_i.

        For wide rows this is several times faster than `distances`, but it subtracts inner
        products, so it suits centred rows only.
        """
        crossed = np.empty(self.others.shape, Y.dtype)
        if self._gram_positions is not None and Y.shape[1] > _NARROW:
            for (rows, _), stars in zip(self._task_rows, self.stars, strict=True):
                crossed[:, stars] = (Y[rows] @ Z[rows].T).take(self._gram_positions[:, stars])
        else:

            def fill(stars: slice) -> None:
                far = Y.take(self.others[:, stars], axis=0)
                near = Z.take(self.anchors[stars], axis=0)
                np.einsum("sar,ar->sa", far, near, out=crossed[:, stars])

            thread_map(fill, blocks(len(self.anchors), 2 * len(self.others) * Y.shape[1]))
        own = np.einsum("ij,ij->i", Y, Z)
        crossed *= -2
        crossed += own.take(self.others)
        crossed += own.take(self.anchors)
        return crossed

    def gathered(self, stars: Array) -> "PairOperator":
        """Return `some(stars)`, holding only the rows that they use."""
        used = np.vstack([self.anchors[stars], self.others[:, stars]])
        rows, position = np.unique(used, return_inverse=True)
        anchors, others = np.split(position.reshape(used.shape), [1])
        return PairOperator(
            self.X[rows], np.searchsorted(rows, self.row_bounds), anchors[0], others
        )

    def distances_along(self, direction: Array, task: int | None = None) -> Array:
        """Return squared distances along one direction, for all pairs or for one task's."""
        if task is None:
            return self.distances(_project(self.X, direction))
        (rows, X), stars = self._task_rows[task], self.stars[task]
        own = _project(X, direction)
        projected = np.empty(rows.stop, own.dtype)  # earlier tasks' rows are never read
        projected[rows] = own
        return _squared_gaps(projected, self.anchors[stars], self.others[:, stars])

    def laplacian(self, weights: Array) -> Laplacian:
        """Return the Laplacian for one weight per pair. Only its values are built anew."""
        values = weights.T.astype(self.X.dtype, order="C").ravel()
        return Laplacian(sparse.csr_array((values, *self._pattern), shape=(self.X.shape[0],) * 2))

    def scatters(self, laplacian: Laplacian) -> Array:
        """Return each task's XᵀLX, of shape (tasks, d, d). For sparse X, d must be small."""
        if sparse.issparse(self.X):
            identity = np.eye(self.X.shape[1], dtype=self.X.dtype)
            stack = np.broadcast_to(identity, (self.n_tasks, *identity.shape))
            columns = [self.multiply(laplacian, stack[:, [i]]) for i in range(len(identity))]
            return np.concatenate(columns, axis=1)
        halves = self._collect(lambda rows: laplacian.half(self.X, rows), self.X.shape[1])
        return halves + halves.mT

    def multiply(self, laplacian: Laplacian, vectors: Array) -> Array:
        """Multiply row vectors by XᵀLX without forming it.

        Vectors of shape (m, d) meet the sum over tasks; (tasks, m, d) meet each task's own.
        """
        mixed = laplacian @ self.embed(vectors)
        if vectors.ndim == 3:
            return self._collect(mixed.__getitem__, mixed.shape[1])
        if sparse.issparse(self.X):
            return mixed.T @ self.X
        parts = thread_map(lambda rows: mixed[rows].T @ self.X[rows], even_blocks(*self.X.shape))
        return sum(parts[1:], parts[0])

    def _collect(self, rows_of_Y: Callable[[slice], Array], width: int) -> Array:
        """Return each task's YᵀX. Y is made a block at a time, and used while it is in cache."""

        def products(job: list[_Piece]) -> list[tuple[int, Array]]:
            first = job[0].rows.start
            Y = rows_of_Y(slice(first, job[-1].rows.stop))
            return [(task, Y[_shifted(rows, -first)].T @ X) for task, rows, X in job]

        result = np.zeros((self.n_tasks, width, self.X.shape[1]), self.X.dtype)
        # A task's parts wait to be summed in order, so only a few megabytes of them go at once.
        at_once = max(thread_count(), 4 * BLOCK_ENTRIES // max(1, result[0].size))
        for jobs in blocks(len(self._jobs), 1, at_once):
            for task, product in chain.from_iterable(thread_map(products, self._jobs[jobs])):
                result[task] += product
        return result


def _row_size(X: Matrix) -> int:
    return int(1 + X.nnz // max(1, X.shape[0]) if sparse.issparse(X) else max(1, X.shape[1]))


def _shifted(rows: slice, offset: int) -> slice:
    return slice(rows.start + offset, rows.stop + offset)


def _project(X: Matrix, columns: Array) -> Array:
    """Return X @ columns."""
    if sparse.issparse(X) or X.size <= 2 * BLOCK_ENTRIES:
        return X @ columns
    Z = np.empty((len(X), *columns.shape[1:]), np.result_type(X, columns))
    parts = even_blocks(len(X), X.shape[1], 2 * BLOCK_ENTRIES)
    thread_map(lambda rows: np.matmul(X[rows], columns, out=Z[rows]), parts)
    return Z


def _squared_gaps(z: Array, anchors: Array, others: Array) -> Array:
    """Return (z[others] − z[anchors])²."""
    if others.size <= BLOCK_ENTRIES // 2:
        gaps = z.take(others)
        gaps -= z.take(anchors)
        return np.square(gaps, out=gaps)
    gaps, centres = np.empty(others.shape, z.dtype), z.take(anchors)

    def fill(slot: int) -> None:
        row = z.take(others[slot], out=gaps[slot], mode="clip")  # "raise" would copy the result
        row -= centres
        np.square(row, out=row)

    thread_map(fill, range(len(others)))
    return gaps

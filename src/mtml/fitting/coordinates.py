"""Working coordinates: the rows as a solver sees them, and the way back to the user's units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from mtml.compute.arrays import Array, Matrix, blocks, codes_of, spans, thinned
from mtml.compute.factors import factorize
from mtml.compute.rows import group_means, squared_norms
from mtml.constraints.problem import Problem
from mtml.core.form import MetricForm, TaskMetric
from mtml.solvers.discriminant import default_shrinkage

_SMALLEST_SPREAD = 1e-100
_MOST_RESIDUALS = 20_000
_LARGEST_COVARIANCE = 512
_WHITENED_AXES = 128
_SAMPLE_ROWS = 1000
OUTSIZED = 30  # times the typical spread; principal components, best left alone, reach 15 on Isolet
_UNIT_GAP = 8.0  # between one column's spread and the next smaller


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Rows mapped by diag(units) · scale · basisᵀ · (I + axesᵀ diag(gains − 1) axes).

    Dense rows are centred within their group, which changes no distance that a constraint uses
    and keeps float32's digits for what matters.
    """

    X: Matrix  # the mapped rows, ordered by task
    scale: float
    basis: Array | None = None  # orthonormal rows that span X, where it has more columns than rows
    axes: Array | None = None  # orthonormal directions
    gains: Array | None = None  # the factor that whitening stretches each of those by
    units: Array | float = 1.0  # the factors that bring outsized columns down to the others

    @classmethod
    def of(
        cls, problem: Problem, dtype: DTypeLike, *, clip: bool = True, units: Array | float = 1.0
    ) -> Self:
        """Return coordinates with rows of length about 1, which keep distances up to one factor.

        Dense rows are first clipped, and put in other `units`, as `centred_blocks` does.
        """
        if sparse.issparse(problem.X):
            X = problem.X[problem.rows].astype(np.float64)
            # A column with no zeros can be centred for free, and may have a large offset.
            full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
            X.data -= (full * X.mean(axis=0))[X.indices]
            scale = _inverse_spread(np.abs(X.data).max(initial=0))
            X.data *= scale
            rest = _inverse_spread(np.sqrt(squared_norms(X).mean()))
            return cls((X * rest).astype(dtype), scale * rest)

        n_rows, n_features = len(problem.rows), problem.X.shape[1]
        wide = n_features > n_rows
        X = np.empty((n_rows, n_features), np.float64 if wide else dtype)
        peaks = []
        # Each block has a scale of its own at first, to stay in float32's range.
        for rows, block in centred_blocks(problem, clip, units):
            peaks.append((rows, max(np.abs(block).max(), _SMALLEST_SPREAD / 2)))
            np.multiply(block, 1 / peaks[-1][1], out=X[rows], casting="same_kind")
        scale = _inverse_spread(max(peak for _, peak in peaks))
        for rows, peak in peaks:
            X[rows] *= peak * scale
        rest = _inverse_spread(np.sqrt(squared_norms(X).mean(dtype=np.float64)))
        X *= rest
        if not wide:
            return cls(X, scale * rest, units=units)
        values, vectors = np.linalg.eigh(X @ X.T)
        kept = values > values[-1] * n_rows * np.finfo(float).eps
        lengths, vectors = np.sqrt(values[kept]), vectors[:, kept]
        basis = (vectors / lengths).T @ X
        return cls((vectors * lengths).astype(dtype), scale * rest, basis, units=units)

    @classmethod
    def prepared(cls, problem: Problem, dtype: DTypeLike, *, whiten: bool) -> Self:
        """Return clipped and whitened coordinates, or else ones that keep the rows' geometry."""
        space = cls.of(problem, dtype, clip=whiten)
        return space.whitened(problem) if whiten else space

    @classmethod
    def of_sums(cls, mean_square: float, scatter: Array, n_residuals: int) -> Self:
        """Return coordinates, without rows, for centred rows that are elsewhere.

        `mean_square` is their mean squared length. They are whitened by `scatter`, the sum over
        `n_residuals` rows of the variation within classes, unless it is zero.
        """
        size, scale = len(scatter), _inverse_spread(np.sqrt(mean_square))
        if not scatter.any():
            return cls(scatter[:0], scale)
        variances, vectors = np.linalg.eigh(scatter / np.trace(scatter))
        sampled = ceil(n_residuals / ceil(n_residuals / _MOST_RESIDUALS))  # as `whitened` would
        gains = _gains(variances, 0.0, 1 / size, default_shrinkage(size, sampled))
        return cls(scatter[:0], scale, axes=vectors.T, gains=gains)

    def whitened(self, problem: Problem) -> Self:
        """Shrink the directions in which rows that belong together vary most. Reuses `X`'s memory.

        The covariance is mixed with a sphere; the more, the fewer rows there are for
        each dimension. Sparse rows are left as they are, since whitening would make them dense.
        """
        if sparse.issparse(self.X):
            return self
        residuals = _residuals(problem, self.X)
        n_rows, size = residuals.shape
        sphere = squared_norms(residuals).sum(dtype=np.float64) / size
        if sphere == 0:
            return self
        shrinkage = default_shrinkage(size, n_rows)
        if size <= _LARGEST_COVARIANCE:
            variances, vectors = np.linalg.eigh((residuals.T @ residuals).astype(np.float64))
            axes, tail = vectors.T, 0.0
        else:  # after shrinking, only the largest variances differ much from the rest
            _, singular, axes = randomized_svd(residuals, _WHITENED_AXES, n_iter=2, random_state=0)
            variances = singular.astype(np.float64) ** 2
            tail = max(sphere * size - variances.sum(), 0) / (size - len(axes))
        result = replace(self, axes=axes, gains=_gains(variances, tail, sphere, shrinkage))
        whole = result.stretch(np.eye(size), 1) if len(axes) == size else None
        for block in blocks(*self.X.shape):
            rows = self.X[block]
            rows[:] = result.stretch(rows, 1) if whole is None else rows @ whole.astype(rows.dtype)
        return result

    def lift(self, factor: Array) -> Array:
        """Return the factor that gives the same distances in the user's units."""
        factor = self.scale * self.stretch(factor.astype(np.float64), 1)
        return self.units * (factor if self.basis is None else factor @ self.basis)

    def form(self, matrices: Array, shared: Array | None, rank: int | None) -> MetricForm:
        """Return the fitted form of one matrix per task. A zero shared matrix counts as none."""
        shared = shared if shared is not None and shared.any() else matrices.mean(axis=0)
        *tasks, common = (
            TaskMetric(np.ones(0), self.lift(factorize(M)[:rank])) for M in (*matrices, shared)
        )
        return MetricForm.assemble(tasks, shared=common, width=rank)

    def lower(self, factor: Array) -> Array:
        """Return the factor that gives the same distances among the working rows."""
        factor = factor / (self.scale * self.units)
        return self.stretch(factor if self.basis is None else factor @ self.basis.T, -1)

    def stretch(self, rows: Array, power: int) -> Array:
        """Apply the whitening to rows, or with a power of -1 undo it."""
        if self.axes is None or self.gains is None:
            return rows
        axes = self.axes.astype(rows.dtype, copy=False)
        return rows + ((rows @ axes.T) * (self.gains**power - 1).astype(rows.dtype)) @ axes


def centred_blocks(
    problem: Problem, clip: bool, units: Array | float = 1.0
) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of dense rows in float64, less their group's median, and times `units`.

    With `clip`, a cell is kept within three times its column's 10-90% range of that range, which
    is nine deviations for a Gaussian. One typing slip or -9999 would otherwise set every scale.
    """

    def sample(rows: Array, size: int) -> Array:
        return rows[np.linspace(0, len(rows) - 1, min(size, len(rows))).astype(int)]

    samples = (problem.X[sample(problem.rows[group], 31)] for group in spans(problem.group_bounds))
    centres = np.array([_quantiles(X, [0.5])[0] for X in samples], float)
    owners = codes_of(problem.group_bounds)
    chosen = sample(np.arange(len(problem.rows)), 401)
    low, high = _quantiles(problem.X[problem.rows[chosen]] - centres[owners[chosen]], [0.1, 0.9])
    reach = np.where((high > low) & clip, 3 * (high - low), np.inf)  # rare values are not wild
    for rows in blocks(len(problem.rows), problem.X.shape[1]):
        block = problem.X[problem.rows[rows]] - centres[owners[rows]]
        block.clip(low - reach, high + reach, out=block)
        yield rows, np.multiply(block, units, out=block)


def centred_rows(problem: Problem) -> Array:
    """Return all of `centred_blocks`, with wild cells pulled in, as one array."""
    return np.vstack([block for _, block in centred_blocks(problem, clip=True)])


def measure_spreads(problem: Problem) -> Array:
    """Return each dense column's deviation within classes, from a sample of the rows.

    A column that is large because it separates the classes does no harm, so that does not count.
    """
    problem = problem.thinned(_SAMPLE_ROWS)
    X = centred_rows(problem)
    means = 0 if problem.labels is None else group_means(X, problem.classes)[problem.classes]
    spreads = (X - means).std(axis=0)
    return np.where(spreads > 1e-9 * X.std(axis=0), spreads, 0)


def shrink_outsized(spreads: Array) -> Array:
    """Return factors that bring the columns in other units down to a typical spread.

    Those are far above the median, or above a wide gap. Principal components and embeddings,
    whose spreads mean something, fall off smoothly, and so keep a factor of 1.
    """
    ranked = np.sort(spreads[spreads > _SMALLEST_SPREAD])
    if len(ranked) < 2:
        return np.ones(len(spreads))
    middle = (len(ranked) - 1) // 2
    upper = ranked[middle:]
    jumps = (upper[1:] > _UNIT_GAP * upper[:-1]) | (upper[1:] > OUTSIZED * upper[0])
    usual = ranked[: middle + 1 + np.append(jumps, True).argmax()]
    typical = np.median(usual)
    return np.where(spreads > usual[-1], typical / spreads.clip(min=typical), 1)


def _gains(variances: Array, tail: float, sphere: float, shrinkage: float) -> Array:
    floor = shrinkage / (1 - shrinkage) * sphere
    return np.sqrt((tail + floor) / (variances.clip(min=0) + floor))


def _quantiles(X: Array, levels: list[float]) -> Array:
    return np.sort(X, axis=0)[np.round(np.multiply(levels, len(X) - 1)).astype(int)]


def _inverse_spread(spread: float) -> float:
    if spread < _SMALLEST_SPREAD:
        raise ValueError(
            f"The rows of a task are all equal, or differ by under {_SMALLEST_SPREAD:g}, "
            "which is too little to square safely. Rescale the data."
        )
    return 1 / float(spread)


def _residuals(problem: Problem, X: Array) -> Array:
    """Return a sample of the variation among rows that belong together."""
    if problem.labels is not None:
        classes, originals = problem.classes, np.flatnonzero(problem.originals)
        sample = thinned(originals, _MOST_RESIDUALS)
        return X[sample] - group_means(X, classes)[classes[sample]]
    triplets, pairs, similar = problem.comparisons
    close = [np.zeros((0, 2), np.intp)]
    close += [] if triplets is None else [triplets[:, :2]]
    close += [] if pairs is None else [pairs[similar]]
    # However many pairs there are, they hold no more information than the rows.
    pairs = np.vstack(close)
    pairs = pairs[:: max(1, len(pairs) // min(len(X), _MOST_RESIDUALS))]
    return X[pairs[:, 0]] - X[pairs[:, 1]]

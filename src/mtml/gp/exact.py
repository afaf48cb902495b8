"""The exact posterior given some rows, on top of what other rows may have shown before."""

from collections.abc import Callable
from copy import copy
from functools import partial
from threading import Lock
from typing import NamedTuple
from weakref import ReferenceType, ref

import numpy as np

from mtml.compute.arrays import Array, lazy, rows_by_code
from mtml.compute.lapack import divide, factorize, inverse_from, invert, subtract_square
from mtml.gp.pairs import Inputs, Points
from mtml.gp.terms import Kernel

Observe = Callable[[Array], tuple[Inputs, Array]]  # from rows' numbers to their inputs and targets

_READY_ENTRIES = 3 * 2**24


class Earlier(NamedTuple):
    """What other rows have shown, through some points u.

    The mean at x is K(x, u) @ `weights`, and the covariance is K less AAᵀ, where Aᵀ is
    `whiten(K(u, x))`. `lift` is the transpose of `whiten`. `rows` names the points, or is -1.
    """

    points: Points
    rows: Array
    weights: Array
    whiten: Callable[[Array], Array]
    lift: Callable[[Array], Array]


class Asked(NamedTuple):
    """Queries, and their covariance with a posterior's own rows and with any earlier points."""

    points: Points
    own: Array
    lent: Array


class Exact:
    """A posterior that costs rows³ at its first use. It can be asked from several threads."""

    def __init__(
        self,
        kernel: Kernel,
        observe: Observe,
        rows: Array,
        earlier: Earlier | None = None,
        dtype: type = np.float64,
    ) -> None:
        self.kernel, self.observe, self.rows = kernel, observe, rows
        self.earlier, self.dtype = earlier, dtype

    def solve(self) -> None:
        """Do the work that the first query would do."""
        _ = self._coefficients

    def ask(self, queries: Inputs) -> Asked:
        """Return queries with their covariances, which all the moments share."""
        points = self.kernel.points(queries)
        lent = np.zeros((len(points), 0))
        if self.earlier is not None:
            lent = self.kernel(points, self.earlier.points)
        return Asked(points, self.kernel(points, self._points), lent)

    def mean(self, asked: Asked) -> Array:
        """Return the posterior mean of each column of the targets."""
        own, lent = self._coefficients
        return asked.own @ own + asked.lent @ lent

    def variance(self, asked: Asked) -> Array:
        """Return the posterior variance of a new row's target, with its noise."""
        signal = self.kernel.diagonal(asked.points)
        for sign, part in self._factors(asked):
            signal += sign * np.einsum("ij,ij->j", part, part)
        return signal.clip(min=0) + self.kernel.noise(asked.points)

    def covariance(self, asked: Asked) -> Array:
        """Return the posterior covariance of the queries, without noise."""
        changes = (sign * part.T @ part for sign, part in self._factors(asked))
        return sum(changes, self.kernel(asked.points, asked.points))

    def influence(self, asked: Asked) -> tuple[Array, Array]:
        """Return some rows, and the weight of each one's target in each query's mean."""
        links, solved = self._solved(asked)
        own = divide(self._factor, solved, transposed=True)
        if self.earlier is None:
            return self.rows, own.T
        lent = self.earlier.lift(links - self._links @ own)
        return np.append(self.rows, self.earlier.rows), np.vstack([own, lent]).T

    def held_out(self, *schemes: Array) -> list[tuple[Array, Array]]:
        """Return each row's mean and variance had its unit not been seen, for each set of units."""
        precision, (alpha, _), Y = self._precision(), self._coefficients, self._observed[1]
        found = []
        for units in schemes:
            variance = 1 / precision.diagonal().astype(float)
            mean = Y - alpha * variance[:, None]
            codes, sizes = np.unique(units, return_inverse=True, return_counts=True)[1:]
            together = np.flatnonzero(sizes[codes] > 1)
            for rows in (together[members] for _, members in rows_by_code(codes[together])):
                covariance = invert(precision[np.ix_(rows, rows)].astype(float))
                mean[rows] = Y[rows] - covariance @ alpha[rows]
                variance[rows] = covariance.diagonal()
            found.append((mean, variance))
        return found

    def updated(self, observe: Observe, rows: Array) -> "Exact":
        """Return the posterior of other rows. If they only add to these, that costs rows²."""
        result, size = Exact(self.kernel, observe, rows, self.earlier), len(self.rows)
        only_adds = self.earlier is None and np.array_equal(rows[:size], self.rows)
        if only_adds and "_factor" in vars(self):
            old, new = result._points.take(slice(size)), result._points.take(slice(size, None))
            border, corner = divide(self._factor, self.kernel(old, new)).T, self.kernel(new)
            subtract_square(corner, border)
            result._factor = np.block([[self._factor, 0 * border.T], [border, factorize(corner)]])
        return result

    def moved(self, observe: Observe, rows: Array) -> "Exact":
        """Return the posterior of the same rows under other numbers, with the work done so far."""
        result = copy(self)
        result.observe, result.rows = observe, rows
        return result

    def as_earlier(self) -> Earlier:
        """Return what these rows have shown, for further rows to build on."""
        whiten, lift = (partial(divide, self._factor, transposed=it) for it in (False, True))
        return Earlier(self._points, self.rows, self._coefficients[0], whiten, lift)

    @property
    def size(self) -> int:
        """The numbers that it holds until `release`, with an allowance for Python's own."""
        n_points = 0 if self.earlier is None else len(self.earlier.rows)
        return len(self.rows) * (len(self.rows) + n_points + 200) + 5000

    def release(self) -> None:
        """Let go of all that is large. The mean stays quick."""
        for name in ("_observed", "_points", "_lent", "_links", "_factor"):
            vars(self).pop(name, None)

    @lazy
    def _observed(self) -> tuple[Inputs, Array]:
        return self.observe(self.rows)

    @lazy
    def _points(self) -> Points:
        return self.kernel.points(self._observed[0], self.dtype)

    @lazy
    def _links(self) -> Array:
        if self.earlier is None:
            return np.zeros((0, len(self.rows)), self.dtype)
        return self.earlier.whiten(self._lent.T)

    @lazy
    def _lent(self) -> Array:
        assert self.earlier is not None
        return self.kernel(self._points, self.earlier.points)

    @lazy
    def _factor(self) -> Array:
        K = self.kernel(self._points)
        subtract_square(K, self._links.T)
        return factorize(K)

    @lazy
    def _coefficients(self) -> tuple[Array, Array]:
        """The weights in the mean of the covariance with these rows, and with earlier points."""
        Y, earlier = self._observed[1], self.earlier
        if earlier is None:
            return self._divided(Y), Y[:0]
        # These rows may have further classes, whose columns come last.
        lent = np.pad(earlier.weights, [(0, 0), (0, Y.shape[1] - earlier.weights.shape[1])])
        alpha = self._divided(Y - self._lent @ lent)
        lent = lent - earlier.lift(self._links @ alpha)
        vars(self).pop("_lent", None)
        return alpha, lent

    def _divided(self, B: Array) -> Array:
        return divide(self._factor, divide(self._factor, B), transposed=True)

    def _precision(self) -> Array:
        return inverse_from(self._factor.copy())

    def _solved(self, asked: Asked) -> tuple[Array, Array]:
        """Return the queries' links, and L⁻¹ times the rest of their covariance with the rows."""
        if self.earlier is None:
            return asked.lent.T, divide(self._factor, asked.own.T)
        links = self.earlier.whiten(asked.lent.T)
        return links, divide(self._factor, asked.own.T - self._links.T @ links)

    def _factors(self, asked: Asked) -> list[tuple[int, Array]]:
        """Return matrices A, with signs, such that the posterior covariance is K + Σ ±AᵀA."""
        return [(-1, part) for part in self._solved(asked)]


class Ready:
    """The posteriors that were used last. Older ones are released, so that memory is bounded."""

    def __init__(self) -> None:
        self._sizes: dict[ReferenceType[Exact], int] = {}
        self._total, self._lock = 0, Lock()

    def use(self, posteriors: list[Exact]) -> None:
        """Count posteriors as the newest."""
        with self._lock:
            for posterior in posteriors:
                self._total += posterior.size - self._sizes.pop(ref(posterior), 0)
                self._sizes[ref(posterior)] = posterior.size
            while self._total > _READY_ENTRIES and len(self._sizes) > 2 * len(posteriors):
                self._total -= self._sizes.pop(oldest := next(iter(self._sizes)))
                if (held := oldest()) is not None:
                    held.release()

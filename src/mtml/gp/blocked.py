"""Posteriors for many rows: exact within blocks, and through a core or inducing points across them.

With u the inducing points, K_uu = RRᵀ and V = R⁻¹K_u·, the covariance is taken to be VᵀV + Λ,
where Λ holds the rest of each block's own covariance (Snelson and Ghahramani's PIC). Time and
memory are linear in rows.

Some thousands of rows settle the values at u. So only the first blocks, the *lenders*, inform
them, and each other block is exact given what the lenders have shown.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from mtml.compute.arrays import Array, lazy
from mtml.compute.lapack import divide, factorize, invert
from mtml.compute.threads import thread_map
from mtml.gp.exact import Asked, Earlier, Exact, Observe
from mtml.gp.layout import Layout
from mtml.gp.pairs import Inputs, Points
from mtml.gp.terms import Kernel

Sums = tuple[Array, Array]  # what lenders add to the precision of R⁻¹u, and to that times its mean


class Cored:
    """The posterior of each block, by its number, given the rows of the core."""

    def __init__(self, core: Exact, layout: Layout) -> None:
        self.core, self.layout, self._blocks = core, layout, dict[int, Exact]()

    def __getitem__(self, number: int) -> Exact:
        if (block := self._blocks.get(number)) is None:
            core, rows = self.core, np.setdiff1d(self.layout.blocks[number], self.layout.inducing)
            block = Exact(core.kernel, core.observe, rows, core.as_earlier(), core.dtype)
        return self._blocks.setdefault(number, block)

    def as_earlier(self) -> Earlier:
        """Return what the core has shown, for further rows to build on."""
        return self.core.as_earlier()


class Blocked:
    """The posterior of each block, by its number. `sums` stands for lenders that are elsewhere."""

    def __init__(
        self,
        kernel: Kernel,
        observe: Observe,
        layout: Layout,
        inducing: Inputs,
        sums: Sums | None = None,
    ) -> None:
        self.kernel, self.observe, self.layout = kernel, observe, layout
        self.inducing, self._blocks = inducing, dict[int, Exact]()
        if sums is not None:
            self.sums = sums

    def __getitem__(self, number: int) -> Exact:
        if (block := self._blocks.get(number)) is None:
            given = self.kernel, self.observe, self.layout.blocks[number]
            if number < self.layout.n_lenders:
                block = _Lender(*given, self._known(self._weights), self._tightness)
            else:
                block = Exact(*given, self.as_earlier())
            self._blocks[number] = block
        return block

    @lazy
    def sums(self) -> Sums:
        """The total over the lenders."""
        numbers = np.array_split(np.arange(self.layout.n_lenders), min(self.layout.n_lenders, 4))
        return _total(thread_map(lambda some: _total(map(self.lend, some)), numbers))

    def updated(self, observe: Observe, layout: Layout, changed: Iterable[int]) -> "Blocked":
        """Return the posterior once some blocks have other rows: only their sums are redone."""
        result = Blocked(self.kernel, observe, layout, self.inducing)
        if "sums" in vars(self):
            result._points, result._whitener, sums = self._points, self._whitener, self.sums
            for number in (number for number in changed if number < layout.n_lenders):
                lost = self.lend(number)
                sums = _total([sums, result.lend(number), (-lost[0], -lost[1])])
            result.sums = sums
        return result

    def as_earlier(self) -> Earlier:
        """Return what the lenders have shown, for further rows to build on."""
        return self._known(self._weights, self._shown)

    @lazy
    def _points(self) -> Points:
        return self.kernel.points(self.inducing)

    @lazy
    def _whitener(self) -> Array:
        """R⁻¹."""
        K = self.kernel(self._points, self._points)
        np.fill_diagonal(K, K.diagonal() * (1 + 1e-6) + 1e-12)
        return divide(factorize(K), np.eye(len(K)))

    @lazy
    def _tightness(self) -> Array:
        """The Cholesky factor of the posterior precision of R⁻¹u."""
        return factorize(np.eye(len(self._points)) + self.sums[0])

    @lazy
    def _weights(self) -> Array:
        factor = self._tightness
        return self._whitener.T @ divide(factor, divide(factor, self.sums[1]), transposed=True)

    @lazy
    def _shown(self) -> Array:
        """A whitener for the part of the covariance that the lenders have explained."""
        ones = np.eye(len(self._points))
        explained = ones * (1 + 1e-9) - invert(ones + self.sums[0])
        return np.tril(factorize(explained)).T @ self._whitener

    def _known(self, weights: Array, whitener: Array | None = None) -> Earlier:
        W = self._whitener if whitener is None else whitener
        return Earlier(self._points, np.full(len(W), -1), weights, W.__matmul__, W.T.__matmul__)

    def lend(self, number: int) -> Sums:
        """Return what one lender adds to the sums."""
        rows, nothing = self.layout.blocks[number], np.zeros(0)
        return _Lender(self.kernel, self.observe, rows, self._known(nothing), nothing).sums()


class _Lender(Exact):
    """A block that is solved as if u were known, and then allows for its not being so."""

    def __init__(
        self, kernel: Kernel, observe: Observe, rows: Array, earlier: Earlier, tightness: Array
    ) -> None:
        super().__init__(kernel, observe, rows, earlier)
        self.tightness = tightness

    def sums(self) -> Sums:
        scaled = divide(self._factor, self._links.T)
        return scaled.T @ scaled, scaled.T @ divide(self._factor, self._observed[1])

    def influence(self, asked: Asked) -> tuple[Array, Array]:
        """Return the block's own rows, and their weights: direct, and through u."""
        links, solved = self._solved(asked)
        direct = divide(self._factor, solved, transposed=True)
        left = divide(self.tightness, links - self._links @ direct)
        through = self._divided(self._links.T @ divide(self.tightness, left, transposed=True))
        return self.rows, (direct + through).T

    def _precision(self) -> Array:
        solved = divide(self.tightness, self._divided(self._links.T).T)
        return super()._precision() - solved.T @ solved

    def _factors(self, asked: Asked) -> list[tuple[int, Array]]:
        links, solved = self._solved(asked)
        left = links - self._links @ divide(self._factor, solved, transposed=True)
        return [(-1, links), (-1, solved), (1, divide(self.tightness, left))]


def _total(parts: Iterable[Sums]) -> Sums:
    return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), parts)

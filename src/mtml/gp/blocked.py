"""A posterior for many rows: exact within blocks, and through inducing points across them.

With u the inducing points, K_uu = RRᵀ and V = R⁻¹K_u·, the covariance is taken to be VᵀV + Λ,
where Λ holds the rest of each block's own covariance (Snelson and Ghahramani's PIC). Time and
memory are linear in rows.

Some thousands of rows settle the values at u. So only the first blocks, the *lenders*, inform
them, and each other block is exact given what the lenders have shown.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from mtml.compute.arrays import Array, blocks, lazy, ranks_of, rows_by_code
from mtml.compute.lapack import divide, factorize, invert
from mtml.compute.rows import group_means, halves, scramble
from mtml.compute.threads import thread_map
from mtml.gp.exact import Asked, Earlier, Exact, Observe
from mtml.gp.pairs import Inputs, Points
from mtml.gp.terms import Kernel

EXACT_ROWS = 2500  # up to here a posterior is one block
BLOCK_ROWS = 600
LENDING_ROWS = 20_000

Sums = tuple[Array, Array]  # what lenders add to the precision of R⁻¹u, and to that times its mean


class Layout(NamedTuple):
    """The rows of each block, lenders first, and those that serve as inducing points."""

    blocks: list[Array]
    n_lenders: int
    inducing: Array

    @classmethod
    def of(cls, tasks: Array, groups: Array, place: Callable[[Array], Array], share: float) -> Self:
        """Put small tasks whole and several together, and cut large ones by where rows lie.

        The rows are in no meaningful order, and are this `share` of all that the model has.
        """

        def cut(rows: Array) -> list[Array]:
            units = ranks_of(groups[rows])  # a group lies at its centre, and stays whole
            Z = np.vstack([place(rows[it]).astype(np.float32) for it in blocks(len(rows), 64)])
            return halves(rows, group_means(Z, units)[units], BLOCK_ROWS)

        members = sorted((rows for _, rows in rows_by_code(tasks)), key=lambda rows: rows[0])
        large = [rows for rows in members if len(rows) > BLOCK_ROWS]
        parts, packed = [part for it in thread_map(cut, large) for part in it], members[0][:0]
        for rows in (rows for rows in members if len(rows) <= BLOCK_ROWS):
            if len(packed) + len(rows) > BLOCK_ROWS:
                parts.append(packed)
                packed = packed[:0]
            packed = np.append(packed, rows)
        if len(packed):
            parts.append(packed)
        parts = [parts[i] for i in np.argsort(scramble(np.arange(len(parts))))]
        ends = np.cumsum([len(part) for part in parts])
        n_lenders = max(int(ends.searchsorted(max(EXACT_ROWS, share * LENDING_ROWS), "right")), 1)
        count = ceil(share * cls.inducing_count(len(tasks) / share))
        return cls(parts, n_lenders, np.sort(np.argsort(scramble(np.arange(len(tasks))))[:count]))

    def is_sound(self) -> bool:
        """Say whether blocks that have gained and lost rows can still serve."""
        sizes = [len(block) for block in self.blocks]
        enough = self.n_lenders > 0 and 2 * len(self.inducing) > self.inducing_count(sum(sizes))
        return enough and max(sizes) <= 2 * BLOCK_ROWS

    @staticmethod
    def is_exact(n_rows: int) -> bool:
        """Say whether so many rows are solved as one block."""
        return n_rows <= EXACT_ROWS

    @staticmethod
    def inducing_count(n_rows: float) -> int:
        """Return how many inducing points to use: fewer where each costs more."""
        return int(min(np.clip(1000 * (5000 / n_rows) ** 0.5, 250, 1000), n_rows / 2))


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
            rows, lends = self.layout.blocks[number], number < self.layout.n_lenders
            block = self._blocks[number] = (
                _Lender(
                    self.kernel, self.observe, rows, self._known(self._weights), self._tightness
                )
                if lends
                else Exact(self.kernel, self.observe, rows, self.as_earlier())
            )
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
        return (
            np.tril(factorize(ones * (1 + 1e-9) - invert(ones + self.sums[0]))).T @ self._whitener
        )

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

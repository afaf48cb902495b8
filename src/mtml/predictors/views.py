"""What the processes see of a table's encoded columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mtml.columns.column import COMPONENT, CYCLE, DAYS, LEVEL, NUMBER
from mtml.compute.arrays import Array
from mtml.compute.rows import directions, squared_norms
from mtml.core.state import stored
from mtml.gp.pairs import Inputs
from mtml.gp.terms import Kernel
from mtml.neighbors.rows import Rows

_LEVEL_SIZE = 1.4  # of a one-hot level or a gap, where a number has deviation 1
_SOFT_LIMIT = 4.0  # deviations
_KNOTS, _KNOT_ROWS = 65, 4
_WAVES = np.array([1.2, 0.6, 0.4, 0.3])  # the sizes of a rank and of its three faster cosines
_MOSTLY_EMPTY, _FEW_LEVELS = 0.5, 20
_MOST_DETAILED = 1000
_NARROWEST_EMBEDDING = 32
# How far embeddings' lengths may vary, against their mean: as separate columns, and in one cell.
_LENGTHS_APART, _LENGTHS_IN_A_CELL = 0.02, 0.25


class Queries(NamedTuple):
    """Encoded rows, which of their cells were empty, and their tasks' codes."""

    X: Array
    gaps: Array
    tasks: Array

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Return training rows as queries."""
        return cls(rows.X, rows.extras["gaps"], rows.codes)

    def take(self, rows: Array) -> Self:
        """Return some of the queries."""
        return type(self)(*(part[rows] for part in self))


@stored(
    "Views",
    "sources kinds centres scales flagged rates norm detailed knots ranks angular variances "
    "fillable",
)
@dataclass(frozen=True, eq=False)
class Views:
    """Puts columns on one scale, whatever their units.

    The *plain* features are the encoded ones, centred, scaled and softly clipped, and then a flag
    for each column that had gaps. The *details* of a number are its rank and a few cosines of
    that, in which a threshold or a bump is nearly linear. An embedding has no details: what
    counts is its direction from the centre.

    Attributes
    ----------
    sources, kinds : ndarray of shape (encoded,)
        Each encoded feature's column, and its kind.
    centres, scales : ndarray of shape (encoded,)
    flagged, rates : ndarray
        The columns that had gaps, and how often.
    norm : float
        Brings the plain features' total variance to 1.
    detailed : ndarray
        The encoded features that have details.
    knots, ranks : ndarray of shape (detailed, knots)
        Points on the curve from each one's value to its mid-rank, from 0 to 1.
    angular : bool
        Whether the rows are embeddings.
    variances : ndarray of shape (plain,)
    fillable : ndarray of shape (columns,)
        Where a query's empty cell stands for a value that is unknown, and may be drawn.
    """

    sources: Array
    kinds: Array
    centres: Array
    scales: Array
    flagged: Array
    rates: Array
    norm: float
    detailed: Array
    knots: Array
    ranks: Array
    angular: bool
    variances: Array
    fillable: Array

    @classmethod
    def learn(cls, X: Array, gaps: Array, sources: Array, kinds: Array) -> Self:
        """Learn from a sample of encoded rows."""
        angular = _are_embeddings(X[~gaps.any(axis=1)], sources, kinds)
        units, kinds = (0 * sources, 0 * kinds + COMPONENT) if angular else (sources, kinds)
        known = np.where(gaps[:, sources] & (kinds != LEVEL), np.nan, X)
        known[:, np.isnan(known).all(axis=0)] = 0
        ordered, counts = np.sort(known, axis=0), (~np.isnan(known)).sum(axis=0)
        places = np.rint(np.linspace(0, 1, _KNOTS)[:, None] * (counts - 1)).astype(int)
        knots = np.take_along_axis(ordered, places, axis=0).T
        # One slip or -9999 must not set a column's scale.
        low, high = knots[:, _KNOTS // 10], knots[:, -1 - _KNOTS // 10]
        reach = np.where(high > low, 3 * (high - low), np.inf)
        middle = knots[:, _KNOTS // 2]
        tamed = known.clip(low - reach, high + reach) - middle
        centres, spreads = middle + np.nanmean(tamed, axis=0), np.nanstd(tamed, axis=0)
        # A vector keeps its shape, and counts for more than a number but less than as many.
        sizes = np.bincount(units)[units]
        pooled = np.sqrt(np.bincount(units, spreads**2)[units] / np.sqrt(sizes))
        spreads = np.where(kinds == COMPONENT, pooled, spreads)
        spreads = np.where((kinds == LEVEL) & (spreads > 0), 1 / _LEVEL_SIZE, spreads)
        scales = np.divide(1, spreads, np.zeros(len(spreads)), where=spreads > 1e-150)

        rates = gaps.mean(axis=0)
        flagged = np.flatnonzero((rates > 0) & (rates < 1))
        varied = (kinds == NUMBER) & (np.count_nonzero(np.diff(knots), axis=1) > 1)
        detailed = np.flatnonzero(varied & (varied.sum() <= _MOST_DETAILED))
        curves = [_rank_curve(ordered[: counts[it], it]) for it in detailed]
        knots, ranks = np.reshape(curves, (-1, 2, _KNOTS)).swapaxes(0, 1)
        parts = sources, kinds, centres, scales, flagged, rates[flagged]
        # Where most cells are empty, that is a value. One of very many levels is simply another.
        n_levels = np.bincount(sources, kinds == LEVEL, len(rates))
        fillable = (rates < _MOSTLY_EMPTY) & (n_levels <= _FEW_LEVELS) & (not angular)
        views = cls(*parts, 1.0, detailed, knots, ranks, angular, np.ones(0), fillable)
        variances = views.plain(X, gaps).var(axis=0)
        if (total := variances.sum()) == 0:
            raise ValueError("There is nothing to learn from: all rows of X are equal.")
        return replace(views, norm=float(total**-0.5), variances=variances / total)

    def __call__(self, queries: Queries, flags: Array | None = None) -> Inputs:
        """Return the views of new rows, each of which weighs 1 and is in a group of its own.

        `flags` marks the cells that were empty, if some have since been filled.
        """
        X, gaps, tasks = queries
        plain, ones = self.plain(X, gaps, flags=flags), np.ones(len(tasks), np.intp)
        views = {"plain": plain, "task": tasks, "weight": ones, "group": -ones}
        if self.angular:
            return views | {"detailed": directions(plain)}
        for name, features in self.clocks.items():
            views[name] = X[:, features]
            if name.startswith("trend"):  # from about -1/2 to 1/2 over the training rows
                days = (X[:, features] - self.centres[features]) * ~gaps[:, self.sources[features]]
                views[name] = days * self.scales[features] / 12**0.5
        detailed = np.hstack([plain, *self._details(X, gaps)])
        return views | {"detailed": detailed, "gaps": gaps[:, self.flagged]}

    def of(self, rows: Rows) -> Inputs:
        """Return the views of training rows."""
        own = {name: rows.extras[name] for name in ("weight", "group") if name in rows.extras}
        return {**self(Queries.of(rows)), **own}

    def without_values(self, erased: Array, kept: Array) -> Self:
        """Return features without the knots at values that only the `erased` rows had."""
        if not len(erased):
            return self
        knots, ranks = self.knots.copy(), self.ranks.copy()
        for values, heights, feature in zip(knots, ranks, self.detailed, strict=True):
            gone = np.isin(values, erased[:, feature])
            gone[gone] = ~np.isin(values[gone], kept[:, feature])
            if gone.any():  # a knot that is given twice changes no curve
                left = np.flatnonzero(~gone)
                order = np.sort(np.resize(left, len(values)))
                values[:], heights[:] = (values[order], heights[order]) if len(left) else (0, 0.5)
        same = np.array_equal(knots, self.knots)
        return self if same else replace(self, knots=knots, ranks=ranks)

    @cached_property
    def plain_sources(self) -> Array:
        """Each plain feature's column."""
        return np.concatenate([self.sources, self.flagged])

    @cached_property
    def detail_sources(self) -> Array:
        """Each detail's column."""
        return np.tile(self.sources[self.detailed], len(_WAVES))

    @cached_property
    def clocks(self) -> dict[str, slice]:
        """The features of each date's trend and of each of its cycles, by their view's name."""
        trends, cycles = np.flatnonzero(self.kinds == DAYS), np.flatnonzero(self.kinds == CYCLE)
        return {f"trend {i}": slice(i, i + 1) for i in trends} | {
            f"cycle {i}": slice(i, i + 2) for i in cycles[::2] if len(trends)
        }

    def clocks_in(self, kernel: Kernel) -> list[str]:
        """Return the clocks that a kernel has terms for."""
        return [name for name in self.clocks if {name, f"own {name}"} & kernel.values.keys()]

    def plain(self, X: Array, gaps: Array, clip: bool = True, flags: Array | None = None) -> Array:
        """Return the plain features. An empty number is at its column's centre."""
        Z = (X - self.centres) * self.scales
        np.clip(Z, -1e100, 1e100, out=Z)
        if clip and not self.angular:
            Z /= np.sqrt(1 + np.square(Z * ((self.kinds != LEVEL) / _SOFT_LIMIT)))
        if gaps.any():
            Z[gaps[:, self.sources] & (self.kinds != LEVEL)] = 0
        if len(self.flagged):
            Z = np.hstack(
                [
                    Z,
                    _LEVEL_SIZE
                    * ((gaps if flags is None else flags)[:, self.flagged] - self.rates),
                ]
            )
        Z *= self.norm
        return Z

    def _details(self, X: Array, gaps: Array) -> list[Array]:
        ranks = np.empty((len(self.detailed), len(X)))
        for row, cells, *curve in zip(
            ranks, X.T[self.detailed], self.knots, self.ranks, strict=True
        ):
            row[:] = np.interp(cells, *curve)
        first = np.cos(np.pi * ranks.T)
        second = 2 * first**2 - 1
        waves = (0.5 - ranks.T) * 6**0.5, second, first * (2 * second - 1), 2 * second**2 - 1
        size = self.norm * 2**0.5 * ~gaps[:, self.sources[self.detailed]]
        return [wave * size for wave in waves]

    def detailed_weights(self, weights: Array) -> Array:
        """Spread the plain features' weights over them and their details."""
        halved = weights.copy()
        halved[..., self.detailed] /= 2
        return np.concatenate(
            [halved, *(halved[..., self.detailed] * w**2 for w in _WAVES)], axis=-1
        )


def _rank_curve(ordered: Array) -> Array:
    """Return knots and their ranks. Each is a mean over several rows, and so no row's own value."""
    ranks = (np.searchsorted(ordered, ordered) + np.searchsorted(ordered, ordered, "right")) / 2
    count = np.clip(len(ordered) // _KNOT_ROWS, 1, _KNOTS)
    starts = np.arange(count) * len(ordered) // count
    sizes = np.diff(starts, append=len(ordered))
    low = ordered[starts]  # measured from here, equal values have themselves as their mean
    knots = low + np.add.reduceat(ordered - low.repeat(sizes), starts) / sizes
    curve = np.array([knots, np.add.reduceat(ranks, starts) / sizes / len(ordered)])
    return np.pad(curve, [(0, 0), (0, _KNOTS - count)], "edge")


def _are_embeddings(X: Array, sources: Array, kinds: Array) -> bool:
    """Say whether rows are one long vector each, all of about one length."""
    in_a_cell = (kinds == COMPONENT).all() and not sources.any()
    if (
        X.shape[1] < _NARROWEST_EMBEDDING
        or len(X) < 2
        or not (in_a_cell or (kinds == NUMBER).all())
    ):
        return False
    lengths = np.sqrt(squared_norms(X.clip(-1e100, 1e100)))
    if lengths.std() > (_LENGTHS_IN_A_CELL if in_a_cell else _LENGTHS_APART) * lengths.mean():
        return False
    # Rows of zeros and ones may have one length too, as may rows that one large column rules.
    variances, peak = X.var(axis=0), np.square(X).mean(axis=0).max()
    varied = len(np.unique(X[:20])) > _NARROWEST_EMBEDDING
    return (
        varied and peak < 0.5 * lengths.mean() ** 2 and variances.sum() > 0.01 * lengths.mean() ** 2
    )

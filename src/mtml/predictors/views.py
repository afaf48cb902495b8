"""What the processes see of a table's encoded columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from mtml.columns.column import COMPONENT, CYCLE, DAYS, LEVEL, NUMBER, SKETCH
from mtml.compute.arrays import Array, Matrix
from mtml.compute.rows import directions, squared_norms
from mtml.core.state import stored
from mtml.gp.pairs import Inputs, Metric
from mtml.gp.terms import Kernel
from mtml.neighbors.rows import Rows

_LEVEL_SIZE = 1.4  # of a one-hot level or a gap, where a number has deviation 1
_SOFT_LIMIT = 4.0  # deviations
_KNOTS, _KNOT_ROWS = 65, 4
_WAVES = np.array([1.2, 0.6, 0.4, 0.3])  # the sizes of a rank and of its three faster cosines
_MOSTLY_EMPTY, OFTEN_EMPTY, _FEW_LEVELS = 0.5, 0.05, 20
_TERMS = 2**16
_MOST_DETAILED = 1000
_NARROWEST_EMBEDDING = 32
# How far embeddings' lengths may vary, against their mean: as separate columns, and in one cell.
_LENGTHS_APART, _LENGTHS_IN_A_CELL = 0.02, 0.25


class Queries(NamedTuple):
    """Encoded rows, which of their cells were empty, their tasks' codes, and any TF-IDF."""

    X: Array
    gaps: Array
    tasks: Array
    text: Matrix = None

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Return training rows as queries."""
        return cls(rows.X, rows.extras["gaps"], rows.codes, rows.extras.get("text"))

    def take(self, rows: Array) -> Self:
        """Return some of the queries."""
        text = None if self.text is None else self.text[rows]
        return type(self)(self.X[rows], self.gaps[rows], self.tasks[rows], text)


@stored(
    "Views",
    "sources kinds centres scales flagged rates norm detailed knots ranks angular variances "
    "fillable has_text",
)
@dataclass(frozen=True, eq=False)
class Views:
    """Puts columns on one scale, whatever their units.

    The *plain* features are the encoded ones, centred, scaled and softly clipped, and then a flag
    for each column that had gaps. The *details* of a number are its rank and a few cosines of
    that, in which a threshold or a bump is nearly linear. An embedding has no details: what
    counts is its direction from the centre.
    """

    sources: Array  # each encoded feature's column
    kinds: Array  # of the encoded features, as are the next two
    centres: Array
    scales: Array
    flagged: Array  # the columns that had gaps
    rates: Array  # how often they had
    norm: float  # brings the plain features' total variance to 1
    detailed: Array  # the encoded features that have details
    knots: Array  # for each of those, some values
    ranks: Array  # and their mid-ranks, from 0 to 1
    angular: bool  # whether the rows are embeddings
    variances: Array  # of the plain features
    fillable: Array  # the columns in which a query's empty cell is unknown, and may be drawn
    has_text: bool = False  # whether rows come with their TF-IDF

    @classmethod
    def learn(cls, sample: Queries, sources: Array, kinds: Array) -> Self:
        """Learn from a sample of encoded rows."""
        X, gaps, _, text = sample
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
        spreads = np.where(kinds == SKETCH, pooled * sizes**0.25, spreads)  # as for one number
        spreads = np.where((kinds == LEVEL) & (spreads > 0), 1 / _LEVEL_SIZE, spreads)
        scales = np.divide(1, spreads, np.zeros(len(spreads)), where=spreads > 1e-150)

        rates = gaps.mean(axis=0)
        flagged = np.flatnonzero((rates > 0) & (rates < 1))
        varied = (kinds == NUMBER) & (np.count_nonzero(np.diff(knots), axis=1) > 1)
        detailed = np.flatnonzero(varied & (varied.sum() <= _MOST_DETAILED))
        curves = [_rank_curve(ordered[: counts[it], it]) for it in detailed]
        knots, ranks = np.reshape(curves, (-1, 2, _KNOTS)).swapaxes(0, 1)
        parts = sources, kinds, centres, scales, flagged, rates[flagged]
        # Where most cells are empty, that is a value. Among very many levels, a few cells make one.
        is_value = np.where(np.bincount(sources) <= _FEW_LEVELS, _MOSTLY_EMPTY, OFTEN_EMPTY)
        fillable = (rates < is_value) & (not angular)
        views = cls(
            *parts, 1.0, detailed, knots, ranks, angular, np.ones(0), fillable, text is not None
        )
        variances = views.plain(X, gaps).var(axis=0)
        if (total := variances.sum()) == 0:
            raise ValueError("There is nothing to learn from: all rows of X are equal.")
        return replace(views, norm=float(total**-0.5), variances=variances / total)

    def __call__(self, queries: Queries, flags: Array | None = None) -> Inputs:
        """Return the views of new rows, each of which weighs 1 and is in a group of its own.

        `flags` marks the cells that were empty, if some have since been filled.
        """
        X, gaps, tasks, text = queries
        plain, ones = self.plain(X, gaps, flags=flags), np.ones(len(tasks), np.intp)
        views = {"plain": plain, "task": tasks, "weight": ones, "group": -ones}
        if self.angular:
            return views | {"detailed": directions(plain)}
        for name, features in self.clocks.items():
            views[name] = X[:, features]
            if name.startswith("trend"):  # from about -1/2 to 1/2 over the training rows
                days = (X[:, features] - self.centres[features]) * ~gaps[:, self.sources[features]]
                views[name] = days * self.scales[features] / 12**0.5
        if self.has_text:  # far fewer columns, which each product would otherwise walk through
            folded = text.data.copy(), text.indices % _TERMS, text.indptr.copy()
            terms = views["text"] = sparse.csr_array(folded, (len(tasks), _TERMS))
            terms.sum_duplicates()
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
    def plain_kinds(self) -> Array:
        """Each plain feature's kind. A flag is a level."""
        return np.append(self.kinds, np.full(len(self.flagged), LEVEL))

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

    @cached_property
    def further(self) -> dict[str, Metric]:
        """The views that have terms of their own: those of time, and of text."""
        names = [*self.clocks, "text"] if self.has_text else list(self.clocks)
        return {name: Metric(name) for name in names}

    def trend_of(self, cycle: str) -> Metric:
        """Return the trend of the date that has this cycle."""
        first = self.sources.searchsorted(self.sources[self.clocks[cycle].start])
        return self.further[f"trend {first}"]

    def further_in(self, kernel: Kernel) -> list[str]:
        """Return those that a kernel has terms for."""
        return [name for name in self.further if {name, f"own {name}"} & kernel.values.keys()]

    def clocks_in(self, kernel: Kernel) -> list[str]:
        """Return those of time that a kernel has terms for."""
        return [name for name in self.further_in(kernel) if name in self.clocks]

    def plain(self, X: Array, gaps: Array, clip: bool = True, flags: Array | None = None) -> Array:
        """Return the plain features. An empty number is at its column's centre."""
        Z = (X - self.centres) * self.scales
        np.clip(Z, -1e100, 1e100, out=Z)
        if clip and not self.angular:
            Z /= np.sqrt(1 + np.square(Z * ((self.kinds != LEVEL) / _SOFT_LIMIT)))
        if gaps.any():
            Z[gaps[:, self.sources] & (self.kinds != LEVEL)] = 0
        if len(self.flagged):
            marks = (gaps if flags is None else flags)[:, self.flagged]
            Z = np.hstack([Z, _LEVEL_SIZE * (marks - self.rates)])
        Z *= self.norm
        return Z

    def overreach(self, X: Array, relevance: Array) -> Array:
        """Return how far rows' numbers lie beyond the training rows', in weighted deviations."""
        numbers, shares = X[:, self.detailed], relevance * self.variances
        excess = np.abs(numbers - numbers.clip(self.knots[:, 0], self.knots[:, -1]))
        excess = (excess * self.scales[self.detailed]).clip(max=_SOFT_LIMIT)
        return np.sqrt(np.square(excess) @ shares[self.detailed] / shares.sum())

    def in_units(self, Z: Array, features: Array) -> Array:
        """Undo `plain` for some features that vary and are no levels."""
        Z = Z / self.norm
        room = (1 - np.square(Z / _SOFT_LIMIT)).clip(min=1e-200)
        return np.asarray(self.centres[features] + Z / np.sqrt(room) / self.scales[features])

    def _details(self, X: Array, gaps: Array) -> list[Array]:
        ranks = np.empty((len(self.detailed), len(X)))
        for i, feature in enumerate(self.detailed):
            ranks[i] = np.interp(X[:, feature], self.knots[i], self.ranks[i])
        first = np.cos(np.pi * ranks.T)
        second = 2 * first**2 - 1
        waves = (0.5 - ranks.T) * 6**0.5, second, first * (2 * second - 1), 2 * second**2 - 1
        size = self.norm * 2**0.5 * ~gaps[:, self.sources[self.detailed]]
        return [wave * size for wave in waves]

    @property
    def waves(self) -> tuple[Array, Array]:
        """The typical weight of each kind of detailed feature, and each one's kind.

        The first two kinds are the plain features without details, and those with them.
        """
        plain = np.isin(np.arange(len(self.variances)), self.detailed)
        details = np.repeat(2 + np.arange(len(_WAVES)), len(self.detailed))
        return np.r_[1, 0.5, _WAVES**2 / 2], np.append(plain, details)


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
    is_vector = in_a_cell or (kinds == NUMBER).all()
    if not is_vector or X.shape[1] < _NARROWEST_EMBEDDING or len(X) < 2:
        return False
    lengths = np.sqrt(squared_norms(X.clip(-1e100, 1e100)))
    if lengths.std() > (_LENGTHS_IN_A_CELL if in_a_cell else _LENGTHS_APART) * lengths.mean():
        return False
    # Rows of zeros and ones may have one length too, as may rows that one large column rules.
    variances, peak = X.var(axis=0), np.square(X).mean(axis=0).max()
    varied = len(np.unique(X[:20])) > _NARROWEST_EMBEDDING
    square = lengths.mean() ** 2
    return varied and peak < 0.5 * square and variances.sum() > 0.01 * square

"""Count the votes of neighbours, so that neither the order of rows nor class names matter."""

from collections.abc import Sequence

import numpy as np

from mtml.compute.arrays import Array, bounds_of, runs
from mtml.compute.rows import scramble
from mtml.neighbors.searcher import Neighborhood, Searcher, View

_TIED = 1e-9
_FEW_VALUES = 200  # up to here, np.unique costs more to call than to run


class Voters(Searcher):
    """Searches labelled rows, and knows how many of each class stand at each spot."""

    def __init__(self, views: Sequence[View], keys: Array, names: Array, labels: Array) -> None:
        super().__init__(views, keys, names)
        self.n_classes = n_classes = int(labels.max()) + 1
        spots, own = np.repeat(np.arange(len(self.sizes)), self.sizes), labels[self.members]
        cells, self.counts = np.unique(spots * n_classes + own, return_counts=True)
        self.bounds, self.labels = bounds_of(cells // n_classes, 0), cells % n_classes
        self.most_at_a_spot = int(np.diff(self.bounds).max())
        # The last resort in a tie: the larger class, and then whichever its rows' hash favours.
        hashes = np.zeros(n_classes, np.uint64)
        np.add.at(hashes, own, scramble(keys[self.members]))
        self.priority = np.argsort(np.lexsort((hashes, np.bincount(own, minlength=n_classes))))


class Poll:
    """The classes in some queries' neighbourhoods. Others get no vote, and take no memory.

    A *candidate* is a pair of a query and a class near it. `queries` and `labels` list them in
    ascending order, and `starts` says where each query's begin.
    """

    def __init__(self, voters: Voters, found: Neighborhood) -> None:
        self._voters, self._found, n_classes = voters, found, voters.n_classes
        firsts = np.arange(0, len(found.spots) * n_classes, n_classes)  # each query's first cell
        self._entries: tuple[Array, Array] | None = None
        if voters.has_copies:  # a spot has an entry for each of its classes
            spots = found.spots.ravel()
            first = voters.bounds[spots]
            lengths = voters.bounds[spots + 1] - first
            entries, places = runs(first, lengths), np.arange(len(spots)).repeat(lengths)
            cells = firsts[places // found.spots.shape[1]] + voters.labels[entries]
            self._entries = places, voters.counts[entries]
        else:
            cells = (voters.labels[found.spots] + firsts[:, None]).ravel()
        cells, self._cells = _distinct(cells)
        self.queries, self.labels = np.divmod(cells, n_classes)
        self.starts = cells.searchsorted(firsts)

    def shares(self, k: int, weights: str) -> Array:
        """Return each candidate's share of its query's vote."""
        return self._normalized(self._totals(self._votes(k, weights)))

    def decide(self, k: int, weights: str) -> tuple[Array, Array]:
        """Return each query's class, and the shares, in which that class is strictly largest.

        A tied vote goes to the class whose voters are nearer.
        """
        votes, distances = self._votes(k, weights), self._found.distances
        shares = self._normalized(self._totals(votes))
        top = np.maximum.reduceat(shares, self.starts)
        leading = shares >= (top - _TIED)[self.queries]
        if np.count_nonzero(leading) > len(top):
            tied = np.bincount(self.queries, leading) > 1
            last = np.maximum.reduce(distances * (votes > 0), axis=1, keepdims=True, initial=1e-300)
            nearness = -self._totals(votes * distances / last)
            for merit in (nearness, self._voters.priority[self.labels]):
                merit = np.where(leading, merit, -np.inf)
                leading = merit >= np.maximum.reduceat(merit, self.starts)[self.queries] - _TIED
            shares[leading] = np.where(tied, np.nextafter(top, 1), top)
        return self.labels[leading], shares

    def _votes(self, k: int, weights: str) -> Array:
        """Return the vote of one row at each spot. Rows tied with the k-th share what is left."""
        found, searcher = self._found, self._voters
        distances, last = found.distances, searcher.kth(found, k)
        votes = (distances <= last).astype(float)
        # Unless some query has more than k rows within reach, each of them has a whole vote.
        n_whole = len(votes) * min(k, votes.shape[1])
        if not searcher.are_single(found) or np.count_nonzero(votes) != n_whole:
            sizes, inside, tied = searcher.sizes[found.spots], distances < last, distances == last
            n_inside, n_tied = (np.vecdot(sizes, part)[:, None] for part in (inside, tied))
            votes = inside + tied * np.minimum((k - n_inside) / n_tied, 1)
        if weights == "uniform":
            return votes
        factors, nearest = np.ones(distances.shape), distances[:, :1]
        if weights == "distance":  # an exact match outvotes every other row
            np.divide(nearest, distances, out=factors, where=distances > nearest)
        else:  # Dudani's rule: from 1 at the nearest to 0 at the furthest
            room = np.maximum(last - distances, 0)
            np.divide(room, last - nearest, out=factors, where=last > nearest)
        return factors * votes

    def _totals(self, votes: Array) -> Array:
        if self._entries is None:
            return np.bincount(self._cells, votes.ravel())
        places, counts = self._entries
        return np.bincount(self._cells, votes.ravel()[places] * counts)

    def _normalized(self, totals: Array) -> Array:
        return totals / np.add.reduceat(totals, self.starts)[self.queries]


def _distinct(values: Array) -> tuple[Array, Array]:
    """Return the distinct values in order, and each one's index among them."""
    if len(values) > _FEW_VALUES:
        return np.unique(values, return_inverse=True)
    distinct = np.array(sorted(set(values.tolist())))
    return distinct, distinct.searchsorted(values)

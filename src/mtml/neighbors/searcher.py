"""Exact nearest-neighbour search that treats equally near rows alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from mtml.compute.arrays import Array, Matrix, blocks, runs
from mtml.compute.rows import fingerprints, scramble, squared_norms
from mtml.compute.select import smallest
from mtml.compute.threads import threads_for

_TREE_WIDTH, _LEAF_POINTS = 15, 10
_POINTS_AT_ONCE, _SCORES_AT_ONCE = 2**14, 2**21
_STRIP = 16
_UNTHREADED = 2**18  # BLAS keeps smaller products on one thread by itself
_TIED = 1e-9  # the share by which squared distances may differ and still tie
_ROUNDING = 1e-14  # the error of a distance, as a share of the query's length
_CANCELLING = 1e-5  # below this share of the query's squared length, a product has too few digits


class View(NamedTuple):
    """Some rows mapped by one metric, in float64, and the function that maps queries likewise."""

    rows: Array
    points: Matrix
    project: Callable[[Matrix], Matrix] = lambda Z: Z


class Neighborhood(NamedTuple):
    """For some queries, the nearest spots: all up to the k-th row, and all that tie with it.

    Distances ascend, and those that differ only by rounding have been made equal.
    """

    asked: Array
    distances: Array  # (queries, spots)
    spots: Array


class Searcher:
    """Searches rows. Equal ones share a *spot*, so that any number of them costs what one does.

    `keys` holds a number for each row that depends on its features alone, and orders ties.
    `names` holds the number by which each row is listed.
    """

    def __init__(self, views: Sequence[View], keys: Array, names: Array) -> None:
        self._parts, members, sizes = [], [], []
        for rows, points, project in views:
            prints = fingerprints(points)
            order = np.lexsort((scramble(names[rows]), keys[rows], prints))
            firsts = np.flatnonzero(np.append(True, np.diff(prints[order]) != 0))
            self._parts.append((_Points(points[order[firsts]]), project))
            members.append(rows[order])
            sizes.append(np.diff(firsts, append=len(order)))
        self.members, self.sizes = np.concatenate(members), np.concatenate(sizes)
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._keys = scramble(keys[self.members[self._starts]])
        self._listed, self.has_copies = names[self.members], len(self.sizes) < len(self.members)

    def around(self, X: Matrix, k: int) -> Iterator[Neighborhood]:
        """Yield the neighbourhood of every query, in blocks."""
        waiting, depth, n_spots = np.arange(X.shape[0]), k + 1, len(self.sizes)
        width = max(self._parts[0][0].width, X.shape[1] if isinstance(X, np.ndarray) else 0)
        while True:
            depth, unsettled = min(depth, n_spots), []
            listed = max(depth * len(self._parts), min(k, len(self.members)))
            for block in blocks(len(waiting), max(width, 4 * listed), 2**21):
                asked = waiting[block]
                queries = X if len(asked) == X.shape[0] else X[asked]
                found = Neighborhood(asked, *self._nearest(queries, depth))
                # The k-th spot is at least as far as the k-th row, and mostly that settles it.
                last = found.distances[:, -1]
                if depth < n_spots and np.count_nonzero(last == found.distances[:, k - 1]):
                    settled = last > self.kth(found, k)[:, 0]
                    unsettled += [] if settled.all() else [asked[~settled]]
                    found = Neighborhood(*(part[settled] for part in found))
                if len(found.asked):
                    yield found
            if not unsettled:
                return
            waiting, depth = np.concatenate(unsettled), 4 * depth

    def kth(self, found: Neighborhood, k: int) -> Array:
        """Return a column of the distances to the k-th row, or to the last if there are fewer."""
        if self.are_single(found):
            return found.distances[:, min(k, found.spots.shape[1]) - 1, None]
        before = (self.sizes[found.spots].cumsum(axis=1)[:, :-1] < k).sum(axis=1)
        return found.distances[np.arange(len(before)), before, None]

    def are_single(self, found: Neighborhood) -> bool:
        """Say whether each of the spots holds one row."""
        return not self.has_copies or self.sizes[found.spots].max() == 1

    def listed(self, found: Neighborhood, k: int) -> tuple[Array, Array]:
        """Return the distances to the k nearest rows, and those rows.

        Ties come in a fixed order with no pattern: a longer list starts with a shorter one, and
        a table that is sorted by class does not favour its first.
        """
        _, distances, spots = found
        if np.count_nonzero(distances[:, 1:] == distances[:, :-1]):
            spots = _picked(spots, np.lexsort((self._keys[spots], distances)))
        if self.are_single(found):
            return distances[:, :k], self._listed[self._starts[spots[:, :k]]]
        taken = np.minimum(self.sizes[spots].cumsum(axis=1), k)
        taken[:, 1:] -= taken[:, :-1]
        rows = self._listed[runs(self._starts[spots.ravel()], taken.ravel())]
        return distances.ravel().repeat(taken.ravel()).reshape(-1, k), rows.reshape(-1, k)

    def _nearest(self, X: Matrix, depth: int) -> tuple[Array, Array]:
        found, offset, reaches = [], 0, []
        for points, project in self._parts:
            queries = project(X)
            is_dense = isinstance(queries, np.ndarray)
            lengths = (np.vecdot(queries, queries) if is_dense else squared_norms(queries))[:, None]
            reaches.append(lengths)
            squares, spots = points.nearest(queries, lengths, depth)
            found.append((squares, offset + spots if offset else spots))
            offset += points.count
        squares, spots = _merged(found, depth)
        return _evened(squares, _ROUNDING * np.sqrt(reduce(np.maximum, reaches))), spots


class _Points:
    """Distinct points, in a tree if they are narrow."""

    def __init__(self, Z: Matrix) -> None:
        self.count, self.width = Z.shape[0], 0 if sparse.issparse(Z) else Z.shape[1]
        self._Z = Z
        self._tree = cKDTree(Z, _LEAF_POINTS) if 0 < self.width <= _TREE_WIDTH else None
        parts = blocks(self.count if self._tree is None else 0, 1, _POINTS_AT_ONCE)
        # With the points' lengths as one more column, one product orders the distances.
        self._chunks = [
            (part.start, _beside(-2 * Z[part], squared_norms(Z[part])).T.copy()) for part in parts
        ]

    def nearest(self, Q: Matrix, lengths: Array, k: int) -> tuple[Array, Array]:
        """Return ascending squared distances, and the points. `lengths` holds those of Q's rows."""
        k = min(k, self.count)
        if self._tree is not None:
            distances, found = self._tree.query(_dense(Q), k)
            return distances.reshape(-1, k) ** 2, found.reshape(-1, k)
        # BLAS would wake its threads for a product that takes less time than they need to start.
        products = Q.shape[0] * self.count * self.width
        with threads_for(products) if products > _UNTHREADED else nullcontext():
            squares, spots = self._scan(Q, k)
        squares = np.add(squares, lengths, order="C")
        asked, places = (squares <= _CANCELLING * lengths).nonzero()
        if not len(asked):
            return squares, spots
        for part in blocks(len(asked), self.width):
            cells = asked[part], places[part]
            squares[cells] = squared_norms(Q[asked[part]] - self._Z[spots[cells]])
        return _sorted(squares, spots, k)

    def _scan(self, Q: Matrix, k: int) -> tuple[Array, Array]:
        """Return the k smallest squared distances, less the queries' lengths, and their points."""
        if Q.shape[0] * (chunk := min(self.count, _POINTS_AT_ONCE)) > _SCORES_AT_ONCE:
            parts = [self._scan(Q[rows], k) for rows in blocks(Q.shape[0], chunk, _SCORES_AT_ONCE)]
            return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])
        best, queries = [], _beside(Q, 1)
        for offset, points in self._chunks:
            columns, values = _least(_dense(queries @ points), k)
            best.append((values, offset + columns if offset else columns))
        return _merged(best, k)


def _least(scores: Array, k: int) -> tuple[Array, Array]:
    """Return what `smallest` does. Its many passes pay only once there are several rows."""
    if len(scores) > 1 or k >= scores.size:
        return smallest(scores, k)
    row = scores[0]
    if len(row) >= _STRIP**2 * k:  # k strips' minima bound the k smallest, and are quicker to take
        minima = row[: len(row) // _STRIP * _STRIP].reshape(_STRIP, -1).min(axis=0)
        minima.partition(k)
        columns = (row <= minima[k]).nonzero()[0]
    else:
        columns = row.argpartition(k)[:k]
    columns = columns[row[columns].argsort()[:k]]
    return columns[None], row[columns][None]


def _evened(squares: Array, error: Array) -> Array:
    """Return distances, equal where they differ by no more than `error` and a tiny share."""
    distances = np.sqrt(squares)
    steps = distances * (1 - _TIED / 2)
    steps[:, 1:] -= distances[:, :-1]
    if np.count_nonzero(steps <= error):  # nearly always, no two are as near as that
        distances[distances <= error] = 0
        further = distances[:, 1:]
        further[further - distances[:, :-1] <= _TIED / 2 * further + error / 2] = 0
        np.maximum.accumulate(distances, axis=1, out=distances)
    return distances


def _dense(Z: Matrix) -> Array:
    return Z if isinstance(Z, np.ndarray) else Z.toarray()


def _beside(Z: Matrix, column: Array | float) -> Matrix:
    if not isinstance(Z, np.ndarray):
        last = sparse.csr_array(np.full(Z.shape[0], column, float)[:, None])
        return sparse.hstack([Z, last], "csc")
    wider = np.empty((len(Z), Z.shape[1] + 1), Z.dtype)
    wider[:, :-1], wider[:, -1] = Z, column
    return wider


def _merged(lists: list[tuple[Array, Array]], k: int) -> tuple[Array, Array]:
    """Return the k smallest values of several ascending lists, with what goes with each."""
    if len(lists) == 1:
        return lists[0]
    values, partners = map(np.hstack, zip(*lists, strict=True))
    return _sorted(values, partners, k)


def _sorted(values: Array, partners: Array, k: int) -> tuple[Array, Array]:
    best = np.argsort(values, axis=1)[:, :k]
    return _picked(values, best), _picked(partners, best)


def _picked(values: Array, columns: Array) -> Array:
    return values[np.arange(len(values))[:, None], columns]

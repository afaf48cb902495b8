"""What stands in for class labels: a number's bands, or comparisons of rows."""

from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array

_BANDS = 4


def bands(values: Array) -> Array:
    """Return classes of a number that hold about equally many rows."""
    edges = np.quantile(values, np.linspace(0, 1, _BANDS + 1)[1:-1])
    return np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")


class Comparisons(NamedTuple):
    """The user's own triplets (anchor, near, far), and pairs with whether each is similar."""

    triplets: Array | None = None
    pairs: Array | None = None
    similar: Array | None = None

    @property
    def lists(self) -> list[Array]:
        """The triplets and then the pairs, where there are any."""
        return [rows for rows in (self.triplets, self.pairs) if rows is not None]

    @property
    def anchors(self) -> Array:
        """The first row of each comparison."""
        return np.concatenate([rows[:, 0] for rows in self.lists])

    def among(self, kept: Array, n_rows: int) -> "Comparisons":
        """Return the comparisons whose rows all remain, renumbered and sorted by first row."""
        position = np.full(n_rows, -1)
        position[kept] = np.arange(len(kept))
        triplets, pairs, similar = self
        if triplets is not None:
            triplets, _ = _renumber(triplets, position)
        if pairs is not None and similar is not None:
            pairs, whole = _renumber(pairs, position)
            similar = similar[whole]
        return Comparisons(triplets, pairs, similar)

    def take(self, kept: Array) -> "Comparisons":
        """Keep some comparisons, numbered triplets first and then pairs."""
        n_triplets = 0 if self.triplets is None else len(self.triplets)
        first, second = kept[kept < n_triplets], kept[kept >= n_triplets] - n_triplets
        parts = zip(self, (first, second, second), strict=True)
        return Comparisons(*(v[i] if v is not None and len(i) else None for v, i in parts))


def _renumber(lists: Array, position: Array) -> tuple[Array, Array]:
    moved = position[lists]
    kept = np.flatnonzero((moved >= 0).all(axis=1))
    kept = kept[np.argsort(moved[kept, 0], kind="stable")]
    return moved[kept], kept

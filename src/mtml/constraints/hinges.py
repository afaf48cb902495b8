"""Hinge losses of pairs and triplets: Σ_c cap_c · [offset_c − ⟨A_c, M_task⟩]₊."""

from typing import Protocol

import numpy as np

from mtml.compute.arrays import Array
from mtml.constraints.operator import PairOperator
from mtml.constraints.sampling import Pairs
from mtml.constraints.triplets import Triplets


class Hinges(Protocol):
    """A flat list of hinges. No A_c is ever stored."""

    caps: Array
    owners: Array  # each hinge's task

    def slacks(self, matrices: Array) -> Array:
        """Return offset_c − ⟨A_c, M⟩, under one matrix per task."""

    def scatters(self, weights: Array) -> Array:
        """Return each task's Σ weights_c A_c."""


class TripletHinges:
    """[1 − margin]₊ for each triplet."""

    def __init__(self, triplets: Triplets) -> None:
        self.triplets, used = triplets, triplets.used
        self.valid = used[: triplets.n_near, None] & used[None, triplets.n_near :]
        self.caps = np.broadcast_to(triplets.weights, self.valid.shape)[self.valid]
        self.owners = np.broadcast_to(triplets.pairs.owners, self.valid.shape)[self.valid]

    def slacks(self, matrices: Array) -> Array:
        """Return 1 − margin."""
        pairs = self.triplets.pairs
        distances = pairs.distances_under(matrices.astype(pairs.X.dtype))
        return 1 - self.triplets.margins(distances)[self.valid]

    def scatters(self, weights: Array) -> Array:
        """Return each task's weighted sum of δ_far δ_farᵀ − δ_near δ_nearᵀ."""
        pairs = self.triplets.pairs
        padded = np.zeros(self.valid.shape, pairs.X.dtype)
        padded[self.valid] = weights
        return pairs.scatters(pairs.laplacian(self.triplets.spread(padded)))


class ListedHinges:
    """[1 − margin]₊ for listed rows (anchors, near, far). A pair in several is measured once."""

    def __init__(
        self, X: Array, bounds: Array, triplets: tuple[Array, Array, Array], caps: Array
    ) -> None:
        anchors, near, far = triplets
        keys = np.concatenate([anchors * len(X) + near, anchors * len(X) + far])
        keys, places = np.unique(keys, return_inverse=True)
        self._near, self._far = places.reshape(2, -1)
        first, second = np.divmod(keys, len(X))
        # Each pass maps every row, so those that are in no pair are left out.
        used = np.zeros(len(X), bool)
        used[first] = used[second] = used[bounds[:-1]] = True
        position = np.append(0, np.cumsum(used))
        self.pairs = PairOperator(
            X[used], position[bounds], position[first], position[second][None]
        )
        self.caps = caps
        self.owners = self.pairs.owners[self._near]

    def slacks(self, matrices: Array) -> Array:
        """Return 1 − margin."""
        (distances,) = self.pairs.distances_under(matrices.astype(self.pairs.X.dtype))
        return 1 + distances.take(self._near) - distances.take(self._far)

    def scatters(self, weights: Array) -> Array:
        """Return each task's weighted sum of δ_far δ_farᵀ − δ_near δ_nearᵀ."""
        count = len(self.pairs.anchors)
        net = np.bincount(self._far, weights, count) - np.bincount(self._near, weights, count)
        return self.pairs.scatters(self.pairs.laplacian(net[None]))


class PairHinges:
    """[1 + sign·(d² − 1)]₊ for each pair: d² if it is similar, and [2 − d²]₊ if not."""

    def __init__(self, given: Pairs) -> None:
        self.pairs, self.signs = given.pairs, given.signs
        self.caps, self.owners = given.weights, given.pairs.owners

    def slacks(self, matrices: Array) -> Array:
        """Return 1 + sign·(d² − 1)."""
        (distances,) = self.pairs.distances_under(matrices.astype(self.pairs.X.dtype))
        return 1.0 - self.signs + self.signs * distances

    def scatters(self, weights: Array) -> Array:
        """Return each task's weighted sum of −sign·δδᵀ."""
        return self.pairs.scatters(self.pairs.laplacian(-(self.signs * weights)[None]))


class MeanHinges:
    """Several lists as one, with each task's loss a mean over all its hinges."""

    def __init__(self, parts: list[Hinges]) -> None:
        self.parts = parts
        self._cuts = np.cumsum([len(part.caps) for part in parts[:-1]], dtype=int)
        self.owners = np.concatenate([part.owners for part in parts])
        self.caps = (
            np.concatenate([part.caps for part in parts]) / np.bincount(self.owners)[self.owners]
        )

    def slacks(self, matrices: Array) -> Array:
        """Return every list's slacks."""
        return np.concatenate([part.slacks(matrices) for part in self.parts])

    def scatters(self, weights: Array) -> Array:
        """Return the sum of the lists' scatters."""
        pieces = zip(self.parts, np.split(weights, self._cuts), strict=True)
        return np.sum([part.scatters(piece) for part, piece in pieces], axis=0)

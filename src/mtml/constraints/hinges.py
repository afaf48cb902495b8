"""Hinge losses of pairs and triplets."""

import numpy as np

from mtml.compute.arrays import Array
from mtml.constraints.operator import PairOperator


class Hinges:
    """Σ_c cap_c · [offset_c − margin_c]₊, for listed rows (anchor, near, far).

    A pair's hinge names its anchor again on the side that it lacks. A pair of rows that is in
    several hinges is measured once.
    """

    def __init__(
        self, X: Array, bounds: Array, rows: Array, caps: Array, offsets: Array | float = 1.0
    ) -> None:
        keys, places = np.unique((rows[0] * len(X) + rows[1:]).ravel(), return_inverse=True)
        self._near, self._far = places.reshape(2, -1)
        first, second = np.divmod(keys, len(X))
        # Each pass maps every row, so those that are in no pair are left out.
        used = np.zeros(len(X), bool)
        used[first] = used[second] = used[bounds[:-1]] = True
        new = np.append(0, np.cumsum(used))
        self.pairs = PairOperator(X[used], new[bounds], new[first], new[second][None])
        self.caps, self.offsets, self.owners = caps, offsets, self.pairs.owners[self._near]

    def slacks(self, matrices: Array) -> Array:
        """Return offset − margin, under one matrix per task."""
        (distances,) = self.pairs.distances_under(matrices.astype(self.pairs.X.dtype))
        return self.offsets + distances.take(self._near) - distances.take(self._far)

    def losses(self, matrices: Array) -> Array:
        """Return each task's loss."""
        return np.bincount(
            self.owners, self.caps * self.slacks(matrices).clip(min=0), len(matrices)
        )

    def scatters(self, weights: Array) -> Array:
        """Return each task's weighted sum of δ_far δ_farᵀ − δ_near δ_nearᵀ."""
        count = len(self.pairs.anchors)
        net = np.bincount(self._far, weights, count) - np.bincount(self._near, weights, count)
        return self.pairs.scatters(self.pairs.laplacian(net[None]))

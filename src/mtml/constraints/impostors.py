"""LMNN's loss: fixed targets to pull in, and a working set of impostors to push out."""

from typing import Any

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.factors import square_roots
from mtml.constraints.hinges import Hinges
from mtml.constraints.operator import PairOperator
from mtml.constraints.problem import Problem
from mtml.constraints.triplets import nearest_by_label

_PULL = 0.5  # the weight of the pull term; the hinges have the rest
_FIRST_SEARCH = 8
_LOOKAHEAD = 0.1  # triplets this near their margin are taken too, as they tend to come in


class LargeMarginLoss:
    """½ Σ d²(i, target) + ½ Σ [1 − margin]₊, over all rows of other classes.

    Only the triplets that are violated, or nearly so, matter, and only those are in the working
    set. A search looks at each row's `n_impostors` nearest rows of other classes: the loss is
    exact if no row has more violators than that. The pull term is Σ_t ⟨pull_t, M_t⟩.
    """

    def __init__(
        self, problem: Problem, X: Array, n_targets: int, n_impostors: int, targets: Any = None
    ) -> None:
        self._problem, self._n_impostors = problem, n_impostors
        self._width = min(_FIRST_SEARCH, n_impostors)
        nearest, impostors = nearest_by_label(problem, X, n_targets, self._width)
        targets = nearest if targets is None else targets
        anchors = np.flatnonzero(targets[0] != np.arange(len(X)))
        targets, impostors = targets[:, anchors], impostors[:, anchors]
        self._targets = PairOperator(X, problem.bounds, anchors, targets)
        self._weights = problem.term_weights(anchors, (targets != anchors).sum(axis=0))
        weights = np.broadcast_to(_PULL * self._weights, targets.shape)
        self.pull = self._targets.scatters(self._targets.laplacian(weights)).astype(float)
        first = PairOperator(X, problem.bounds, anchors, np.vstack([targets, impostors]))
        self.mean_distance = first.mean_distance()
        self._activate(np.sort(self._number(impostors, self._exists(impostors))))

    def value(self, matrices: Array) -> float:
        """Return the loss over the working set."""
        return float(np.vdot(self.pull, matrices) + self.hinges.losses(matrices).sum())

    def grow(self, matrices: Array) -> float:
        """Add the impostors under these metrics, and return the loss that they add."""
        found, _, missed = self._search(matrices)
        self._activate(np.sort(np.append(self._keys, found)))
        return missed

    def refresh(self, matrices: Array, multipliers: Array) -> tuple[float, Array]:
        """Add the nearer impostors, and drop the triplets that are idle in a dual solver.

        A triplet whose multiplier is zero adds nothing to the dual, and a later search brings it
        back if it is violated. Return the loss that the set missed, and the new set's multipliers.
        """
        old, (found, ranks, missed) = self._keys, self._search(matrices)
        # An early metric is rough, and most of its many violators would soon be idle again.
        self._width *= 2
        kept = (multipliers > 0) | (self.hinges.slacks(matrices) > -_LOOKAHEAD)
        self._activate(np.sort(np.append(old[kept], found[ranks < self._width])))
        carried = np.zeros(len(self._keys))
        carried[np.searchsorted(self._keys, old[kept])] = multipliers[kept]
        return missed, carried

    def _search(self, matrices: Array) -> tuple[Array, Array, float]:
        """Return the keys of the triplets that the set lacks, their impostors' ranks, and loss."""
        pairs = self._targets
        Z = pairs.embed(square_roots(matrices).astype(pairs.X.dtype))
        _, impostors = nearest_by_label(self._problem, Z, 1, self._n_impostors)
        impostors = impostors[:, pairs.anchors]
        far = PairOperator(Z, pairs.row_bounds, pairs.anchors, impostors).products(Z, Z)
        slacks = (1 + pairs.products(Z, Z))[:, None] - far
        close = self._exists(impostors) & (slacks > -_LOOKAHEAD)
        found = self._number(impostors, close)
        is_new = ~np.isin(found, self._keys, assume_unique=True)
        _, ranks, stars = np.nonzero(close)
        missed = (1 - _PULL) * self._weights[stars] @ (slacks[close].clip(min=0) * is_new)
        return found[is_new], ranks[is_new], float(missed)

    def _exists(self, impostors: Array) -> Array:
        """Mark the (target, impostor, anchor) slots that hold a triplet."""
        anchors = self._targets.anchors
        return (self._targets.others != anchors)[:, None] & (impostors != anchors)

    def _number(self, impostors: Array, marked: Array) -> Array:
        """Return a key for each marked triplet, which sorts by anchor, impostor and target."""
        slots, ranks, stars = np.nonzero(marked)
        return (stars * len(self._targets.X) + impostors[ranks, stars]) * len(marked) + slots

    def _activate(self, keys: Array) -> None:
        pairs, self._keys = self._targets, keys
        rest, slots = np.divmod(keys, len(pairs.others))
        stars, far = np.divmod(rest, len(pairs.X))
        triplets = np.array([pairs.anchors[stars], pairs.others[slots, stars], far])
        caps = (1 - _PULL) * self._weights[stars]
        self.hinges = Hinges(pairs.X, pairs.row_bounds, triplets, caps)

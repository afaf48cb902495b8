"""LMNN's loss: fixed targets to pull in, and a working set of impostors to push out."""

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.factors import square_roots
from mtml.constraints.hinges import ListedHinges, TripletHinges
from mtml.constraints.operator import PairOperator
from mtml.constraints.problem import Problem
from mtml.constraints.triplets import Triplets, nearest_by_label

_PULL = 0.5  # the weight of the pull term; the hinges have the rest
_STAR_WIDTH = 8
_FIRST_SEARCH = 8
# Rows just outside the margin are taken too, as they tend to come in: by a factor, or by a slack.
_REACH, _LOOKAHEAD = 1.05, 0.1


def _pull_scatters(targets: PairOperator, weights: Array) -> Array:
    """Return each task's matrix P_t, for which the pull term is Σ_t ⟨P_t, M_t⟩."""
    laplacian = targets.laplacian(np.broadcast_to(_PULL * weights, targets.others.shape))
    return targets.scatters(laplacian).astype(float)


class LargeMarginLoss:
    """½ Σ d²(i, target) + ½ Σ [1 − margin]₊, over all rows of other classes.

    Only violated triplets matter, so `refresh` adds those to a working set. It looks at each
    row's `n_impostors` nearest rows of other classes: the loss is exact if no row has more
    violators than that.

    Attributes
    ----------
    pull : ndarray of shape (tasks, d, d)
    hinges : TripletHinges
        The working set.
    """

    def __init__(self, problem: Problem, X: Array, targets: Array, n_impostors: int) -> None:
        self.data, self.n_impostors = problem, n_impostors
        rows = np.arange(len(X))
        self.targets = PairOperator(X, problem.bounds, rows, targets)
        self._weights = problem.term_weights(rows, np.maximum((targets != rows).sum(axis=0), 1e-9))
        self.pull = _pull_scatters(self.targets, self._weights)
        self._keys = np.zeros(0, np.int64)  # anchor · rows + impostor, ascending
        self._add(X, min(_FIRST_SEARCH, n_impostors), np.inf)

    def value(self, matrices: Array) -> float:
        """Return the loss over the working set."""
        return float(
            np.vdot(self.pull, matrices)
            + self.hinges.caps @ self.hinges.slacks(matrices).clip(min=0)
        )

    def refresh(self, matrices: Array) -> None:
        """Add the impostors under these metrics."""
        Z = self.targets.embed(square_roots(matrices).astype(self.targets.X.dtype))
        self._add(Z, self.n_impostors, _REACH * (1 + self.targets.distances(Z).max(axis=0)))

    def _add(self, Z: Array, count: int, reach: Array | float) -> None:
        rows, targets = self.targets.anchors, self.targets.others
        _, impostors = nearest_by_label(self.data, Z, 1, count)
        distances = PairOperator(Z, self.data.bounds, rows, impostors).products(Z, Z.copy())
        close = (distances < reach) & (impostors != rows) & (targets[0] != rows)
        self._keys = np.union1d(self._keys, (rows * len(rows) + impostors)[close])

        # A row with many impostors gets several stars, each with all its targets.
        anchors, impostors = np.divmod(self._keys, len(rows))
        slots = (np.arange(len(anchors)) - np.searchsorted(anchors, anchors)) % _STAR_WIDTH
        centres = anchors[slots == 0]
        far = np.tile(centres, (_STAR_WIDTH, 1))
        far[slots, np.cumsum(slots == 0) - 1] = impostors
        pairs = PairOperator(
            self.targets.X, self.data.bounds, centres, np.vstack([targets[:, centres], far])
        )
        self.hinges = TripletHinges(
            Triplets(pairs, len(targets), (1 - _PULL) * self._weights[centres])
        )


class ActiveSet:
    """The same loss for a dual solver: only the triplets that are violated, or nearly so.

    A triplet whose multiplier is zero adds nothing to the dual, so it can leave the set without
    loss, and a later search brings it back if it is violated.

    Attributes
    ----------
    pull : ndarray of shape (tasks, d, d)
    hinges : ListedHinges
        The active triplets.
    mean_distance : float
        The mean squared length of the first pairs.
    """

    def __init__(self, problem: Problem, X: Array, n_targets: int, n_impostors: int) -> None:
        self._problem, self._n_impostors = problem, n_impostors
        self._width = min(_FIRST_SEARCH, n_impostors)
        targets, impostors = nearest_by_label(problem, X, n_targets, self._width)
        anchors = np.flatnonzero(targets[0] != np.arange(len(X)))
        targets, impostors = targets[:, anchors], impostors[:, anchors]
        self._targets = PairOperator(X, problem.bounds, anchors, targets)
        self._weights = problem.term_weights(anchors, (targets != anchors).sum(axis=0))
        self.pull = _pull_scatters(self._targets, self._weights)
        first = PairOperator(X, problem.bounds, anchors, np.vstack([targets, impostors]))
        self.mean_distance = first.mean_distance()
        self._activate(np.sort(self._number(impostors, self._exists(impostors))))

    def refresh(self, matrices: Array, multipliers: Array) -> tuple[float, Array]:
        """Search for impostors under these metrics, and drop the triplets that are idle.

        Return the loss of the violated triplets that were not in the set, and the multipliers of
        the new set. The loss is exact if no anchor has more than `n_impostors` violators.
        """
        pairs, old = self._targets, self._keys
        Z = pairs.embed(square_roots(matrices).astype(pairs.X.dtype))
        _, impostors = nearest_by_label(self._problem, Z, 1, self._n_impostors)
        impostors = impostors[:, pairs.anchors]
        far = PairOperator(Z, pairs.row_bounds, pairs.anchors, impostors).products(Z, Z)
        slacks = (1 + pairs.products(Z, Z))[:, None] - far
        close = self._exists(impostors) & (slacks > -_LOOKAHEAD)
        found = self._number(impostors, close)
        is_new = ~np.isin(found, old, assume_unique=True)
        _, ranks, stars = np.nonzero(close)
        missed = (1 - _PULL) * self._weights[stars] @ (slacks[close].clip(min=0) * is_new)

        # An early metric is rough, and most of its many violators would soon be idle again.
        self._width *= 2
        kept = (multipliers > 0) | (self.hinges.slacks(matrices) > -_LOOKAHEAD)
        self._activate(np.sort(np.append(old[kept], found[is_new & (ranks < self._width)])))
        carried = np.zeros(len(self._keys))
        carried[np.searchsorted(self._keys, old[kept])] = multipliers[kept]
        return float(missed), carried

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
        triplets = pairs.anchors[stars], pairs.others[slots, stars], far
        caps = (1 - _PULL) * self._weights[stars]
        self.hinges = ListedHinges(pairs.X, pairs.row_bounds, triplets, caps)

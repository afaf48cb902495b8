"""Triplets, from labels or from the user, in factorised form."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, blocks, even_blocks, spans
from mtml.compute.rows import scramble, squared_norms
from mtml.compute.select import smallest
from mtml.compute.threads import thread_map
from mtml.constraints.operator import PairOperator
from mtml.constraints.problem import Problem, nameless
from mtml.core.state import stored

_SCORES = 2**21  # in one block
_SMALL_GROUP = 256


@stored("Triplets", "pairs n_near weights")
@dataclass(frozen=True, eq=False)
class Triplets:
    """Every combination of a star's near slots with its far slots.

    J targets and K impostors make J·K triplets from J + K pairs. A user's own triplet is a star
    with one of each.
    """

    pairs: PairOperator
    n_near: int  # the first slots hold near rows, the rest far ones
    weights: Array  # (stars,): that of each of a star's triplets

    @cached_property
    def used(self) -> Array:
        """Mark the slots that hold a pair."""
        return self.pairs.others != self.pairs.anchors

    @property
    def counts(self) -> Array:
        """The number of triplets in each star."""
        return self.used[: self.n_near].sum(axis=0) * self.used[self.n_near :].sum(axis=0)

    @cached_property
    def _padding(self) -> Array:
        away = np.where(self.used, 0, 1e30).astype(self.pairs.X.dtype)
        away[: self.n_near] *= -1
        return away

    def margins(self, distances: Array) -> Array:
        """Return d²(far) − d²(near), of shape (near, far, stars); huge for unused slots."""
        padded = distances + self._padding
        return padded[None, self.n_near :] - padded[: self.n_near, None]

    def spread(self, weights: Array) -> Array:
        """Return the pair weights for which Σ weight·d² equals Σ `weights`·margin."""
        dtype = self.pairs.X.dtype
        return np.concatenate([-weights.sum(axis=1, dtype=dtype), weights.sum(axis=0, dtype=dtype)])

    def listed(self) -> Array:
        """Return the rows (anchor, near, far) of every triplet, ordered by star."""
        used, others = self.used.T, self.pairs.others.T
        star, near, far = np.nonzero(used[:, : self.n_near, None] & used[:, None, self.n_near :])
        return np.c_[self.pairs.anchors[star], others[star, near], others[star, self.n_near + far]]


def make_triplets(
    problem: Problem, X: Matrix, n_targets: int, n_impostors: int, max_anchors: int | None = None
) -> Triplets:
    """Return the user's triplets, or make them from labels and the distances among `X`.

    `X` holds the training rows in working coordinates.
    """
    if (given := problem.comparisons.triplets) is not None:
        anchors, others, n_near = given[:, 0].copy(), given[:, 1:].T.copy(), 1
    else:
        targets, impostors = nearest_by_label(problem, X, n_targets, n_impostors, max_anchors)
        rows = np.arange(X.shape[0])
        anchors = np.flatnonzero((targets[0] != rows) & (impostors[0] != rows))
        if not len(anchors):
            raise ValueError(
                "There is nothing to learn a metric from: the classes' rows are equal."
            )
        others = np.vstack([part.take(anchors, axis=1) for part in (targets, impostors)])
        n_near = len(targets)
    pairs = PairOperator(X, problem.bounds, anchors, others)
    counts = Triplets(pairs, n_near, np.ones(len(anchors))).counts
    return Triplets(pairs, n_near, problem.term_weights(anchors, counts))


def nearest_by_label(
    problem: Problem, X: Matrix, n_targets: int, n_impostors: int, max_anchors: int | None = None
) -> tuple[Array, Array]:
    """Find each row's nearest rows of its own class, and of other classes, within its group.

    Returns two arrays of shape (slots, rows), nearest first. Where there are too few, the row
    itself fills the slot. Equal rows count once and are never each other's neighbours: no metric
    can change their distance. Distances are taken in blocks, so memory is linear in rows.
    With `max_anchors`, only so many rows of a group, spread over its classes, get neighbours,
    which makes the time linear too.
    """
    classes, originals = nameless(problem.classes, problem.copies), problem.originals
    rows, copies = np.arange(len(classes)), problem.copies
    targets = np.tile(rows, (min(n_targets, np.bincount(classes).max()), 1))
    impostors = np.tile(rows, (min(n_impostors, np.diff(problem.group_bounds).max()), 1))

    def search(group: slice) -> None:
        # Ties go to the first candidate, so neither the rows' order nor class names may decide it.
        queries = group.start + np.lexsort((scramble(copies[group]), classes[group]))
        candidates = queries[originals[queries]]
        if max_anchors is not None and len(queries) > max_anchors:
            queries = queries[np.linspace(0, len(queries) - 1, max_anchors).astype(int)]
        candidate_classes, by_copy = classes[candidates], np.argsort(copies[candidates])
        sorted_copies, score = copies[candidates[by_copy]], _scorer(X, candidates)

        def select(block: slice) -> None:
            asked = queries[block]
            scores = score(asked)
            first, last = (
                np.searchsorted(sorted_copies, copies[asked], side) for side in ("left", "right")
            )
            for extra in range((last - first).max()):  # one pass, unless a row has two labels
                equal = np.flatnonzero(first + extra < last)
                scores[equal, by_copy[first[equal] + extra]] = np.inf
            # Both sides are sorted by class, so a block's own classes fill one run of columns.
            own = slice(*np.searchsorted(candidate_classes, classes[asked[[0, -1]]] + [0, 1]))
            if classes[asked[0]] == classes[asked[-1]]:  # as in most blocks of a large task
                _fill(targets, asked, candidates[own], scores[:, own])
                scores[:, own] = np.inf
            else:
                same = classes[asked, None] == candidate_classes[own]
                _fill(targets, asked, candidates[own], np.where(same, scores[:, own], np.inf))
                np.copyto(scores[:, own], np.inf, where=same)
            _fill(impostors, asked, candidates, scores)

        thread_map(select, even_blocks(len(queries), min(len(candidates), 2**15), _SCORES))

    # Threads share the blocks of a large group, and take middling groups whole. On small ones
    # they would only queue for the interpreter.
    groups, sizes = spans(problem.group_bounds), np.diff(problem.group_bounds)
    is_middling = (sizes > _SMALL_GROUP) & (sizes**2 <= _SCORES)
    thread_map(search, compress(groups, is_middling))
    for group in compress(groups, ~is_middling):
        search(group)
    return targets, impostors


def _scorer(X: Matrix, candidates: Array) -> Callable[[Array], Array]:
    """Return a map from rows x to |c|²/2 − x·c for each candidate c: ordered as distances are."""
    if sparse.issparse(X):
        half_norms, columns = squared_norms(X[candidates]) / 2, X[candidates].T.tocsr()
        return lambda asked: half_norms - (X[asked] @ columns).toarray()
    # One more coordinate puts the norms into the product, and saves a pass over the scores.
    points = np.empty((len(candidates), X.shape[1] + 1), X.dtype)
    for block in blocks(*points.shape):
        rows = X[candidates[block]]
        np.negative(rows, out=points[block, :-1])
        points[block, -1] = squared_norms(rows) / 2
    return lambda asked: np.hstack([X[asked], np.ones((len(asked), 1), X.dtype)]) @ points.T


def _fill(neighbors: Array, asked: Array, candidates: Array, scores: Array) -> None:
    columns, found = smallest(scores, len(neighbors))
    chosen = np.where(found < np.inf, candidates[columns], asked[:, None])
    neighbors[: chosen.shape[1], asked] = chosen.T

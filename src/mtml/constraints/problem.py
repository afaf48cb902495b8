"""What a learner is asked to solve: rows in tasks, and what is known about them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, bounds_of, codes_of, ranks_of, thinned
from mtml.compute.rows import fingerprints, ordered_by, scramble
from mtml.core.tasks import codes_in

Result = TypeVar("Result")

_SORTED_COLUMNS = 3
_SMALL_ENTRIES = 2**23
_BANDS = 4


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


@dataclass(frozen=True, eq=False)
class Problem:
    """Checked training data, ordered by task without copying X.

    Every per-row array, and every index in a comparison, follows the order of `rows`. Each task
    gets a metric of its own. Rows are compared only within a group, and the groups are the tasks
    until those are pooled.
    """

    X: Matrix  # all rows, in the user's order
    rows: Array  # those in use
    names: Array  # of the tasks
    bounds: Array  # where each task starts
    groups: Array  # ascending
    origins: Array  # each row's task as the user gave it
    origin_weights: Array | None  # None balances the tasks
    copies: Array  # equal for equal rows, and ordered by the features alone
    labels: Array | None  # class codes, or None if there are comparisons instead
    comparisons: Comparisons
    units: Array | None = None  # equal for rows that must stay in one fold
    descriptors: Array | None = None  # a row for each task
    # Work that the next learner of this problem need not repeat. A copy starts without it.
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memo": {}}

    @classmethod
    def build(
        cls,
        X: Matrix,
        names: Array,
        tasks: Array,
        weights: Array | None,
        target: Array | Comparisons,
        units: Array | None = None,
        descriptors: Array | None = None,
    ) -> Self:
        """Order checked inputs by task. `tasks` holds each row's index into `names`."""
        rows, bounds, copies = np.arange(len(tasks)), bounds_of(tasks, len(names)), content_ranks(X)
        labels, listed = (
            (None, target) if isinstance(target, Comparisons) else (target, Comparisons())
        )
        given = cls(
            X,
            rows,
            names,
            bounds,
            tasks,
            tasks,
            weights,
            copies,
            labels,
            listed,
            units,
            descriptors,
        )
        return given._reorder(np.argsort(tasks, kind="stable"))

    @property
    def n_tasks(self) -> int:
        """The number of metrics to learn."""
        return len(self.names)

    @property
    def tasks(self) -> Array:
        """Each row's task."""
        return codes_of(self.bounds)

    @property
    def group_bounds(self) -> Array:
        """Where each group starts."""
        return np.concatenate([[0], np.flatnonzero(np.diff(self.groups)) + 1, [len(self.rows)]])

    @property
    def size(self) -> int:
        """The number of labelled rows, or of constraints."""
        return len(self.comparisons.anchors if self.labels is None else self.labels)

    @property
    def is_small(self) -> bool:
        """Whether a few more copies of the rows, held dense, would not matter."""
        return len(self.rows) * self.X.shape[1] <= _SMALL_ENTRIES

    def once(self, key: Hashable, work: Callable[[], Result]) -> Result:
        """Return `work()`, which a small problem remembers. Callers must not change the result."""
        if not self.is_small:
            return work()
        if key not in self.memo:
            self.memo[key] = work()
        return self.memo[key]

    def codes_of(self, names: Array) -> Array:
        """Return the index of each of these tasks, or `SHARED` where it is not here."""
        return codes_in(self.names, names)

    @cached_property
    def classes(self) -> Array:
        """Codes that are equal for rows with the same label in the same group."""
        assert self.labels is not None
        return ranks_of(self.groups * (self.labels.max() + 1) + self.labels)

    @cached_property
    def originals(self) -> Array:
        """Marks the first of each set of equal rows in a class."""
        classes = self.classes
        order = ordered_by(classes * (self.copies.max() + 1) + self.copies)
        first = np.ones(len(order), bool)
        first[order[1:]] = (np.diff(classes[order]) != 0) | (np.diff(self.copies[order]) != 0)
        return first

    def subset(self, kept: Array) -> Self:
        """Keep the rows at these ascending positions, and the tasks that still have any."""
        bounds = np.searchsorted(kept, self.bounds)
        present = np.diff(bounds) > 0
        described = None if self.descriptors is None else self.descriptors[present]
        part = self._reorder(kept)
        return replace(
            part, names=self.names[present], bounds=np.unique(bounds), descriptors=described
        )

    def thinned(self, count: int) -> Self:
        """Keep at most so many evenly spaced rows."""
        return self.subset(thinned(np.arange(len(self.rows)), count))

    def with_comparisons(self, kept: Array) -> Self:
        """Keep some comparisons, numbered triplets first and then pairs."""
        return replace(self, comparisons=self.comparisons.take(kept))

    def canonical(self) -> Self:
        """Return the same problem with rows and classes in an order that their values decide.

        Whatever a solver then does with ties or samples, neither the order of the user's rows
        nor the names of the classes can change its result.
        """
        return self.once("canonical", self._canonical)

    def _canonical(self) -> Self:
        places = self.groups * (self.copies.max() + 1) + self.copies
        if self.labels is None:
            return self._reorder(ordered_by(places, self.origins))
        labels = nameless(self.labels, self.copies)
        order = ordered_by(places, labels, self.origins)
        return replace(self._reorder(order), labels=labels[order])

    def task(self, task: int) -> Self:
        """Return one task alone, holding only its own rows of X."""
        return self.subset(np.arange(self.bounds[task], self.bounds[task + 1])).compact()

    def compact(self) -> Self:
        """Let go of the rows of X that are not in use."""
        if len(self.rows) == self.X.shape[0]:
            return self
        return replace(self, X=self.X[self.rows], rows=np.arange(len(self.rows)))

    def pooled(self, across_tasks: bool) -> Self:
        """Return the same rows as one task, to be compared across the old tasks or not."""
        groups = np.zeros_like(self.groups) if across_tasks else self.groups
        return replace(self, names=np.zeros(1, int), bounds=self.bounds[[0, -1]], groups=groups)

    def term_weights(self, anchors: Array, counts: Array | int = 1) -> Array:
        """Return the weight of the loss terms of each anchor row, which has `counts` of them."""
        origins = self.origins[anchors]
        if self.origin_weights is not None:
            return self.origin_weights[origins]
        totals = np.bincount(origins, np.broadcast_to(counts, origins.shape))
        return totals.sum() / np.count_nonzero(totals) / totals[origins]

    def _reorder(self, order: Array) -> Self:
        return replace(
            self,
            rows=self.rows[order],
            groups=self.groups[order],
            origins=self.origins[order],
            copies=self.copies[order],
            labels=None if self.labels is None else self.labels[order],
            comparisons=self.comparisons.among(order, len(self.rows)),
            units=None if self.units is None else self.units[order],
        )


def bands(values: Array) -> Array:
    """Return classes of a number that hold about equally many rows."""
    edges = np.quantile(values, np.linspace(0, 1, _BANDS + 1)[1:-1])
    return np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")


def nameless(labels: Array, copies: Array) -> Array:
    """Return class codes that follow from the classes' rows, and not from their names."""
    keys = np.zeros(labels.max() + 1, np.uint64)
    np.add.at(keys, labels, scramble(copies))
    return np.argsort(np.argsort(keys, kind="stable"))[labels]


def content_ranks(X: Matrix) -> Array:
    """Rank rows by their first columns, which no change of units reorders, then by a hash."""
    prints = fingerprints(X)
    leading = X[:, :_SORTED_COLUMNS]
    order = ordered_by(*(leading.toarray() if sparse.issparse(X) else leading).T, prints)
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.cumsum(np.diff(prints[order], prepend=prints[order[:1]]) != 0)
    return ranks

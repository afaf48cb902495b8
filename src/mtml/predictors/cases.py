"""The training rows as the process takes them: in a canonical order, and with copies merged."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from mtml.compute.arrays import Array, ranks_of
from mtml.compute.rows import ordered_by, scramble
from mtml.constraints.problem import content_ranks, nameless
from mtml.core.state import stored
from mtml.predictors.repeats import find_copies, join_units, paired


@stored("Cases", "rows gaps weights groups group_keys owners shares")
@dataclass(frozen=True, eq=False)
class Cases:
    """The rows of an index that count, sorted by task.

    Within a task, groups lie together, and the order is a scramble that the rows' values decide.
    So a run of rows is a fair sample, and the user's order changes nothing. Updates add cases at
    the end.

    Attributes
    ----------
    rows : ndarray
        Their places in the index.
    gaps : ndarray of bool of shape (cases, columns)
    weights : ndarray
        A record counts once, however many copies it has.
    groups, group_keys : ndarray or None
        Each case's group as a code, and as a hash of its name, by which later rows join it.
    owners, shares : ndarray of shape (rows of the index,)
        Each row's case, or -1, and the part of that case's weight that is the row's.
    """

    rows: Array
    gaps: Array
    weights: Array
    groups: Array | None
    group_keys: Array | None
    owners: Array
    shares: Array

    @classmethod
    def of(
        cls,
        X: Array,
        gaps: Array,
        tasks: Array,
        y: Array,
        weights: Array,
        keys: Array | None,
        subjects: Array | None,
        sources: Array,
    ) -> tuple[Self, Array]:
        """Order and merge rows. `y` is class codes or numbers.

        `keys` are the groups that the user gave, and `subjects` any further codes that bind rows.
        Also return the cases to learn from: one of each record, though several tasks list it.
        """
        if gaps.any():  # an empty cell differs from one that holds the median
            X, sources = (
                np.c_[X, gaps],
                np.r_[sources, sources.max() + 1 + np.arange(gaps.shape[1])],
            )
        contents = content_ranks(X)
        values = nameless(y, contents) if y.dtype.kind == "i" else y
        bound = [ranks_of(codes) for codes in (keys, subjects) if codes is not None]
        related = reduce(join_units, bound) if bound else None
        within, across = find_copies(X, sources, tasks, values, related)
        cells = paired(tasks, contents)
        units = nameless(across if related is None else join_units(related, across), cells)
        order = ordered_by(cells, values, units, -weights)
        order = order[np.sort(np.unique(within[order], return_index=True)[1])]
        grouped = keys is not None or len(np.unique(units[order])) < len(order)
        shuffled = scramble(units[order] if grouped else np.arange(len(order)))
        order = order[np.lexsort((shuffled, tasks[order]))]

        owners = np.argsort(within[order])[within]
        listings = np.bincount(across[order])[across]
        shares = weights / (np.bincount(within)[within] * listings)
        mass = np.bincount(owners, shares)
        unit = mass.sum() / (across.max() + 1)
        turns = np.argsort(scramble(np.arange(len(order))))
        originals = np.sort(turns[np.unique(across[order][turns], return_index=True)[1]])
        keys = np.zeros(len(X), np.int64) if keys is None else keys
        groups = (units[order], keys[order]) if grouped else (None, None)
        return cls(order, gaps[order], mass / unit, *groups, owners, shares / unit), originals

    def __len__(self) -> int:
        return len(self.rows)

    def without_rows(self, removed: Array) -> tuple["Cases", Array]:
        """Return the cases once rows have left the index, and each old case's new number, or -1.

        A case that loses only some of its repeats counts as gone, and as a new one at the end.
        """
        if not len(removed):
            return self, np.arange(len(self))
        owners, shares = np.delete(self.owners, removed), np.delete(self.shares, removed)
        touched = np.zeros(len(self) + 1, bool)
        touched[self.owners[removed]] = True
        rows = np.full(len(self) + 1, -1)
        rows[owners] = np.arange(len(owners))  # any of its repeats will do for a touched case
        rows[:-1] = np.where(
            touched[:-1], rows[:-1], self.rows - np.searchsorted(removed, self.rows)
        )
        order = np.r_[np.flatnonzero(~touched[:-1]), np.flatnonzero((touched & (rows >= 0))[:-1])]
        places = np.full(len(self) + 1, -1)
        places[order] = np.arange(len(order))
        left = np.bincount(owners + 1, shares, len(self) + 1)[1:]
        weights = np.where(touched[:-1], left, self.weights)
        codes, keys = (None if v is None else v[order] for v in (self.groups, self.group_keys))
        cases = Cases(
            rows[order], self.gaps[order], weights[order], codes, keys, places[owners], shares
        )
        return cases, np.where(touched, -1, places)[:-1]

    def with_rows(self, gaps: Array, weights: Array, keys: Array | None) -> "Cases":
        """Return these cases, and one for each row that was appended to the index."""
        more, groups, group_keys = np.arange(len(gaps)), self.groups, self.group_keys
        if groups is not None and group_keys is not None:
            fresh = groups.max(initial=0) + 1 + (more if keys is None else ranks_of(keys))
            if keys is not None:
                met = np.isin(group_keys, keys)
                known = dict(zip(group_keys[met].tolist(), groups[met].tolist(), strict=True))
                fresh = np.array([*map(known.get, keys.tolist(), fresh.tolist())])
            groups = np.append(groups, fresh)
            group_keys = np.append(
                group_keys, np.zeros(len(more), np.int64) if keys is None else keys
            )
        return Cases(
            np.append(self.rows, len(self.owners) + more), np.vstack([self.gaps, gaps]),
            np.append(self.weights, weights), groups, group_keys,
            np.append(self.owners, len(self) + more), np.append(self.shares, weights),
        )  # fmt: skip

"""How rows are cut into blocks, so that time and memory stay linear in their number.

Up to `EXACT_ROWS` there is one block. Up to `CORED_ROWS`, a *core* of rows is solved once, and each
block is exact given the core, which at first is nearly everything. Beyond that a core would be too
small a sample, and *lenders* inform the blocks through inducing rows.
"""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from mtml.compute.arrays import Array, blocks, ranks_of, rows_by_code
from mtml.compute.rows import group_means, halves, scramble, squared_distances
from mtml.compute.threads import thread_map

EXACT_ROWS, CORED_ROWS = 2500, 12_000
BLOCK_ROWS = 600  # twice as many, beside those of a core
LENDING_ROWS = 20_000
_SETTLED_BLOCKS = 64


class Layout(NamedTuple):
    """The rows of each block, lenders first; and the inducing rows, or with no lenders the core."""

    blocks: list[Array]
    n_lenders: int
    inducing: Array

    @classmethod
    def of(
        cls, tasks: Array, groups: Array, place: Callable[[Array], Array], share: float | None
    ) -> Self:
        """Put small tasks whole and several together, and cut large ones by where rows lie.

        The rows are in no meaningful order. A shard gives its `share` of all the model's rows.
        """
        size, everyone = len(tasks), np.arange(len(tasks))
        if size <= EXACT_ROWS and share is None:
            return cls([everyone], 1, everyone[:0])
        shuffled = np.argsort(scramble(everyone))
        if size <= CORED_ROWS and share is None:
            core = _core_count(size)
            parts = _cut(tasks, groups, place, 2 * BLOCK_ROWS * size // (size - core))
            return cls(parts, 0, np.sort(shuffled[:core]))
        parts, share = _cut(tasks, groups, place, BLOCK_ROWS), share or 1
        ends = np.cumsum([len(part) for part in parts])
        n_lenders = max(int(ends.searchsorted(max(EXACT_ROWS, share * LENDING_ROWS), "right")), 1)
        n_inducing = ceil(share * _inducing_count(size / share))
        return cls(parts, n_lenders, np.sort(shuffled[:n_inducing]))

    def is_sound(self) -> bool:
        """Say whether blocks that have gained and lost rows can still serve."""
        size = sum(map(len, self.blocks))
        if self.n_lenders:
            wanted, largest = _inducing_count(size), max(map(len, self.blocks)) / 2
        else:
            wanted = _core_count(size)
            largest = max(len(np.setdiff1d(it, self.inducing)) for it in self.blocks) / 4
        return size > EXACT_ROWS and 2 * len(self.inducing) > wanted and largest <= 1.5 * BLOCK_ROWS


def _core_count(n_rows: int) -> int:
    return min(int(EXACT_ROWS * (EXACT_ROWS / n_rows) ** 0.1), n_rows - 1)


def _inducing_count(n_rows: float) -> int:
    """Return how many inducing rows to use: fewer where each costs more."""
    return int(min(np.clip(1200 * (12_000 / n_rows) ** 0.5, 250, 1200), n_rows / 2))


def _cut(tasks: Array, groups: Array, place: Callable[[Array], Array], most: int) -> list[Array]:
    """Return blocks of about `most` rows at most, in a scrambled order."""

    def by_place(rows: Array) -> list[Array]:
        units = ranks_of(groups[rows])  # a group lies at its centre, and stays whole
        Z = np.vstack([place(rows[it]).astype(np.float32) for it in blocks(len(rows), 64)])
        Z = group_means(Z, units)[units]
        parts = halves(np.arange(len(rows)), Z, most)
        # A query goes to the block with the nearest centre, so that is where rows should be.
        for _ in range(5 if len(parts) <= _SETTLED_BLOCKS else 0):
            centres = np.array([Z[part].mean(axis=0) for part in parts])
            moved = [it for _, it in rows_by_code(squared_distances(Z, centres).argmin(axis=1))]
            parts = moved if max(map(len, moved)) <= 1.5 * most else parts
        return [rows[part] for part in parts]

    members = sorted((rows for _, rows in rows_by_code(tasks)), key=lambda rows: rows[0])
    large = [rows for rows in members if len(rows) > most]
    parts, packed = [part for it in thread_map(by_place, large) for part in it], members[0][:0]
    for rows in (rows for rows in members if len(rows) <= most):
        if len(packed) + len(rows) > most:
            parts.append(packed)
            packed = packed[:0]
        packed = np.append(packed, rows)
    if len(packed):
        parts.append(packed)
    return [parts[i] for i in np.argsort(scramble(np.arange(len(parts))))]

"""Cut rows into blocks that are small enough to factorise."""

from collections.abc import Callable
from math import ceil
from typing import TypeAlias

import numpy as np

from mtml.compute.arrays import Array, blocks, ranks_of, rows_by_code, thinned
from mtml.compute.rows import group_means, scramble
from mtml.compute.threads import thread_map

Placer: TypeAlias = Callable[[Array], Array]  # from some rows to where the metric puts them

EXACT_ROWS = 2500  # up to here a posterior is one block, and exact
BLOCK_ROWS = 600
LENDING_ROWS = 20_000
_SCORED_ROWS, _SCORED_BLOCK = 3600, 300
_PIECES = 30, 200  # the fewest and most rows that a task gives at its turn


def scored_blocks(tasks: Array) -> list[Array]:
    """Return blocks of a sample of rows, each sorted by task, on which to score the evidence.

    The rows of a task must be in no meaningful order, but for groups lying together. Large tasks
    are cut into pieces, since only a block with several tasks can show what they share. Tasks
    take turns in a scrambled order, so that those whose names come first have no more say.
    """
    if not len(tasks):
        return []
    members = [rows[:_SCORED_ROWS] for _, rows in rows_by_code(tasks)]
    size, turns = np.clip(_SCORED_ROWS // len(members), *_PIECES), scramble(np.arange(len(members)))
    pieces = [
        (place, turn, part)
        for rows, turn in zip(members, turns, strict=True)
        for place, part in enumerate(np.array_split(rows, ceil(len(rows) / size)))
    ]
    rows = np.concatenate([part for *_, part in sorted(pieces, key=lambda p: p[:2])])[:_SCORED_ROWS]
    parts = np.array_split(rows, ceil(len(rows) / _SCORED_BLOCK))
    return [part[np.argsort(tasks[part], kind="stable")] for part in parts]


def posterior_blocks(tasks: Array, groups: Array | None, place: Placer) -> list[Array]:
    """Return all rows in blocks: small tasks whole and several together, large ones in halves."""
    if len(tasks) <= EXACT_ROWS:
        return [np.arange(len(tasks))]
    members = [rows for _, rows in rows_by_code(tasks)]
    large = (rows for rows in members if len(rows) > BLOCK_ROWS)
    halved = thread_map(
        lambda rows: halves(rows, _positions(rows, groups, place), BLOCK_ROWS), large
    )
    found, packed = [block for parts in halved for block in parts], np.zeros(0, np.intp)
    for rows in (rows for rows in members if len(rows) <= BLOCK_ROWS):
        if len(packed) + len(rows) > BLOCK_ROWS:
            found.append(packed)
            packed = rows
        else:
            packed = np.concatenate([packed, rows])
    return [*found, packed] if len(packed) else found


def inducing_count(n_rows: int) -> int:
    """Return how many inducing points to use: fewer where each costs more."""
    return 0 if n_rows <= EXACT_ROWS else int(np.clip(1000 * (5000 / n_rows) ** 0.5, 250, 1000))


def _positions(rows: Array, groups: Array | None, place: Placer) -> Array:
    """Return where rows lie. Those of a group lie at its centre, so that they stay together."""
    Z = np.vstack([place(rows[part]).astype(np.float32) for part in blocks(len(rows), 64)])
    if groups is None:
        return Z
    codes = ranks_of(groups[rows])
    return group_means(Z, codes)[codes]


def halves(rows: Array, Z: Array, most: int) -> list[Array]:
    """Split rows at the median along their widest direction, until the parts are small."""
    if len(rows) <= most:
        return [rows]
    sample = thinned(Z, 256)
    sample = sample - sample.mean(axis=0)
    if sample.shape[1] < len(sample):
        direction = np.linalg.eigh(sample.T @ sample)[1][:, -1]
    else:
        direction = np.linalg.eigh(sample @ sample.T)[1][:, -1] @ sample
    order = np.argsort(Z @ direction, kind="stable")
    return [
        block for half in np.array_split(order, 2) for block in halves(rows[half], Z[half], most)
    ]


def lenders_first(parts: list[Array], share: float) -> tuple[list[Array], int]:
    """Return blocks led by a fair sample, and its length. They are this `share` of all rows."""
    most = max(EXACT_ROWS, share * LENDING_ROWS)
    if sum(map(len, parts)) <= most:
        return parts, len(parts)
    parts = [parts[place] for place in np.argsort(scramble(np.arange(len(parts))))]
    return parts, max(1, int(np.searchsorted(np.cumsum(list(map(len, parts))), most)))

"""Find the rows that are one record, or one subject, although the user did not say so.

Counted apart, such rows vouch for one another: held-out scores look better than new rows will,
and the kernel learns to recognise rows in place of predicting them.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from mtml.columns.ids import names_subjects
from mtml.compute.arrays import Array, ranks_of, thinned
from mtml.compute.rows import fingerprints, halves, join_units, squared_distances
from mtml.constraints.problem import content_ranks
from mtml.neighbors.rows import Rows

# Distances are in units of the typical distance between two rows. The first means "equal".
_RADII = np.array([1e-6, 0.003, 0.01, 0.02, 0.04, 0.07, 0.12, 0.2])
_WIDEST_CELL = 0.6  # deviations by which copies may differ in any one column
_CLEAR = 2.5  # times a radius: the zone around copies, in which other rows must be rare
_RARE = 0.2
_BLOCK_ROWS, _JUDGED_BLOCKS = 2000, 4
_FEWEST_SUBJECTS = 5  # to a task: fewer cannot be held out in turn


class Copies(NamedTuple):
    """Codes that are equal for the copies of a record: `within` a task, and `across` tasks too."""

    within: Array
    across: Array


class _Rows(NamedTuple):
    Z: Array
    tasks: Array
    levels: Array  # (rows, measures): targets are alike if no measure differs by over 1

    def take(self, rows: Array) -> "_Rows":
        return _Rows(*(part[rows] for part in self))

    def distances(self) -> Array:
        return np.sqrt(squared_distances(self.Z, self.Z) / 2)

    def alike(self) -> Array:
        return np.all([np.abs(level[:, None] - level) <= 1 for level in self.levels.T], axis=0)

    def same_task(self) -> Array:
        return self.tasks[:, None] == self.tasks


def find_copies(X: Array, sources: Array, tasks: Array, y: Array, subjects: Array | None) -> Copies:
    """Find equal and nearly equal rows with one target, where chance cannot explain them.

    `sources` gives each feature's column, and `y` holds class codes or numbers. One subject's rows
    need only be near; others must also stand apart as a pattern.
    """
    contents, Z = content_ranks(X), _standardized(X, sources)
    order = np.lexsort((y, tasks, contents))  # so that the user's order changes nothing
    rows = _Rows(Z, tasks, _levels(y))
    parts = halves(order, Z[order], _BLOCK_ROWS)
    judged = [rows.take(parts[i]) for i in thinned(np.arange(len(parts)), _JUDGED_BLOCKS)]
    within, across = map(_radius, np.sum([_count_pairs(it, sources) for it in judged], axis=0))

    apart, starts = np.arange(len(Z)), np.unique(sources, return_index=True)[1]
    equal = paired(contents, ranks_of(y))  # blocks may part equal rows, and this cannot
    copies = Copies(paired(tasks, equal) if within else apart, equal if across else apart)
    if max(within, across) > _RADII[0] or subjects is not None:
        leaders = Copies(apart.copy(), apart.copy())
        for part in parts:
            block = rows.take(part)
            same, distances = block.same_task(), np.where(block.alike(), block.distances(), np.inf)
            reach: Any = within
            if subjects is not None:
                reach = np.where(subjects[part, None] == subjects[part], _RADII[-1], within)
            links = same & (distances < reach), ~same & (distances < across)
            for found, linked in zip(leaders, links, strict=True):
                np.fill_diagonal(linked, True)
                first = part[linked.argmax(axis=1)]
                cells = np.add.reduceat(np.square(Z[first] - Z[part]), starts, axis=1)
                agree = cells.max(axis=1) * len(starts) < _WIDEST_CELL**2
                found[part] = np.where(agree, first, part)
        copies = Copies(*map(join_units, copies, (_chains(found) for found in leaders)))
    return Copies(ranks_of(copies.within), join_units(*copies))


def join_copies(rows: Rows, fresh: Array) -> Rows:
    """Give each fresh row the record of an earlier one in its task with the same cells and target.

    Where earlier records have the same cells as one another, rows can be equal by chance.
    """
    near = np.flatnonzero(np.isin(rows.codes, rows.codes[fresh]))
    if not len(near):
        return rows
    table = pd.DataFrame({"task": rows.codes[near], "cells": fingerprints(rows.X[near])}, near)
    earlier, records = ~fresh[near], rows.extras["record"].copy()
    table = table.assign(y=rows.y[near], record=records[near])
    if table[earlier].drop_duplicates("record").duplicated(["task", "cells"]).any():
        return rows
    alike = table.groupby(["task", "cells", "y"])
    records[fresh] = alike["record"].transform("first").to_numpy()[~earlier]
    return replace(rows, extras={**rows.extras, "record": records})


def _standardized(X: Array, sources: Array) -> Array:
    """Return rows of total variance 1, to which each column gives the same."""
    Z = X - X[0]
    Z /= np.abs(Z).max(initial=1e-150)
    variances = np.bincount(sources, Z.var(axis=0))
    sizes = np.sqrt(variances * np.count_nonzero(variances))[sources]
    Z -= Z.mean(axis=0)
    return np.divide(Z, sizes, out=Z, where=sizes > 0)


def _levels(y: Array) -> Array:
    if y.dtype.kind != "f":
        return 2.0 * y[:, None]
    # By value and by rank, since either alone would call most of a skewed column alike.
    y = y / (np.abs(y).max() or 1)
    return np.c_[y / (0.1 * y.std() or 1), rankdata(y) / max(0.04 * len(y), 3)]


def _count_pairs(rows: _Rows, sources: Array) -> Array:
    """Count pairs within each radius, of shape (within or across tasks, five counts, radii)."""
    shuffled, rng = rows.Z.copy(), np.random.default_rng(0)
    places = np.argsort(rows.tasks, kind="stable")
    distances, same, alike = rows.distances(), rows.same_task(), rows.alike()
    np.fill_diagonal(distances, np.inf)
    if distances.min() >= _RADII[-1]:
        return np.zeros((2, 5, len(_RADII)))
    for column in np.unique(sources):  # as if the columns were independent within each task
        order = np.lexsort((rng.random(len(places)), rows.tasks))
        features = np.flatnonzero(sources == column)
        shuffled[np.ix_(places, features)] = rows.Z[np.ix_(order, features)]
    by_chance, upper = rows._replace(Z=shuffled).distances(), ~np.tri(len(same), dtype=bool)

    def under(values: Array, pairs: Array, radii: Array = _RADII) -> Array:
        return np.searchsorted(np.sort(values[pairs & (values < radii[-1])]), radii)

    counts = []
    for pairs in (upper & same, upper & ~same):
        near, n_alike = under(distances, pairs), np.count_nonzero(pairs & alike)
        copies, chance = under(distances, pairs & alike), under(by_chance, pairs & alike)
        clashes = (near - copies) * pairs.sum() / (pairs.sum() - n_alike + 1)
        surrounding = under(distances, pairs, _CLEAR * _RADII) - near
        counts.append([copies, clashes, surrounding, chance, np.full(len(_RADII), n_alike)])
    return np.array(counts)


def _radius(counts: Array) -> float:
    """Return the radius that takes in the most copies, or 0 if near rows are no such thing."""
    copies, clashes, surrounding, by_chance, alike = counts
    # Separate cases can be near too. But their targets clash, or columns that are shuffled give
    # as many, or they thin out gradually, or they are simply a class that lies far from the rest.
    credible = (clashes <= _RARE * copies) & (by_chance <= _RARE * copies)
    credible[1:] &= ((2 * surrounding <= copies) & (copies >= 3) & (3 * copies <= 2 * alike))[1:]
    found = copies * credible
    return float(_RADII[found.argmax()]) if found.any() else 0.0


def find_subjects(
    table: pd.DataFrame | None, ids: Array | None, tasks: Array
) -> Iterator[tuple[Hashable | None, Array]]:
    """Yield the name and codes of each column of ids that recur. A task may number its own."""
    columns: list[tuple[Any, Any]] = [] if ids is None else [(None, ids)]
    if table is not None:
        columns += [(n, table[n]) for n in table if names_subjects(n, len(table), len(table))]
    for name, cells in columns:
        values = pd.factorize(pd.Series(cells, dtype=object).replace("", None))[0]
        values = np.where(values < 0, values.max() + 1 + np.arange(len(values)), values)
        codes = paired(tasks, values)
        n_units = codes.max() + 1
        if _FEWEST_SUBJECTS * len(np.unique(tasks)) <= n_units < len(codes) and (
            name is None or names_subjects(name, n_units, len(codes))
        ):
            yield name, codes


def paired(first: Array, second: Array) -> Array:
    """Return codes that are equal where both codes are."""
    return ranks_of(first * (second.max() + 1) + second)


def _chains(leaders: Array) -> Array:
    """Follow each row's leader to the end."""
    while (leaders != (further := leaders[leaders])).any():
        leaders = further
    return leaders

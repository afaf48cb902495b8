"""Split training data into folds, and take samples of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array, spans
from mtml.constraints.checks import informative_tasks
from mtml.constraints.problem import Problem


class Fold(NamedTuple):
    """What to fit on, and what is held out of the whole: rows, or indices of constraints."""

    train: Problem
    known: Array
    held_out: Array

    @classmethod
    def of(cls, problem: Problem, known: Array, held_out: Array) -> "Fold":
        """Return the fold that keeps these rows, or these constraints."""
        keep = problem.with_comparisons if problem.labels is None else problem.subset
        return cls(keep(known), known, held_out)


def deal(strata: Array, units: Array | None, n_folds: int, rng: np.random.Generator) -> Array:
    """Return each row's fold, with every stratum spread evenly and every unit kept whole.

    Strata are dealt one after another, so those smaller than the number of folds are welcome.
    """
    units = np.arange(len(strata)) if units is None else units
    _, first, members, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.lexsort((rng.random(len(first)), -sizes, strata[first]))
    return (np.argsort(order) % n_folds)[members]


def make_folds(problem: Problem, n_folds: int, rng: np.random.Generator) -> Iterator[Fold]:
    """Yield the folds that leave something to learn and something to check.

    Copies of a row are left out: one on each side would make any metric look perfect.
    """
    if problem.labels is not None:
        rows = np.flatnonzero(problem.originals)
        strata = problem.classes[rows]
        units = None if problem.units is None else problem.units[rows]
    else:
        anchors = problem.comparisons.anchors
        rows, strata = np.arange(len(anchors)), problem.tasks[anchors]
        units = anchors if problem.units is None else problem.units[anchors]
    assigned = deal(strata, units, n_folds, rng)
    for fold in range(n_folds):
        known, held_out = rows[assigned != fold], rows[assigned == fold]
        if len(known) and len(held_out):
            found = Fold.of(problem, known, held_out)
            if informative_tasks(found.train).any():
                yield found


def sample(problem: Problem, most_rows: int, most_tasks: int, rng: np.random.Generator) -> Problem:
    """Return at most so many rows, or constraints, from at most so many tasks.

    Small tasks stay whole and large ones are cut to the same size.
    """
    if problem.labels is None:
        return problem.with_comparisons(np.sort(rng.permutation(problem.size)[:most_rows]))
    tasks = np.sort(rng.permutation(problem.n_tasks)[:most_tasks])
    sizes = np.sort(np.diff(problem.bounds)[tasks])
    each = int(((most_rows - np.cumsum(sizes) + sizes) / np.arange(len(sizes), 0, -1)).max())
    classes, kept = problem.classes, []
    for rows in np.array(spans(problem.bounds))[tasks]:
        # With more classes than the sample can fill, a few whole classes teach more than singles.
        present = rng.permutation(np.unique(classes[rows]))
        places = np.argsort(present)[np.searchsorted(np.sort(present), classes[rows])]
        priority = places // max(2, each // 4) + rng.random(len(places))
        kept.append(rows.start + np.sort(np.argsort(priority)[:each]))
    return problem.subset(np.concatenate(kept))

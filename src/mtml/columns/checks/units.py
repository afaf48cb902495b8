"""Find the columns that some tasks record in other units."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtml.columns.values import medians
from mtml.compute.arrays import Array, rows_by_code

_FEWEST = 8  # values of a task, to judge by
_LEAST_FACTOR = 2.0  # a kilogram is 2.2 pounds
_CLEAR = 3.0  # deviations within a task
_MOST_TASKS = 200


class Rescaled(NamedTuple):
    """A column, the tasks that differ, and its typical size in them and in the others."""

    column: int
    tasks: Array
    size: float
    usual: float


def find_rescaled(values: Array, tasks: Array) -> Iterator[Rescaled]:
    """Yield the columns whose sizes part the tasks into two camps. An empty cell is NaN.

    Other units move the logarithms of a task's values and keep their spread. A task whose values
    are merely higher has the same spread before the logarithm, and so a smaller one after it.
    """
    judged = [(task, rows) for task, rows in rows_by_code(tasks) if len(rows) >= _FEWEST]
    judged = sorted(judged, key=lambda item: -len(item[1]))[:_MOST_TASKS]
    if len(judged) < 2:
        return
    logs = np.log(np.abs(values.T), out=np.full(values.T.shape, np.nan), where=values.T != 0)
    centres, spreads = np.moveaxis(np.array([_outline(logs[:, rows]) for _, rows in judged]), 0, 2)
    codes = np.array([task for task, _ in judged])
    ends = np.fmax.reduce(centres, axis=1) - np.fmin.reduce(centres, axis=1)
    for column in np.flatnonzero(ends > np.log(_LEAST_FACTOR)).tolist():
        known = np.flatnonzero(~np.isnan(centres[column]))
        order = known[np.argsort(centres[column, known])]
        centre, spread = centres[column, order], spreads[column, order]
        cut = np.diff(centre).argmax() + 1
        gap = centre[cut] - centre[cut - 1]
        within_camps = max(np.ptp(centre[:cut]), np.ptp(centre[cut:]))
        if gap < max(np.log(_LEAST_FACTOR), 2 * within_camps):
            continue
        # The camp that lacks the largest task is the odd one, if they have as many tasks.
        odd, usual = sorted(np.split(order, [cut]), key=lambda camp: (len(camp), -camp.min()))
        narrow, wide = sorted([np.median(spread[:cut]), np.median(spread[cut:])])
        # Small counts have little spread to show, and are not what other units give.
        counts = centre[0] < np.log(10) and not (values[:, column] % 1 > 0).any()
        if not counts and gap > _CLEAR * wide and np.log(wide / narrow) < min(gap / 2, 1):
            size, other = (float(np.exp(np.median(centres[column, c]))) for c in (odd, usual))
            yield Rescaled(column, np.sort(codes[odd]), size, other)


def _outline(logs: Array) -> tuple[Array, Array]:
    """Return each row's median, or NaN if it has too few values, and its robust deviation."""
    ordered = np.sort(logs)
    centres, counts = medians(ordered)
    places = np.rint(np.outer(counts - 1, [0.1, 0.9])).astype(int)
    low, high = np.take_along_axis(ordered, places, axis=1).T
    n_distinct = 1 + np.count_nonzero(np.diff(ordered) > 0, axis=1)
    enough = (counts >= _FEWEST) & (n_distinct >= 5) & (high > low)
    return np.where(enough, centres, np.nan), (high - low) / 2.56

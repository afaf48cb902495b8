"""Choose the rows whose labels would teach a model most.

A label at x lessens the posterior variance at u by cov(x, u)² / (var x + noise). A row's worth is
the sum of that over the candidates u, each counted by how much it is in doubt. So a row is chosen
for the doubtful rows that it speaks for, and an outlier, which speaks for none, is not.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from operator import itemgetter

import numpy as np
from scipy.linalg.blas import dger

from mtml.compute.arrays import Array, thinned
from mtml.predictors.model import NOWHERE, Model
from mtml.predictors.pools import Batch
from mtml.predictors.views import Queries

_TOGETHER = 1000  # candidates whose covariance is held at once
_FOR_EACH = 5  # candidates for each row that is asked for, at least


def most_telling(model: Model, queries: Queries, count: int, n_jobs: int | None) -> Array:
    """Return some of the encoded rows, best first. Those of tasks with no rows at all lead."""
    size = max(_TOGETHER // 2, _FOR_EACH * count)
    helpless = model.homes_of(queries.tasks) == NOWHERE
    doubts = model.predict(queries, _doubts, 1.0, n_jobs)
    others = np.flatnonzero(~helpless)
    rows = np.union1d(others[np.argsort(-doubts[others])[:size]], thinned(others, size))
    best: list[tuple[float, int]] = []
    # One covariance is held at a time, and left once its picks could no longer be among the best.
    for batch in model.batches(queries.take(rows), _TOGETHER):
        found: list[tuple[float, int]] = []
        for pick in islice(_picks(batch, doubts[rows[batch.asked]]), count):
            rival = count - 1 - len(found)  # this many more may lead it, if it is to be kept
            if rival < len(best) and pick[0] <= best[rival][0]:
                break
            found.append(pick)
        best = [*islice(merge(best, found, key=itemgetter(0), reverse=True), count)]
    first = np.flatnonzero(helpless)
    first = first[np.linspace(0, len(first), min(count, len(first)), endpoint=False).astype(int)]
    return np.append(first, rows[[place for _, place in best]])[:count]


def _doubts(model: Model, batch: Batch) -> Array:
    # Where only one class is known, only a row unlike the known ones can bring a second.
    doubts = model.target.doubts(batch)
    return 1 - model.confidence(batch) if doubts is None else doubts


def _picks(batch: Batch, doubts: Array) -> Iterator[tuple[float, int]]:
    """Yield each next best query with its worth, as if the earlier ones had their labels."""
    (C, noise), taken = batch.covariance(), np.zeros(len(doubts), bool)
    least = np.inf
    for _ in doubts:
        totals = C.diagonal().clip(min=0) + noise
        worth = np.where(taken, -1, np.einsum("ij,ij,j->i", C, C, doubts) / totals)
        taken[best := worth.argmax()] = True
        least = min(least, float(worth[best]))  # it must not lead the picks that it counts on
        yield least, int(batch.asked[best])
        C = dger(-1 / totals[best], C[best].copy(), C[best].copy(), a=C.T, overwrite_a=True).T

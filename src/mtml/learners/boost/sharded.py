"""Boosting's problem when its rows stay on Dask workers: checks, coordinates and triplets."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mtml.compute.arrays import Array, spans
from mtml.compute.rows import group_means, squared_norms
from mtml.compute.shards import Shards
from mtml.constraints.checks import informative_tasks, read_task_weights, require_information
from mtml.constraints.problem import Problem
from mtml.constraints.triplets import Triplets, make_triplets
from mtml.core.estimator import option
from mtml.core.inputs import read_features
from mtml.core.sharding import Shard, by_task, rows_as_given
from mtml.core.tasks import encode
from mtml.fitting.checks import warn_uninformative
from mtml.fitting.coordinates import Coordinates, centred_blocks, measure_spreads, shrink_outsized
from mtml.learners.base import Learner
from mtml.solvers.boosting.settings import task_sizes


class ShardedProblem:
    """The tasks of a Dask collection that teach something, as a canonical problem on each shard.

    There, all terms have weight 1. `outline` has the tasks' names and weights, and a row for each.
    """

    def __init__(self, learner: Learner, X: Any, y: Any, tasks: Any) -> None:
        if y is None:
            raise ValueError("MultitaskBoostMetric requires y to be passed, but y is None.")
        shards, names, sizes, bounds = by_task(X, y, tasks, option(learner, "task_column"))
        weights, codes = (
            read_task_weights(option(learner, "task_weight"), names),
            np.arange(len(names)),
        )
        problems = shards.map(_problem, Shards.each(names[own] for own in spans(bounds)))
        masks, sums = zip(*problems.gather(_survey), strict=True)
        informative = np.concatenate(masks)
        if not informative.any():
            problems.pick([0]).gather(require_information)
        outline = Problem.build(np.zeros((len(names), 1)), names, codes, weights, codes)
        warn_uninformative(outline, informative)
        counts = np.array([mask.sum() for mask in masks])
        self.problems = problems.pick(np.flatnonzero(counts)).map(_informative_part)
        self.outline = outline.subset(np.flatnonzero(informative))
        self.bounds = np.cumsum([0, *counts[counts > 0]])  # where each shard's tasks start
        self.n_rows = int(sizes[informative].sum())
        self.names, self.mean = names, np.sum(sums, axis=0) / sizes.sum()  # of all tasks and rows

    def coordinates(self, whiten: bool) -> Coordinates:
        """Return the coordinates, without rows. `whiten` also tames wild cells and units."""
        units: Array | float = 1.0
        if whiten:
            spreads = self.problems.gather(measure_spreads)
            units = shrink_outsized(np.linalg.norm(spreads, axis=0) / len(spreads) ** 0.5)
        squares, scatter, n_residuals = self.problems.total(_spread, whiten, units)
        space = Coordinates.of_sums(squares / self.n_rows, scatter, n_residuals)
        return replace(space, units=units)

    def triplets(
        self, space: Coordinates, clip: bool, dtype: DTypeLike, *counts: Any
    ) -> tuple[Shards[Triplets], float, Array]:
        """Return weighted triplets, their pairs' mean squared distance, and each task's weight."""
        triplets = self.problems.map(_triplets, space, clip, dtype, *counts)
        own_sizes, distances, n_pairs = zip(*triplets.gather(_sizes), strict=True)
        sizes, given = np.concatenate(own_sizes), self.outline.origin_weights
        weights = sizes.mean() / sizes.clip(min=1) if given is None else given[self.outline.origins]
        each = Shards.each(weights[own] for own in spans(self.bounds))
        distance = float(np.average(distances, weights=n_pairs))
        return triplets.map(_weighted, each), distance, sizes * weights


def _triplets(
    problem: Problem, space: Coordinates, clip: bool, dtype: DTypeLike, *counts: Any
) -> Triplets:
    """Return a shard's triplets, on its rows in the coordinates of all shards."""
    X = np.empty((len(problem.rows), problem.X.shape[1]), dtype)
    for rows, block in centred_blocks(problem, clip, space.units):
        X[rows] = space.stretch(block * space.scale, 1)
    return make_triplets(problem, X, *counts)


def _sizes(triplets: Triplets) -> tuple[Array, float, int]:
    return task_sizes(triplets), triplets.pairs.mean_distance(), int(triplets.used.sum())


def _weighted(triplets: Triplets, task_weights: Array) -> Triplets:
    return replace(triplets, weights=task_weights[triplets.pairs.owners])


def _problem(shard: Shard, names: Array) -> Problem:
    with rows_as_given(shard):
        X = read_features(shard.X)
        labels = encode(shard.vectors["y"], "y", len(X))[1]
    codes = shard.vectors["task"] - shard.vectors["task"].min()
    return Problem.build(X, names, codes, np.ones(len(names)), labels)


def _survey(problem: Problem) -> tuple[Array, Array]:
    return informative_tasks(problem), problem.X.sum(axis=0, dtype=float)


def _informative_part(problem: Problem) -> Problem:
    kept = np.flatnonzero(informative_tasks(problem)[problem.tasks])
    return problem.subset(kept).canonical()


def _spread(problem: Problem, whiten: bool, units: Array | float) -> tuple[float, Array, int]:
    X = np.vstack([block for _, block in centred_blocks(problem, whiten, units)])
    squares, classes = float(squared_norms(X).sum()), problem.classes
    X -= group_means(X, classes)[classes]
    residuals = X[problem.originals] if whiten else X[:0]
    return squares, residuals.T @ residuals, len(residuals)

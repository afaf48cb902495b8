"""Decide which rows a comparison uses, and deal them into folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array, Table, ranks_of, rows_by_code
from mtml.constraints.folds import deal, sample
from mtml.constraints.problem import Problem
from mtml.core.inputs import take_rows
from mtml.core.options import COUNT
from mtml.core.text import quote

_FULL_TASK = 30  # rows that give a task its full say, unless most tasks have more


class Split(NamedTuple):
    """The rows that a fit learns from, and those that it is asked about."""

    known: Array
    asked: Array
    as_one_task: bool = False


@dataclass(frozen=True, kw_only=True)
class Study:
    """The rows to score. Every array follows the order of `problem`, which is by task.

    Attributes
    ----------
    problem : Problem
    folds, positions : ndarray
        Each row's fold, and its place among the rows that the user gave.
    X : data frame or matrix
        The rows as the model takes them.
    y, classes : ndarray
        Numbers and no classes, or each row's index into the classes.
    groups : ndarray or None
        Those that the user gave.
    shares_labels : bool
        Whether the model's options let one task's targets speak for another's.
    seed : int
    """

    problem: Problem
    folds: Array
    positions: Array
    X: Table
    y: Array
    classes: Array
    groups: Array | None
    shares_labels: bool
    seed: int

    @property
    def has_classes(self) -> bool:
        """Whether the targets are classes."""
        return len(self.classes) > 0

    @cached_property
    def targets(self) -> Array:
        """One-hot classes, or a column of numbers."""
        y = self.y[:, None]
        return (y == np.arange(len(self.classes))).astype(float) if self.has_classes else y

    @cached_property
    def apart(self) -> bool:
        """Whether one task's targets say nothing of another's, as when they share no class."""
        return not self.shares_labels or self.problem.classes.max() == len(self.classes) - 1

    def codes_of(self, split: Split, rows: Array) -> Array:
        """Return the index of some rows' tasks, as a fit sees them."""
        return np.zeros(len(rows), np.intp) if split.as_one_task else self.problem.tasks[rows]

    def tasks_of(self, split: Split, rows: Array) -> Array:
        """Return the names of some rows' tasks, as a fit sees them."""
        return self.problem.names[self.codes_of(split, rows)]

    def queries(self, split: Split) -> tuple[Table, Array]:
        """Return the rows that a fit is asked about, and their tasks."""
        return take_rows(self.X, split.asked), self.tasks_of(split, split.asked)


def plan(
    problem: Problem, usable: Array, cv: int, max_rows: int | None, rng: np.random.Generator
) -> tuple[Problem, Array, list[str]]:
    """Keep the `usable` tasks that can be split, sample their rows, and deal them.

    Return the rows that are kept, each one's fold, and notes on what was left out.
    """
    notes: list[str] = []
    problem = _keep(problem, usable, "one class or no repeated label", notes)
    if max_rows is not None:
        COUNT.check("max_rows", max_rows)
        if len(problem.rows) > max_rows:
            whole = problem
            problem = sample(problem, max_rows, max(2, max_rows // _FULL_TASK), rng)
            notes.append(
                f"Run on {len(problem.rows):,} of {len(whole.rows):,} rows, from {problem.n_tasks} "
                f"of {whole.n_tasks} tasks. Sharing tends to help less with more rows."
            )
    problem = _keep(problem, _spread(problem, units_of(problem)), "one row or one group", notes)
    folds = deal(problem.classes, problem.units, cv, rng)
    if len(np.unique(folds)) < cv:
        raise ValueError(f"Cannot make cv={cv} folds from {len(np.unique(folds))} rows or groups.")
    # Groups that cross tasks can still put all of a small task in one fold.
    spread = _spread(problem, folds)
    folds = folds[spread[problem.tasks]]
    return _keep(problem, spread, "all rows in one fold", notes), folds, notes


def units_of(problem: Problem) -> Array:
    """Return codes that are equal for rows that are not independent."""
    return np.arange(len(problem.rows)) if problem.units is None else ranks_of(problem.units)


def task_shares(problem: Problem) -> Array:
    """Return each task's share in an overall figure: equal, but less for the smallest tasks."""
    sizes = np.diff(problem.bounds)
    says = np.minimum(sizes, max(_FULL_TASK, np.median(sizes)))
    return says / says.sum()


def _spread(problem: Problem, codes: Array) -> Array:
    return np.array([np.ptp(codes[rows]) > 0 for _, rows in rows_by_code(problem.tasks)])


def _keep(problem: Problem, kept: Array, reason: str, notes: list[str]) -> Problem:
    if kept.all():
        return problem
    notes.append(f"Left out, with {reason}: {quote(problem.names[~kept])}.")
    if kept.sum() < 2:
        raise ValueError(f"compare needs at least two tasks that it can learn. {notes[-1]}")
    return problem.subset(np.flatnonzero(kept[problem.tasks]))

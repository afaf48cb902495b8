"""The rows that a comparison uses, and the fits that answer for them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array, Table, ranks_of
from mtml.constraints.problem import Problem
from mtml.core.inputs import take_rows
from mtml.selection.clock import Clock

_FULL_TASK = 30  # rows that give a task its full say, unless most tasks have more
_RUNS = 6  # of a task's scored rows, in time


class Split(NamedTuple):
    """The rows that a fit learns from, and those that it is asked about."""

    known: Array
    asked: Array
    as_one_task: bool = False


class History(NamedTuple):
    """All the rows that were given, sampled or not, since a naive forecast would have them."""

    clock: Clock
    tasks: Array
    y: Array  # numbers, or codes as in the study
    groups: Array | None


class Scored(NamedTuple):
    """The rows that some fit is asked about, and their places in the study."""

    rows: Array
    problem: Problem
    y: Array


@dataclass(frozen=True, kw_only=True)
class Study:
    """The rows to learn from and to score, in the order of `problem`, which is by task."""

    problem: Problem
    splits: list[Split]  # no row is asked about twice
    is_dealt: bool  # whether they are random folds
    is_sample: bool  # whether the rows were too many to use them all
    positions: Array  # among the rows that the user gave
    X: Table  # as the model takes them
    y: Array  # numbers, or indices into the classes
    classes: Array
    has_order: bool  # whether the order of the classes means something
    groups: Array | None  # those that the user gave
    history: History | None  # if the splits are in time
    shares_labels: bool  # whether the model's options let one task's targets speak for another's
    seed: int

    @property
    def has_classes(self) -> bool:
        """Whether the targets are classes."""
        return len(self.classes) > 0

    @property
    def ordered(self) -> bool:
        """Whether a wrong class can be more or less far off."""
        return self.has_order and len(self.classes) > 2 and not self.apart

    @cached_property
    def targets(self) -> Array:
        """One-hot classes, or a column of numbers."""
        return self.as_targets(self.y)

    @cached_property
    def apart(self) -> bool:
        """Whether one task's targets say nothing of another's, as when they share no class."""
        return not self.shares_labels or self.problem.classes.max() == len(self.classes) - 1

    @cached_property
    def scored(self) -> Scored:
        """The rows that are scored."""
        rows = np.sort(np.concatenate([split.asked for split in self.splits]))
        problem = self.problem.subset(rows)
        if self.history is not None and self.groups is None:
            # Errors that are near in time are alike, so a run of them counts as one.
            by_task = pd.Series(self.history.clock.times[problem.rows]).groupby(problem.tasks)
            runs = (by_task.rank(method="first") - 1) * _RUNS // by_task.transform("size")
            problem = replace(problem, units=_RUNS * problem.tasks + runs.to_numpy(int))
        return Scored(rows, problem, self.y[rows])

    def as_targets(self, y: Array) -> Array:
        """Return classes as one-hot rows, or numbers as a column."""
        y = y[:, None]
        return (y == np.arange(len(self.classes))).astype(float) if self.has_classes else y

    def codes_of(self, split: Split, rows: Array) -> Array:
        """Return the index of some rows' tasks, as a fit sees them."""
        return np.zeros(len(rows), np.intp) if split.as_one_task else self.problem.tasks[rows]

    def tasks_of(self, split: Split, rows: Array) -> Array:
        """Return the names of some rows' tasks, as a fit sees them."""
        return self.problem.names[self.codes_of(split, rows)]

    def queries(self, split: Split) -> tuple[Table, Array]:
        """Return the rows that a fit is asked about, and their tasks."""
        return take_rows(self.X, split.asked), self.tasks_of(split, split.asked)


def units_of(problem: Problem) -> Array:
    """Return codes that are equal for rows that are not independent."""
    return np.arange(len(problem.rows)) if problem.units is None else ranks_of(problem.units)


def task_shares(problem: Problem) -> Array:
    """Return each task's share in an overall figure: equal, but less for the smallest tasks."""
    sizes = np.diff(problem.bounds)
    says = np.minimum(sizes, max(_FULL_TASK, np.median(sizes)))
    return says / says.sum()

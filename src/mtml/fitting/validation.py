"""The one fold loop: fit without some rows, and judge the result on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.clock import now, until
from mtml.compute.jobs import run_jobs
from mtml.constraints.folds import Fold
from mtml.constraints.problem import Problem
from mtml.core.fit import Fit
from mtml.core.form import MetricForm

Solver: TypeAlias = Callable[[Problem], Fit]
# Takes the whole problem, a fold of it, and the forms that were fitted to the fold's tasks.
Judge: TypeAlias = Callable[[Problem, Fold, list[MetricForm]], Any]


class Outcome(NamedTuple):
    """What the judge returned, and the seconds that each fit took."""

    verdict: Any
    seconds: Array


class Trial(NamedTuple):
    """Solvers, quickest first, and the judge of their fits. So many solvers always start."""

    solvers: Sequence[Solver]
    judge: Judge
    at_least: int = 1

    def run(
        self, problem: Problem, folds: Iterable[Fold], n_jobs: int | None = 1, threads: bool = False
    ) -> Iterator[Outcome]:
        """Yield the outcome of each fold, in order. See `run_jobs` for `threads`."""
        jobs = [(fold.known, fold.held_out) for fold in folds]
        return run_jobs(self.on_fold, problem, jobs, n_jobs, threads=threads and problem.is_small)

    def run_until(self, end: float, problem: Problem, folds: Iterable[Fold]) -> Iterator[Outcome]:
        """Yield outcomes until a time on the clock. The first fold drops the slow solvers."""
        trial = self
        for index, (_, known, held_out) in enumerate(folds):
            started = now()
            outcome = trial.on_fold(problem, known, held_out, inf if index else end)
            yield outcome
            trial = self._replace(solvers=self.solvers[: len(outcome.seconds)])
            if 2 * now() - started > end:
                return

    def on_fold(self, problem: Problem, known: Array, held_out: Array, end: float = inf) -> Outcome:
        """Fit to the known rows, and judge on the others."""
        fold, clock = Fold.of(problem, known, held_out), [now()]
        forms: list[MetricForm] = []
        for solver in self.solvers:
            # This one should take as long as the last, or longer.
            if len(forms) >= self.at_least and 2 * clock[-1] - clock[-2] > end:
                break
            with until(end):
                forms.append(solver(fold.train).form)
            clock.append(now())
        return Outcome(self.judge(problem, fold, forms), np.diff(clock))

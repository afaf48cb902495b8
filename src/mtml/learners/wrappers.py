"""The two ends of the sharing scale: a metric per task, and one metric for all."""

from collections.abc import Hashable
from dataclasses import field, replace
from typing import Any

from mtml.compute.clock import deadline, until
from mtml.compute.jobs import run_jobs
from mtml.constraints.problem import Problem
from mtml.constraints.shared_labels import labels_are_shared
from mtml.core.estimator import check_options, option
from mtml.core.fit import Fit, condense
from mtml.core.form import MetricForm
from mtml.core.state import with_options
from mtml.learners.base import Capabilities, Learner, core_of, solve_copy


@with_options
class _Wrapper(Learner):
    """Runs another learner. A task option left at its default is taken from that learner.

    Parameters
    ----------
    learner : mtml learner
    """

    learner: Learner = field(kw_only=False)

    def _core(self) -> Learner:
        if not isinstance(self.learner, Learner):
            raise TypeError(
                f"{type(self).__name__} wraps an mtml learner, such as BoostMetric(); "
                f"got {self.learner!r}."
            )
        return core_of(self.learner)

    def _check_options(self) -> None:
        super()._check_options()
        self._core()
        check_options(self.learner)
        if getattr(self._core(), "warm_start", False):
            raise ValueError(f"{type(self).__name__} fits afresh; set warm_start=False inside it.")

    def _option(self, name: str) -> Any:
        value = getattr(self, name)
        return option(self.learner, name) if value == getattr(Learner, name) else value


@with_options
class PerTask(_Wrapper):
    """Fit a learner to each task alone, sharing nothing.

    The shared metric, for tasks with no data of their own, is the mean of the tasks' metrics.

    Parameters
    ----------
    n_jobs : int, default=None
        The number of tasks to fit at once; -1 uses all cores.

    Attributes
    ----------
    n_iter_ : int
        The most iterations that any task took.
    """

    n_jobs: int | None = None

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        count = problem.n_tasks
        jobs = ((problem.task(task), deadline(), 1 / (count - task)) for task in range(count))
        fits = list(run_jobs(_solve_in_time, self.learner, jobs, self.n_jobs))
        width = getattr(self._core(), "n_components", None)
        return Fit(
            problem.names,
            MetricForm.assemble([fit.form.standalone(0) for fit in fits], width=width),
            {"n_iter_": max(fit.attributes["n_iter_"] for fit in fits)},
            diagnostics=condense([fit.diagnostics for fit in fits], "tasks"),
        )

    def _extend(self, fit: Fit, task: Hashable, problem: Problem | None, descriptor: Any) -> Fit:
        if problem is None:
            return fit.with_task(task, fit.form.shared)
        alone = solve_copy(self.learner, problem)
        metric = self._beside(fit, alone.form.standalone(0), problem)
        return fit.with_task(task, metric, alone.diagnostics)


class Pooled(_Wrapper):
    """Fit one metric to all tasks.

    Where labels are shared, the tasks' rows are mixed. Otherwise the one metric is fitted to
    constraints that each stay within a task.

    Attributes
    ----------
    n_iter_ : int
        The learner's iterations.
    shared_labels_ : bool
        Whether rows of different tasks were compared.
    """

    _can = Capabilities(takes_idle_tasks=True)  # one that says nothing alone may add to the pool

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        setting = self._option("shared_labels")
        shared = problem.labels is not None and labels_are_shared(problem, setting)
        fit = solve_copy(self.learner, problem.pooled(shared))
        form = replace(fit.form, tasks=(fit.form[0],) * problem.n_tasks, shared=fit.form[0])
        attributes = {"n_iter_": fit.attributes["n_iter_"], "shared_labels_": shared}
        return Fit(problem.names, form, attributes, diagnostics=fit.diagnostics)

    def _extend(self, fit: Fit, task: Hashable, problem: Problem | None, descriptor: Any) -> Fit:
        return fit.with_task(task, fit.form.shared)


def _solve_in_time(learner: Learner, problem: Problem, end: float, share: float) -> Fit:
    with until(end, share):
        return solve_copy(learner, problem)

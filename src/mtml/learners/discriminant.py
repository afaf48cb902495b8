"""Multitask linear discriminant analysis."""

import numpy as np

from mtml.compute.arrays import Array, ranks_of, spans
from mtml.compute.clock import out_of_time
from mtml.compute.factors import sum_factors
from mtml.compute.rows import group_means
from mtml.constraints.problem import Problem
from mtml.constraints.shared_labels import labels_are_shared
from mtml.core.fit import Fit
from mtml.core.form import MetricForm, TaskMetric
from mtml.core.state import with_options
from mtml.fitting.coordinates import Coordinates
from mtml.learners.base import Capabilities, Learner
from mtml.solvers.discriminant import between_factor, default_shrinkage, discriminants

_KEPT_ENTRIES = 2**22


@with_options
class MultitaskLDA(Learner):
    """Linear discriminant analysis in which each task borrows the others' scatter matrices.

    It has a closed form, so it is the quickest learner. Where labels are shared, the common
    between-class scatter comes from class means pooled over the centred tasks.

    Parameters
    ----------
    shrinkage : "auto" or float, default="auto"
        How far the within-class scatter is moved towards a sphere, above 0 and up to 1. "auto"
        shrinks more when there are fewer rows a feature.
    share_within : float, default=0.8
        From 0 to 1: how much of a task's within-class scatter is the mean over tasks.
    share_between : float, default=0.7
        The same for its between-class scatter.

    Attributes
    ----------
    n_iter_ : int
        Always 1.
    shared_labels_ : bool
        Whether class means were pooled over tasks.
    """

    _can = Capabilities(method="lda", matrices=(0, 6))

    shrinkage: str | float = "auto"
    share_within: float = 0.8
    share_between: float = 0.7
    n_components: int | None = None

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        shared_labels = labels_are_shared(problem, self.shared_labels)
        attributes = {"n_iter_": 1, "shared_labels_": shared_labels}
        scatters = problem.once("scatters", lambda: _Scatters(problem))
        within, between = scatters.within, scatters.between(shared_labels)
        b, c, n_rows = self.share_within, self.share_between, sum(scatters.counts)
        shrinkage, rank = self.shrinkage, self.n_components

        def solve(W: Array, B: Array, n_rows: float) -> TaskMetric:
            usual = default_shrinkage(len(W), n_rows)
            found = discriminants(W, B, usual if isinstance(shrinkage, str) else shrinkage)
            return TaskMetric(np.ones(0), scatters.space.lift(found[:rank]))

        shared = solve(within, between, n_rows)
        if b == c == 1 or problem.n_tasks == 1:
            form = MetricForm.from_factors([shared.own[:0]] * problem.n_tasks, shared.own, rank)
            return Fit(problem.names, form, attributes)
        metrics = [shared] * problem.n_tasks
        for task, count in enumerate(scatters.counts):
            if out_of_time():
                break
            W, B = scatters.own(task)
            B = np.vstack([np.sqrt(c) * between, np.sqrt(1 - c) * B]) if c else B
            effective = 1 / (b**2 / n_rows + (1 - b**2) / count)
            metrics[task] = solve(b * within + (1 - b) * W, B, effective)
        return Fit(problem.names, MetricForm.assemble(metrics, (), shared, rank), attributes)


class _Scatters:
    """A problem's scatter matrices. They depend on no option, so its discriminants share them."""

    def __init__(self, problem: Problem) -> None:
        assert problem.labels is not None
        self.space = Coordinates.of(problem, np.float32)
        self._tasks, self._groups = spans(problem.bounds), ranks_of(problem.groups)
        self._labels, self._classes = problem.labels, problem.classes
        weights = problem.term_weights(np.arange(len(problem.rows))) * problem.originals
        self._weights = weights / weights.sum()
        self.counts = [int(np.count_nonzero(weights[rows])) for rows in self._tasks]
        size = self.space.X.shape[1]
        self._own: dict[int, tuple[Array, Array]] = {}
        self.within, self._betweens = np.zeros((size, size)), []  # weighted by task
        for task, rows in enumerate(self._tasks):
            within, between = self.own(task)
            share = self._weights[rows].sum()
            self.within += share * within
            self._betweens.append(np.sqrt(share) * between)
            if (task + 1) * size**2 <= _KEPT_ENTRIES:
                self._own[task] = within, between

    def own(self, task: int) -> tuple[Array, Array]:
        """Return a task's within-class scatter, and a factor of its between-class scatter."""
        if task in self._own:
            return self._own[task]
        rows = self._tasks[task]
        X, classes, groups = self.space.X[rows], self._classes[rows], self._groups[rows]
        local, mass = classes - classes.min(), self._weights[rows] / self._weights[rows].sum()
        residuals = (X - group_means(X, local)[local]) * np.sqrt(mass).astype(X.dtype)[:, None]
        between = between_factor(X, local, groups - groups[0], mass)
        return (residuals.T @ residuals).astype(float), between

    def between(self, shared_labels: bool) -> Array:
        """Return a factor of the common between-class scatter."""
        parts = self._betweens
        if shared_labels:
            labels = ranks_of(self._labels)
            parts = [between_factor(self.space.X, labels, self._groups, self._weights)]
        return sum_factors(parts, len(self.within))

"""The contract that every learner keeps, and the functions by which other code runs one."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Tags

from mtml.compute.arrays import Array, Matrix, Table
from mtml.compute.partitions import is_partitioned
from mtml.compute.threads import thread_budget
from mtml.constraints.checks import (
    informative_tasks,
    read_constraints,
    read_descriptors,
    read_task_weights,
    require_information,
)
from mtml.constraints.problem import Comparisons, Problem
from mtml.core.estimator import feature_columns
from mtml.core.fit import Fit
from mtml.core.form import TaskMetric
from mtml.core.inputs import check_order, read_features
from mtml.core.options import TaskWeight, make_generator, set_everywhere
from mtml.core.snapshots import atomic_update
from mtml.core.state import with_options
from mtml.core.tasks import encode, read_tasks, with_name
from mtml.exceptions import IgnoredOptionWarning, warn
from mtml.fitting.blending import adapt, fitted_to_width
from mtml.fitting.checks import require_room, warn_of_mixed_units, warn_uninformative, zero_metrics
from mtml.learners.fitted import FittedMetrics, fit_of

GIVEN_COMPARISONS = "it is for making comparisons from labels, and this fit was given comparisons"


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a learner accepts and needs."""

    method: str | None = None  # its name on the command line
    multitask: bool = True
    sparse: bool = False
    descriptors: bool = False
    comparisons: tuple[str, ...] = ()  # "triplets" and "pairs", if they can stand in for labels
    learns: bool = True
    takes_any_units: bool = False
    takes_idle_tasks: bool = False  # those that teach nothing; otherwise it never sees them
    draws_rows: bool = False  # at random; the others get their rows in a canonical order
    matrices: tuple[int, int] = (0, 0)  # d × d arrays alive at once: per task, and more


@with_options
class Learner(FittedMetrics):
    """Checks its inputs, learns one metric per task, and keeps them.

    A subclass states its capabilities in `_can`, and implements `_solve`. No hook changes the
    learner, so one instance can serve many folds, threads or processes. The options below
    are those that many learners have.

    Parameters
    ----------
    n_targets : int, default=3
        The nearest rows of its own class that each row should stay close to.
    n_impostors : int, default=10
        The nearest rows of other classes that each row should be kept from.
    n_components : int, default=None
        Cut each metric to this rank.
    whiten : bool, default=True
        Learn on rows whitened by their shrunk within-class covariance, with wild cells pulled
        in. False is the published method, on the rows as given. The metric is in X's units.
    task_weight : "balanced" or mapping, default=None
        Multiplies each of a task's loss terms. "balanced" gives all tasks the same total, and
        a task that a mapping leaves out has weight 1.
    shared_labels : "auto" or bool, default="auto"
        Whether a label means the same in every task. Only then may rows of different tasks be
        compared. "auto" tests it on the training rows, where the answer is needed.
    random_state : int, RandomState or Generator, default=None
        Pass an int for the same result on every run.
    verbose : bool or "auto", default=False
        Show progress on standard error. With "auto", a log hears only of long work.

    Attributes
    ----------
    n_iter_ : int
    mean_ : ndarray of shape (n_features,)
        What `transform` subtracts, for every task. Zero after a fit on sparse rows.
    """

    _can: ClassVar[Capabilities] = Capabilities()

    task_column: str | int | None = None
    handle_unknown: str = "error"
    task_weight: TaskWeight = None
    shared_labels: str | bool = "auto"

    def fit(self, X: Table, y: Any = None, *, tasks: Any = None) -> Self:
        """Learn the metrics from class labels.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns)
            `MultitaskBoostMetric` also takes a Dask array or DataFrame.
        y : array-like of shape (n_rows,)
            Labels of any hashable type, each read within its task. Only `Euclidean` needs none.
        tasks : array-like of shape (n_rows,), optional
            Each row's task. Without it or `task_column`, all rows are one task.

        Returns
        -------
        self
        """
        if not is_partitioned(X):
            train(self, X, y, tasks)
            return self
        with self._fitting():
            fit = self._solve_shards(X, y, tasks, _warm_start(self))
            self._keep(replace(fit, diagnostics=zero_metrics(fit.tasks, fit.form)))
        return self

    def fit_constraints(
        self,
        X: Table,
        *,
        tasks: Any = None,
        triplets: Any = None,
        pairs: Any = None,
        similar: Any = None,
    ) -> Self:
        """Learn the metrics from your own comparisons of rows within a task.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,), optional
        triplets : array-like of shape (n_triplets, 3), optional
            Row positions (anchor, near, far): the anchor should be closer to the near row.
        pairs : array-like of shape (n_pairs, 2), optional
            Row positions.
        similar : array-like of bool of shape (n_pairs,), optional
            Whether each pair should be close.

        Returns
        -------
        self
        """
        train(self, X, None, tasks, {"triplets": triplets, "pairs": pairs, "similar": similar})
        return self

    @atomic_update
    def add_task(
        self, X: Table = None, y: Any = None, *, task: Hashable, descriptor: Any = None
    ) -> Self:
        """Learn one more task from what the others share.

        The other tasks' metrics, `mean_` and the width stay the same bit for bit, so indexes
        built with them stay valid. A task that needs more directions than the width keeps them
        for its distances and searches; `transform` gives the strongest, and warns.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns), optional
            The new task's rows, with the columns seen at fit. The task column may be left out.
        y : array-like of shape (n_rows,), optional
            Without labels the task gets the shared metric.
        task : hashable
            Its name.
        descriptor : array-like of shape (n_descriptors,), optional
            Only for a `BayesianMultitaskMetric` that was fitted with `task_descriptors`.

        Returns
        -------
        self
        """
        with self._fitting():
            fit, problem = fit_of(self), None
            names = with_name(fit.tasks, task)
            if X is None and y is not None:
                raise ValueError("add_task got y without X.")
            if descriptor is not None and not capabilities(self).descriptors:
                raise ValueError(
                    f"{type(self).__name__} cannot use a descriptor. Fit BayesianMultitaskMetric "
                    "with task_descriptors."
                )
            if X is not None:
                X = read_features(self._new_rows(X, task))
                self._check_sparse(X)
            if y is not None:
                labels = encode(y, "y", X.shape[0])[1]
                problem = Problem.build(X, names[-1:], 0 * labels, np.ones(1), labels)
                warn_uninformative(problem, informative := informative_tasks(problem))
                problem = problem if informative[0] else None
            with _threads(self, problem):
                self._keep(self._extend(fit, task, problem, descriptor))
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = capabilities(self).learns
        tags.input_tags.sparse = capabilities(self).sparse
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        """Return a metric for each task. `start` is the fit to go on from, in a warm start."""
        raise NotImplementedError

    def _solve_shards(self, X: Any, y: Any, tasks: Any, start: Fit | None) -> Fit:
        """Record the columns of a Dask collection, and return its fit with the rows' mean."""
        raise TypeError(
            f"{type(self).__name__} cannot be fitted on a Dask collection. Use "
            "MultitaskBoostMetric, or call X.compute(), on a sample if need be."
        )

    def _minds_units(self) -> bool:
        """Say whether, with these options, a column in large units would drown the others."""
        return not self._can.takes_any_units

    def _unused(self, problem: Problem) -> dict[str, str]:
        """Return the options that cannot change this fit, each with the reason."""
        from_labels = ("n_targets", "n_impostors", "max_anchors")
        return dict.fromkeys(from_labels if problem.labels is None else (), GIVEN_COMPARISONS)

    def _extend(self, fit: Fit, task: Hashable, problem: Problem | None, descriptor: Any) -> Fit:
        """Return the fit with one more task, given that task's rows if they teach anything."""
        if problem is None or not self._can.learns:
            return fit.with_task(task, fit.form.shared)
        rng = make_generator(getattr(self, "random_state", 0))
        problem = problem if self._can.draws_rows else problem.canonical()
        metric, diagnostics = adapt(fit.form, partial(solve_copy, quiet(self)), problem, rng)
        return fit.with_task(task, self._beside(fit, metric, problem), diagnostics)

    def _beside(self, fit: Fit, metric: TaskMetric, problem: Problem) -> TaskMetric:
        """Return a new task's metric as the fit can hold it. A rank that the user set is kept."""
        is_free = getattr(self._core(), "n_components", None) is None
        return fitted_to_width(fit.form, metric, problem, may_exceed=is_free)

    def _settled(self, fit: Fit, problem: Problem) -> tuple["Learner", Fit | None]:
        """Return a learner and a start, for some training rows, that keep this fit's choices."""
        return quiet(self), None

    def _rescale(self, fit: Fit, factors: Array) -> Fit:
        """Return the fit with each task's squared distances multiplied by its factor."""
        tasks = tuple(task.scaled(f) for task, f in zip(fit.form.tasks, factors, strict=True))
        return replace(fit, form=replace(fit.form, tasks=tasks))

    def _in_units(self, fit: Fit, scales: Array) -> Fit:
        """Return a fit that was made on columns times `scales`, for the columns as given."""
        return replace(fit, form=fit.form.in_units(scales))

    def _core(self) -> "Learner":
        """Return the learner that does the work: itself, unless it is a wrapper."""
        return self

    def _check_sparse(self, X: Matrix) -> None:
        if sparse.issparse(X) and not capabilities(self).sparse:
            raise TypeError(
                f"{type(self._core()).__name__} needs dense rows, but X is sparse. Use "
                "X.toarray() or TruncatedSVD, or MultitaskBoostMetric, which keeps it sparse."
            )


def core_of(learner: Learner) -> Learner:
    """Return the learner itself, or the innermost one if it is a wrapper."""
    return learner._core()


def capabilities(learner: Learner) -> Capabilities:
    """Return what a learner can do. A wrapper has the limits of the learner inside it."""
    core = learner._core()
    if core is learner:
        return learner._can
    idle = learner._can.takes_idle_tasks
    return replace(core._can, multitask=True, learns=True, descriptors=False, takes_idle_tasks=idle)


def quiet(learner: Learner) -> Learner:
    """Return an unfitted copy that shows no progress bar."""
    return set_everywhere(clone(learner), "verbose", False)


def train(
    learner: Learner,
    X: Table,
    y: Any,
    tasks: Any,
    comparisons: dict[str, Any] | None = None,
    applied: tuple[str, ...] = (),
    **extras: Any,
) -> Problem:
    """Fit a learner to a user's inputs, as `read_problem` takes them. Return the problem.

    `applied` names the learner's options that the caller followed to make the comparisons.
    """
    with learner._fitting():
        start = _warm_start(learner)
        problem = read_problem(learner, X, y, tasks, comparisons, **extras)
        can, core = capabilities(learner), learner._core()
        name = type(core).__name__
        require_room(problem, name, can.matrices, problem.n_tasks if core is learner else 1)
        if core._minds_units():
            warn_of_mixed_units(problem, name, feature_columns(learner))
        warn_of_unused_options(core, problem, applied)
        fit, X = solve(learner, problem, start), problem.X
        if can.learns and problem.descriptors is None:
            warn_uninformative(problem, informative_tasks(problem))
        mean = np.zeros(X.shape[1]) if sparse.issparse(X) else X.mean(axis=0, dtype=float)
        diagnostics = fit.diagnostics + zero_metrics(fit.tasks, fit.form)
        learner._keep(replace(fit, mean=mean, diagnostics=diagnostics))
    return problem


def _warm_start(learner: Learner) -> Fit | None:
    return vars(learner).get("_fit") if getattr(learner, "warm_start", False) else None


def solve(learner: Learner, problem: Problem, start: Fit | None = None) -> Fit:
    """Return what a learner finds for a problem. It issues no warning, and changes nothing."""
    can, given = capabilities(learner), problem
    if not can.takes_idle_tasks and not (informative := require_information(problem)).all():
        problem = problem.subset(np.flatnonzero(informative[problem.tasks]))
    with _threads(learner, problem):
        ordered = problem.canonical() if can.learns and not can.draws_rows else problem
        fit = learner._solve(ordered, start)
    return fit if problem is given else fit.for_tasks(given.names)


def _threads(learner: Learner, problem: Problem | None) -> AbstractContextManager[None]:
    """Return a fit's budget. Methods that work on d × d matrices gain from BLAS's own threads."""
    entries = problem.X.size if problem is not None and any(learner._can.matrices) else 0
    return thread_budget(getattr(learner, "n_jobs", None), blas_entries=entries)


def solve_copy(learner: Learner, problem: Problem) -> Fit:
    """Solve with a copy of the learner's generator, so that no job depends on an earlier one."""
    return replace(solve(clone(learner), problem), memory=None)


def solve_again(learner: Learner, problem: Problem) -> Fit:
    """Refit to part of a fitted learner's rows, keeping any choices that its fit made."""
    settled, start = learner._settled(learner._fit, problem)
    return solve(settled, problem, start)


def rescale(learner: Learner, factors: Array) -> None:
    """Multiply the squared distances of each task of a fitted learner by a factor."""
    learner._keep(learner._rescale(learner._fit, factors))


def fit_in_units(learner: Learner, scales: Array) -> Fit:
    """Return the fit of a learner that saw columns times `scales`, for the columns as given."""
    return learner._in_units(learner._fit, scales)


def read_problem(
    learner: Learner,
    X: Table,
    y: Any,
    tasks: Any,
    comparisons: dict[str, Any] | None = None,
    *,
    groups: Any = None,
    descriptors: Any = None,
) -> Problem:
    """Check rows with their labels, or the arguments of `fit_constraints`; record the columns."""
    learner._check_options()
    can, name, core = capabilities(learner), type(learner).__name__, learner._core()
    check_order(X, y=y, tasks=tasks, groups=groups)
    X, tasks = learner._split_tasks(X, tasks, reset=True)
    X = read_features(X)
    learner._check_sparse(X)
    names, codes = read_tasks(tasks, X.shape[0])
    if len(names) > 1 and not can.multitask:
        raise ValueError(
            f"{name} learns one task, but got {len(names)}. Use PerTask({name}()) for "
            f"a metric per task, or Pooled({name}()) for one metric for all."
        )
    if (rank := getattr(core, "n_components", None) or 0) > X.shape[1]:
        raise ValueError(f"n_components={rank} exceeds the {X.shape[1]} feature(s) of X.")
    if descriptors is not None and not can.descriptors:
        raise ValueError("Only BayesianMultitaskMetric can use task_descriptors.")
    weights = read_task_weights(learner._option("task_weight"), names)
    target: Array | Comparisons
    if comparisons:
        target = read_constraints(codes, names, **comparisons)
        for kind in ("pairs", "triplets"):
            if getattr(target, kind) is not None and kind not in can.comparisons:
                usable = " or ".join((*can.comparisons, "labels"))
                raise ValueError(
                    f"{type(core).__name__} cannot learn from {kind}; give it {usable}."
                )
    elif y is None and can.learns:
        raise ValueError(
            f"{name} requires y to be passed, but the target y is None. Without labels, use "
            "fit_constraints."
        )
    else:
        target = 0 * codes if y is None else encode(y, "y", len(codes))[1]
    units = None if groups is None else encode(groups, "groups", len(codes))[1]
    described = None if descriptors is None else read_descriptors(descriptors, names)
    return Problem.build(X, names, codes, weights, target, units, described)


def warn_of_unused_options(
    learner: Learner, problem: Problem, applied: tuple[str, ...] = ()
) -> None:
    """Warn of each option that is not at its default, and cannot change the fit."""
    options = signature(type(learner)).parameters
    for name, reason in learner._unused(problem).items():
        if name in applied or name not in options:
            continue
        if (value := getattr(learner, name)) != options[name].default:
            message = f"{type(learner).__name__} ignores {name}={value!r}: {reason}."
            warn(message, IgnoredOptionWarning)

"""Boosted metric learning, for many tasks and for one."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from mtml.compute.arrays import Array
from mtml.compute.memory import require_memory
from mtml.constraints.problem import Problem
from mtml.constraints.triplets import make_triplets
from mtml.core.estimator import feature_columns
from mtml.core.fit import Diagnostic, Fit
from mtml.core.form import MetricForm
from mtml.core.options import Seed, make_generator
from mtml.core.sharding import empty_like
from mtml.core.state import with_options
from mtml.fitting.checks import warn_of_mixed_units
from mtml.fitting.coordinates import Coordinates, measure_spreads, shrink_outsized
from mtml.fitting.progress import progress
from mtml.learners.base import Capabilities, Learner, warn_of_unused_options
from mtml.learners.boost.sharded import ShardedProblem
from mtml.learners.dense import require_full_rank
from mtml.learners.penalties import Penalties
from mtml.solvers.boosting import settings
from mtml.solvers.boosting.ensembles import Corrective, Factors, LowRank, Stagewise
from mtml.solvers.boosting.loss import ExponentialLoss
from mtml.solvers.boosting.sharded import ShardedBooster
from mtml.solvers.boosting.solver import Booster, LocalBooster, boost
from mtml.solvers.descent import Stop

_ANCHORS, _ANCHORS_PER_TASK = 250_000, (5000, 25_000)


@with_options
class _Boosting(Learner):
    """What the two boosting learners share: all but their penalties.

    Parameters
    ----------
    max_anchors : "auto", int or None, default="auto"
        The most rows of a task that get triplets; their neighbours come from all its rows. "auto"
        is 25,000, falling to 5,000 with 50 tasks, or all rows with a numeric penalty. With all,
        time is quadratic in a task's rows.
    max_iter : int, default=None
        The most rank-one updates. By default `80 + 20 * n_tasks`, and at least 500 with a
        numeric penalty or `corrective`. In the stagewise form it also regularises.
    tol : float, default=1e-3
        Stop once no direction gains more than `1 + tol` times its cost.
    n_components : int, default=None
        Keep every metric at this rank throughout the fit.
    retraction : {"truncate", "sromu"}, default="truncate"
        How a step keeps the rank k: the best approximation, in O(dk²), or the paper's
        second-order update, in O(dk). It needs `n_components`.
    greedy : bool, default=False
        Make every update along the one strongest direction of all blocks, in float64, at any
        size. With numeric penalties this is the paper's Algorithm 1. Otherwise one approximate
        search gives several updates, which is many times faster.
    corrective : bool, default=False
        Re-solve for all weights after each round. This reaches the optimum, which the stagewise
        form may not, and stores each direction's distance for every constrained pair.
    warm_start : bool, default=False
        Add up to `max_iter` updates to the last fit.

    Attributes
    ----------
    n_iter_ : int
        The number of rank-one updates.
    objective_history_ : ndarray of shape (n_updates,)
        The objective F after each update.
    stop_reason_ : {"converged", "max_iter", "unbounded", "stalled"}
        "converged" means that no direction would help by more than `tol` or, with automatic
        penalties, that a round gained under a tenth of it.
        "unbounded" means that the triplets are separable at this penalty, so F has no minimum;
        the metric is still finite and usable. "stalled" means that no step could change F,
        because of the rank limit or of rounding.
    duality_gap_ : float or None
        With `corrective`, a bound on how far F is above its minimum.
    """

    n_targets: int = 3
    n_impostors: int = 10
    max_anchors: str | int | None = "auto"
    max_iter: int | None = None
    tol: float = 1e-3
    n_components: int | None = None
    retraction: str = "truncate"
    greedy: bool = False
    corrective: bool = False
    warm_start: bool = False
    random_state: Seed = None
    verbose: bool | str = False

    def _penalties(self, names: Array) -> Penalties:
        raise NotImplementedError

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        if self.corrective and self.n_components is not None:
            raise ValueError(
                f"corrective=True cannot be used with n_components={self.n_components}: "
                "a low-rank metric keeps no separate weights to correct."
            )
        penalties = self._penalties(problem.names)
        automatic = penalties.are_automatic
        small = settings.is_small(len(problem.rows), problem.X.shape[1])
        dtype = np.float64 if small or self.greedy or self.corrective else np.float32
        if automatic and not sparse.issparse(problem.X):
            # Whitening shrinks towards a sphere, whose radius one outsized column would set.
            units = shrink_outsized(measure_spreads(problem))
            space = Coordinates.of(problem, dtype, units=units).whitened(problem)
        else:
            space = Coordinates.of(problem, dtype, clip=False)
        anchors = self._anchors(problem.n_tasks, automatic)
        triplets = make_triplets(problem, space.X, self.n_targets, self.n_impostors, anchors)
        distance, sizes = triplets.pairs.mean_distance(), settings.task_sizes(triplets)
        costs = _costs(penalties, space, settings.automatic_costs(distance, sizes))
        schedule = self._schedule(problem.n_tasks, automatic, small)
        if self.corrective:
            table = 8 * triplets.pairs.others.size * min(schedule.max_iter, 4 * space.X.shape[1])
            require_memory(table, "corrective=True", "Lower max_anchors, or use corrective=False.")
        blocks = self._blocks(start, problem.names, problem.X.shape[1], space, costs)
        loss, rng = ExponentialLoss(triplets), make_generator(self.random_state)
        ensemble: Stagewise | LowRank
        if self.n_components is None:
            ensemble = (Corrective if self.corrective else Stagewise)(loss, costs, blocks)
        else:
            ensemble = LowRank(loss, costs, blocks, self.n_components, self.retraction)
        return self._boost(LocalBooster(ensemble, schedule, rng), problem.names, space)

    def _minds_units(self) -> bool:
        given = [value for name, value in self.get_params().items() if name.startswith("lambda_")]
        return any(value not in ("auto", np.inf) for value in given)

    def _unused(self, problem: Problem) -> dict[str, str]:
        unused = super()._unused(problem)
        if self.n_components is None:
            unused["retraction"] = "it keeps a rank, and n_components is None"
        return unused

    def _anchors(self, n_tasks: int, automatic: bool) -> int | None:
        usual = int(np.clip(_ANCHORS / n_tasks, *_ANCHORS_PER_TASK)) if automatic else None
        return usual if isinstance(self.max_anchors, str) else self.max_anchors

    def _boost(self, booster: Booster, names: Array, space: Coordinates) -> Fit:
        with progress("Boosting", booster.schedule.max_iter, self.verbose) as tick:
            result = boost(booster, tick)
        diagnostics: tuple[Diagnostic, ...] = ()
        if self.corrective and result.stop is Stop.MAX_ITER:
            message = (
                f"Corrective boosting did not converge: it used all {len(result.history)} updates "
                f"before reaching tol={self.tol}; the duality gap is {result.gap:.3g}. Raise "
                "max_iter or tol."
            )
            diagnostics = (Diagnostic(message, ConvergenceWarning),)
        attributes = {
            "n_iter_": len(result.history),
            "objective_history_": result.history,
            "stop_reason_": result.stop.value,
            "duality_gap_": result.gap,
        }
        shared, *own = map(space.lift, result.factors)
        form = MetricForm.from_factors(own, shared, self.n_components)
        shape = tuple(names), form.n_features, self.n_components
        return Fit(names, form, attributes, shape, diagnostics=diagnostics)

    def _forget(self, fit: Fit, code: int) -> Fit:
        if fit.memory is None:
            return fit.without_task(code)
        names, *sizes = fit.memory  # of the fit: tasks that were added later come after these
        return replace(fit.without_task(code), memory=(names[:code] + names[code + 1 :], *sizes))

    def _schedule(self, n_tasks: int, automatic: bool, small: bool) -> settings.Schedule:
        damped = automatic and not self.corrective
        return settings.make_schedule(n_tasks, self.max_iter, self.tol, damped, self.greedy, small)

    def _blocks(
        self, start: Fit | None, names: Array, n_features: int, space: Coordinates, costs: Array
    ) -> Factors:
        """Return the blocks to go on from, in working coordinates. Afresh, they are empty."""
        if start is None:
            return [np.zeros((0, space.X.shape[1]))] * len(costs)
        if start.memory != (tuple(names), n_features, self.n_components):
            raise ValueError(
                "warm_start=True needs the tasks, the number of features and n_components of "
                "the last fit. Set warm_start=False to start afresh."
            )
        form = start.for_tasks(names).form
        shared = form.bases[0] if form.bases else form.shared.own[:0]
        blocks = [space.lower(factor) for factor in (shared, *(task.own for task in form.tasks))]
        if self.n_components is not None:  # a task's factor holds both parts
            return blocks
        return [b if cost < np.inf else b[:0] for b, cost in zip(blocks, costs, strict=True)]


def _costs(penalties: Penalties, space: Coordinates, automatic: Array) -> Array:
    """Return each block's cost. With one task both see the same triplets, so the dearer is out."""
    n_tasks = len(automatic) - 1
    costs = penalties.working(space.scale**2 * np.array([n_tasks] + [1] * n_tasks), automatic)
    return np.array([costs.min(), np.inf]) if n_tasks == 1 else costs


@with_options
class MultitaskBoostMetric(_Boosting):
    """Multitask boosted metric learning (mt-BML; Wang et al., 2019).

    Task t's metric is H_0 + H_t, a shared part plus its own. Both grow by rank-one updates that
    lower, over all tasks' triplets c,

        F = log Σ_c exp(−margin_c) + T·lambda_shared·tr H_0 + Σ_t lambda_task·tr H_t.

    Unless a penalty is finite, traces are taken after whitening by the shrunk within-class
    covariance, and steps are damped. The result then does not depend on X's scale or offset,
    and dense columns in far larger units than the rest are first brought down to them.

    `fit` also takes a Dask array or DataFrame, whose rows then stay on the workers. That rules
    out `greedy`, `corrective` and `n_components`.

    Parameters
    ----------
    lambda_shared : "auto" or float, default="auto"
        The penalty on the shared part, in X's units. Above `lambda_task`, nothing is shared;
        `inf` says so beside "auto" too.
    lambda_task : "auto", float or mapping, default="auto"
        The penalty on each task's own part; a mapping gives one per task, and `inf` leaves a task
        the shared part alone. Beside a finite number, "auto" makes this 5 times `lambda_shared`.

    Examples
    --------
    >>> import mtml
    >>> X, y, tasks = mtml.datasets.make_tasks(random_state=0)
    >>> metric = mtml.MultitaskBoostMetric(n_components=2).fit(X, y, tasks=tasks)
    >>> metric.transform(X, tasks=tasks).shape
    (120, 2)
    """

    _can = Capabilities(method="boost", sparse=True, comparisons=("triplets",))

    lambda_shared: str | float = "auto"
    lambda_task: str | float | Mapping[Hashable, float] = "auto"

    def _parts(self, fit: Fit, code: int) -> tuple[Array, Array]:
        require_full_rank(self.n_components)
        form, (weights, own, _) = fit.form, fit.form[code]
        if not form.bases:  # H_0 is zero, and a task with no data has the mean of the others
            return own[:0], own
        return np.sqrt(weights[0]) * form.bases[0][: None if weights[0] else 0], own

    def _solve_shards(self, X: Any, y: Any, tasks: Any, start: Fit | None) -> Fit:
        for name, usual in (("greedy", False), ("corrective", False), ("n_components", None)):
            if (value := getattr(self, name)) != usual:
                raise ValueError(
                    f"{name}={value} cannot be used with a Dask collection: only the default "
                    f"stagewise form runs on shards. Set {name}={usual}, or fit a sample in memory."
                )
        self._record_columns(empty_like(X), reset=True)
        data = ShardedProblem(self, X, y, tasks)
        outline, bounds, names, mean = data.outline, data.bounds, data.names, data.mean
        warn_of_unused_options(self, outline)
        penalties, small = self._penalties(outline.names), settings.is_small(data.n_rows, len(mean))
        automatic, dtype = penalties.are_automatic, np.float64 if small else np.float32
        if not automatic:  # it looks at a sample, so one shard will do
            first = data.problems.pick([0])
            first.gather(warn_of_mixed_units, type(self).__name__, feature_columns(self))
        space = data.coordinates(whiten=automatic)
        counts = self.n_targets, self.n_impostors, self._anchors(outline.n_tasks, automatic)
        triplets, distance, sizes = data.triplets(space, automatic, dtype, *counts)
        del data  # so that the workers let go of the rows as given
        costs = _costs(penalties, space, settings.automatic_costs(distance, sizes))
        schedule = self._schedule(outline.n_tasks, automatic, small)
        blocks = self._blocks(start, outline.names, len(mean), space, costs)
        rng = make_generator(self.random_state)
        booster = ShardedBooster(triplets, bounds, dtype, costs, blocks, schedule, rng)
        del triplets
        return replace(self._boost(booster, outline.names, space).for_tasks(names), mean=mean)

    def _penalties(self, names: Array) -> Penalties:
        return Penalties.read(self.lambda_shared, self.lambda_task, settings.TASK_COSTS, names)


@with_options
class BoostMetric(_Boosting):
    """Boosted metric learning for one task (Shen et al., 2009).

    It lowers F = log Σ_c exp(−margin_c) + lambda_trace·tr M with the solver of
    `MultitaskBoostMetric`. For several tasks, wrap it in `PerTask` or `Pooled`.

    Parameters
    ----------
    lambda_trace : "auto" or float, default="auto"
        The penalty, in X's units. "auto" sets it from the data, whitens, and damps the steps.
    """

    _can = Capabilities(multitask=False, sparse=True, comparisons=("triplets",))

    lambda_trace: str | float = "auto"

    def _penalties(self, names: Array) -> Penalties:
        return Penalties.read(self.lambda_trace, self.lambda_trace, 1)

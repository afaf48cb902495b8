"""LMNN, and its two multitask forms."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.factors import principal_axes
from mtml.constraints.checks import informative_tasks
from mtml.constraints.impostors import LargeMarginLoss
from mtml.constraints.problem import Problem
from mtml.constraints.sampling import stratified_rows
from mtml.constraints.triplets import nearest_by_label
from mtml.core.fit import Diagnostic, Fit
from mtml.core.state import with_options
from mtml.exceptions import ZeroMetricWarning
from mtml.fitting.coordinates import Coordinates
from mtml.fitting.progress import progress
from mtml.learners.base import Capabilities
from mtml.learners.dense import DENSE, DenseLearner, precision
from mtml.learners.penalties import Penalties
from mtml.solvers.descent import Solution, Tick
from mtml.solvers.frobenius import FrobeniusPenalty
from mtml.solvers.large_margin import solve_gpml, solve_lmnn, solve_multitask_lmnn

_START_DISTANCE = 4.0  # the mean squared length of a constrained pair under the starting metric
_OWN_RATIO = 3.0
_ANCHORS, _ANCHORS_PER_TASK = 10_000, (1000, 2500)
_UNMOVED = Diagnostic(
    "The penalties outweigh the data, so every metric stayed Euclidean. Lower them, or scale X up. "
    "To turn one part off, make its penalty inf: beside a finite one, 'auto' is in proportion.",
    ZeroMetricWarning,
)


@with_options
class _LargeMargin(DenseLearner):
    """A learner with LMNN's loss.

    Parameters
    ----------
    n_impostors : int, default=50
        The most rows of other classes that a search finds inside one row's margin. The loss
        is exactly LMNN's if no row has more.
    """

    n_targets: int = 3
    n_impostors: int = 50


@with_options
class LMNN(_LargeMargin):
    """Large margin nearest neighbour (Weinberger and Saul, 2009), for one task.

    It minimises ½ Σ d²(i, j) + ½ Σ [1 − d²(i, k) + d²(i, j)]₊, where j runs over row i's nearest
    rows of its own class, by Euclidean distance, and k over all rows of other classes. For
    several tasks, wrap it in `PerTask` or `Pooled`.

    Parameters
    ----------
    max_iter : int, default=1000
    tol : float, default=2e-2
        Stop once five iterations, and a search for impostors, change the objective by less than
        this share of it (plus a tenth of its first value).
    n_components : int, default=None
        The rank of the metric throughout the fit.
    """

    _can = Capabilities(multitask=False, matrices=DENSE)

    max_iter: int = 1000
    tol: float = 2e-2

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        space = Coordinates.of(problem, precision(self, problem))
        targets, _ = nearest_by_label(problem, space.X, self.n_targets, 1)
        space = space.whitened(problem)  # the optimum is the same, and is reached sooner
        loss = LargeMarginLoss(problem, space.X, self.n_targets, self.n_impostors, targets)
        axes = principal_axes(space.X, self.n_components or space.X.shape[1])
        factor = np.sqrt(_START_DISTANCE / loss.mean_distance) * axes
        with progress("Solving", self.max_iter, self.verbose) as tick:
            found = solve_lmnn(loss, factor, self.tol, self.max_iter, tick)
        return self._result(problem, found, space)


@with_options
class _NearIdentity(_LargeMargin):
    """LMNN's loss in several tasks, with a shared metric that is held near the identity.

    Parameters
    ----------
    lambda_shared, lambda_task : "auto" or float, default="auto"
        The paper's γ_0 and γ, in X's units. If both are "auto", they are set from the data, after
        whitening. Beside a finite number, "auto" makes `lambda_task` 3 times `lambda_shared`.
        An infinite `lambda_shared` keeps the tasks apart, and an infinite `lambda_task` pools them.
    """

    _strength: ClassVar[float]  # the automatic shared penalty, times the number of dimensions

    lambda_shared: str | float = "auto"
    lambda_task: str | float = "auto"
    max_iter: int

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        penalties = Penalties.read(self.lambda_shared, self.lambda_task, _OWN_RATIO)
        automatic = penalties.are_automatic
        space = Coordinates.prepared(problem, precision(self, problem), whiten=automatic)
        kept, size = self._anchors(problem, automatic), space.X.shape[1]
        part, usual = problem.subset(kept), self._strength / size
        loss = LargeMarginLoss(part, space.X[kept], self.n_targets, self.n_impostors)
        centre = _START_DISTANCE / loss.mean_distance if automatic else space.scale**-2
        shared, own = penalties.working(1, [usual, _OWN_RATIO * usual]).tolist()
        with progress("Solving", self.max_iter, self.verbose) as tick:
            found = self._minimize(loss, shared, own, centre, tick)
        fit = self._result(problem, found, space)
        has_moved = automatic or np.abs(found.matrices / centre - np.eye(size)).max() > 1e-3
        return fit if has_moved else replace(fit, diagnostics=(_UNMOVED,))

    def _anchors(self, problem: Problem, automatic: bool) -> Array:
        """Return the rows that the loss is taken over."""
        return np.arange(problem.size)

    def _minimize(
        self, loss: LargeMarginLoss, shared: float, own: float, centre: float, tick: Tick
    ) -> Solution:
        """Solve in working coordinates, where the identity is `centre`·I."""
        raise NotImplementedError


@with_options
class MultitaskLMNN(_NearIdentity):
    """Multitask LMNN (Parameswaran and Weinberger, 2010).

    With H_0 and H_t positive semidefinite, it minimises

        lambda_shared·‖H_0 − I‖² + Σ_t [lambda_task·‖H_t‖² + LMNN_t(H_0 + H_t)].

    Parameters
    ----------
    max_anchors : "auto", int or None, default="auto"
        The most rows of a task that get triplets. A larger task is sampled by class, and targets
        and impostors come from the same sample. "auto" is 2,500, falling to 1,000 with 10 tasks,
        or all rows with a numeric penalty. With all, time is quadratic in a task's rows.
    max_iter : int, default=2000
    tol : float, default=1e-2
        Stop once the duality gap is at most this share of the objective.
    """

    _can = Capabilities(method="lmnn", matrices=DENSE)
    _is_additive = True
    _strength = 800.0

    max_anchors: str | int | None = "auto"
    max_iter: int = 2000
    tol: float = 1e-2

    def _minimize(
        self, loss: LargeMarginLoss, shared: float, own: float, centre: float, tick: Tick
    ) -> Solution:
        penalty = FrobeniusPenalty(shared / centre**2, own / centre**2, centre)
        return solve_multitask_lmnn(loss, penalty, self.tol, self.max_iter, tick)

    def _anchors(self, problem: Problem, automatic: bool) -> Array:
        usual = int(np.clip(_ANCHORS / problem.n_tasks, *_ANCHORS_PER_TASK)) if automatic else None
        most = usual if isinstance(self.max_anchors, str) else self.max_anchors
        # Rows are in a canonical order, so a fixed seed makes the sample depend on them alone.
        kept = stratified_rows(problem, most or problem.size, np.random.default_rng(0))
        if not informative_tasks(problem.subset(kept)).any():
            raise ValueError(
                f"max_anchors={most} leaves no task two classes and a repeated label. Raise it."
            )
        return kept


@with_options
class MultitaskGPML(_NearIdentity):
    """Geometry preserving multitask metric learning (Yang, Huang and Liu, 2013).

    With D the von Neumann divergence and B the shared metric, it minimises

        lambda_shared·D(I, B) + Σ_t [lambda_task·D(A_t, B) + LMNN_t(A_t)].

    Parameters
    ----------
    max_iter : int, default=50
        The number of subgradient steps. The best iterate is kept.
    """

    _most: ClassVar = {"max_iter": 10**7}

    _can = Capabilities(method="gpml", matrices=DENSE)
    _strength = 100.0

    max_iter: int = 50

    def _minimize(
        self, loss: LargeMarginLoss, shared: float, own: float, centre: float, tick: Tick
    ) -> Solution:
        return solve_gpml(loss, shared / centre, own / centre, centre, self.max_iter, tick)

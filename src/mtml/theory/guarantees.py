"""The performance gap of a data set, and a report of what the bounds say about it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
from sklearn.base import clone

from mtml.compute.arrays import Array, Table, blocks, spans
from mtml.compute.rows import squared_distances
from mtml.compute.threads import threads_for
from mtml.constraints.checks import informative_tasks
from mtml.core.options import LEVEL, POSITIVE
from mtml.core.text import format_table, quote
from mtml.exceptions import warn
from mtml.learners.base import read_problem
from mtml.learners.dense import unconverged
from mtml.learners.hinge import PAIRS_PER_ROW, MultitaskHingeMetric, hinge_objective
from mtml.solvers.frobenius import FrobeniusPenalty, solve_dual
from mtml.theory.bounds import flexibility, generalization_bound, norm_bound, stability


@dataclass(frozen=True, kw_only=True)
class PerformanceGap:
    """How much worse one pooled metric fits the tasks than separate ones do.

    Small means that the tasks are alike. It is positive even for identical tasks, since separate
    learning has the weaker penalty λ̃ = λ_0·λ/(λ_0 + λ).

    Parameters
    ----------
    total : float
        The pooled objective less the sum of the separate ones.
    per_task : dict
        Each task's part of it.
    error : float
        The solver's bound on the error of `total`.
    """

    total: float
    per_task: dict[Hashable, float]
    error: float


def performance_gap(
    learner: MultitaskHingeMetric, X: Table, y: Any = None, *, tasks: Any = None, **constraints: Any
) -> PerformanceGap:
    """Solve the pooled and the separate problems of a learner, and compare their objectives.

    Parameters
    ----------
    learner : MultitaskHingeMetric
        Gives the loss, the penalties and the solver's settings. It need not be fitted.
    X, y, tasks
        As for `fit`.
    constraints : triplets=, pairs=, similar=
        In place of `y`, as for `fit_constraints`.

    Returns
    -------
    PerformanceGap
    """
    return _Analysis(learner, X, y, tasks, constraints).gap()[0]


class _Analysis:
    """A learner's problem on one data set, with the solves that the theory needs."""

    def __init__(
        self, learner: Any, X: Table, y: Any, tasks: Any, constraints: dict[str, Any]
    ) -> None:
        if not isinstance(learner, MultitaskHingeMetric):
            raise TypeError(
                f"The theory covers MultitaskHingeMetric only, not {type(learner).__name__}: "
                "its proofs need a convex loss with Frobenius penalties."
            )
        if learner.task_weight not in (None, "balanced") or learner.n_components is not None:
            raise ValueError("The theory does not cover a task_weight mapping or n_components.")
        if learner.lambda_shared == learner.lambda_task == inf:
            raise ValueError("With both penalties infinite, nothing is learned. Make one finite.")
        self.learner = clone(learner)
        self.problem = read_problem(self.learner, X, y, tasks, constraints)
        if not (informative := informative_tasks(self.problem)).all():
            idle = quote(self.problem.names[~informative])
            raise ValueError(f"Task {idle} has nothing to learn from.")
        self.objective = hinge_objective(self.learner, self.problem.canonical())

    def solve(self, penalty: FrobeniusPenalty) -> tuple[Array, Array, float]:
        """Return each task's mean loss and matrix norm at the optimum, and the duality gap."""
        hinges, learner = self.objective.hinges, self.learner
        with threads_for(self.problem.X.size):
            found, _ = solve_dual(hinges, penalty, learner.tol, learner.max_iter)
        for diagnostic in unconverged(learner, found.stop, found.n_iter):
            warn(*diagnostic)
        return hinges.losses(found.matrices), np.linalg.norm(found.matrices, axis=(1, 2)), found.gap

    def gap(self) -> tuple[PerformanceGap, Array]:
        """Return the gap, and the norms of the separate metrics in working coordinates."""
        shared = self.objective.lambda_shared
        alone = 1 / flexibility(1, shared, self.objective.lambda_task)
        pooled, pooled_norms, first = self.solve(replace(self.objective.penalty, own=inf))
        if shared < inf:  # otherwise the pooled metric is zero, and costs nothing
            pooled += shared * pooled_norms**2
        losses, norms, second = self.solve(FrobeniusPenalty(inf, alone))
        parts = pooled - losses - alone * norms**2
        per_task = dict(zip(self.problem.names.tolist(), parts.tolist(), strict=True))
        total = max(float(parts.sum()), 0.0)
        return PerformanceGap(total=total, per_task=per_task, error=float(first + second)), norms


@dataclass(frozen=True, kw_only=True)
class Report:
    """What the theory says about one data set. Print it.

    Parameters
    ----------
    gap : PerformanceGap
    per_task : dict
        For each task: "rows", "training loss", "gap", "norm" and "norm bound". Where stability
        is covered, also "stability", the "bound" on expected less training loss, and an
        "estimate" of it that takes the norm bound from this sample.
    loss_bound : float or None
        The largest possible loss. A bound above it is vacuous.
    rigorous : bool
        Whether "bound" is a guarantee. If not, `notes` says why.
    notes : list of str
    """

    gap: PerformanceGap
    per_task: dict[Any, dict[str, float]]
    loss_bound: float | None
    rigorous: bool
    notes: list[str]

    def __str__(self) -> str:
        rows = [["task", *next(iter(self.per_task.values()))]]
        rows += [
            [str(task), *(f"{v:.3g}" for v in row.values())] for task, row in self.per_task.items()
        ]
        gap = (
            f"Performance gap: {self.gap.total:.3g} (to within {self.gap.error:.1g}). The smaller "
            "it is, the better one metric suits all tasks."
        )
        return "\n".join([gap, "", format_table(rows), "", *self.notes])


def report(
    learner: MultitaskHingeMetric,
    X: Table,
    y: Any = None,
    *,
    tasks: Any = None,
    radius: float | None = None,
    confidence: float = 0.95,
    **constraints: Any,
) -> Report:
    """Work out the performance gap and every bound, and say which can be relied on.

    Parameters
    ----------
    learner : MultitaskHingeMetric
        A guarantee needs `loss="pairs"` and numeric penalties that were chosen in advance.
    X, y, tasks
        As for `fit`.
    radius : float, optional
        A bound on the distance between two rows of the population. By default the largest in
        the sample, which makes the bounds estimates.
    confidence : float, default=0.95
        The probability that the bounds hold for all tasks at once.
    constraints : triplets=, pairs=, similar=
        In place of `y`, as for `fit_constraints`.

    Returns
    -------
    Report
    """
    LEVEL.check("confidence", confidence)
    if radius is not None:
        POSITIVE.check("radius", radius)
    analysis = _Analysis(learner, X, y, tasks, constraints)
    problem, objective, n_tasks = analysis.problem, analysis.objective, analysis.problem.n_tasks
    lambdas: Any = {"lambda_shared": objective.lambda_shared, "lambda_task": objective.lambda_task}
    gap, separate_norms = analysis.gap()
    losses, norms, _ = analysis.solve(objective.penalty)
    limits = [
        norm_bound(separate_norm=n, gap=gap.total + gap.error, **lambdas) for n in separate_norms
    ]
    sizes, unit = np.diff(problem.bounds), 1 if objective.is_automatic else objective.space.scale**2
    columns: dict[str, Any] = {
        "rows": sizes,
        "training loss": losses,
        "gap": list(gap.per_task.values()),
        "norm": unit * norms,
        "norm bound": np.multiply(unit, limits),
    }
    notes = ["Norms are those of the whitened metrics."] if objective.is_automatic else []
    loss_bound, rigorous = None, False
    if problem.labels is None or learner.loss != "pairs":
        notes.append(
            "No generalisation bound: it covers a loss over all pairs, not triplets of nearest "
            'rows or chosen constraints. Use labels with loss="pairs".'
        )
    else:
        reach, doubts = _reach(analysis, radius)
        level = 1 - (1 - confidence) / n_tasks

        def bound(beta: float, n: int, norm: float) -> float:
            largest = max(2, reach**2 * norm)
            return generalization_bound(beta=beta, loss_bound=largest, n_rows=n, confidence=level)

        # On any sample the zero metric costs at most 2 a task, and the penalty at most half that.
        sure_norm = (flexibility(n_tasks, **lambdas) * n_tasks) ** 0.5
        loss_bound, rigorous = max(2.0, reach**2 * sure_norm), not doubts
        betas = [stability(n_rows=n, n_tasks=n_tasks, radius=reach, **lambdas) for n in sizes]
        columns["stability"] = betas
        columns["bound"] = list(map(bound, betas, sizes, [sure_norm] * n_tasks))
        columns["estimate"] = list(map(bound, betas, sizes, limits))
        notes += _verdict(columns["bound"], loss_bound, doubts, confidence)
    table = {
        task: {name: np.asarray(values).item(index) for name, values in columns.items()}
        for index, task in enumerate(gap.per_task)
    }
    return Report(gap=gap, per_task=table, loss_bound=loss_bound, rigorous=rigorous, notes=notes)


def _reach(analysis: _Analysis, radius: float | None) -> tuple[float, list[str]]:
    """Return R in working coordinates, and the reasons that the bounds are not guarantees."""
    space, automatic = analysis.objective.space, analysis.objective.is_automatic
    reach = max(_diameter(space.X[rows]) for rows in spans(analysis.problem.bounds))
    doubts = ["the whitening and the penalties were set from the data"] if automatic else []
    if radius is None or automatic:
        unused = "" if radius is None else " (a given radius needs numeric penalties)"
        doubts.append(f"the radius is the sample's, not the population's{unused}")
    elif radius * space.scale < reach * (1 - 1e-6):
        raise ValueError(f"radius={radius}, but two rows are {reach / space.scale:.4g} apart.")
    else:
        reach = radius * space.scale
    if np.diff(analysis.problem.bounds).max() - 1 > 2 * PAIRS_PER_ROW:
        doubts.append("the loss is over a sample of the pairs")
    return reach, doubts


def _diameter(X: Array) -> float:
    return float(max(squared_distances(X[rows], X).max() for rows in blocks(len(X), len(X)))) ** 0.5


def _verdict(
    bounds: list[float], loss_bound: float, doubts: list[str], confidence: float
) -> list[str]:
    notes = [
        f'"bound" is only an estimate: {"; ".join(doubts)}.'
        if doubts
        else f'With probability {confidence:g}, expected loss ≤ training loss + "bound".'
    ]
    if vacuous := sum(bound >= loss_bound for bound in bounds):
        notes.append(
            f"It is vacuous for {vacuous} of {len(bounds)} tasks: losses end at {loss_bound:.3g}."
        )
    return [*notes, '"estimate" is never a guarantee, as its norm bound depends on the sample.']

"""What to tell a user about a problem before it is solved, and about the metrics after."""

from typing import Any

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array
from mtml.compute.memory import require_memory
from mtml.constraints.problem import Problem
from mtml.core.fit import Diagnostic
from mtml.core.form import MetricForm
from mtml.core.text import quote
from mtml.exceptions import (
    DataWarning,
    MixedUnitsWarning,
    UninformativeTaskWarning,
    ZeroMetricWarning,
    warn,
)
from mtml.fitting.coordinates import OUTSIZED, measure_spreads


def warn_of_mixed_units(problem: Problem, learner: str, names: list[Any] | None) -> None:
    """Name the columns that would drown the rest in a learner that takes units as given."""
    if sparse.issparse(problem.X) or not (spreads := measure_spreads(problem)).any():
        return
    ratios = spreads / np.quantile(spreads[spreads > 0], 0.5, method="lower")
    if len(large := np.flatnonzero(ratios > OUTSIZED)):
        warn(
            f"Column {quote(names[i] if names else i for i in large)} varies up to "
            f"{ratios.max():,.0f} times as much as the typical one, so {learner} may learn little "
            "from the others. If the units differ, use AutoMetric, or standardize the columns "
            "(with StandardScaler).",
            MixedUnitsWarning,
        )


def warn_uninformative(problem: Problem, informative: Array) -> None:
    """Name, in one warning, the tasks that cannot shape their own metric.

    Also warn if no constraint at all keeps rows apart.
    """
    triplets, _, similar = problem.comparisons
    if triplets is None and similar is not None and similar.all():
        warn(
            "All pairs are similar, so nothing keeps rows apart, and the metric may learn nothing "
            "or collapse. Add dissimilar pairs or triplets. For pairs of a query and its document, "
            "use MultitaskAdapter, which needs no others.",
            DataWarning,
        )
    if informative.all():
        return
    lacks = "one class, or no label on two different rows"
    warn(
        f"Task {quote(problem.names[~informative])} has "
        f"{'no constraints' if problem.labels is None else lacks}, so it gets the metric that the "
        "other tasks share.",
        UninformativeTaskWarning,
    )


def zero_metrics(names: Array, form: MetricForm) -> tuple[Diagnostic, ...]:
    """Return a diagnostic if some task's distances are all zero."""
    zero = [name for task, name in enumerate(names) if form.is_zero(task)]
    message = (
        f"The metric of task {quote(zero)} is zero: no direction was worth its penalty, so all "
        "distances are 0. Lower the penalty, or check that the labels or constraints relate to X."
    )
    return (Diagnostic(message, ZeroMetricWarning),) if zero else ()


def require_room(problem: Problem, learner: str, matrices: tuple[int, int], together: int) -> None:
    """Refuse at once a fit that could not finish.

    `matrices` counts the d × d arrays alive at once: for each task that is solved `together`
    with others, and besides.
    """
    if sparse.issparse(problem.X):
        return
    n_rows, n_features = len(problem.rows), problem.X.shape[1]
    size, (each, more) = min(n_rows, n_features), matrices
    spanning = 2 * n_rows * n_features + 4 * n_rows**2 if n_features > n_rows else n_rows * size / 2
    results = bool(each) * problem.n_tasks * size * n_features
    require_memory(
        8 * (spanning + (each * together + more) * size**2 + results),
        f"{learner} on {n_rows:,} rows × {n_features:,} features in {problem.n_tasks:,} tasks",
        "Use MultitaskBoostMetric, which holds no d × d matrix, or reduce the features first."
        if each or more
        else "Pass X as a sparse matrix, or use fewer rows.",
    )

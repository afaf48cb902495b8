"""Figures. Each function draws on the axes that it is given, or on new ones, and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mtml.compute.arrays import Table
from mtml.core.inputs import count_rows
from mtml.learners.bayesian.learner import BayesianMultitaskMetric
from mtml.report.figures import axes_or_new, gains, label
from mtml.report.metric_figures import embedding, feature_importance, task_similarity
from mtml.report.scores import METHODS, name_score
from mtml.selection.compare import compare

__all__ = [
    "embedding",
    "feature_importance",
    "gains",
    "learning_curve",
    "task_similarity",
    "traces",
]


def learning_curve(
    X: Table,
    y: Any,
    *,
    train_sizes: Sequence[float] = (0.25, 0.5, 1.0),
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Plot multitask, separate, pooled and Euclidean scores against the number of labelled rows.

    Parameters
    ----------
    X, y
        As for `compare`.
    train_sizes : sequence of float, default=(0.25, 0.5, 1.0)
        The shares of the rows to run it on.
    ax : matplotlib Axes, optional
    options : keyword arguments
        For `compare`: `tasks` or `task_column`, `learner`, `scoring` and so on.

    Returns
    -------
    Axes
    """
    results = [
        compare(X, y, max_rows=round(share * count_rows(X)), **options) for share in train_sizes
    ]
    ax = axes_or_new(ax)
    sizes = [np.mean(list(result.n_rows.values())) for result in results]
    for method in METHODS:
        value, low, high = 100 * np.transpose([result.overall[method] for result in results])
        (line,) = ax.plot(sizes, value, marker="o", label=method)
        ax.fill_between(sizes, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    ax.set(xlabel="labelled rows per task", ylabel=f"{name_score(results[0])}, %")
    ax.legend(frameon=False)
    return ax


def traces(
    metric: BayesianMultitaskMetric, *, name: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot a monitored quantity along each chain. Chains that have mixed overlap.

    Parameters
    ----------
    metric : fitted BayesianMultitaskMetric
    name : str, optional
        A key of `traces_`; by default the first.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    if not getattr(metric, "traces_", None):
        raise ValueError("Only a BayesianMultitaskMetric that was fitted by sampling has chains.")
    ax, name = axes_or_new(ax), name or next(iter(metric.traces_))
    for index, chain in enumerate(metric.traces_[name], 1):
        ax.plot(chain, linewidth=0.8, label=f"chain {index}")
    ax.set(xlabel="sweep after burn-in", ylabel=label(name))
    ax.set_title(f"worst R-hat {metric.r_hat_:.2f}")
    ax.legend(frameon=False)
    return ax

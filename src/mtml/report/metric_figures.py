"""Figures of fitted metrics."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from sklearn.decomposition import PCA

from mtml.compute.arrays import Array, Matrix, Table, thinned
from mtml.core.estimator import feature_columns, option
from mtml.core.tasks import encode
from mtml.fitting.blending import embed
from mtml.learners.base import Learner
from mtml.learners.fitted import FittedMetrics, fit_of, read_columns, read_rows, task_code
from mtml.report.figures import GOOD, MOST_LABELS, NEUTRAL, axes_or_new, label, name_rows, new_axes

_MOST_POINTS, _MOST_CLASSES, _COMPARED_ROWS = 2000, 10, 150


def embedding(
    metric: Learner,
    X: Table,
    y: Any,
    *,
    task: Hashable = None,
    tasks: Any = None,
    axes: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Plot one task's rows in two principal components, before and after its metric.

    Parameters
    ----------
    metric : fitted learner
    X, y, tasks
        As for `fit`. Training rows look better separated than new ones would.
    task : hashable, optional
        The task to show. Without `tasks` or a task column, all rows are taken to be its own.
    axes : two matplotlib Axes, optional

    Returns
    -------
    two Axes
    """
    _require_learner(metric)
    code = task_code(metric, task)
    whole = tasks is None and option(metric, "task_column") is None and task is not None
    X, codes = read_rows(metric, X, [task] * len(y) if whole else tasks)
    if (codes == code).sum() < 3:
        raise ValueError(f"X has fewer than 3 rows of task {task!r}.")
    rows = thinned(np.flatnonzero(codes == code), _MOST_POINTS)
    classes, labels = encode(y, "y", len(codes))
    axes = new_axes(2, 3.2) if axes is None else axes
    X, labels = X[rows], labels[rows]
    counts = np.bincount(labels)
    n_shown = min(_MOST_CLASSES, np.count_nonzero(counts))
    shown = np.sort(np.argsort(-counts, kind="stable")[:n_shown])
    sides = {"Euclidean": X, "learned": embed(fit_of(metric).form, code, X)}
    for ax, (title, Z) in zip(axes, sides.items(), strict=True):
        (across, up), rest = _flatten(Z).T, ~np.isin(labels, shown)
        ax.scatter(across[rest], up[rest], s=8, c=NEUTRAL, alpha=0.25, linewidths=0)
        dots = [
            ax.scatter(across[labels == c], up[labels == c], s=16, alpha=0.8, linewidths=0)
            for c in shown
        ]
        ax.set(xticks=[], yticks=[], title=title)
        ax.set_aspect("equal", "datalim")
    axes[0].set_ylabel("" if task is None else label(task))
    names = [f" {label(name)}" for name in classes[shown]]  # a leading underscore would hide one
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "handletextpad": 0}
    axes[1].legend(dots, names, loc="center left", bbox_to_anchor=(1, 0.5), **style)
    return axes


def _require_learner(metric: Any) -> None:
    if not isinstance(metric, FittedMetrics):
        raise TypeError(
            f"metric must be a fitted learner; got {type(metric).__name__}. For a classifier or a "
            "search, give its metric_, and X without the task column. For a Pipeline, give its "
            "last step, and X as the earlier steps transform it."
        )


def _flatten(Z: Matrix) -> Array:
    if Z.shape[1] > 2:
        return np.asarray(PCA(2, random_state=0).fit_transform(Z))
    return np.pad(Z.toarray() if sparse.issparse(Z) else Z, ((0, 0), (0, 2 - Z.shape[1])))


def task_similarity(metric: Learner, X: Table = None, *, ax: Axes | None = None) -> Axes:
    """Plot how alike the tasks' metrics are, with alike tasks side by side.

    Parameters
    ----------
    metric : fitted learner
    X : array or data frame, optional
        Rows to compare the metrics on: similarity is the cosine between the rows' centred Gram
        matrices. Without it, a Bayesian learner's `task_similarity_` is shown.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    _require_learner(metric)
    if X is None and not hasattr(metric, "task_similarity_"):
        raise ValueError(f"{type(metric).__name__} needs X, the rows to compare its metrics on.")
    similarity = metric.task_similarity_ if X is None else _alignment(metric, X)
    order = leaves_list(linkage(similarity, "average")) if len(similarity) > 1 else np.zeros(1, int)
    ax = axes_or_new(ax, 5.5)
    similarity = similarity[np.ix_(order, order)]
    image = ax.imshow(similarity, "Blues", vmin=0, vmax=1, interpolation="nearest")
    # Columns are numbered, as long names there would crowd the picture out.
    numbers = range(1, len(order) + 1)
    name_rows(ax, map("{}  {}".format, metric.tasks_[order], numbers), "tasks, grouped by likeness")
    shown = numbers[:: 1 + len(order) // 20] if len(order) <= MOST_LABELS else range(0)
    ax.set_xticks([number - 1 for number in shown], [str(number) for number in shown])
    ax.figure.colorbar(image, ax=ax, label="similarity", shrink=0.8)
    return ax


def _alignment(metric: Learner, X: Table) -> Array:
    X = read_columns(metric, X)
    rows = X[thinned(np.arange(X.shape[0]), _COMPARED_ROWS)]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    mapped = (embed(fit_of(metric).form, task, rows) for task in range(len(metric.tasks_)))
    grams = np.array([(Z @ Z.T).ravel() for Z in mapped])
    grams /= np.linalg.norm(grams, axis=1, keepdims=True).clip(min=1e-300)
    return grams @ grams.T


def feature_importance(
    metric: Learner, X: Table, *, task: Hashable = None, top: int = 15, ax: Axes | None = None
) -> Axes:
    """Plot the columns that distances depend on most.

    A column's importance is its variance times its diagonal entry of M, as a share of the total,
    so its units do not matter. Correlated columns can stand in for each other.

    Parameters
    ----------
    metric : fitted learner
    X : array, sparse matrix or data frame
        Gives the columns' variances.
    task : hashable, optional
        By default the mean over tasks.
    top : int, default=15
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    _require_learner(metric)
    shares = measure_importance(metric, X, task).iloc[: min(top, MOST_LABELS)][::-1]
    ax = axes_or_new(ax)
    ax.barh(range(len(shares)), 100 * shares, color=GOOD)
    name_rows(ax, shares.index, "columns")
    ax.set_xlabel("share of the squared distance, %")
    return ax


def measure_importance(metric: Learner, X: Table, task: Hashable = None) -> pd.Series:
    """Return the shares that `feature_importance` draws, by column, largest first."""
    X, form = read_columns(metric, X), fit_of(metric).form
    variances = (
        X.multiply(X).mean(axis=0) - X.mean(axis=0) ** 2 if sparse.issparse(X) else X.var(axis=0)
    )
    shares = []
    for code in range(len(metric.tasks_)) if task is None else [task_code(metric, task)]:
        diagonal, squares = form[code].diagonal, np.square(form.factor(code)).sum(axis=0)
        parts = variances * (squares if diagonal is None else squares + diagonal)
        shares.append(parts / (parts.sum() or 1))
    mean = pd.Series(np.mean(shares, axis=0), feature_columns(metric))
    return mean.sort_values(ascending=False, kind="stable")

"""Figures of a comparison, and the colours and labels that all figures share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mtml.compute.arrays import Array
from mtml.core.text import printable
from mtml.report.comparison import Comparison
from mtml.report.scores import GAIN, list_tasks, name_loss, saving

GOOD, BAD, NEUTRAL = "#1f6fb2", "#c4451c", "#6b7280"
MOST_LABELS = 40
_LONGEST_LABEL = 28


def axes_or_new(ax: Axes | None, height: float = 4) -> Axes:
    """Return the given axes, or those of a new pyplot figure."""
    return new_axes(1, height)[0] if ax is None else ax


def new_axes(count: int, height: float) -> list[Axes]:
    """Return a row of axes on a new pyplot figure."""
    from matplotlib import pyplot  # importing it picks a display, which the report must not need

    _, axes = pyplot.subplots(1, count, figsize=(7, height), layout="constrained", squeeze=False)
    return list(axes[0])


def label(value: Any) -> str:
    """Return a user's name for something as short text that matplotlib will not interpret."""
    text = printable(value)
    text = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 9]}…{text[-8:]}"
    return text.replace("$", r"\$")


def name_rows(ax: Axes, names: Iterable[Any], noun: str) -> None:
    """Label the y axis's rows, or just count them if there are too many to read."""
    texts = [label(name) for name in names]
    if len(texts) <= MOST_LABELS:
        ax.set_yticks(range(len(texts)), texts)
    else:
        ax.set_yticks([])
        ax.set_ylabel(f"{len(texts)} {noun}")


def gains(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Plot each task's gain from sharing, with its 95% interval, largest first.

    Where models were compared it is in percent of the larger of the two losses, and otherwise
    in points of score. Tasks that are clearly helped are blue, and those clearly hurt are red.

    Parameters
    ----------
    comparison : Comparison
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    ax = axes_or_new(ax)
    found, overall, unit = _gains(comparison)
    order = np.argsort(found[:, 0], kind="stable")
    names = list(comparison.per_task)
    tasks, (value, low, high) = [names[place] for place in order], found[order].T
    named = dict.fromkeys(comparison.helped_tasks, GOOD) | dict.fromkeys(comparison.hurt_tasks, BAD)
    colours = [named.get(task, NEUTRAL) for task in tasks]
    rows = np.arange(len(tasks))
    width, alpha, size = (0.7, 0.5, 8) if len(tasks) > MOST_LABELS else (1.8, 1, 36)
    ax.axvspan(*overall[1:], color=GOOD, alpha=0.15, linewidth=0, label="all tasks, 95% interval")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.hlines(rows, low, high, colours, linewidth=width, alpha=alpha)
    ax.scatter(value, rows, size, colours, zorder=3)
    name_rows(ax, tasks, "tasks, sorted by gain")
    ax.set_ylim(-0.7, len(tasks) - 0.3)
    ax.set_xlabel(f"gain from sharing,\n{unit}")
    ax.locator_params("x", nbins=6)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, borderaxespad=0)
    return ax


def _gains(comparison: Comparison) -> tuple[Array, Array, str]:
    """Return each task's gain and the overall one, in the quantity that the verdict rests on."""
    rows = list_tasks(comparison)
    if comparison.loss is None:
        found = 100 * np.array([scores[GAIN] for _, _, scores, _ in rows])
        return found[:-1], found[-1], "in points (multitask less separate)"
    found = np.array([saving(comparison, losses, "separate") for *_, losses in rows])
    return found[:-1], found[-1], f"in % of {name_loss(comparison)}"

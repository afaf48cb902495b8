"""The methods that `compare` tries, and their scores as a reader sees them."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from mtml.report.comparison import Comparison

METHODS = ("Euclidean", "separate", "pooled", "multitask")
NEW_TASK, HALF = "new task", "half the labels"
GAIN = "gain over separate"
MEANINGS = {
    "multitask": "the tasks learned together",
    "separate": "each task alone",
    "pooled": "all tasks as one",
    "Euclidean": "no learned metric",
    "linear": "a linear model",
    "trees": "an ensemble of trees",
    "guessing": "no use of the columns",
    HALF: "multitask, on half the rows",
    NEW_TASK: "multitask, on other tasks' rows",
}
_SCORE_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "roc_auc": "AUC",
    "map@r": "MAP@R",
    "r2": "R²",
}


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


def saving(losses: dict[str, Estimate], rival: str) -> Estimate:
    """Return the multitask model's gain over a rival, in percent of the rival's loss."""
    whole = max(losses[rival].value, 1e-3 * losses["multitask"].value, 1e-300)
    return Estimate(*(min(100 * end / whole, 100) for end in losses[f"gain over {rival}"]))


def amount(value: float) -> str:
    """Write a number in the target's units, to three figures or to the nearest whole one."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def name_score(result: "Comparison") -> str:
    """Return what a reader calls the score."""
    return _SCORE_NAMES.get(result.scoring, result.scoring)


def list_tasks(
    result: "Comparison",
) -> list[tuple[Hashable, int, dict[str, Estimate], dict[str, Estimate]]]:
    """Return each task's name, rows, scores and losses, and then those of "overall"."""
    rows = [
        (task, result.n_rows[task], scores, result.task_losses.get(task, {}))
        for task, scores in result.per_task.items()
    ]
    return [*rows, ("overall", sum(result.n_rows.values()), result.overall, result.losses)]


def tabulate_methods(result: "Comparison") -> list[list[str]]:
    """Return a header, and a row of each method's overall score and any loss."""
    numbers = result.loss == "squared error"
    cells = [["method", f"{name_score(result)}, %", "95% interval"]]
    if result.loss is not None:
        cells[0].append("typical error" if numbers else result.loss)
    for method in (it for it in MEANINGS if it in result.overall):
        value, low, high = (f"{100 * end:z.1f}" for end in result.overall[method])
        cells.append([f"{method} ({MEANINGS[method]})", value, f"{low} to {high}"])
        if result.loss is not None:
            loss = result.losses[method].value
            cells[-1].append(amount(loss**0.5) if numbers else f"{loss:.3f}")
    return cells


def tabulate_tasks(result: "Comparison") -> list[list[str]]:
    """Return a header, a row of each task's figures, and a row of the overall ones."""
    methods = [it for it in ("guessing", *METHODS) if it in result.overall]
    cells = [["task", "rows", *methods, "gain", "interval"]]
    for task, size, scores, losses in list_tasks(result):
        if losses:
            value, low, high = (f"{end:+z.0f}" for end in saving(losses, "separate"))
        else:
            value, low, high = (f"{100 * end:+z.1f}" for end in scores[GAIN])
        if result.loss == "squared error":
            shown = [amount(losses[method].value ** 0.5) for method in methods]
        else:
            shown = [f"{100 * scores[method].value:.1f}" for method in methods]
        cells.append([str(task), str(size), *shown, value, f"{low} to {high}"])
    return cells


def write_caption(result: "Comparison") -> str:
    """Say how to read the table of tasks, and what it leaves out."""
    method = f"by {result.cv}-fold cross-validation"
    if result.loss == "squared error":
        scores = f"Figures by task are typical errors (root mean squared), {method}."
    else:
        scores = f"Scores are {name_score(result)} in %, {method}."
    if result.loss == "log loss":
        scores += " Log loss judges the probabilities, and lower is better."
    gain = "multitask less separate"
    if result.loss is not None:
        gain = f"the % of separate's {result.loss} that multitask saves"
    caption = (
        f"{scores} The gain is {gain}, with its 95% interval. Overall, tasks count the same, but "
        "for small ones, which count by their rows."
    )
    messages = {finding.message for finding in result.findings}
    return " ".join([caption, *(note for note in result.notes if note not in messages)])


def round_off(value: float, digits: int = 4) -> str:
    """Round a number for reading, with an exponent only if it is tiny or huge."""
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    if abs(value) >= 10**digits:
        return f"{value:,.0f}"
    return np.format_float_positional(value, digits, fractional=False, trim="-")

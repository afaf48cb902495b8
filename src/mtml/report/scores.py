"""The methods that `compare` tries, and their scores as a reader sees them."""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mtml.compute.arrays import Array, rows_by_code

if TYPE_CHECKING:
    from mtml.report.comparison import Comparison

METHODS = ("Euclidean", "separate", "pooled", "multitask")
NEW_TASK, HALF = "new task", "half the labels"
GAIN = "gain over separate"
LAST_VALUE, LAST_SEASON = "last value", "last season"
ORDINARY = {
    "linear": "a linear model",
    "trees": "an ensemble of trees",
    LAST_VALUE: "repeating the last value",
    LAST_SEASON: "repeating the same season last year",
}
MAE, RMSE = "mean absolute error", "root mean squared error"
MEANINGS = {
    "multitask": "the tasks learned together",
    "separate": "each task alone",
    "pooled": "all tasks as one",
    "Euclidean": "no learned metric",
    **ORDINARY,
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


def saving(result: "Comparison", losses: dict[str, Estimate], rival: str) -> Estimate:
    """Return the multitask model's gain over a rival, in percent of the larger loss as shown.

    A share of the rival's own loss would have no bound where the rival is nearly perfect.
    """
    less, whole = sorted((losses[rival].value, losses["multitask"].value))
    if result.loss == "squared error":  # shown as roots: (a − b) / (a + √ab) is 1 − √b / √a
        whole += less**0.5 * whole**0.5
    shares = np.divide(losses[f"gain over {rival}"], max(whole, 1e-300))
    return Estimate(*(100 * shares.clip(-1, 1)).tolist())


def write_gain(gain: Estimate) -> list[str]:
    """Write a gain in percent and its interval's ends, with a decimal if a sign depends on it."""
    decimals = 1 if min(map(abs, gain)) < 1 else 0
    return [f"{end:+z.{decimals}f}" for end in gain]


def amount(value: float, extra: int = 0) -> str:
    """Write a number in the target's units, to three figures or to the nearest whole one."""
    return f"{value:,.{extra}f}" if 99.95 <= abs(value) < 1e12 else f"{value:#.{3 + extra}g}"


def name_loss(result: "Comparison") -> str:
    """Return what a reader calls the figure that `write_loss` gives."""
    if result.loss != "squared error":
        return str(result.loss)
    return "RMS error in standard deviations" if _is_scaled(result) else "RMS error"


def _is_scaled(result: "Comparison") -> bool:
    """Say whether squared error is on each task's own scale, as when the targets are unrelated."""
    if RMSE not in result.measures:
        return False
    in_units = result.measures[RMSE]["multitask"].value
    return not math.isclose(in_units**2, result.losses["multitask"].value, rel_tol=1e-6)


def write_loss(result: "Comparison", loss: float, extra: int = 0) -> str:
    """Write a loss, with some extra digits. Squared error is put in the target's units."""
    return amount(loss**0.5, extra) if result.loss == "squared error" else f"{loss:.{3 + extra}f}"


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


def other_measures(result: "Comparison") -> dict[str, dict[str, Estimate]]:
    """Return the errors in the target's units, less the one that the loss stands for."""
    return {k: v for k, v in result.measures.items() if k != RMSE or _is_scaled(result)}


def tabulate_methods(result: "Comparison") -> list[list[str]]:
    """Return a header, and a row of each method's figures, led by what the verdict rests on."""
    others = other_measures(result)
    first = [name_loss(result)] if result.loss else []
    cells = [["method", *first, f"{name_score(result)}, %", *others]]
    cells[0].insert(2, "95% interval")
    for method in (it for it in MEANINGS if it in result.overall):
        score = [f"{100 * end:z.1f}" for end in result.overall[method]]
        loss = [write_loss(result, end) for end in result.losses.get(method, ())]
        value, low, high = loss or score
        cells.append([f"{method} ({MEANINGS[method]})", value, f"{low} to {high}"])
        cells[-1] += score[:1] if loss else []
        cells[-1] += [amount(it[method].value) if method in it else "" for it in others.values()]
    return cells


def tabulate_tasks(result: "Comparison") -> list[list[str]]:
    """Return a header, a row of each task's figures, and a row of the overall ones."""
    methods = [it for it in ("guessing", *METHODS) if it in result.overall]
    if result.loss is not None:  # it is in the table of methods, and the gain must stay in view
        methods.remove("Euclidean")
    cells = [["task", "rows", *methods, "gain", "interval"]]
    for task, size, scores, losses in list_tasks(result):
        if losses:
            value, low, high = write_gain(saving(result, losses, "separate"))
            shown = [write_loss(result, losses[method].value) for method in methods]
        else:
            value, low, high = (f"{100 * end:+z.1f}" for end in scores[GAIN])
            shown = [f"{100 * scores[method].value:.1f}" for method in methods]
        cells.append([str(task), str(size), *shown, value, f"{low} to {high}"])
    if result.events:
        counts = [result.events[task] for task in result.per_task]
        for row, cell in zip(cells, ["events", *counts, sum(counts)], strict=True):
            row.insert(2, str(cell))
    return cells


def write_caption(result: "Comparison") -> str:
    """Say how to read the table of tasks, and what it leaves out."""
    if result.loss is None:
        caption = f"Scores are {name_score(result)} in %. The gain is multitask less separate"
    else:
        root = " (root mean squared)" if result.loss == "squared error" else ""
        caption = (
            f"Figures by task are {name_loss(result)}{root}, and lower is better. The gain is "
            "separate less multitask, in % of the larger"
        )
    caption += (
        ", with its 95% interval. Overall, tasks count the same, but for small ones, which count "
        "by their rows."
    )
    if result.loss == "squared error":
        caption += " Squares are averaged, so tasks with large errors weigh most."
    if result.events:
        caption += f" An event is a row of class {result.event!r}."
    messages = {finding.message for finding in result.findings}
    return " ".join([caption, *(note for note in result.notes if note not in messages)])


def split_by_value(values: Array, most: int, fewest_rows: int) -> list[Array]:
    """Split rows into bands of about one size. Equal values stay together."""
    count = np.clip(len(values) // fewest_rows, 1, most)
    places = np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
    return [rows for _, rows in rows_by_code(places)]


def round_off(value: float, digits: int = 4) -> str:
    """Round a number for reading, with an exponent only if it is tiny or huge."""
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    if abs(value) >= 10**digits:
        return f"{value:,.0f}"
    return np.format_float_positional(value, digits, fractional=False, trim="-")
